//! Gives freed memory back to the system.
//!
//! glibc keeps what is freed in the middle of its heaps, so without this a prune, one long answer or
//! a relay's busiest minute would count against the pod's limit for good.

use std::{ffi::c_int, hint::black_box, ops::RangeInclusive, time::Duration};

use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A pause is this many times as long as the last trim, which bounds its share of a core.
const PAUSE_PER_WORK: u32 = 500;

/// glibc's cache for a thread has seven blocks of each of 64 sizes.
const CACHED_PER_SIZE: usize = 7;
const CACHED_SIZES: RangeInclusive<usize> = 24..=1032;
const SIZE_STEP: usize = 16;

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
        trim_and_pause().await;
    }
}

/// For a process of one thread, where a megabyte counts.
///
/// No trim reaches the blocks in a thread's cache, and after a burst each of them holds a page. No
/// call empties the cache either, so it is crowded with blocks of ours while the others are freed.
pub async fn keep_trimming_thread_cache() {
    let mut ballast = take_a_cacheful();
    loop {
        let cached = take_a_cacheful();
        drop(ballast);
        drop(cached);
        ballast = take_a_cacheful();
        trim_and_pause().await;
    }
}

fn take_a_cacheful() -> Vec<Vec<u8>> {
    let sizes = CACHED_SIZES.step_by(SIZE_STEP).flat_map(|size| [size; CACHED_PER_SIZE]);
    black_box(sizes.map(Vec::with_capacity).collect())
}

async fn trim_and_pause() {
    let began = Instant::now();
    let _ = spawn_blocking(|| malloc_trim(0)).await;
    sleep((began.elapsed() * PAUSE_PER_WORK).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
}
