//! The two webhooks: one puts an API server pod's logs on a claim, one sets its log rotation.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json, value::RawValue};

use super::{
    API_SERVER, CLAIM_PREFIX, Caches, LOGS_VOLUME, claims,
    resources::{AuditLog, Spec},
};
use crate::{
    management,
    webhook::{Mutation, Request, map_at},
};

/// How the API server completes a `generateName`.
const NAME_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const NAME_BASE_MAX: usize = 58;
const NAME_MAX: usize = 253;
/// For a pod that names no user or group. Any will do: the kubelet adds it to each container's.
const FALLBACK_GROUP: i64 = 1001;

/// The settings and the namespace, if the feature is on and the namespace is a hosted one.
async fn scope<'a>(
    caches: &Caches,
    request: &'a Request,
) -> Result<Option<(Spec, &'a str)>, String> {
    if !caches.is_ready() {
        return Err("the configuration has not been read yet".into());
    }
    let namespace = request.namespace.as_deref().filter(|name| is_name(name));
    let Some((spec, namespace)) = caches.spec().zip(namespace) else { return Ok(None) };
    let is_hosted =
        caches.is_hosted(namespace).await.map_err(|error| management::describe(&error))?;
    Ok(is_hosted.then_some((spec, namespace)))
}

fn is_name(text: &str) -> bool {
    text.parse().is_ok_and(|name: notafter_actors::names::NodeName| name.as_str() == text)
}

pub async fn pod(caches: Arc<Caches>, request: Arc<Request>) -> Mutation {
    let metadata = &request.object["metadata"];
    if request.operation != "CREATE"
        || request.kind.kind != "Pod"
        || metadata["labels"]["app"] != API_SERVER
    {
        return Ok(None);
    }
    let Some((spec, namespace)) = scope(&caches, &request).await? else { return Ok(None) };
    let name = match metadata["name"].as_str().filter(|name| !name.is_empty()) {
        Some(name) => name.to_owned(),
        None => {
            let suffix = std::iter::repeat_with(|| {
                char::from(NAME_ALPHABET[fastrand::usize(..NAME_ALPHABET.len())])
            })
            .take(5);
            metadata["generateName"]
                .as_str()
                .ok_or("the pod has no name")?
                .chars()
                .take(NAME_BASE_MAX)
                .chain(suffix)
                .collect()
        }
    };
    let claim = claims::shorten(&format!("{CLAIM_PREFIX}{name}"), NAME_MAX);
    let edited = mount(&request.object, &name, &claim)?;
    if !is_name(&claim) {
        return Err("the pod's name is not valid".into());
    }
    // Its claim would never bind, and the pod would never start. A cluster with no classes at all
    // has its volumes made by hand.
    let wanted = spec.storage.class_name();
    let class = caches.storage_class(wanted).await.map_err(|error| management::describe(&error))?;
    match (class, wanted) {
        (None, Some(name)) => return Err(format!("there is no StorageClass {name}")),
        (None, None) if caches.has_storage_classes() => {
            return Err("there is no default StorageClass".into());
        }
        _ => {}
    }
    if request.dry_run != Some(true) {
        claims::create(&caches.client, namespace, &claim, &edited["metadata"], &spec.storage)
            .await?;
    }
    Ok(Some(edited))
}

fn mount(pod: &Value, name: &str, claim: &str) -> Result<Value, String> {
    let mut pod = pod.clone();
    map_at(&mut pod, "metadata")?["name"] = name.into();
    let spec = map_at(&mut pod, "spec")?;
    let mut volumes = spec.get_mut("volumes").and_then(Value::as_array_mut).into_iter().flatten();
    let logs = volumes
        .find(|volume| volume["name"] == LOGS_VOLUME)
        .ok_or("the pod has no volume named logs")?;
    if logs["persistentVolumeClaim"]["claimName"] != claim {
        *logs = json!({"name": LOGS_VOLUME, "persistentVolumeClaim": {"claimName": claim}});
    }
    // A new volume is root's, unlike an emptyDir.
    let server = spec["containers"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|container| container["name"] == API_SERVER);
    let contexts =
        [&spec["securityContext"], server.map_or(&Value::Null, |it| &it["securityContext"])];
    let own = ["fsGroup", "runAsGroup", "runAsUser"]
        .iter()
        .find_map(|key| contexts.iter().find_map(|context| context[key].as_i64()));
    map_at(spec, "securityContext")?["fsGroup"] = own.unwrap_or(FALLBACK_GROUP).into();
    Ok(pod)
}

pub async fn config_map(caches: Arc<Caches>, request: Arc<Request>) -> Mutation {
    if request.kind.kind != "ConfigMap" || request.object["metadata"]["name"] != "kas-config" {
        return Ok(None);
    }
    let Some((spec, _)) = scope(&caches, &request).await? else { return Ok(None) };
    let config = request.object["data"]["config.json"].as_str().ok_or("it has no config.json")?;
    let rotated = set_rotation(config, &spec.audit_log)
        .map_err(|_| "its config.json is not a JSON object")?;
    let mut edited = request.object.clone();
    edited["data"]["config.json"] = rotated.into();
    Ok(Some(edited))
}

/// Every other value keeps its exact text, and a file that is right already is left as it is.
fn set_rotation(config: &str, log: &AuditLog) -> serde_json::Result<String> {
    type Object = BTreeMap<String, Box<RawValue>>;
    let mut top: Object = serde_json::from_str(config)?;
    let arguments =
        top.get("apiServerArguments").map(|raw| serde_json::from_str::<Option<Object>>(raw.get()));
    let (mut arguments, mut changed) =
        (arguments.transpose()?.flatten().unwrap_or_default(), false);
    for (name, value) in
        [("audit-log-maxsize", log.max_size), ("audit-log-maxbackup", log.max_backup)]
    {
        let wanted = json!([value.to_string()]);
        let old = arguments.insert(name.to_owned(), serde_json::value::to_raw_value(&wanted)?);
        changed |= old.and_then(|old| old.get().parse().ok()) != Some(wanted);
    }
    top.insert("apiServerArguments".into(), serde_json::value::to_raw_value(&arguments)?);
    if changed { serde_json::to_string(&top) } else { Ok(config.to_owned()) }
}
