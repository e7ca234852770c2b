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
        cluster: find(file.clusters, context.cluster, "cluster").ok().and_then(|it| it.cluster),
        user: find(file.users, context.user, "user")?.user.unwrap_or_default(),
    })
}

/// client-go refuses a name that is given twice, so we don't guess either.
fn find(entries: Option<Vec<Entry>>, name: Option<String>, what: &str) -> Result<Entry, String> {
    let mut named = entries.into_iter().flatten().filter(|it| name.is_some() && it.name == name);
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
