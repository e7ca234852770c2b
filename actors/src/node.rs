//! One joined node: waits until an inspection is due, makes it, and hands the result to the outbox.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use notafter_model::{
    credentials::Outcome,
    fleet::{self, Attempt, Lease, NodeId, Observation, Revision},
    schedule::Schedule,
    time::{MINUTE, Timestamp},
};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tracing::{Instrument, field::Empty};

use super::shared::Shared;
use crate::{
    limiter::Urgency,
    outbox::{NodeWrite, Write},
    task::Task,
};

/// A discovered node's agent may take this long to start. Until then its retries don't back off,
/// which could leave it unseen long enough to alert.
const AGENT_START: Duration = MINUTE.saturating_mul(15);

/// How long a success still counts once another node of the cluster has been lost.
const TRUSTED_IN_DOUBT: Duration = MINUTE;

pub struct NodeActor;

/// What one cluster's nodes have in common. They share it, since a fleet has so many of them.
pub struct Family {
    pub shared: Arc<Shared>,
    pub lease: Lease,
    /// Tells the cluster that a node which answered last time has not.
    pub on_loss: Box<dyn Fn(NodeId) + Send + Sync>,
}

pub enum Message {
    /// The node's entry in the registry has changed.
    Changed,
    /// Another node of the cluster has been lost.
    Doubted,
    Due,
    Finished(Box<Finished>),
}

pub struct Finished {
    outcome: Outcome,
    served: Revision,
    traceparent: Option<Box<str>>,
}

pub struct State {
    family: Arc<Family>,
    id: NodeId,
    target_revision: Revision,
    started_at: Timestamp,
    /// Ahead of the registry while the write waits.
    last: Option<Attempt>,
    is_doubted: bool,
    /// Set while an attempt waits for its turn or is under way.
    inspecting: Option<Urgency>,
    /// The timer or the attempt.
    task: Option<Task>,
}

impl State {
    /// The one path for a start, a change, a timer and a finished attempt.
    fn advance(&mut self, myself: &ActorRef<Message>) {
        let Family { shared, lease, .. } = &*self.family;
        let Some(node) = shared.registry.node(*lease, self.id) else { return };
        if self.target_revision != node.target_revision {
            // What the old address or role would say is of no use.
            self.target_revision = node.target_revision;
            self.inspecting = None;
            self.last = node.attempt.clone().filter(|last| last.served >= node.target_revision);
        }
        let served = self.last.as_ref().or(node.attempt.as_ref()).map_or(0, |last| last.served);
        let is_asked = node.asked_revision > served;
        match self.inspecting {
            // It may be far back in a queue, so it starts again in the lane for those asked for.
            Some(urgency) if is_asked && urgency != Urgency::Asked => {}
            Some(_) => return,
            None => {}
        }

        let now = shared.now();
        let last = self.last.as_ref();
        let mut due = fleet::next_attempt(last, node.revision, &shared.ports.policy, now);
        if let Some(success) = last.filter(|last| self.is_doubted && last.failure.is_none()) {
            due = due.min(success.at + TRUSTED_IN_DOUBT);
        }
        if due > now {
            self.task = Some(Task::reply(myself, shared.sleep_until(due).map(|()| Message::Due)));
            return;
        }
        if self.last.as_ref().is_some_and(|last| last.schedule.step > 0) {
            shared.inspections.queue().retried();
        }
        let urgency = if is_asked { Urgency::Asked } else { self.urgency() };
        self.inspecting = Some(urgency);
        self.task = Some(Task::reply(myself, inspect(shared.clone(), *lease, self.id, urgency)));
    }

    /// After the database has lost part of its history, every node is due at once, and what was in
    /// trouble goes first. At other times no cluster may get ahead by its own report.
    fn urgency(&self) -> Urgency {
        let is_suspect = self.family.shared.suspects.lock().remove(&self.id);
        if is_suspect { Urgency::Troubled } else { Urgency::Routine }
    }

    fn record(&mut self, Finished { outcome, served, traceparent }: Finished) {
        if served < self.target_revision {
            return;
        }
        let Family { shared, lease, on_loss } = &*self.family;
        let now = shared.now();
        let interval = shared.ports.policy.inspection_interval;
        let step = self.last.as_ref().map_or(0, |last| last.schedule.step);
        let mut schedule = Schedule::after(&outcome.result, step, interval, now);
        let node = shared.registry.node(*lease, self.id);
        if step == 0
            && now < self.started_at + AGENT_START
            && node.is_some_and(|node| node.discovered)
        {
            schedule.step = 0;
        }
        let (observation, failure) = match outcome.result {
            Ok(report) => (Some(Observation { at: now, report }), None),
            Err(failure) => (None, Some(failure)),
        };
        if failure.is_some() && self.last.as_ref().is_some_and(|last| last.failure.is_none()) {
            on_loss(self.id);
        }
        self.is_doubted = false;
        let attempt = Attempt { at: now, failure, served, schedule };
        self.last = Some(attempt.clone());
        self.inspecting = None;
        shared.outbox.put(Write::Node(NodeWrite {
            lease: *lease,
            node: self.id,
            attempt,
            observation,
            agent_identity_expiry: outcome.agent_identity_expiry,
            traceparent,
        }));
    }
}

async fn inspect(shared: Arc<Shared>, lease: Lease, id: NodeId, urgency: Urgency) -> Message {
    // Boxed, since a whole fleet may be waiting for a slot and only a few are inspected.
    let call = || Box::pin(attempt(&shared, lease, id));
    shared.inspections.run(lease.cluster, urgency, call).await
}

/// Reads the node only now that it has a slot, so that it serves every request made meanwhile.
async fn attempt(shared: &Shared, lease: Lease, id: NodeId) -> Message {
    let (Some(cluster), Some(node)) =
        (shared.registry.cluster(lease), shared.registry.node(lease, id))
    else {
        // It has been removed, and this actor is about to be stopped.
        return Message::Changed;
    };
    let span = tracing::info_span!("inspection", cluster = %cluster.name, node = %node.name, trace_id = Empty);
    let traceparent = shared.ports.tracer.resume(&span, node.traceparent.as_deref());
    let outcome =
        shared.ports.inspector.inspect(&cluster.name, &node).instrument(span.clone()).await;
    let failed_before = node.attempt.as_ref().and_then(|last| Some(last.failure.as_ref()?.kind));
    span.in_scope(|| match &outcome.result {
        Err(failure) if failed_before != Some(failure.kind) => {
            tracing::warn!(kind = %failure.kind, detail = failure.detail(), "inspection failed");
        }
        Ok(_) if failed_before.is_some() => tracing::info!("inspection works again"),
        _ => tracing::debug!("inspected"),
    });
    Message::Finished(Box::new(Finished { outcome, served: node.revision, traceparent }))
}

impl Actor for NodeActor {
    type Msg = Message;
    type State = State;
    type Arguments = (Arc<Family>, NodeId);

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        (family, id): Self::Arguments,
    ) -> Result<State, ActorProcessingErr> {
        let mut state = State {
            started_at: family.shared.now(),
            family,
            id,
            target_revision: -1,
            last: None,
            is_doubted: false,
            inspecting: None,
            task: None,
        };
        state.advance(&myself);
        Ok(state)
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        state: &mut State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Finished(finished) => state.record(*finished),
            Message::Doubted => state.is_doubted = true,
            Message::Changed | Message::Due => {}
        }
        state.advance(&myself);
        Ok(())
    }
}
