//! The few fields of each kind of object that hold a certificate. The parser skips all the rest,
//! so a Secret's key is never copied out of the page that it came in.

use std::time::Duration;

use notafter_formats::lifetimes;
use notafter_model::{
    fleet::objects::{Condition, Object, ObjectKind},
    text,
    time::{HOUR, Timestamp},
};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

pub trait Holder: DeserializeOwned {
    fn metadata(&self) -> &Metadata;

    fn objects(self, kind: ObjectKind, now: Timestamp) -> Vec<Object>;
}

#[derive(Deserialize)]
pub struct Metadata {
    name: String,
    namespace: Option<String>,
    annotations: Option<Annotations>,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "notafter.io/renew-before-hours")]
    renew_before_hours: Option<String>,
}

impl Metadata {
    /// A value that is no positive number leaves the ordinary windows, which hide nothing.
    pub fn renew_before(&self) -> Option<Duration> {
        let hours: u32 =
            self.annotations.as_ref()?.renew_before_hours.as_ref()?.trim().parse().ok()?;
        (hours > 0).then(|| HOUR * hours)
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientConfig {
    ca_bundle: Option<String>,
}

impl ClientConfig {
    /// With no bundle, the API server trusts its system's CAs.
    fn object(self, kind: ObjectKind, name: &str, now: Timestamp) -> Option<Object> {
        let bundle = self.ca_bundle.filter(|bundle| !bundle.is_empty())?;
        Some(Object::new(kind, name, lifetimes::of_bundle(lifetimes::in_base64(&bundle), now)))
    }
}

#[derive(Deserialize)]
pub struct WebhookConfiguration {
    metadata: Metadata,
    webhooks: Option<Vec<Webhook>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Webhook {
    name: String,
    client_config: ClientConfig,
    failure_policy: Option<String>,
}

impl Holder for WebhookConfiguration {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn objects(self, kind: ObjectKind, now: Timestamp) -> Vec<Object> {
        let configuration = text::clean(&self.metadata.name);
        let object = |webhook: Webhook| {
            let fails_open = webhook.failure_policy.as_deref() == Some("Ignore");
            let name = format!("{configuration}/{}", webhook.name);
            Some(Object { fails_open, ..webhook.client_config.object(kind, &name, now)? })
        };
        self.webhooks.into_iter().flatten().filter_map(object).collect()
    }
}

#[derive(Deserialize)]
pub struct ApiService {
    metadata: Metadata,
    spec: ClientConfig,
    status: Option<ApiServiceStatus>,
}

#[derive(Deserialize)]
struct ApiServiceStatus {
    conditions: Option<Vec<ApiServiceCondition>>,
}

#[derive(Deserialize)]
struct ApiServiceCondition {
    r#type: String,
    status: String,
    message: Option<String>,
}

impl ApiServiceCondition {
    /// The reason is the same for every failed call, so only Go's words tell what failed.
    fn blames_a_certificate(&self) -> bool {
        let message = self.message.as_deref().unwrap_or_default();
        let is_about_tls = message.contains("x509:")
            || (message.contains("tls:") && message.contains("certificate"));
        self.r#type == "Available" && self.status == "False" && is_about_tls
    }
}

impl Holder for ApiService {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn objects(self, kind: ObjectKind, now: Timestamp) -> Vec<Object> {
        let name = &self.metadata.name;
        let conditions = self.status.and_then(|status| status.conditions).unwrap_or_default();
        let is_refused = conditions.iter().any(ApiServiceCondition::blames_a_certificate);
        let refusal = is_refused.then(|| Object::new(kind, name, Condition::Refused));
        self.spec.object(kind, name, now).into_iter().chain(refusal).collect()
    }
}

#[derive(Deserialize)]
pub struct Crd {
    metadata: Metadata,
    spec: CrdSpec,
}

#[derive(Deserialize)]
struct CrdSpec {
    versions: Vec<IgnoredAny>,
    conversion: Option<Conversion>,
}

#[derive(Deserialize)]
struct Conversion {
    webhook: Option<ConversionWebhook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ConversionWebhook {
    #[serde(default)]
    client_config: ClientConfig,
}

impl Holder for Crd {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn objects(self, kind: ObjectKind, now: Timestamp) -> Vec<Object> {
        let webhook = self.spec.conversion.and_then(|conversion| conversion.webhook);
        let object = webhook
            .and_then(|webhook| webhook.client_config.object(kind, &self.metadata.name, now));
        let has_nothing_to_convert = self.spec.versions.len() < 2;
        object
            .map(|object| Object { fails_open: has_nothing_to_convert, ..object })
            .into_iter()
            .collect()
    }
}

#[derive(Deserialize)]
pub struct WithData<T> {
    metadata: Metadata,
    data: Option<T>,
}

impl<T> WithData<T> {
    fn name(&self) -> String {
        format!("{}/{}", self.metadata.namespace.as_deref().unwrap_or_default(), self.metadata.name)
    }
}

pub type ClusterInfo = WithData<ClusterInfoData>;

#[derive(Deserialize)]
pub struct ClusterInfoData {
    kubeconfig: Option<String>,
}

impl Holder for ClusterInfo {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn objects(self, kind: ObjectKind, now: Timestamp) -> Vec<Object> {
        let name = self.name();
        let condition =
            self.data.and_then(|data| lifetimes::of_cluster_info(&data.kubeconfig?, now));
        condition.map(|condition| Object::new(kind, &name, condition)).into_iter().collect()
    }
}

pub type ExtensionAuthentication = WithData<AuthenticationData>;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct AuthenticationData {
    client_ca_file: Option<String>,
    requestheader_client_ca_file: Option<String>,
}

impl Holder for ExtensionAuthentication {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn objects(self, kind: ObjectKind, now: Timestamp) -> Vec<Object> {
        let name = self.name();
        let Some(data) = self.data else { return Vec::new() };
        let bundles = [
            ("client-ca-file", data.client_ca_file),
            ("requestheader-client-ca-file", data.requestheader_client_ca_file),
        ];
        let object = |(key, bundle): (&str, Option<String>)| {
            let bundle = bundle.filter(|pem| !pem.trim().is_empty())?;
            let condition = lifetimes::of_bundle(lifetimes::certificates(bundle.as_bytes()), now);
            Some(Object::new(kind, &format!("{name}/{key}"), condition))
        };
        bundles.into_iter().filter_map(object).collect()
    }
}

pub type TlsSecret = WithData<TlsData>;

#[derive(Deserialize)]
pub struct TlsData {
    #[serde(rename = "tls.crt")]
    chain: Option<String>,
}

impl Holder for TlsSecret {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn objects(self, kind: ObjectKind, _: Timestamp) -> Vec<Object> {
        let name = self.name();
        // An empty one is a place for an issuer to fill.
        let chain = self.data.and_then(|data| data.chain).filter(|chain| !chain.is_empty());
        let condition = chain.map(|chain| lifetimes::of_chain_in_base64(&chain));
        condition.map(|condition| Object::new(kind, &name, condition)).into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use notafter_model::samples::NOW;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_condition_that_blames_a_certificate_is_a_refusal() {
        for (status, message, is_refused) in [
            (
                "False",
                "Get \"https://10.0.0.1\": x509: certificate has expired or is not yet valid",
                true,
            ),
            ("False", "Get \"https://10.0.0.1\": remote error: tls: bad certificate", true),
            ("False", "endpoints for service/certificates in \"a\" have no addresses", false),
            ("False", "net/http: TLS handshake timeout", false),
            ("True", "x509: as it was", false),
        ] {
            let condition = json!({"type": "Available", "status": status, "message": message});
            let service = json!({"metadata": {"name": "a"}, "spec": {}, "status": {"conditions": [condition]}});
            let objects =
                ApiService::deserialize(service).unwrap().objects(ObjectKind::ApiService, NOW);
            assert_eq!(objects.len(), usize::from(is_refused), "{message}");
        }
    }
}
