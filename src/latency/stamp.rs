//! The annotations that carry a change's trigger time and trace, and the webhook that writes them.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use notafter_actors::{
    change::{Trigger, Unobserved},
    time::Timestamp,
};
use serde_json::Value;

use crate::{
    rfc3339, telemetry,
    webhook::{Mutation, Request, map_at},
};

pub const TRIGGER_TIME: &str = "notafter.io/last-change-trigger-time";
pub const TRACEPARENT: &str = "notafter.io/traceparent";
/// `<kind>/<generation>`. It has the kind because a Deployment's annotations are copied to its
/// ReplicaSets.
pub const STAMPED_FOR: &str = "notafter.io/stamped-for";

/// For an object that we write ourselves.
pub fn annotations(trigger: Timestamp) -> BTreeMap<String, String> {
    let trace = telemetry::traceparent().map(|context| (TRACEPARENT.to_owned(), context));
    [(TRIGGER_TIME.to_owned(), rfc3339::precise(trigger))].into_iter().chain(trace).collect()
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(name).map(String::as_str)
}

/// The trigger time, whichever generation it was written for.
pub fn time(metadata: &ObjectMeta) -> Trigger {
    rfc3339::parse(annotation(metadata, TRIGGER_TIME).ok_or(Unobserved::Missing)?)
        .ok_or(Unobserved::Malformed)
}

/// The trigger time of the object's current generation.
pub fn current(metadata: &ObjectMeta, kind: &str) -> Trigger {
    let wanted = metadata.generation.map(|generation| format!("{kind}/{generation}"));
    if annotation(metadata, STAMPED_FOR) == wanted.as_deref() {
        time(metadata)
    } else {
        Err(Unobserved::Missing)
    }
}

/// Only a change that makes a new generation anyway is stamped, so stamping causes no loop, and
/// applying the same manifest again changes nothing.
pub fn mutate(request: &Request) -> Mutation {
    let (new, old) = (&request.object, &request.old_object);
    if request.sub_resource.as_ref().is_some_and(|it| !it.is_empty()) || !new.is_object() {
        return Ok(None);
    }
    let kind = super::kind_label(&request.kind.kind, &request.kind.group);
    let next =
        format!("{kind}/{}", old["metadata"]["generation"].as_i64().unwrap_or(0).saturating_add(1));
    let stamp: BTreeMap<_, Value> = if spec(new).ne(spec(old)) || old.is_null() {
        let fresh =
            annotations(Timestamp::now()).into_iter().chain([(STAMPED_FOR.to_owned(), next)]);
        fresh.map(|(name, value)| (name, value.into())).collect()
    } else if new["metadata"]["annotations"][STAMPED_FOR] == next {
        // We stamped it, and then a later webhook undid the change to the spec.
        old["metadata"]["annotations"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    } else {
        return Ok(None);
    };
    let mut edited = new.clone();
    if let Some(annotations) =
        map_at(map_at(&mut edited, "metadata")?, "annotations")?.as_object_mut()
    {
        for name in [TRIGGER_TIME, TRACEPARENT, STAMPED_FOR] {
            match stamp.get(name) {
                Some(value) => annotations.insert(name.to_owned(), value.clone()),
                None => annotations.remove(name),
            };
        }
    }
    Ok(Some(edited))
}

/// Whatever counts towards the generation. Not every kind keeps it under `spec`.
fn spec(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| !["apiVersion", "kind", "metadata", "status"].contains(&key.as_str()))
}
