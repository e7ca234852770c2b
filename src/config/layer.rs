//! The settings as they are written. Each source is one layer, and figment merges them.

use std::{net::SocketAddr, path::PathBuf, str::FromStr};

use figment::providers::Serialized;
use notafter_model::{fleet::names::DEFAULT_AGENT_PORT, time::HOUR};
use notafter_transport::{serve, telemetry::LogFormat};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{DEFAULT_API_ADDRESS, WatchedKind, duration::GoDuration};
use crate::store::address;

/// A placeholder, as in the shipped rules, for where the operator publishes docs/runbook.md.
const DEFAULT_RUNBOOK_URL: &str = "https://example.com/notafter/runbook.md";

/// `None` is a key that is absent or left empty, which the layer below then decides.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Layer {
    database: Option<Database>,
    data_dir: Option<PathBuf>,
    tls: Option<Tls>,
    api: Option<Listener>,
    metrics: Option<Listener>,
    web: Option<Web>,
    log: Option<Log>,
    credential_monitoring: Option<Monitoring>,
    cert_renewal: Option<Renewal>,
    enrolment: Option<Enrolment>,
    tenants: Option<Tenants>,
    webhook: Option<Webhook>,
    latency: Option<Latency>,
    alertmanager: Option<Alertmanager>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Database {
    url: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Tls {
    dir: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Listener {
    listen: Option<Listen>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Web {
    enabled: Option<bool>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Log {
    format: Option<LogFormat>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Monitoring {
    enabled: Option<bool>,
    inspection_interval: Option<GoDuration>,
    observation_max_age: Option<GoDuration>,
    warning_days: Option<i32>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Renewal {
    controller_enabled: Option<bool>,
    interval: Option<GoDuration>,
    threshold_days: Option<i32>,
    max_concurrent: Option<i32>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Enrolment {
    identity_lifetime: Option<GoDuration>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Tenants {
    kubeconfig_dir: Option<PathBuf>,
    discovery: Option<Discovery>,
    publish_kubeconfigs: Option<bool>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Discovery {
    clusters: Option<bool>,
    nodes: Option<bool>,
    namespaces: Option<Vec<String>>,
    labels: Option<Vec<String>>,
    agent_port: Option<i32>,
    max_nodes: Option<i32>,
    allowed_networks: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Webhook {
    listen: Option<Listen>,
    tls_dir: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Latency {
    watch: Option<Vec<WatchedKind>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Alertmanager {
    urls: Option<Vec<String>>,
    labels: Option<Vec<String>>,
    runbook_url: Option<String>,
}

#[derive(Serialize)]
struct Listen(SocketAddr);

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        serve::parse_address(text, None).map(Self)
    }
}

notafter_model::deserialize_from_str!(Listen);

/// The lowest layer. It names every section, so that a merged [`Layer`] shows every key.
pub fn defaults() -> Serialized<Value> {
    Serialized::defaults(json!({
        "database": {},
        "tls": {},
        "api": {"listen": DEFAULT_API_ADDRESS},
        "metrics": {"listen": "127.0.0.1:9464"},
        "web": {"enabled": true},
        "log": {"format": LogFormat::Text},
        "credentialMonitoring": {
            "enabled": true,
            "inspectionInterval": GoDuration::from(HOUR),
            "observationMaxAge": GoDuration::from(HOUR * 3),
            "warningDays": 45,
        },
        "certRenewal": {
            "controllerEnabled": false,
            "interval": GoDuration::from(HOUR * 12),
            "thresholdDays": 30,
            "maxConcurrent": 1,
        },
        "enrolment": {"identityLifetime": GoDuration::from(HOUR * 24 * 30)},
        "tenants": {
            "discovery": {
                "clusters": false,
                "nodes": false,
                "namespaces": [],
                "labels": [],
                "agentPort": DEFAULT_AGENT_PORT,
                "maxNodes": 20_000,
                "allowedNetworks": [],
            },
            "publishKubeconfigs": false,
        },
        "webhook": {"listen": "127.0.0.1:9443"},
        "latency": {"watch": []},
        "alertmanager": {"urls": [], "labels": [], "runbookUrl": DEFAULT_RUNBOOK_URL},
    }))
}

impl Layer {
    /// Only the keys that it sets, since figment would let a null replace the value below.
    pub fn provider(&self) -> serde_json::Result<Serialized<Value>> {
        let mut tree = serde_json::to_value(self)?;
        remove_nulls(&mut tree);
        Ok(Serialized::defaults(tree))
    }

    /// Drops what counts as unset, such as a path that a template left empty.
    pub fn without_blanks(mut self) -> Self {
        let paths = [
            Some(&mut self.data_dir),
            self.tls.as_mut().map(|tls| &mut tls.dir),
            self.tenants.as_mut().map(|tenants| &mut tenants.kubeconfig_dir),
            self.webhook.as_mut().map(|webhook| &mut webhook.tls_dir),
        ];
        for path in paths.into_iter().flatten() {
            path.take_if(|path| path.as_os_str().is_empty());
        }
        if let Some(database) = &mut self.database {
            database.url = database.url.as_deref().and_then(unless_blank);
        }
        self
    }

    pub fn without_secrets(mut self) -> Self {
        if let Some(database) = &mut self.database {
            database.url = database.url.as_deref().map(address::without_secrets);
        }
        let urls = self.alertmanager.as_mut().and_then(|section| section.urls.as_mut());
        for url in urls.into_iter().flatten() {
            *url = address::without_secrets(url);
        }
        self
    }
}

/// Trimmed, since a Secret made with `echo` ends in a newline.
pub fn unless_blank(url: &str) -> Option<String> {
    let url = url.trim();
    (!url.is_empty()).then(|| url.to_owned())
}

fn remove_nulls(tree: &mut Value) {
    if let Value::Object(section) = tree {
        section.retain(|_, value| !value.is_null());
        section.values_mut().for_each(remove_nulls);
    }
}
