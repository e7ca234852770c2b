//! The annotations that carry a change's trigger time and trace.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use notafter_model::{
    latency::{Trigger, Unobserved},
    time::{Timestamp, rfc3339},
};
use notafter_transport::telemetry;

pub const TRIGGER_TIME: &str = "notafter.io/last-change-trigger-time";
pub const TRACEPARENT: &str = "notafter.io/traceparent";
/// `<kind>/<generation>`. It has the kind because a Deployment's annotations are copied to its
/// ReplicaSets.
pub const STAMPED_FOR: &str = "notafter.io/stamped-for";

/// For an object that we write ourselves.
pub fn annotations(trigger: Timestamp) -> BTreeMap<String, String> {
    let mut annotations = BTreeMap::from([(TRIGGER_TIME.to_owned(), rfc3339::precise(trigger))]);
    annotations.extend(telemetry::traceparent().map(|context| (TRACEPARENT.to_owned(), context)));
    annotations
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
