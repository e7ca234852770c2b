//! Measures how long anyone's controller takes to act on a change.

pub mod stamp;
pub mod tracker;
pub mod watch;

/// As kubectl names a kind: `deployment.apps`.
pub fn kind_label(kind: &str, group: &str) -> String {
    format!("{kind}.{group}").trim_end_matches('.').to_ascii_lowercase()
}
