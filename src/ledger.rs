//! The credential ledger's events. `store::ledger` writes them; docs/ledger.md gives the format.

pub mod chain;
pub mod credentials;
pub mod maintenance;
pub mod manual;

use metrics::counter;
use notafter_actors::closed_set;
use serde_json::Value;

/// The actor of whatever no person asked for.
pub const AUTOMATIC: &str = "automatic";

closed_set! {
    pub enum Kind {
        CredentialsChanged = "credentials_changed",
        ClusterAdded = "cluster_added",
        ClusterChanged = "cluster_changed",
        ClusterRemoved = "cluster_removed",
        NodeAdded = "node_added",
        NodeChanged = "node_changed",
        NodeRemoved = "node_removed",
        RenewalAccepted = "renewal_accepted",
        RenewalPlanned = "renewal_planned",
        RenewalStep = "renewal_step",
        RenewalEnded = "renewal_ended",
        RotationReported = "rotation_reported",
        LockReleased = "lock_released",
        KubeconfigRejected = "kubeconfig_rejected",
        KubeconfigPublished = "kubeconfig_published",
        ManualWork = "manual_work",
    }
}

closed_set! {
    pub enum Outcome {
        Observed = "observed",
        Started = "started",
        Succeeded = "succeeded",
        Failed = "failed",
    }
}

closed_set! {
    /// A cycle's end has a `renewal::Reason` instead, and manual work a [`manual::Work`].
    pub enum Reason {
        Inspection = "inspection",
        Requested = "requested",
        Scheduled = "scheduled",
        Discovery = "discovery",
        UnsafeKubeconfig = "unsafe_kubeconfig",
        Absent = "absent",
        OutOfDate = "out_of_date",
    }
}

#[derive(Debug, Clone)]
pub struct Event {
    pub cluster: String,
    /// Empty if it concerns the whole cluster.
    pub node: String,
    pub kind: Kind,
    pub outcome: Outcome,
    pub reason: &'static str,
    pub details: Value,
}

impl Event {
    pub fn new(cluster: impl ToString, kind: Kind, reason: Reason, details: Value) -> Self {
        let (cluster, reason) = (cluster.to_string(), reason.as_str());
        Self { cluster, node: String::new(), kind, outcome: Outcome::Succeeded, reason, details }
    }

    pub fn on(self, node: impl ToString) -> Self {
        Self { node: node.to_string(), ..self }
    }

    pub fn with(self, outcome: Outcome) -> Self {
        Self { outcome, ..self }
    }
}

closed_set! {
    pub enum WriteResult {
        Stored = "stored",
        SinkFailed = "sink_failed",
        InvalidEvent = "invalid_event",
        RateLimited = "rate_limited",
    }
}

impl WriteResult {
    pub fn count(self, events: usize) {
        counter!("nvke_controller_credential_audit_writes_total", "result" => self.as_str())
            .increment(events as u64);
    }
}

/// An event's details in a few words, for people.
pub fn summary(details: &str) -> String {
    let details: Value = details.parse().unwrap_or_default();
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let parts: Vec<_> = match details["changes"].as_array() {
        Some(changes) => changes
            .iter()
            .map(|it| format!("{} {}", word(&it["credential"]), word(&it["change"])))
            .collect(),
        None => {
            let fields = details
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(_, value)| !value.is_null() && *value != "");
            fields.map(|(key, value)| format!("{key}={}", word(value))).collect()
        }
    };
    parts.join(", ")
}
