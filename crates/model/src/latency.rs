//! The time from a change to its effect.

use crate::{closed_set, time::Timestamp};

closed_set! {
    /// Our own kinds of change.
    #[strum(serialize_all = "snake_case")]
    pub enum ChangeKind {
        NodeJoined,
        InspectionRequested,
        ClusterAdded,
        RenewalRequested,
        AuditLogConfig,
        ApiserverCrash,
    }
}

closed_set! {
    /// Why a change that took effect is counted apart from the histogram.
    #[strum(serialize_all = "snake_case")]
    pub enum Unobserved {
        Missing,
        Malformed,
        Future,
        /// It took effect while we were not watching, so we can't tell when.
        Unwatched,
    }
}

pub type Trigger = Result<Timestamp, Unobserved>;

pub fn latency(trigger: Trigger, effect: Timestamp) -> Result<std::time::Duration, Unobserved> {
    let at = trigger?;
    if at > effect { Err(Unobserved::Future) } else { Ok(effect.since(at)) }
}

/// As kubectl names a kind: `deployment.apps`.
pub fn kind_label(kind: &str, group: &str) -> String {
    format!("{kind}.{group}").trim_end_matches('.').to_ascii_lowercase()
}
