//! One step of an operation: a gate, then an action on one node that is safe to repeat. Its proof
//! is the agent's own check of the result, which it reports as a [`StepStatus`].

use std::time::Duration;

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
    pub state: StepState,
}

impl Step {
    pub fn new((node, address): &Peer, gate: Gate, action: Action) -> Self {
        Self {
            node: node.clone(),
            address: address.clone(),
            gate,
            action,
            state: StepState::Pending,
        }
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
    }
}

closed_set! {
    /// What an agent is asked to do. A rescue takes the last three, each across all nodes in turn.
    #[strum(serialize_all = "snake_case")]
    pub enum Action {
        RenewAndRestart,
        RenewOnly,
        /// Does not wait for health, which needs the other members back too.
        RestartEtcd,
        RestartRest,
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StepState {
    Pending,
    /// Stored before the agent is first asked, so that a successor asks for the same.
    Started {
        expires_at: Timestamp,
    },
    /// `skipped` had no manifest, and so were neither checked nor restarted.
    Done {
        skipped: Vec<Component>,
    },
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
    }
}

/// How a step stands, as its agent tells it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StepStatus {
    Running,
    Succeeded {
        skipped: Vec<Component>,
    },
    /// The agent has stopped, and will never resume this operation.
    Failed(String),
}

/// A control-plane node and its agent's address.
pub type Peer = (NodeName, Address);
