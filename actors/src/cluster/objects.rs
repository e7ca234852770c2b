//! Reads the certificates inside a cluster, on the inspection interval.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use notafter_model::{
    fleet::{
        Cluster, Lease,
        objects::{Outlook, Reading, State},
    },
    time::{MINUTE, Timestamp},
};
use ractor::{ActorRef, Message};

use crate::{limiter::Urgency, outbox::Write, shared::Shared, task::Task};

/// A kubeconfig can appear as a file, or be published, with no change to its cluster.
const LOOK_FOR_KUBECONFIG: Duration = MINUTE.saturating_mul(5);

pub struct ObjectPoll {
    /// Ahead of the registry while the write waits.
    state: Arc<State>,
    /// When a cluster with no kubeconfig is next looked at, which is not worth storing.
    idle_until: Option<Timestamp>,
    reading: Option<Task>,
}

pub struct Read {
    reading: Option<Reading>,
    /// As it was when the read began.
    cluster: Arc<Cluster>,
}

fn outlook(shared: &Shared) -> Outlook {
    Outlook { warning_days: shared.ports.policy.warning_days, now: shared.now() }
}

impl ObjectPoll {
    pub fn resume(state: Arc<State>) -> Self {
        Self { state, idle_until: None, reading: None }
    }

    /// Starts a read if one is due, and else says when one will be.
    pub fn advance<M: Message>(
        &mut self,
        shared: &Arc<Shared>,
        cluster: &Arc<Cluster>,
        actor: &ActorRef<M>,
        done: fn(Box<Read>) -> M,
    ) -> Option<Timestamp> {
        let policy = &shared.ports.policy;
        if !policy.monitoring || !cluster.objects_enabled || self.reading.is_some() {
            return None;
        }
        let now = shared.now();
        let due = self.idle_until.or(self.state.due(policy, now));
        if cluster.csr_requested <= self.state.served && due > Some(now) {
            return due;
        }
        self.reading = Some(Task::reply(actor, read(shared.clone(), cluster.clone()).map(done)));
        None
    }

    pub fn record(&mut self, shared: &Shared, lease: Lease, Read { reading, cluster }: Read) {
        self.reading = None;
        let served = cluster.csr_requested;
        let next =
            self.state.after(reading, cluster.needs_no_kubeconfig(), served, outlook(shared));
        self.idle_until = next.attempted_at.is_none().then(|| shared.now() + LOOK_FOR_KUBECONFIG);
        if let (Some(cause), None) = (&next.known.failure, &self.state.known.failure) {
            tracing::warn!(cluster = %cluster.name, cause, "cannot read the certificates inside the cluster");
        }
        if next != *self.state {
            self.state = Arc::new(next);
            shared.outbox.put(Write::Objects(lease, self.state.clone()));
        }
    }
}

async fn read(shared: Arc<Shared>, cluster: Arc<Cluster>) -> Box<Read> {
    let call = || shared.ports.objects.read_objects(&cluster, outlook(&shared));
    let reading = shared.object_reads.run(cluster.lease.cluster, Urgency::Routine, call).await;
    Box::new(Read { reading, cluster })
}
