//! The histogram of the time from a change to its effect.

use metrics::{counter, histogram};
use notafter_model::{
    latency::{Trigger, Unobserved, latency},
    time::Timestamp,
};

const LATENCY: &str = "nvke_controller_change_latency_seconds";
const UNOBSERVED: &str = "nvke_controller_change_latency_unobserved_total";

/// Starts a kind's series at zero.
pub fn register(kind: &str) {
    let _ = histogram!(LATENCY, "kind" => kind.to_owned());
    for reason in Unobserved::ALL {
        counter!(UNOBSERVED, "kind" => kind.to_owned(), "reason" => reason.as_str()).increment(0);
    }
}

/// Call this once the effect is committed, so that no restart can replay it.
pub fn observe(kind: &str, trigger: Trigger, effect: Timestamp) {
    match latency(trigger, effect) {
        Ok(latency) => histogram!(LATENCY, "kind" => kind.to_owned()).record(latency),
        Err(reason) => {
            counter!(UNOBSERVED, "kind" => kind.to_owned(), "reason" => reason.as_str())
                .increment(1);
        }
    }
}
