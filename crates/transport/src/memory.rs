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

const M_ARENA_MAX: c_int = -8;

#[allow(unsafe_code, reason = "std has no such calls; they take no pointer and are thread-safe")]
unsafe extern "C" {
    safe fn malloc_trim(spare_bytes: usize) -> c_int;
    safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
}

/// Otherwise each thread that reads a file keeps a heap of its own. Call it before any starts.
pub(crate) fn share_one_heap() {
    mallopt(M_ARENA_MAX, 1);
}

pub async fn keep_trimming() {
    loop {
        let began = Instant::now();
        let _ = spawn_blocking(|| malloc_trim(0)).await;
        sleep((began.elapsed() * PAUSE_PER_WORK).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}
