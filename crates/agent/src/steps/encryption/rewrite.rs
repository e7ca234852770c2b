//! Has the API server store each encrypted object again, under the key that it now writes with.

use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::configuration::Configuration;
use crate::{
    inspect::items,
    steps::{
        journal::Record,
        kubernetes::{Api, Metadata},
    },
};

const AT_ONCE: usize = 8;
const TRIES: u32 = 5;
const RETRY: Duration = Duration::from_secs(2);

/// An empty patch changes nothing that anyone reads, and can't undo another writer's change. The
/// server stores the object all the same if it finds it under an old key.
pub async fn all(api: &Api, configuration: &Configuration, record: &Record) -> anyhow::Result<()> {
    for (base, resource) in encrypted_resources(api, configuration).await? {
        let collection = format!("{base}/{resource}");
        let objects = persist(|| api.list_metadata(&collection, "")).await?;
        let path_of = |Metadata { name, namespace, .. }: Metadata| match namespace {
            Some(namespace) => format!("{base}/namespaces/{namespace}/{resource}/{name}"),
            None => format!("{collection}/{name}"),
        };
        let paths: Vec<_> = objects.into_iter().map(path_of).collect();
        tracing::info!(resource, count = paths.len(), "rewriting");
        let rewrite = |path: String| async move {
            record.ensure_unexpired()?;
            let nothing = json!({});
            persist(|| api.patch(&path, &nothing)).await
        };
        stream::iter(paths).map(Ok).try_for_each_concurrent(AT_ONCE, rewrite).await?;
    }
    Ok(())
}

/// Each with the path of its API. What this misses, the check of etcd finds.
async fn encrypted_resources(
    api: &Api,
    configuration: &Configuration,
) -> anyhow::Result<Vec<(String, String)>> {
    let groups = persist(|| api.get("apis")).await?.context("the API lists no groups")?;
    let mut versions = vec![(String::new(), "api/v1".to_owned())];
    for group in items(&groups["groups"]) {
        // The preferred version comes first, and may lack a resource that another has.
        for version in items(&group["versions"]) {
            let base = format!("apis/{}", text(&version["groupVersion"]));
            versions.push((text(&group["name"]).to_owned(), base));
        }
    }
    let mut found = Vec::new();
    let mut seen = Vec::new();
    for (group, base) in versions {
        let listed = match api.get(&base).await {
            // An aggregated API that is down keeps its objects elsewhere.
            Err(_) if !group.is_empty() => continue,
            listed => listed?.unwrap_or_default(),
        };
        for resource in items(&listed["resources"]) {
            let name = text(&resource["name"]).to_owned();
            let allows = |verb| items(&resource["verbs"]).iter().any(|own| own == verb);
            let key = (group.clone(), name.clone());
            let is_stored = allows("list") && allows("patch") && !name.contains('/');
            if is_stored && configuration.encrypts(&group, &name) && !seen.contains(&key) {
                seen.push(key);
                found.push((base.clone(), name));
            }
        }
    }
    Ok(found)
}

/// The address of the API may still be moving after the last restart.
async fn persist<T, F: Future<Output = anyhow::Result<T>>>(call: impl Fn() -> F) -> F::Output {
    for _ in 1..TRIES {
        if let Ok(answer) = call().await {
            return Ok(answer);
        }
        sleep(RETRY).await;
    }
    call().await
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
