//! What every actor of one tree has access to.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::AtomicBool},
};

use notafter_model::{
    fleet::{NodeId, Policy, Revision},
    time::Timestamp,
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, watch},
    time::Instant,
};

use crate::{
    limiter::{Limiter, Slots},
    outbox::Outbox,
    ports::{
        Agents, Clock, ClusterJob, ControlPlaneReader, CsrReader, Inspector, Job, ObjectReader,
        Store, Tracer,
    },
    recorder::Recorder,
    registry::{Registry, Touched},
};

/// For the listeners, the database and every lane but the slow one of inspections.
const FILES_FOR_THE_REST: usize = 768;
/// With a deadline of 30 s, the most of these shows 30,000 silent nodes within eight minutes.
const SLOW_INSPECTIONS: (usize, usize) = (256, 2304);
const CLUSTERS_STARTING: usize = 4;

pub struct Ports {
    pub policy: Policy,
    pub clock: Arc<dyn Clock>,
    pub store: Arc<dyn Store>,
    pub inspector: Arc<dyn Inspector>,
    pub agents: Arc<dyn Agents>,
    pub csrs: Arc<dyn CsrReader>,
    pub control_planes: Arc<dyn ControlPlaneReader>,
    pub objects: Arc<dyn ObjectReader>,
    pub tracer: Arc<dyn Tracer>,
    /// The one that the jobs were given.
    pub recorder: Recorder,
    /// Signalled when the fleet may have changed. Only speed depends on it.
    pub fleet_changed: Arc<Notify>,
    /// When this replica's right to lead runs out, unless it is renewed.
    pub leading_until: watch::Receiver<Option<Instant>>,
    /// How many files the process may have open.
    pub open_files: usize,
    pub jobs: Vec<(&'static str, Arc<dyn Job>)>,
    pub leader_jobs: Vec<(&'static str, Arc<dyn Job>)>,
    pub cluster_jobs: Vec<(&'static str, Arc<dyn ClusterJob>)>,
}

type Listener = Box<dyn Fn(Touched) + Send>;

pub struct Shared {
    pub ports: Ports,
    pub registry: Arc<Registry>,
    pub outbox: Outbox,
    pub inspections: Limiter,
    pub csr_reads: Limiter,
    pub object_reads: Limiter,
    /// Turns for clusters to start their nodes' actors. All at once, those would queue up in front
    /// of every probe and request.
    pub starting: Semaphore,
    /// The revision that the registry has reached.
    pub loaded: watch::Sender<Option<Revision>>,
    /// Held while the registry and the database may differ, so that they have one writer.
    pub writing: tokio::sync::Mutex<()>,
    pub cannot_write: AtomicBool,
    /// When the persistence actor last finished a piece of work.
    pub last_turn: Mutex<Instant>,
    /// Nodes that were in trouble in a history that the database has lost, until each is inspected.
    pub suspects: Mutex<HashSet<NodeId>>,
    /// Tells the supervisor what a pull changed.
    pub on_change: Mutex<Option<Listener>>,
}

impl Shared {
    pub fn new(ports: Ports) -> Self {
        let (fewest, most) = SLOW_INSPECTIONS;
        let slow = ports.open_files.saturating_sub(FILES_FOR_THE_REST).clamp(fewest, most);
        Self {
            ports,
            registry: Arc::default(),
            outbox: Outbox::default(),
            inspections: Limiter::new("inspections", Slots { fast: 256, slow, asked: 32 }),
            csr_reads: Limiter::new("csr_snapshots", Slots { fast: 32, slow: 64, asked: 0 }),
            // Few, since each holds a page of a tenant's largest objects.
            object_reads: Limiter::new(
                "cluster_certificates",
                Slots { fast: 8, slow: 24, asked: 0 },
            ),
            starting: Semaphore::new(CLUSTERS_STARTING),
            loaded: watch::Sender::new(None),
            writing: tokio::sync::Mutex::default(),
            cannot_write: AtomicBool::default(),
            last_turn: Mutex::new(Instant::now()),
            suspects: Mutex::default(),
            on_change: Mutex::default(),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.ports.clock.now()
    }

    pub fn sleep_until(&self, due: Timestamp) -> tokio::time::Sleep {
        tokio::time::sleep(due.since(self.now()))
    }

    pub fn announce(&self, touched: Touched) {
        if let Some(on_change) = &*self.on_change.lock() {
            on_change(touched);
        }
    }
}
