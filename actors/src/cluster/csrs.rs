//! Counts a cluster's CSRs every minute, and has those approved that may be.

use std::sync::Arc;

use futures::FutureExt;
use notafter_model::{
    fleet::{
        Cluster, Lease, Revision,
        csr::{self, POLL_INTERVAL, ReadError, Reading},
    },
    time::Timestamp,
};
use ractor::{ActorRef, Message};
use tracing::{Instrument, field::Empty};

use crate::{limiter::Urgency, outbox::Write, shared::Shared, task::Task};

pub struct CsrPoll {
    /// Ahead of the registry while the write waits.
    state: csr::State,
    due: Option<Timestamp>,
    reading: Option<Task>,
}

pub struct Read {
    reading: Result<Reading, ReadError>,
    served: Revision,
}

impl CsrPoll {
    pub fn resume(state: csr::State) -> Self {
        let due = state.snapshot.map(|snapshot| snapshot.observed_at + POLL_INTERVAL);
        Self { state, due, reading: None }
    }

    /// Starts a read if one is due, and else says when one will be.
    pub fn advance<M: Message>(
        &mut self,
        shared: &Arc<Shared>,
        cluster: &Arc<Cluster>,
        actor: &ActorRef<M>,
        done: fn(Box<Read>) -> M,
    ) -> Option<Timestamp> {
        // Only a poll can tell the ledger how an approval ended.
        let is_wanted = cluster.csr_enabled || cluster.open_csr_approval.is_some();
        if !shared.ports.policy.monitoring || !is_wanted {
            self.reading = None;
            return None;
        }
        if self.reading.is_some() {
            return None;
        }
        let now = shared.now();
        if cluster.csr_requested <= self.state.served && self.due > Some(now) {
            self.due = self.due.min(Some(now + POLL_INTERVAL));
            return self.due;
        }
        self.due = Some(now + POLL_INTERVAL);
        self.reading = Some(Task::reply(actor, read(shared.clone(), cluster.clone()).map(done)));
        None
    }

    pub fn record(&mut self, shared: &Shared, lease: Lease, Read { reading, served }: Read) {
        self.reading = None;
        if let Some(next) = self.state.after(reading, served, fastrand::bool(), shared.now()) {
            self.state = next.clone();
            shared.outbox.put(Write::Csr(lease, next));
        }
    }
}

async fn read(shared: Arc<Shared>, cluster: Arc<Cluster>) -> Box<Read> {
    let span = tracing::info_span!("csr_snapshot", cluster = %cluster.name, trace_id = Empty);
    let requested = cluster.csr_requested > cluster.csr.served;
    shared.ports.tracer.resume(&span, cluster.traceparent.as_deref().filter(|_| requested));
    if matches!(cluster.csr.error, Some(ReadError::Failed(_))) {
        shared.csr_reads.queue().retried();
    }
    let call = || async {
        let nodes = cluster.csr_approval.then(|| shared.registry.nodes(cluster.lease));
        shared.ports.csrs.read(&cluster, &nodes.unwrap_or_default()).await
    };
    let reading = shared
        .csr_reads
        .run(cluster.lease.cluster, Urgency::Routine, call)
        .instrument(span.clone())
        .await;
    if let (Err(error @ ReadError::Failed(_)), None) = (&reading, &cluster.csr.error) {
        span.in_scope(|| tracing::warn!(%error, "cannot read the CSRs"));
    }
    Box::new(Read { reading, served: cluster.csr_requested })
}
