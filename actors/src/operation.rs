//! Runs a cluster's operation, of whatever kind, and starts a scheduled one when it is due.
//!
//! It keeps nothing in memory: each turn reads the stored operation, does what comes next and
//! records that. So a restart or a new owner goes on from the same place with the same step id.

mod calls;
mod gate;
mod planning;
mod schedule;

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use notafter_model::{
    fleet::{Cluster, Lease},
    operations::{
        EndReason, Gate, Member, Next, Obstacle, Operation, Peer, Progress, Request, STEP_TIME,
        Step,
    },
};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::time::sleep;
use tracing::{Instrument, field::Empty};

pub use self::planning::Planning;
pub(crate) use self::schedule::next_turn;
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
    members: Vec<Member>,
}

impl Turn {
    fn new(shared: Arc<Shared>, cluster: Arc<Cluster>) -> Self {
        let nodes = shared.registry.nodes(cluster.lease);
        let members = Member::all(nodes.iter().map(|node| &**node), shared.now());
        Self { shared, cluster, members }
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
        let lease = self.cluster.lease;
        if schedule::is_renewal_due(&self.cluster, &self.shared) {
            let refusal = self.plan(&Request::default()).await.err();
            return ports.recorder.record(Fact::RenewalDue { lease, refusal }).await;
        }
        // A catch-up that could do nothing is no failure: its nodes are shown as behind anyway.
        match self.plan(&Request::catch_up()).await {
            Ok(steps) if steps.is_empty() || !steps.iter().all(Step::is_missed) => {
                ports.recorder.record(Fact::CatchUpDue { lease }).await
            }
            _ => Ok(false),
        }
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
        Ok(match operation.next(&self.members) {
            Next::Plan => Progress::Planned(self.plan(&operation.request).await?),
            Next::PassGate { index, step } => {
                self.check_window(operation, index)?;
                match self.pass_gate(operation, index, step).await {
                    Err(_) if step.gate == Gate::NodeAnswers => Progress::StepMissed { index },
                    outcome => {
                        outcome?;
                        // A gate can take minutes.
                        self.check_window(operation, index)?;
                        Progress::StepStarted { index, expires_at: self.shared.now() + STEP_TIME }
                    }
                }
            }
            Next::Follow { index, step, expires_at } => {
                let order = operation.order(index, step, expires_at);
                let mut peers = self.control_plane();
                let supplier = peers.find(|(name, _)| step.supplier.as_ref() == Some(name));
                let (ports, cluster) = (&self.shared.ports, &self.cluster.name);
                let skipped = calls::follow(ports, cluster, step, &order, supplier).await?;
                Progress::StepDone { index, skipped }
            }
            Next::Record(progress) => progress,
        })
    }

    /// A node that has been begun is finished, whatever the time.
    fn check_window(&self, operation: &Operation, index: usize) -> Result<(), Obstacle> {
        // The windows may have been edited while a gate waited.
        let cluster = self.shared.registry.cluster(self.cluster.lease);
        let is_open = cluster.as_ref().unwrap_or(&self.cluster).windows.is_open(self.shared.now());
        if operation.request.scheduled && operation.begins_a_node(index) && !is_open {
            let why = "the maintenance window closed, so the other nodes wait for the next";
            return Err(Obstacle::new(EndReason::WindowClosed, why));
        }
        Ok(())
    }

    fn control_plane(&self) -> impl Iterator<Item = &Peer> {
        self.members.iter().filter(|member| member.is_control_plane).map(|member| &member.peer)
    }

    fn planning(&self) -> Planning<'_> {
        let agents = &*self.shared.ports.agents;
        Planning { agents, cluster: &self.cluster, members: &self.members }
    }

    async fn plan(&self, request: &Request) -> Result<Vec<Step>, Obstacle> {
        self.planning().plan(request, &self.shared.ports.policy, self.shared.now()).await
    }
}
