//! What the journal stores. 0.1.0 wrote these too, so a field may be added but not changed.

use anyhow::ensure;
use notafter_model::{
    credentials::Report,
    operations::{Action, Component, Consent, Order},
    time::Timestamp,
};
use notafter_transport::clock;
use serde::{Deserialize, Serialize};

use crate::host::processes;

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub action: Action,
    pub expires_at: Timestamp,
    pub phase: Phase,
    pub skipped: Vec<Component>,
    /// 0.1.0 wrote none of these three.
    #[serde(default)]
    pub consent: Consent,
    #[serde(default)]
    pub cycle: String,
    #[serde(default)]
    pub ca_not_after: Option<i64>,
}

/// What is left to do after the CAs were replaced, which their files no longer show.
#[derive(Default, Serialize, Deserialize)]
pub struct Extension {
    /// When the old certificates ended. A leaf that ends then was cut short.
    pub replaced_dates: Vec<i64>,
    /// They were signed here, and the cluster has not been told yet.
    pub is_unpublished: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    BackingUp,
    /// The files may be anything between old and new. The backup is whole.
    Renewing {
        before: Report,
        files: Vec<String>,
    },
    /// The work of any action but a renewal, before its restarts.
    Repairing,
    /// `done` has the manifests of the pods that need nothing more.
    RestartingDependents {
        done: Vec<String>,
        current: Option<PodRestart>,
    },
    /// `old` is set before the pod is touched.
    Restarting {
        component: Component,
        old: Option<Vec<processes::Identity>>,
    },
    RestartingKubelet,
    Succeeded,
    Failed(String),
}

/// How a pod stood before it was touched.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PodRestart {
    pub pod: String,
    /// The ids of its containers.
    pub seen: Vec<String>,
    pub held_address: bool,
    pub attempt: u32,
}

impl Record {
    pub fn new(order: &Order) -> Self {
        let Order { id, cycle, action, consent, expires_at, ca_not_after, .. } = order.clone();
        let phase = match action {
            Action::RenewAndRestart | Action::RenewOnly => Phase::BackingUp,
            Action::RestartEtcd => Phase::restart(Component::Etcd),
            Action::RestartRest | Action::RestartControlPlane => Phase::restart_dependents(),
            Action::RestartKubelet => Phase::RestartingKubelet,
            _ => Phase::Repairing,
        };
        Self { id, action, expires_at, phase, skipped: Vec::new(), consent, cycle, ca_not_after }
    }

    pub(super) fn damaged(id: &str, error: &anyhow::Error) -> Self {
        let why = format!("its record is damaged, so run `notafter check` there: {error:#}");
        Self {
            id: id.to_owned(),
            action: Action::RenewAndRestart,
            expires_at: Timestamp::from_seconds(0),
            phase: Phase::Failed(why),
            skipped: Vec::new(),
            consent: Consent::Renewal,
            cycle: String::new(),
            ca_not_after: None,
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed(_))
    }

    pub fn is_rescue(&self) -> bool {
        matches!(self.action, Action::RenewOnly | Action::RestartEtcd | Action::RestartRest)
    }

    pub fn is_for_api_server_alone(&self) -> bool {
        self.consent == Consent::KeyRotation
    }

    pub fn ensure_unexpired(&self) -> anyhow::Result<()> {
        ensure!(clock::now() < self.expires_at, "the operation expired");
        Ok(())
    }
}

impl Phase {
    pub fn restart_dependents() -> Self {
        Self::RestartingDependents { done: Vec::new(), current: None }
    }

    pub fn restart(component: Component) -> Self {
        Self::Restarting { component, old: None }
    }
}
