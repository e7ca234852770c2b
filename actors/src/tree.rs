//! The supervision tree.
//!
//! ```text
//! fleet
//! ├── persistence    commits results in batches, and keeps the registry equal to the database
//! ├── job            a background loop; some run on the leader alone
//! └── cluster        one per owned cluster: CSR reads and renewal
//!     ├── job        a loop for that cluster, such as node discovery
//!     └── node       one per joined node
//! ```
//!
//! No actor holds state that matters. Each reads its own from the registry when it starts.

mod children;
mod cluster;
mod fleet;
mod job;
mod node;
mod persistence;

#[cfg(test)]
pub(crate) mod fakes;
#[cfg(test)]
mod tests;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use ractor::{Actor, ActorRef, SpawnErr};
use tokio::sync::{Notify, watch};

use crate::{
    limiter::Limiter,
    model::{Policy, Revision},
    outbox::Outbox,
    ports::{ClusterJob, CsrReader, Inspector, Job, Store, Tracer},
    registry::{Registry, Touched},
    renewal::driver::Driver,
    time::{Clock, Timestamp},
};

/// Fast and slow lanes. With the listeners' and the database's, these sockets fit in 1,024 files.
const INSPECTIONS_IN_FLIGHT: (usize, usize) = (256, 256);
const CSR_READS_IN_FLIGHT: (usize, usize) = (32, 64);

pub struct Ports {
    pub policy: Policy,
    pub clock: Arc<dyn Clock>,
    pub store: Arc<dyn Store>,
    pub inspector: Arc<dyn Inspector>,
    pub csrs: Arc<dyn CsrReader>,
    pub tracer: Arc<dyn Tracer>,
    pub renewal: Driver,
    /// Signalled when the fleet may have changed. Only speed depends on it.
    pub fleet_changed: Arc<Notify>,
    pub jobs: Vec<(&'static str, Arc<dyn Job>)>,
    pub leader_jobs: Vec<(&'static str, Arc<dyn Job>)>,
    pub cluster_jobs: Vec<(&'static str, Arc<dyn ClusterJob>)>,
}

pub(crate) struct Shared {
    ports: Ports,
    registry: Arc<Registry>,
    outbox: Outbox,
    inspections: Limiter,
    csr_reads: Limiter,
    /// The revision that the registry has reached.
    loaded: watch::Sender<Option<Revision>>,
    /// Held while the registry and the database may differ, so that they have one writer.
    writing: tokio::sync::Mutex<()>,
    cannot_write: AtomicBool,
    fleet: Mutex<Option<ActorRef<fleet::Message>>>,
}

impl Shared {
    fn now(&self) -> Timestamp {
        self.ports.clock.now()
    }

    fn sleep_until(&self, due: Timestamp) -> tokio::time::Sleep {
        tokio::time::sleep(due.since(self.now()))
    }

    fn announce(&self, touched: Touched) {
        if let Some(fleet) = &*self.fleet.lock() {
            let _ = fleet.cast(fleet::Message::Changed(touched));
        }
    }
}

/// A handle on the running tree.
#[derive(Clone)]
pub struct Tree {
    shared: Arc<Shared>,
    root: ActorRef<fleet::Message>,
}

impl Tree {
    pub async fn start(ports: Ports) -> Result<Self, SpawnErr> {
        let lanes = |name, (fast, slow)| Limiter::new(name, fast, slow);
        let shared = Arc::new(Shared {
            ports,
            registry: Arc::default(),
            outbox: Outbox::default(),
            inspections: lanes("inspections", INSPECTIONS_IN_FLIGHT),
            csr_reads: lanes("csr_snapshots", CSR_READS_IN_FLIGHT),
            loaded: watch::Sender::new(None),
            writing: tokio::sync::Mutex::default(),
            cannot_write: AtomicBool::default(),
            fleet: Mutex::default(),
        });
        children::register_restart_counters(&shared.ports);
        let (root, _) = Actor::spawn(None, fleet::Fleet, shared.clone()).await?;
        Ok(Self { shared, root })
    }

    pub fn registry(&self) -> &Registry {
        &self.shared.registry
    }

    /// The last commit failed. A database that is full or read-only still answers reads.
    pub fn cannot_write(&self) -> bool {
        self.shared.cannot_write.load(Relaxed)
    }

    /// Ends once the registry is no older than `revision`.
    pub async fn catch_up(&self, revision: Revision) {
        let mut loaded = self.shared.loaded.subscribe();
        if *loaded.borrow() != Some(revision) {
            self.shared.ports.fleet_changed.notify_one();
        }
        let _ = loaded.wait_for(|loaded| *loaded >= Some(revision)).await;
    }

    /// Ends if the root supervisor does, which nothing restarts.
    pub async fn stopped(&self) {
        let _ = self.root.wait(None).await;
    }

    /// Commits what has finished, within `deadline`. Attempts in flight leave no trace.
    pub async fn shut_down(&self, deadline: Duration) {
        self.shared.fleet.lock().take();
        let _ = self.root.stop_and_wait(None, Some(deadline)).await;
        let flushed = tokio::time::timeout(deadline, persistence::drain(&self.shared)).await;
        if !matches!(flushed, Ok(Ok(()))) {
            let results = self.shared.outbox.len();
            tracing::warn!(results, "stopping with results unwritten; they will be gathered again");
        }
    }
}
