//! The supervision tree.
//!
//! ```text
//! supervisor
//! ├── persistence    stores what we learn, and keeps the registry equal to the database
//! ├── job            a background loop; some run on the leader alone
//! └── cluster        one per owned cluster: reads its CSRs and the certificates inside it
//!     ├── operation  runs the cluster's operation, and starts a scheduled one
//!     ├── job        a loop for that cluster, such as node discovery
//!     └── node       one per joined node
//! ```
//!
//! No actor holds state that matters. Each reads its own from the registry when it starts.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use notafter_model::fleet::Revision;
use ractor::{Actor, ActorRef, SpawnErr};

pub use crate::shared::Ports;
use crate::{children, persistence, registry::Registry, shared::Shared, supervisor};

/// The persistence actor takes a turn every two seconds, unless a call holds it.
const STALLED_AFTER: Duration = Duration::from_secs(25);

/// A handle on the running tree.
#[derive(Clone)]
pub struct Tree {
    pub(crate) shared: Arc<Shared>,
    root: ActorRef<supervisor::Message>,
}

impl Tree {
    pub async fn start(ports: Ports) -> Result<Self, SpawnErr> {
        let shared = Arc::new(Shared::new(ports));
        children::register_restart_counters(&shared.ports);
        let (root, _) = Actor::spawn(None, supervisor::Supervisor, shared.clone()).await?;
        Ok(Self { shared, root })
    }

    pub fn registry(&self) -> &Registry {
        &self.shared.registry
    }

    /// Catches up with the database, and says whether that takes our writes. A database that is
    /// full or read-only still answers reads.
    pub async fn is_up_to_date(&self) -> bool {
        let store = &self.shared.ports.store;
        let Ok(revision) = store.revision().await else { return false };
        self.catch_up(revision).await;
        let is_stalled = self.shared.last_turn.lock().elapsed() > STALLED_AFTER;
        store.takes_writes() && !is_stalled && !self.shared.cannot_write.load(Relaxed)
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
        self.shared.on_change.lock().take();
        let _ = self.root.stop_and_wait(None, Some(deadline)).await;
        let flushed = tokio::time::timeout(deadline, persistence::drain(&self.shared)).await;
        let results = self.shared.outbox.len();
        if results > 0 || !matches!(flushed, Ok(Ok(()))) {
            tracing::warn!(results, "stopping with results unwritten; they will be gathered again");
        }
    }
}
