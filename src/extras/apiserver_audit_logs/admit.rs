//! The two webhooks: one puts an API server pod's logs on a claim, one sets its log rotation.

use std::{collections::BTreeMap, sync::Arc};

use axum::Router;
use kube::{ResourceExt, api::DynamicObject, core::admission::Operation};
use serde_json::{Value, json, value::RawValue};

use super::{
    API_SERVER, CLAIM_PREFIX, Caches, LOGS_VOLUME,
    claims::{self, NAME_MAX},
    is_name,
    resources::AuditLogPersistenceConfig,
};
use crate::{
    extras::webhook::{self, Mutation, Request},
    kubernetes::management,
};

/// How the API server completes a `generateName`.
const NAME_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const NAME_BASE_MAX: usize = 58;
/// For a pod that names no user or group. Any will do: the kubelet adds it to each container's.
const FALLBACK_GROUP: i64 = 1001;
const ROTATION_FLAGS: [&str; 2] = ["audit-log-maxsize", "audit-log-maxbackup"];

pub fn routes(caches: Arc<Caches>) -> Router {
    let for_pods = caches.clone();
    let mutate_pod = move |request| pod(for_pods.clone(), request);
    let mutate_config = move |request| config_map(caches.clone(), request);
    webhook::route("mutate-kas-audit-logs", mutate_pod)
        .merge(webhook::route("mutate-kas-audit-log-config", mutate_config))
}

/// The settings and the namespace, if the feature is on and the namespace is a hosted one.
async fn scope<'a>(
    caches: &Caches,
    request: &'a Request,
) -> Result<Option<(Arc<AuditLogPersistenceConfig>, &'a str)>, String> {
    if !caches.is_ready() {
        return Err("the configuration has not been read yet".into());
    }
    let namespace = request.namespace.as_deref().filter(|name| is_name(name));
    let Some((config, namespace)) = caches.config().zip(namespace) else { return Ok(None) };
    let is_hosted =
        caches.is_hosted(namespace).await.map_err(|error| management::describe(&error))?;
    Ok(is_hosted.then_some((config, namespace)))
}

async fn pod(caches: Arc<Caches>, request: Arc<Request>) -> Mutation {
    let Some(pod) = &request.object else { return Ok(None) };
    let is_api_server = pod.labels().get("app").is_some_and(|app| app == API_SERVER);
    if request.operation != Operation::Create || request.kind.kind != "Pod" || !is_api_server {
        return Ok(None);
    }
    let Some((config, namespace)) = scope(&caches, &request).await? else { return Ok(None) };
    let name = name_of(pod)?;
    let claim = claims::shorten(&format!("{CLAIM_PREFIX}{name}"), NAME_MAX);
    let mut edited = pod.clone();
    edited.metadata.name = Some(name);
    mount(map_at(&mut edited.data, "spec")?, &claim)?;
    if !is_name(&claim) {
        return Err("the pod's name is not valid".into());
    }
    check_storage_class(&caches, config.spec.storage.class_name()).await?;
    if !request.dry_run {
        claims::create(&caches.client, namespace, &claim, &edited.metadata, &config).await?;
    }
    Ok(Some(edited))
}

/// The claim is named for the pod, so a name that the API server would generate is chosen here.
fn name_of(pod: &DynamicObject) -> Result<String, String> {
    if let Some(name) = pod.metadata.name.as_ref().filter(|name| !name.is_empty()) {
        return Ok(name.clone());
    }
    let base = pod.metadata.generate_name.as_ref().ok_or("the pod has no name")?;
    let random_letter = || char::from(NAME_ALPHABET[fastrand::usize(..NAME_ALPHABET.len())]);
    let suffix = std::iter::repeat_with(random_letter).take(5);
    Ok(base.chars().take(NAME_BASE_MAX).chain(suffix).collect())
}

/// Without its class the claim would never bind, and the pod would never start. A cluster with no
/// classes at all has its volumes made by hand.
async fn check_storage_class(caches: &Caches, wanted: Option<&str>) -> Result<(), String> {
    let class = caches.storage_class(wanted).await.map_err(|error| management::describe(&error))?;
    match (class, wanted) {
        (None, Some(name)) => Err(format!("there is no StorageClass {name}")),
        (None, None) if caches.has_storage_classes() => {
            Err("there is no default StorageClass".into())
        }
        _ => Ok(()),
    }
}

/// A pod's spec stays untyped, so that a field we don't know is never dropped.
fn mount(spec: &mut Value, claim: &str) -> Result<(), String> {
    let mut volumes = spec.get_mut("volumes").and_then(Value::as_array_mut).into_iter().flatten();
    let logs = volumes
        .find(|volume| volume["name"] == LOGS_VOLUME)
        .ok_or("the pod has no volume named logs")?;
    if logs["persistentVolumeClaim"]["claimName"] != claim {
        *logs = json!({"name": LOGS_VOLUME, "persistentVolumeClaim": {"claimName": claim}});
    }
    // A new volume is root's, unlike an emptyDir.
    let group = own_group(spec).unwrap_or(FALLBACK_GROUP);
    map_at(spec, "securityContext")?["fsGroup"] = group.into();
    Ok(())
}

/// The group or user that the pod or its API server already runs as.
fn own_group(spec: &Value) -> Option<i64> {
    let mut containers = spec["containers"].as_array().into_iter().flatten();
    let server = containers.find(|container| container["name"] == API_SERVER);
    let holders = [spec, server.unwrap_or(&Value::Null)];
    let id = |key: &str| holders.iter().find_map(|holder| holder["securityContext"][key].as_i64());
    ["fsGroup", "runAsGroup", "runAsUser"].into_iter().find_map(id)
}

/// The map under `key`, made if it is absent or null.
fn map_at<'a>(parent: &'a mut Value, key: &str) -> Result<&'a mut Value, String> {
    let not_a_map = || format!("{key} is not a map");
    let child = parent.as_object_mut().ok_or_else(not_a_map)?.entry(key).or_insert(Value::Null);
    if child.is_null() {
        *child = json!({});
    }
    if child.is_object() { Ok(child) } else { Err(not_a_map()) }
}

async fn config_map(caches: Arc<Caches>, request: Arc<Request>) -> Mutation {
    let Some(object) = &request.object else { return Ok(None) };
    if request.kind.kind != "ConfigMap" || object.metadata.name.as_deref() != Some("kas-config") {
        return Ok(None);
    }
    let values = match scope(&caches, &request).await {
        Ok(Some((config, _))) => {
            let log = &config.spec.audit_log;
            [log.max_size, log.max_backup].map(|value| json!([value.to_string()]))
        }
        Ok(None) => return Ok(None),
        // To let the flags go and come back would roll the API servers twice.
        Err(why) => {
            let Some(values) = request.old_object.as_ref().and_then(rotation_of) else {
                return Err(why);
            };
            tracing::warn!(why, "kept the log rotation that kas-config had");
            values
        }
    };
    let config = object.data["data"]["config.json"].as_str().ok_or("it has no config.json")?;
    let rotated =
        set_rotation(config, values).map_err(|_| "its config.json is not a JSON object")?;
    let mut edited = object.clone();
    edited.data["data"]["config.json"] = rotated.into();
    Ok(Some(edited))
}

fn rotation_of(config_map: &DynamicObject) -> Option<[Value; 2]> {
    let config: Value = config_map.data["data"]["config.json"].as_str()?.parse().ok()?;
    let [size, backups] =
        ROTATION_FLAGS.map(|flag| config["apiServerArguments"].get(flag).cloned());
    Some([size?, backups?])
}

/// Every other value keeps its exact text, and a file that is right already is left as it is.
fn set_rotation(config: &str, values: [Value; 2]) -> serde_json::Result<String> {
    type Object = BTreeMap<String, Box<RawValue>>;
    let mut top: Object = serde_json::from_str(config)?;
    let arguments_text = top.get("apiServerArguments").map_or("null", |raw| raw.get());
    let mut arguments = serde_json::from_str::<Option<Object>>(arguments_text)?.unwrap_or_default();
    let mut changed = false;
    for (name, wanted) in ROTATION_FLAGS.into_iter().zip(values) {
        let old = arguments.insert(name.to_owned(), serde_json::value::to_raw_value(&wanted)?);
        changed |= old.and_then(|old| old.get().parse().ok()) != Some(wanted);
    }
    top.insert("apiServerArguments".into(), serde_json::value::to_raw_value(&arguments)?);
    if changed { serde_json::to_string(&top) } else { Ok(config.to_owned()) }
}
