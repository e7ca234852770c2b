//! A client from a kubeconfig that we don't trust.
//!
//! kube would run its `exec` plugins, read its file paths and use its proxy. So it never sees the
//! file: the client is built from a few inline fields, and any field not known to be harmless
//! rejects the whole.

use kube::{Client, Config, client::ClientBuilder};
use notafter_actors::closed_set;
use serde_json::Value;
use tower::{layer::layer_fn, timeout::TimeoutLayer};

use super::size_limit::{MAX_URL_BYTES, SizeLimit};
use crate::{
    kubeconfig::{self, Fields},
    management, pem,
};

const ALLOWED_IN_CLUSTER: [&str; 5] = [
    "server",
    "certificate-authority-data",
    "tls-server-name",
    "disable-compression",
    "extensions",
];
const ALLOWED_IN_USER: [&str; 4] =
    ["client-certificate-data", "client-key-data", "token", "extensions"];
/// The fields that a rejection may name. Any other key is the tenant's own text.
const KNOWN: [&str; 14] = [
    "exec",
    "auth-provider",
    "certificate-authority",
    "client-certificate",
    "client-key",
    "tokenFile",
    "as",
    "as-uid",
    "as-groups",
    "as-user-extra",
    "proxy-url",
    "insecure-skip-tls-verify",
    "username",
    "password",
];

closed_set! {
    pub enum Source {
        NodeAgent = "node_agent",
        Secret = "secret",
    }
}

impl Source {
    pub fn rejections(self) -> metrics::Counter {
        metrics::counter!("nvke_controller_tenant_kubeconfig_rejected_total", "source" => self.as_str())
    }
}

/// Holds no value from the file.
#[derive(Debug, PartialEq)]
pub struct Rejection {
    pub field: &'static str,
    pub why: String,
}

fn reject(field: &'static str, why: impl Into<String>) -> Rejection {
    Rejection { field, why: why.into() }
}

/// Runs, reads and dials nothing.
pub fn client(file: &[u8]) -> Result<Client, Rejection> {
    let builder = ClientBuilder::try_from(config(file)?);
    let builder = builder
        .map_err(|_| reject("client-key-data", "its certificates, key or token can't be used"))?;
    let builder = builder.with_layer(&TimeoutLayer::new(management::RESPONSE_TIMEOUT));
    Ok(builder.with_layer(&layer_fn(SizeLimit)).build())
}

fn config(file: &[u8]) -> Result<Config, Rejection> {
    if file.len() > kubeconfig::MAX_BYTES {
        return Err(reject("size", "it is over 1 MiB"));
    }
    let kubeconfig::Current { cluster, user } =
        kubeconfig::current(file).map_err(|why| reject("format", why))?;
    let cluster =
        cluster.ok_or_else(|| reject("cluster", "its current context names no cluster"))?;
    check_fields(&cluster, &ALLOWED_IN_CLUSTER)?;
    check_fields(&user, &ALLOWED_IN_USER)?;

    let server = kubeconfig::text(&cluster, "server")
        .filter(|it| it.len() <= MAX_URL_BYTES)
        .and_then(|it| it.parse::<http::Uri>().ok());
    let server = server.filter(|it| {
        it.scheme_str() == Some("https")
            && it.authority().is_some_and(|it| !it.as_str().contains('@'))
    });
    let mut config = Config::new(
        server.ok_or_else(|| reject("server", "it must be an https URL with no user"))?,
    );
    management::set_deadlines(&mut config);
    config.tls_server_name = kubeconfig::text(&cluster, "tls-server-name").map(str::to_owned);
    if let Some(data) = kubeconfig::text(&cluster, "certificate-authority-data") {
        let roots = pem::decode_base64(data).and_then(|pem| certificates(&pem));
        config.root_cert = Some(
            roots.ok_or_else(|| reject("certificate-authority-data", "it holds no certificate"))?,
        );
    }

    let inline =
        |name| kubeconfig::text(&user, name).map(|it| it.split_whitespace().collect::<String>());
    let auth = &mut config.auth_info;
    auth.client_certificate_data = inline("client-certificate-data");
    auth.client_key_data = inline("client-key-data").map(Into::into);
    auth.token = inline("token").map(Into::into);
    let pair = (auth.client_certificate_data.is_some(), auth.client_key_data.is_some());
    if pair != (true, true) && (pair != (false, false) || auth.token.is_none()) {
        return Err(reject(
            "user",
            "it needs an inline client certificate and key, or an inline token",
        ));
    }
    Ok(config)
}

fn certificates(pem: &[u8]) -> Option<Vec<Vec<u8>>> {
    use rustls_pki_types::{CertificateDer, pem::PemObject};
    let all: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(pem).map(|it| Some(it.ok()?.to_vec())).collect();
    all.filter(|all| !all.is_empty())
}

fn check_fields(fields: &Fields, allowed: &[&str]) -> Result<(), Rejection> {
    // Tools write out unset fields in all these ways.
    let is_unset = |name: &str, value: &Value| match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => {
            text.is_empty() || (name == "insecure-skip-tls-verify" && text == "false")
        }
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty() && name == "as-user-extra",
        _ => false,
    };
    match fields
        .iter()
        .find(|(name, value)| !allowed.contains(&name.as_str()) && !is_unset(name, value))
    {
        None => Ok(()),
        Some((name, _)) => {
            let field = KNOWN.into_iter().find(|known| known == name).unwrap_or("an unknown field");
            Err(reject(field, "only an https server and inline credentials are allowed"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(cluster: &str, user: &str) -> String {
        format!(
            "current-context: a\npreferences: {{colors: true}}\ncontexts: [{{name: a, context: {{cluster: c, user: u, namespace: n}}}}]\n\
             clusters: [{{name: c, cluster: {{{cluster}}}}}]\n\
             users: [{{name: u, user: {{{user}}}}}, {{name: other, user: {{exec: {{command: x}}}}}}]"
        )
    }

    const SERVER: &str = "server: 'https://localhost:1'";

    #[test]
    fn harmless_extras_are_fine() {
        let cluster = format!(
            "{SERVER}, tls-server-name: k, insecure-skip-tls-verify: false, proxy-url: '', extensions: [{{name: e}}]"
        );
        let config = config(
            file(&cluster, "token: t, exec: null, as-groups: [], as-user-extra: {}").as_bytes(),
        )
        .unwrap();
        assert_eq!(
            (config.tls_server_name.as_deref(), config.accept_invalid_certs, config.proxy_url),
            (Some("k"), false, None)
        );
    }

    #[test]
    fn a_rejection_names_the_field_and_no_value() {
        let in_cluster = |extra| file(&format!("{SERVER}, {extra}"), "token: t");
        for (file, field) in [
            (file("server: 'http://s3cret'", "token: t"), "server"),
            (file(&format!("server: 'https://h/{}'", "a".repeat(65_000)), "token: t"), "server"),
            (file("server: 'https://u:s3cret@h'", "token: t"), "server"),
            (in_cluster("insecure-skip-tls-verify: 'true'"), "insecure-skip-tls-verify"),
            (in_cluster("certificate-authority-data: s3cret"), "certificate-authority-data"),
            (in_cluster("s3cret: 1"), "an unknown field"),
            (file(SERVER, "token: t, exec: {}"), "exec"),
            (file(SERVER, "client-key-data: s3cret"), "user"),
            (file(SERVER, ""), "user"),
            ("users: [{user: s3cret}]".into(), "format"),
            (in_cluster("") + &" ".repeat(1 << 20), "size"),
        ] {
            let rejection = config(file.as_bytes()).err().unwrap();
            assert_eq!((rejection.field, rejection.why.contains("s3cret")), (field, false));
        }
    }
}
