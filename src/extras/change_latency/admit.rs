//! The webhook that stamps a change with its trigger time and trace.

use std::collections::BTreeMap;

use axum::Router;
use kube::{ResourceExt, api::DynamicObject};
use notafter_model::latency;
use notafter_transport::clock;
use serde_json::Value;

use crate::{
    extras::webhook::{self, Mutation, Request},
    kubernetes::stamp::{self, STAMPED_FOR, TRACEPARENT, TRIGGER_TIME},
};

pub fn routes() -> Router {
    webhook::route("stamp-change", async |request| mutate(&request))
}

/// Only a change that makes a new generation anyway is stamped, so stamping causes no loop, and
/// applying the same manifest again changes nothing.
fn mutate(request: &Request) -> Mutation {
    let is_subresource = request.sub_resource.as_ref().is_some_and(|name| !name.is_empty());
    let Some(new) = request.object.as_ref().filter(|_| !is_subresource) else { return Ok(None) };
    let old = request.old_object.as_ref();
    let kind = latency::kind_label(&request.kind.kind, &request.kind.group);
    let old_generation = old.and_then(|old| old.metadata.generation).unwrap_or(0);
    let next = format!("{kind}/{}", old_generation.saturating_add(1));

    let mut wanted = match old {
        Some(old) if spec(new).eq(spec(old)) => {
            if stamp::annotation(&new.metadata, STAMPED_FOR) != Some(&next) {
                return Ok(None);
            }
            // We stamped it, and then a later webhook undid the change to the spec.
            old.annotations().clone()
        }
        _ => fresh_stamp(next),
    };
    let mut edited = new.clone();
    for name in [TRIGGER_TIME, TRACEPARENT, STAMPED_FOR] {
        edited.annotations_mut().remove(name);
        edited.annotations_mut().extend(wanted.remove_entry(name));
    }
    Ok(Some(edited))
}

fn fresh_stamp(stamped_for: String) -> BTreeMap<String, String> {
    let mut annotations = stamp::annotations(clock::now());
    annotations.insert(STAMPED_FOR.to_owned(), stamped_for);
    annotations
}

/// Whatever counts towards the generation. Not every kind keeps it under `spec`.
fn spec(object: &DynamicObject) -> impl Iterator<Item = (&String, &Value)> {
    let fields = object.data.as_object().into_iter().flatten();
    fields.filter(|(key, _)| *key != "status")
}
