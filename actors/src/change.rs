//! The time from a change to its effect.

use metrics::{counter, histogram};

use crate::{closed_set, time::Timestamp};

const LATENCY: &str = "nvke_controller_change_latency_seconds";
const UNOBSERVED: &str = "nvke_controller_change_latency_unobserved_total";

closed_set! {
    /// Our own kinds of change.
    pub enum Kind {
        NodeJoined = "node_joined",
        InspectionRequested = "inspection_requested",
        ClusterAdded = "cluster_added",
        RenewalRequested = "renewal_requested",
        AuditLogConfig = "audit_log_config",
        ApiserverCrash = "apiserver_crash",
    }
}

closed_set! {
    /// Why a change that took effect is counted apart from the histogram.
    pub enum Unobserved {
        Missing = "missing",
        Malformed = "malformed",
        Future = "future",
        /// It took effect while we were not watching, so we can't tell when.
        Unwatched = "unwatched",
    }
}

pub type Trigger = Result<Timestamp, Unobserved>;

/// Starts a kind's series at zero.
pub fn register(kind: &str) {
    let _ = histogram!(LATENCY, "kind" => kind.to_owned());
    for reason in Unobserved::ALL {
        counter!(UNOBSERVED, "kind" => kind.to_owned(), "reason" => reason.as_str()).increment(0);
    }
}

pub fn latency(trigger: Trigger, effect: Timestamp) -> Result<std::time::Duration, Unobserved> {
    let at = trigger?;
    if at > effect { Err(Unobserved::Future) } else { Ok(effect.since(at)) }
}

/// Call this once the effect is committed, so that no restart can replay it.
pub fn observe(kind: &str, trigger: Trigger, effect: Timestamp) {
    match latency(trigger, effect) {
        Ok(latency) => histogram!(LATENCY, "kind" => kind.to_owned()).record(latency),
        Err(reason) => {
            counter!(UNOBSERVED, "kind" => kind.to_owned(), "reason" => reason.as_str())
                .increment(1);
        }
    }
}
