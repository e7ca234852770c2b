//! The machine's clock. The model reads none, so its callers ask here.

use std::time::SystemTime;

use notafter_model::time::Timestamp;

pub fn now() -> Timestamp {
    Timestamp::from_seconds(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
