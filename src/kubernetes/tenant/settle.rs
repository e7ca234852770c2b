//! When to store a view that a watch keeps changing.

use std::time::Duration;

use notafter_actors::workqueue::{Queue, Waiting, Working};
use tokio::time::{Instant, sleep_until};

/// A burst of events shares one write.
const BURST: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(5);

pub struct Settle {
    queue: Queue,
    waiting: Option<Waiting>,
    due: Instant,
    resync: Duration,
}

impl Settle {
    /// Work is also due every `resync` or so, with no change.
    pub fn new(queue: Queue, resync: Duration) -> Self {
        Self { queue, waiting: None, due: Instant::now() + resync, resync }
    }

    pub fn changed(&mut self) {
        self.within(BURST);
    }

    pub fn retry(&mut self) {
        self.queue.retried();
        self.within(RETRY);
    }

    fn within(&mut self, delay: Duration) {
        self.waiting.get_or_insert_with(|| self.queue.add());
        self.due = self.due.min(Instant::now() + delay);
    }

    /// Safe to cancel.
    pub async fn due(&mut self) -> Working {
        sleep_until(self.due).await;
        self.due = Instant::now() + self.resync.mul_f32(1.0 + fastrand::f32() / 4.0);
        self.waiting.take().unwrap_or_else(|| self.queue.add()).start()
    }
}
