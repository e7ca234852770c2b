//! One joined node: waits until an inspection is due, makes it, and hands the result to the outbox.

use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tracing::{Instrument, field::Empty};

use super::Shared;
use crate::{
    backoff::Schedule,
    inspection::Outcome,
    model::{self, Attempt, Lease, NodeId, Observation, Revision},
    outbox::{NodeWrite, Write},
    task::Task,
};

pub(super) struct NodeActor;

pub enum Message {
    /// The node's entry in the registry has changed.
    Changed,
    Due,
    Finished(Box<Finished>),
}

pub struct Finished {
    outcome: Outcome,
    served: Revision,
    traceparent: Option<Box<str>>,
}

pub struct State {
    shared: Arc<Shared>,
    lease: Lease,
    id: NodeId,
    target_revision: Revision,
    /// Ahead of the registry while the write waits.
    last: Option<Attempt>,
    inspecting: bool,
    /// The timer or the attempt.
    task: Option<Task>,
}

impl State {
    /// The one path for a start, a change, a timer and a finished attempt.
    fn advance(&mut self, myself: &ActorRef<Message>) {
        let Some(node) = self.shared.registry.node(self.lease, self.id) else { return };
        if std::mem::replace(&mut self.target_revision, node.target_revision)
            != node.target_revision
        {
            // What the old address or role would say is of no use.
            self.inspecting = false;
            self.last = node.attempt.clone().filter(|it| it.served >= node.target_revision);
        }
        if self.inspecting {
            return;
        }
        let (shared, now) = (&self.shared, self.shared.now());
        let due = model::next_attempt(self.last.as_ref(), node.revision, &shared.ports.policy, now);
        self.inspecting = due <= now;
        self.task = Some(if self.inspecting {
            if self.last.as_ref().is_some_and(|last| last.schedule.step > 0) {
                shared.inspections.queue().retried();
            }
            Task::reply(myself, inspect(shared.clone(), self.lease, self.id))
        } else {
            let timer = shared.sleep_until(due);
            Task::reply(myself, futures::FutureExt::map(timer, |()| Message::Due))
        });
    }

    fn record(&mut self, Finished { outcome, served, traceparent }: Finished) {
        if served < self.target_revision {
            return;
        }
        let (now, interval) = (self.shared.now(), self.shared.ports.policy.inspection_interval);
        let step = self.last.as_ref().map_or(0, |last| last.schedule.step);
        let schedule = Schedule::after(&outcome.result, step, interval, now);
        let (observation, failure) = match outcome.result {
            Ok(report) => (Some(Observation { at: now, report }), None),
            Err(failure) => (None, Some(failure)),
        };
        let attempt = Attempt { at: now, failure, served, schedule };
        (self.last, self.inspecting) = (Some(attempt.clone()), false);
        self.shared.outbox.put(Write::Node(NodeWrite {
            lease: self.lease,
            node: self.id,
            attempt,
            observation,
            agent_identity_expiry: outcome.agent_identity_expiry,
            traceparent,
        }));
    }
}

async fn inspect(shared: Arc<Shared>, lease: Lease, id: NodeId) -> Message {
    // Boxed, since a whole fleet may be waiting for a slot and only a few are inspected.
    let call = || Box::pin(attempt(&shared, lease, id));
    shared.inspections.run(lease.cluster, call).await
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
    let failed_before = node.attempt.as_ref().and_then(|it| Some(it.failure.as_ref()?.kind));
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
    type Arguments = (Arc<Shared>, Lease, NodeId);

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        (shared, lease, id): Self::Arguments,
    ) -> Result<State, ActorProcessingErr> {
        let mut state = State {
            shared,
            lease,
            id,
            target_revision: -1,
            last: None,
            inspecting: false,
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
        if let Message::Finished(finished) = message {
            state.record(*finished);
        }
        state.advance(&myself);
        Ok(())
    }
}
