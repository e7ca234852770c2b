//! Runs a cluster's operation, of whatever kind, and starts a scheduled one when it is due.
//!
//! It keeps nothing in memory: each turn reads the stored operation, does what comes next and
//! records that. So a restart or a new owner goes on from the same place with the same step id.

mod calls;
mod gate;

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use notafter_model::{
    fleet::{Cluster, Lease},
    operations::{Next, Obstacle, Operation, Peer, Progress, Request, STEP_TIME, Step},
    time::Timestamp,
};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::time::sleep;
use tracing::{Instrument, field::Empty};

pub use self::calls::plan;
use crate::{fact::Fact, ports::StoreError, shared::Shared, task::Task};

/// Between tries for one of the `maxConcurrent` places, and after a turn that could not be stored.
const RETRY: Duration = Duration::from_secs(15);
const CONTENDED_RETRY: Duration = Duration::from_secs(1);

pub(crate) struct OperationActor;

pub(crate) enum Message {
    /// The cluster's entry in the registry has changed, or a timer has run out.
    Changed,
    TurnEnded,
}

pub(crate) struct State {
    shared: Arc<Shared>,
    lease: Lease,
    in_a_turn: bool,
    /// The timer or the turn.
    task: Option<Task>,
}

/// When there is next something to do, unless the cluster changes first.
pub(crate) fn next_turn(cluster: &Cluster, shared: &Shared) -> Option<Timestamp> {
    match cluster.maintenance.active_operation() {
        Some(_) => Some(shared.now()),
        None => cluster.maintenance.next_start(&shared.ports.policy),
    }
}

impl Actor for OperationActor {
    type Msg = Message;
    type State = State;
    type Arguments = (Arc<Shared>, Lease);

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        (shared, lease): Self::Arguments,
    ) -> Result<State, ActorProcessingErr> {
        myself.cast(Message::Changed)?;
        Ok(State { shared, lease, in_a_turn: false, task: None })
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        if state.in_a_turn && matches!(message, Message::Changed) {
            return Ok(());
        }
        let shared = state.shared.clone();
        let Some(cluster) = shared.registry.cluster(state.lease) else { return Ok(()) };
        let due = next_turn(&cluster, &shared);
        state.in_a_turn = due.is_some_and(|due| due <= shared.now());
        state.task = if state.in_a_turn {
            Some(Task::reply(
                &myself,
                Turn::new(shared, cluster).take().map(|()| Message::TurnEnded),
            ))
        } else {
            due.map(|due| Task::reply(&myself, shared.sleep_until(due).map(|()| Message::Changed)))
        };
        Ok(())
    }
}

struct Turn {
    shared: Arc<Shared>,
    cluster: Arc<Cluster>,
    nodes: Vec<Peer>,
}

impl Turn {
    fn new(shared: Arc<Shared>, cluster: Arc<Cluster>) -> Self {
        let control_plane = shared.registry.control_plane(cluster.lease);
        let nodes =
            control_plane.iter().map(|node| (node.name.clone(), node.address.clone())).collect();
        Self { shared, cluster, nodes }
    }

    async fn take(self) {
        let stored = match self.cluster.maintenance.active_operation() {
            None => self.begin().await,
            Some(operation) => self.advance(operation).await,
        };
        match stored {
            Ok(true) => {}
            Ok(false) => sleep(RETRY).await,
            Err(StoreError::Contended) => sleep(CONTENDED_RETRY).await,
            Err(error) => {
                tracing::warn!(cluster = %self.cluster.name, %error, "cannot record renewal progress");
                sleep(RETRY).await;
            }
        }
    }

    async fn begin(&self) -> Result<bool, StoreError> {
        let ports = &self.shared.ports;
        if !ports.store.has_room().await? {
            return Ok(false);
        }
        let refusal = self.plan(&Request::default()).await.err();
        ports.recorder.record(Fact::RenewalDue { lease: self.cluster.lease, refusal }).await
    }

    async fn advance(&self, operation: &Operation) -> Result<bool, StoreError> {
        let ports = &self.shared.ports;
        let id = operation.request.id.clone();
        let span = tracing::info_span!("renewal", cluster = %self.cluster.name, cycle = id, trace_id = Empty);
        ports.tracer.resume(&span, operation.request.traceparent.as_deref());
        let progress = self.work(operation).instrument(span).await.unwrap_or_else(Progress::from);
        let fact = Fact::OperationAdvanced { lease: self.cluster.lease, id, progress };
        // Progress that was already stored is no reason to wait.
        ports.recorder.record(fact).await.map(|_| true)
    }

    async fn work(&self, operation: &Operation) -> Result<Progress, Obstacle> {
        let ports = &self.shared.ports;
        let cluster = &self.cluster.name;
        Ok(match operation.next(&self.nodes) {
            Next::Plan => Progress::Planned(self.plan(&operation.request).await?),
            Next::PassGate { index, gate } => {
                gate::pass(ports, &self.cluster, &self.nodes, gate, index).await?;
                Progress::StepStarted { index, expires_at: self.shared.now() + STEP_TIME }
            }
            Next::Follow { index, step, expires_at } => {
                let id = operation.step_id(index);
                let skipped =
                    calls::follow(&*ports.agents, &*ports.clock, cluster, step, &id, expires_at)
                        .await?;
                Progress::StepDone { index, skipped }
            }
            Next::Record(progress) => progress,
        })
    }

    async fn plan(&self, request: &Request) -> Result<Vec<Step>, Obstacle> {
        let ports = &self.shared.ports;
        let renew_before = self.shared.now() + ports.policy.renewal_threshold;
        plan(&*ports.agents, &self.cluster.name, &self.nodes, request, renew_before).await
    }
}
