//! Gives freed memory back to the system.
//!
//! glibc keeps what is freed in the middle of its heaps, so without this a prune, one long answer or
//! a relay's busiest minute would count against the pod's limit for good.

use std::{ffi::c_int, time::Duration};

use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A pause is this many times as long as the last trim, which bounds its share of a core.
const PAUSE_PER_WORK: u32 = 500;

#[allow(unsafe_code, reason = "std has no such call; it takes no pointer and is thread-safe")]
unsafe extern "C" {
    safe fn malloc_trim(spare_bytes: usize) -> c_int;
}

pub async fn keep_trimming() {
    loop {
        let began = Instant::now();
        let _ = spawn_blocking(|| malloc_trim(0)).await;
        sleep((began.elapsed() * PAUSE_PER_WORK).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}
