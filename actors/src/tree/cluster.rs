//! One owned cluster: supervises its nodes and jobs, reads its CSRs and drives its renewal.

use std::sync::Arc;

use futures::FutureExt;
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use tracing::{Instrument, field::Empty};

use super::{
    Shared,
    children::{Children, Key},
    job::JobActor,
    node::{self, NodeActor},
};
use crate::{
    csr::{self, Counts, POLL_INTERVAL, ReadError},
    model::{Cluster, Lease, NodeId, Revision},
    outbox::Write,
    task::Task,
    time::Timestamp,
};

pub(super) struct ClusterActor;

pub enum Message {
    Started,
    /// The cluster's entry in the registry has changed, and so have these nodes.
    Changed(Vec<NodeId>),
    Restart(Child),
    Due,
    CsrsRead(Result<Counts, ReadError>, Revision),
    RenewalTurnEnded,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Child {
    Node(NodeId),
    Job(&'static str),
}

impl Key for Child {
    fn kind(&self) -> &'static str {
        match self {
            Self::Node(_) => "node",
            Self::Job(name) => name,
        }
    }
}

pub struct State {
    shared: Arc<Shared>,
    lease: Lease,
    children: Children<Child>,
    /// Ahead of the registry while the write waits.
    csr: csr::State,
    csr_due: Timestamp,
    csr_read: Option<Task>,
    renewal_turn: Option<Task>,
    timer: Option<Task>,
}

impl State {
    async fn sync(
        &mut self,
        child: Child,
        myself: &ActorRef<Message>,
    ) -> Result<(), ActorProcessingErr> {
        let (shared, lease, parent) = (self.shared.clone(), self.lease, myself.get_cell());
        match child {
            Child::Node(id) => {
                if !shared.ports.policy.monitoring || shared.registry.node(lease, id).is_none() {
                    self.children.stop(child);
                } else if self.children.contains(child) {
                    self.children.send(child, node::Message::Changed);
                } else {
                    self.children.start(child, NodeActor, (shared, lease, id), parent).await?;
                }
            }
            Child::Job(name) => {
                if let Some((_, job)) = shared.ports.cluster_jobs.iter().find(|it| it.0 == name) {
                    let (job, registry) = (job.clone(), shared.registry.clone());
                    let work = async move { job.run(lease, registry).await }.boxed();
                    self.children.start(child, JobActor, work, parent).await?;
                }
            }
        }
        Ok(())
    }

    /// Starts whatever is due, and sets one timer for the rest.
    fn advance(&mut self, myself: &ActorRef<Message>) {
        let Some(cluster) = self.shared.registry.cluster(self.lease) else { return };
        let next = [self.advance_csrs(&cluster, myself), self.advance_renewal(&cluster, myself)];
        self.timer =
            next.into_iter().flatten().min().map(|due| {
                Task::reply(myself, self.shared.sleep_until(due).map(|()| Message::Due))
            });
    }

    fn advance_csrs(
        &mut self,
        cluster: &Arc<Cluster>,
        myself: &ActorRef<Message>,
    ) -> Option<Timestamp> {
        let now = self.shared.now();
        if !self.shared.ports.policy.monitoring || !cluster.csr_enabled {
            self.csr_read = None;
            return None;
        }
        if self.csr_read.is_some() {
            return None;
        }
        if cluster.csr_requested <= self.csr.served && now < self.csr_due {
            self.csr_due = self.csr_due.min(now + POLL_INTERVAL);
            return Some(self.csr_due);
        }
        self.csr_due = now + POLL_INTERVAL;
        self.csr_read = Some(Task::reply(myself, read_csrs(self.shared.clone(), cluster.clone())));
        None
    }

    fn advance_renewal(
        &mut self,
        cluster: &Arc<Cluster>,
        myself: &ActorRef<Message>,
    ) -> Option<Timestamp> {
        let due =
            self.shared.ports.renewal.next_turn(cluster).filter(|_| self.renewal_turn.is_none())?;
        if due > self.shared.now() {
            return Some(due);
        }
        let (shared, cluster) = (self.shared.clone(), cluster.clone());
        self.renewal_turn = Some(Task::reply(myself, async move {
            let mut loaded = shared.loaded.subscribe();
            if shared.ports.renewal.turn(&cluster, &shared.registry).await {
                // The next turn must see what this one stored.
                shared.ports.fleet_changed.notify_one();
                let stored = || shared.registry.cluster(cluster.lease);
                let _ = loaded
                    .wait_for(|_| stored().is_none_or(|it| it.maintenance != cluster.maintenance))
                    .await;
            }
            Message::RenewalTurnEnded
        }));
        None
    }
}

async fn read_csrs(shared: Arc<Shared>, cluster: Arc<Cluster>) -> Message {
    let span = tracing::info_span!("csr_snapshot", cluster = %cluster.name, trace_id = Empty);
    let requested = cluster.csr_requested > cluster.csr.served;
    shared.ports.tracer.resume(&span, cluster.traceparent.as_deref().filter(|_| requested));
    if matches!(cluster.csr.error, Some(ReadError::Failed(_))) {
        shared.csr_reads.queue().retried();
    }
    let call = || shared.ports.csrs.read(&cluster);
    let read = shared.csr_reads.run(cluster.lease.cluster, call).instrument(span.clone()).await;
    if let (Err(error @ ReadError::Failed(_)), None) = (&read, &cluster.csr.error) {
        span.in_scope(|| tracing::warn!(%error, "cannot read the CSRs"));
    }
    Message::CsrsRead(read, cluster.csr_requested)
}

impl Actor for ClusterActor {
    type Msg = Message;
    type State = State;
    type Arguments = (Arc<Shared>, Lease);

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        (shared, lease): Self::Arguments,
    ) -> Result<State, ActorProcessingErr> {
        myself.cast(Message::Started)?;
        let csr = shared.registry.cluster(lease).map(|it| it.csr.clone()).unwrap_or_default();
        let csr_due = csr.snapshot.map_or(shared.now(), |it| it.observed_at + POLL_INTERVAL);
        let children = Children::default();
        Ok(State {
            shared,
            lease,
            children,
            csr,
            csr_due,
            csr_read: None,
            renewal_turn: None,
            timer: None,
        })
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        let mut changed = Vec::new();
        match message {
            Message::Started => {
                changed.extend(state.shared.ports.cluster_jobs.iter().map(|it| Child::Job(it.0)));
                changed.extend(
                    state.shared.registry.node_ids(state.lease).into_iter().map(Child::Node),
                );
            }
            Message::Changed(nodes) => changed.extend(nodes.into_iter().map(Child::Node)),
            Message::Restart(child) => {
                state.children.end_backoff(child);
                changed.push(child);
            }
            Message::CsrsRead(read, served) => {
                state.csr_read = None;
                if let Some(next) =
                    state.csr.after(read, served, fastrand::bool(), state.shared.now())
                {
                    state.csr = next.clone();
                    state.shared.outbox.put(Write::Csr(state.lease, next));
                }
            }
            Message::RenewalTurnEnded => state.renewal_turn = None,
            Message::Due => {}
        }
        state.advance(&myself);
        for child in changed {
            state.sync(child, &myself).await?;
            // Starting an actor never waits, and a large cluster must not hold the thread.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Message>,
        event: SupervisionEvent,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        state.children.supervise(event, &myself, Message::Restart);
        Ok(())
    }
}
