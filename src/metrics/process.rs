//! This process's memory and CPU time.

use super::families::{PREFIX, header};

/// Written here, since the library's own recorder would round CPU time to whole seconds.
pub fn render() -> String {
    let process = metrics_process::collector::collect();
    let values = [
        ("process_resident_memory_bytes", process.resident_memory_bytes.map(|bytes| bytes as f64)),
        ("process_cpu_seconds_total", process.cpu_seconds_total),
        ("process_start_time_seconds", process.start_time_seconds.map(|time| time as f64)),
    ];
    let mut text = String::new();
    for (name, value) in values {
        if let Some(value) = value {
            text += &format!("{}{PREFIX}{name} {value}\n", header(name));
        }
    }
    text
}
