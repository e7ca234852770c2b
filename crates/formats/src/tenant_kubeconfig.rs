//! What may be taken from a kubeconfig that we don't trust.
//!
//! A Kubernetes client would run its `exec` plugins, read its file paths and use its proxy. So a
//! client never sees the file, only a few inline fields, and any field not known to be harmless
//! rejects the whole.

use http::Uri;
use notafter_model::fleet::kubeconfig::Flaw;
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::Value;

use crate::{
    kubeconfig::{self, Fields},
    lifetimes, pem,
};

/// For the server's URL, and for a request's. kube panics if the two together pass 64 KiB.
pub const MAX_URL_BYTES: usize = 16 << 10;

const ALLOWED_IN_CLUSTER: [&str; 6] = [
    "api-version",
    "server",
    "certificate-authority-data",
    "tls-server-name",
    "disable-compression",
    "extensions",
];
const ALLOWED_IN_USER: [&str; 4] =
    ["client-certificate-data", "client-key-data", "token", "extensions"];
/// Any other key is a mistake, and the tenant's own text, which no rejection repeats.
const FORBIDDEN: [&str; 14] = [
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

pub type Certificates = Vec<CertificateDer<'static>>;

/// All that a client is given. It has no `Debug`: it holds keys.
pub struct Access {
    pub server: Uri,
    pub tls_server_name: Option<String>,
    pub authorities: Option<Certificates>,
    pub identity: Option<(Certificates, PrivateKeyDer<'static>)>,
    pub token: Option<String>,
}

/// Holds no value from the file.
#[derive(Debug, PartialEq)]
pub struct Rejection {
    pub flaw: Flaw,
    pub field: &'static str,
    pub why: String,
}

impl Rejection {
    pub fn malformed(field: &'static str, why: impl Into<String>) -> Self {
        Self { flaw: Flaw::Malformed, field, why: why.into() }
    }

    fn forbidden(field: &'static str) -> Self {
        let why = "only an https server and inline credentials are allowed".into();
        Self { flaw: Flaw::ForbiddenField, field, why }
    }
}

pub fn check(file: &[u8]) -> Result<Access, Rejection> {
    if file.len() > kubeconfig::MAX_BYTES {
        return Err(Rejection::malformed("size", "it is over 1 MiB"));
    }
    let kubeconfig::Current { cluster, user } =
        kubeconfig::current(file).map_err(|why| Rejection::malformed("format", why))?;
    // First, so that no mistake can hide one.
    refuse_forbidden(&user)?;
    let cluster = cluster
        .ok_or_else(|| Rejection::malformed("cluster", "its current context names no cluster"))?;
    refuse_forbidden(&cluster)?;
    let server = server(&cluster)?;
    refuse_unknown(&cluster, &ALLOWED_IN_CLUSTER, "cluster")?;
    refuse_unknown(&user, &ALLOWED_IN_USER, "user")?;

    let token = kubeconfig::text(&user, "token").map(|token| token.split_whitespace().collect());
    let chain = certificates(&user, "client-certificate-data")?;
    let identity = match (chain, kubeconfig::text(&user, "client-key-data"), &token) {
        (Some(chain), Some(key), _) => Some((chain, private_key(key)?)),
        (None, None, Some(_)) => None,
        _ => {
            let why = "it needs an inline client certificate and key, or an inline token";
            return Err(Rejection::malformed("user", why));
        }
    };
    Ok(Access {
        server,
        tls_server_name: kubeconfig::text(&cluster, "tls-server-name").map(str::to_owned),
        authorities: certificates(&cluster, "certificate-authority-data")?,
        identity,
        token,
    })
}

fn server(cluster: &Fields) -> Result<Uri, Rejection> {
    let malformed = || Rejection::malformed("server", "it must be an https URL");
    let text = kubeconfig::text(cluster, "server").filter(|text| text.len() <= MAX_URL_BYTES);
    let server: Uri = text.and_then(|text| text.parse().ok()).ok_or_else(malformed)?;
    let has_user = server.authority().is_some_and(|authority| authority.as_str().contains('@'));
    match server.scheme_str() {
        Some("https") if !has_user => Ok(server),
        Some("https" | "http") => Err(Rejection::forbidden("server")),
        _ => Err(malformed()),
    }
}

fn certificates(fields: &Fields, name: &'static str) -> Result<Option<Certificates>, Rejection> {
    match kubeconfig::text(fields, name).map(lifetimes::in_base64) {
        Some(none) if none.is_empty() => Err(Rejection::malformed(name, "it holds no certificate")),
        found => Ok(found),
    }
}

fn private_key(data: &str) -> Result<PrivateKeyDer<'static>, Rejection> {
    let key = pem::decode_base64(data).and_then(|text| PrivateKeyDer::from_pem_slice(&text).ok());
    key.ok_or_else(|| Rejection::malformed("client-key-data", "it holds no key"))
}

fn refuse_forbidden(fields: &Fields) -> Result<(), Rejection> {
    let is_set = |name: &&str| fields.get(*name).is_some_and(|value| !is_unset(name, value));
    FORBIDDEN.into_iter().find(is_set).map_or(Ok(()), |field| Err(Rejection::forbidden(field)))
}

fn refuse_unknown(fields: &Fields, allowed: &[&str], part: &str) -> Result<(), Rejection> {
    let is_known = |(name, value): (&String, &Value)| {
        allowed.contains(&name.as_str()) || is_unset(name, value)
    };
    if fields.iter().all(is_known) {
        return Ok(());
    }
    let why = format!("check its spelling; a {part} may have {}", allowed.join(", "));
    Err(Rejection::malformed("an unknown field", why))
}

/// Tools write out unset fields in all these ways.
fn is_unset(name: &str, value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => {
            text.is_empty() || (name == "insecure-skip-tls-verify" && text == "false")
        }
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty() && name == "as-user-extra",
        _ => false,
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
            "{SERVER}, api-version: v1, tls-server-name: k, insecure-skip-tls-verify: false, proxy-url: '', extensions: [{{name: e}}]"
        );
        let user = "token: t, exec: null, as-groups: [], as-user-extra: {}";
        let access = check(file(&cluster, user).as_bytes()).unwrap();
        assert_eq!(access.tls_server_name.as_deref(), Some("k"));
        assert_eq!(access.token.as_deref(), Some("t"));
    }

    #[test]
    fn a_rejection_names_the_field_and_no_value_and_tells_a_mistake_from_a_danger() {
        let in_cluster = |extra| file(&format!("{SERVER}, {extra}"), "token: t");
        let dangers = vec![
            (file("server: 'http://s3cret'", "token: t"), "server"),
            (file("server: 'https://u:s3cret@h'", "token: t"), "server"),
            (in_cluster("insecure-skip-tls-verify: 'true'"), "insecure-skip-tls-verify"),
            (file(SERVER, "token: t, exec: {}"), "exec"),
            (file("a-typo: 1", "a-typo: 1, tokenFile: s3cret"), "tokenFile"),
        ];
        let mistakes = vec![
            (file(&format!("server: 'https://h/{}'", "a".repeat(65_000)), "token: t"), "server"),
            (file("server: 'htps://s3cret'", "token: t"), "server"),
            (in_cluster("certificate-authority-data: s3cret"), "certificate-authority-data"),
            (in_cluster("s3cret: 1"), "an unknown field"),
            (file(SERVER, "client-key-data: s3cret"), "user"),
            (file(SERVER, ""), "user"),
            ("users: [{user: s3cret}]".into(), "format"),
            (in_cluster("") + &" ".repeat(1 << 20), "size"),
        ];
        for (flaw, cases) in [(Flaw::ForbiddenField, dangers), (Flaw::Malformed, mistakes)] {
            for (file, field) in cases {
                let rejection = check(file.as_bytes()).err().unwrap();
                assert_eq!((rejection.flaw, rejection.field), (flaw, field));
                assert!(!rejection.why.contains("s3cret"));
            }
        }
    }
}
