//! This process's memory and CPU time.

use std::{fs, sync::LazyLock};

use notafter_actors::time::Timestamp;
use rustix::param::{clock_ticks_per_second, page_size};

use super::families::{PREFIX, header};

pub static STARTED: LazyLock<Timestamp> = LazyLock::new(Timestamp::now);

pub fn render() -> String {
    let stat = fs::read_to_string("/proc/self/stat").unwrap_or_default();
    // Numbered as in proc(5), where the name in brackets is the second.
    let field = |number: usize| {
        stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse::<f64>().ok()
    };
    let cpu = field(14)
        .zip(field(15))
        .map(|(user, system)| (user + system) / clock_ticks_per_second() as f64);
    let values = [
        ("process_resident_memory_bytes", field(24).map(|pages| pages * page_size() as f64)),
        ("process_cpu_seconds_total", cpu),
        ("process_start_time_seconds", Some(STARTED.seconds() as f64)),
    ];
    values
        .iter()
        .filter_map(|(name, value)| Some(format!("{}{PREFIX}{name} {}\n", header(name), (*value)?)))
        .collect()
}
