//! The credential ledger's events. `store::ledger` writes them; docs/ledger.md gives the format.

pub mod credentials;
pub mod csrs;
pub mod operations;

use serde_json::Value;

use crate::closed_set;

/// The actor of whatever no person asked for.
pub const AUTOMATIC: &str = "automatic";
/// Stands for the cluster in events that concern none, such as a person's revocation.
pub const OWN_CHAIN: &str = "notafter.internal";

closed_set! {
    #[strum(serialize_all = "snake_case")]
    pub enum EventKind {
        CredentialsChanged,
        ClusterAdded,
        ClusterChanged,
        ClusterRemoved,
        NodeAdded,
        NodeChanged,
        NodeRenamed,
        NodeRemoved,
        RenewalAccepted,
        RenewalPlanned,
        RenewalStep,
        RenewalEnded,
        RepairAccepted,
        RepairPlanned,
        RepairStep,
        RepairEnded,
        RotationReported,
        LockReleased,
        KubeconfigRejected,
        KubeconfigPublished,
        CsrApproval,
        ManualWork,
        HistoryChanged,
        NodesChurning,
        SilenceAdded,
        SilenceRemoved,
        TokenCreated,
        TokenRevoked,
        NodeEnrolled,
        NodeRevoked,
        IdentityRevoked,
    }
}

closed_set! {
    #[strum(serialize_all = "snake_case")]
    pub enum EventOutcome {
        Observed,
        Started,
        Succeeded,
        Failed,
    }
}

closed_set! {
    /// A cycle's end has an `EndReason` instead, and manual work a word of its own.
    #[strum(serialize_all = "snake_case")]
    pub enum EventReason {
        Inspection,
        Requested,
        Scheduled,
        Discovery,
        UnsafeKubeconfig,
        MalformedKubeconfig,
        Absent,
        OutOfDate,
        DatabaseWentBack,
        JoinToken,
        ServiceAccount,
        Moved,
        KubeletServing,
        NotApproved,
        Unconfirmed,
    }
}

#[derive(Debug, Clone)]
pub struct Event {
    pub cluster: String,
    /// Empty if it concerns the whole cluster.
    pub node: String,
    pub kind: EventKind,
    pub outcome: EventOutcome,
    pub reason: &'static str,
    pub details: Value,
}

impl Event {
    pub fn new(
        cluster: impl ToString,
        kind: EventKind,
        reason: EventReason,
        details: Value,
    ) -> Self {
        let (cluster, reason) = (cluster.to_string(), reason.as_str());
        Self {
            cluster,
            node: String::new(),
            kind,
            outcome: EventOutcome::Succeeded,
            reason,
            details,
        }
    }

    pub fn credentials_changed(
        cluster: impl ToString,
        node: impl ToString,
        details: Value,
    ) -> Self {
        let event =
            Self::new(cluster, EventKind::CredentialsChanged, EventReason::Inspection, details);
        event.on(node).with(EventOutcome::Observed)
    }

    pub fn on(self, node: impl ToString) -> Self {
        Self { node: node.to_string(), ..self }
    }

    pub fn with(self, outcome: EventOutcome) -> Self {
        Self { outcome, ..self }
    }
}

/// An event's details in a few words, for people.
pub fn summary(details: &str) -> String {
    let details: Value = details.parse().unwrap_or_default();
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let parts: Vec<_> = match details["changes"].as_array() {
        Some(changes) => changes
            .iter()
            .map(|change| format!("{} {}", word(&change["credential"]), word(&change["change"])))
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
