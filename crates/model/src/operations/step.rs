//! One step of an operation: a gate, then an action on one node that is safe to repeat. Its proof
//! is the agent's own check of the result, which it reports as a [`StepStatus`].

use std::time::Duration;

use super::{Consent, Member};
use crate::{
    closed_set,
    names::{Address, NodeName},
    time::Timestamp,
};

/// How long an agent has for one step: four restarts, each of which a kubelet can take minutes over.
pub const STEP_TIME: Duration = Duration::from_secs(20 * 60);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Step {
    pub node: NodeName,
    pub address: Address,
    pub gate: Gate,
    pub action: Action,
    /// The control-plane node that gives it what the action needs.
    pub supplier: Option<NodeName>,
    pub state: StepState,
}

impl Step {
    pub fn new((node, address): &Peer, gate: Gate, action: Action) -> Self {
        Self {
            node: node.clone(),
            address: address.clone(),
            gate,
            action,
            supplier: None,
            state: StepState::Pending,
        }
    }

    pub fn supplied_by(self, (supplier, _): &Peer) -> Self {
        Self { supplier: Some(supplier.clone()), ..self }
    }

    pub fn missed(self) -> Self {
        Self { state: StepState::Missed, ..self }
    }

    /// Its node, unless that has been removed or moved since.
    pub fn member<'a>(&self, members: &'a [Member]) -> Option<&'a Member> {
        members.iter().find(|Member { peer, .. }| peer.0 == self.node && peer.1 == self.address)
    }

    pub fn is_missed(&self) -> bool {
        self.state == StepState::Missed
    }

    pub fn is_done(&self) -> bool {
        matches!(self.state, StepState::Done { .. })
    }

    pub fn is_under_way(&self) -> bool {
        matches!(self.state, StepState::Started { .. })
    }
}

closed_set! {
    /// What must hold before a step starts.
    #[strum(serialize_all = "snake_case")]
    pub enum Gate {
        Open,
        /// The control plane can spare one node's components for a moment.
        ControlPlaneHealthy,
        /// A worker that does not is missed, and the operation goes on without it.
        NodeAnswers,
        /// Every API server is healthy, is one of ours, and can read what the others write.
        KeysAgree,
    }
}

closed_set! {
    /// What an agent is asked to do.
    #[strum(serialize_all = "snake_case")]
    pub enum Action {
        RenewAndRestart,
        /// A rescue takes this and the next two, each across all nodes in turn.
        RenewOnly,
        /// Does not wait for health, which needs the other members back too.
        RestartEtcd,
        RestartRest,

        SignCas,
        InstallCas,
        RestartControlPlane,
        PublishCa,
        RestartAddons,

        RescueKubelet,
        /// Does not wait to see it reach the API, which may need this kubelet first.
        ReviveKubelet,
        RestartKubelet,

        MakeKey,
        AddKey,
        PromoteKey,
        RewriteResources,
        CheckStoredKeys,
        RemoveOldKeys,
    }
}

/// A step as its agent is told of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Order {
    pub node: String,
    pub id: String,
    /// The id of its operation.
    pub cycle: String,
    pub action: Action,
    pub consent: Consent,
    /// The agent starts nothing new after this.
    pub expires_at: Timestamp,
    /// Unix seconds.
    pub ca_not_after: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StepState {
    Pending,
    /// Stored before the agent is first asked, so that a successor asks for the same.
    Started {
        expires_at: Timestamp,
    },
    /// `skipped` were not there, and so were neither checked nor restarted.
    Done {
        skipped: Vec<Component>,
    },
    /// Its node could not take part, and was never asked.
    Missed,
}

closed_set! {
    /// In the order they are restarted.
    #[strum(serialize_all = "kebab-case")]
    pub enum Component {
        Etcd,
        #[strum(serialize = "kube-apiserver")]
        Apiserver,
        #[strum(serialize = "kube-controller-manager")]
        ControllerManager,
        #[strum(serialize = "kube-scheduler")]
        Scheduler,
        Kubelet,
    }
}

impl Component {
    pub const STATIC_PODS: &[Self] =
        &[Self::Etcd, Self::Apiserver, Self::ControllerManager, Self::Scheduler];
}

/// How a step stands, as its agent tells it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StepStatus {
    Running,
    /// It has not begun, and needs its supplier's answer to this first.
    Waiting {
        request: Vec<u8>,
    },
    Succeeded {
        skipped: Vec<Component>,
    },
    /// The agent has stopped, and will never resume this operation.
    Failed(String),
}

/// A node and its agent's address.
pub type Peer = (NodeName, Address);
