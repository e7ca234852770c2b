//! A kubeconfig's current context, as plain data. Reading one runs, opens and dials nothing.
//!
//! These types have no `Debug`: they hold keys.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::input;

pub const MAX_BYTES: usize = input::MIB;

pub type Fields = BTreeMap<String, Value>;

pub struct Current {
    /// `None` if the context names a cluster that the file lacks.
    pub cluster: Option<Fields>,
    pub user: Fields,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    current_context: Option<String>,
    contexts: Option<Vec<Entry>>,
    clusters: Option<Vec<Entry>>,
    users: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    name: Option<String>,
    context: Option<Context>,
    cluster: Option<Fields>,
    user: Option<Fields>,
}

#[derive(Deserialize)]
struct Context {
    cluster: Option<String>,
    user: Option<String>,
}

/// An error never quotes a value.
pub fn current(bytes: &[u8]) -> Result<Current, String> {
    const NAME: &str = "the kubeconfig";
    let parsed = input::decode(NAME, bytes).and_then(|text| input::parse::<File>(NAME, &text));
    let file = parsed.map_err(|error| error.to_string())?;
    let context = find(file.contexts, file.current_context, "current-context")?.context;
    let context = context.ok_or("its current context is empty")?;
    Ok(Current {
        cluster: find(file.clusters, context.cluster, "cluster")
            .ok()
            .and_then(|entry| entry.cluster),
        user: find(file.users, context.user, "user")?.user.unwrap_or_default(),
    })
}

/// How a program on a node reaches the API server.
pub struct Access {
    pub server: Option<String>,
    pub authority: Option<Material>,
    pub sign_in: SignIn,
}

pub enum Material {
    /// PEM, in base64.
    Data(String),
    /// A path, which may be relative to the kubeconfig's folder.
    File(String),
}

pub enum SignIn {
    Certificate {
        certificate: Material,
        key: Option<Material>,
    },
    /// Or a password, or a plugin.
    Token,
    Nothing,
}

/// An error never quotes a value.
pub fn access(bytes: &[u8]) -> Result<Access, String> {
    let Current { cluster, user } = current(bytes)?;
    let cluster = cluster.unwrap_or_default();
    let material = |fields: &Fields, name: &str| match text(fields, &format!("{name}-data")) {
        Some(data) => Some(Material::Data(data.to_owned())),
        None => text(fields, name).map(|path| Material::File(path.to_owned())),
    };
    let has_token =
        ["token", "tokenFile", "password"].iter().any(|name| text(&user, name).is_some());
    let has_plugin =
        ["exec", "auth-provider"].iter().any(|name| user.get(*name).is_some_and(Value::is_object));
    let sign_in = match (material(&user, "client-certificate"), material(&user, "client-key")) {
        (Some(Material::File(_)), None) => return Err("its user has no client-key".into()),
        (Some(certificate), key) => SignIn::Certificate { certificate, key },
        (None, _) if has_token || has_plugin => SignIn::Token,
        (None, _) => SignIn::Nothing,
    };
    let server = text(&cluster, "server").map(str::to_owned);
    Ok(Access { server, authority: material(&cluster, "certificate-authority"), sign_in })
}

/// client-go refuses a name that is given twice, so we don't guess either.
fn find(entries: Option<Vec<Entry>>, name: Option<String>, what: &str) -> Result<Entry, String> {
    let mut named =
        entries.into_iter().flatten().filter(|entry| name.is_some() && entry.name == name);
    match (named.next(), named.next()) {
        (Some(entry), None) => Ok(entry),
        (None, _) => Err(format!("its {what} is not set, or names no entry")),
        (Some(_), Some(_)) => Err(format!("its {what} names more than one entry")),
    }
}

/// A field's text, unless it is absent or empty.
pub fn text<'a>(fields: &'a Fields, name: &str) -> Option<&'a str> {
    fields.get(name)?.as_str().filter(|text| !text.is_empty())
}
