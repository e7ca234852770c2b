//! What became of the events that were meant for the ledger.
//!
//! Any result but `Stored` fires an alert, so a request that is refused as a mistake counts nothing.

use metrics::counter;
use notafter_model::closed_set;

closed_set! {
    #[strum(serialize_all = "snake_case")]
    pub enum WriteResult {
        Stored,
        SinkFailed,
        /// Only 0.1.0 counts it. The series stays, at 0, for the queries that name it.
        InvalidEvent,
        RateLimited,
    }
}

impl WriteResult {
    pub fn count(self, events: usize) {
        counter!("nvke_controller_credential_audit_writes_total", "result" => self.as_str())
            .increment(events as u64);
    }
}
