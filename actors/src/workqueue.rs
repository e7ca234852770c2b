//! Work queue metrics, as Kubernetes controllers export them.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};
use parking_lot::Mutex;

static QUEUES: Mutex<Vec<Weak<Inner>>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub struct Queue(Arc<Inner>);

struct Inner {
    /// What `depth` shows, since a gauge can't be read.
    waiting: AtomicUsize,
    depth: Gauge,
    adds: Counter,
    retries: Counter,
    waited: Histogram,
    worked: Histogram,
    longest: Gauge,
    /// When each piece of work in progress began, oldest first.
    running: Mutex<BTreeMap<u64, Instant>>,
}

/// Counts towards the depth until it is started or dropped.
pub struct Waiting {
    queue: Queue,
    since: Instant,
}

/// Counts as in progress until it is dropped.
pub struct Working {
    queue: Queue,
    key: u64,
}

impl Queue {
    pub fn new(name: &'static str) -> Self {
        let name = [("name", name)];
        let inner = Arc::new(Inner {
            waiting: AtomicUsize::new(0),
            depth: gauge!("nvke_controller_workqueue_depth", &name),
            adds: counter!("nvke_controller_workqueue_adds_total", &name),
            retries: counter!("nvke_controller_workqueue_retries_total", &name),
            waited: histogram!("nvke_controller_workqueue_queue_duration_seconds", &name),
            worked: histogram!("nvke_controller_workqueue_work_duration_seconds", &name),
            longest: gauge!("nvke_controller_workqueue_longest_running_processor_seconds", &name),
            running: Mutex::default(),
        });
        QUEUES.lock().push(Arc::downgrade(&inner));
        Self(inner)
    }

    pub fn add(&self) -> Waiting {
        self.0.adds.increment(1);
        self.0.depth.increment(1);
        self.0.waiting.fetch_add(1, Relaxed);
        Waiting { queue: self.clone(), since: Instant::now() }
    }

    pub fn waiting(&self) -> usize {
        self.0.waiting.load(Relaxed)
    }

    pub fn retried(&self) {
        self.0.retries.increment(1);
    }
}

impl Waiting {
    pub fn start(self) -> Working {
        self.queue.0.waited.record(self.since.elapsed());
        let mut running = self.queue.0.running.lock();
        let key = running.last_key_value().map_or(0, |(key, _)| key + 1);
        running.insert(key, Instant::now());
        Working { queue: self.queue.clone(), key }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.queue.0.depth.decrement(1);
        self.queue.0.waiting.fetch_sub(1, Relaxed);
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        if let Some(began) = self.queue.0.running.lock().remove(&self.key) {
            self.queue.0.worked.record(began.elapsed());
        }
    }
}

/// Brings the gauges that grow with time up to date, for a scrape.
pub fn refresh() {
    QUEUES.lock().retain(|queue| {
        let Some(queue) = queue.upgrade() else { return false };
        let oldest = queue.running.lock().first_key_value().map(|(_, began)| began.elapsed());
        queue.longest.set(oldest.unwrap_or_default());
        true
    });
}
