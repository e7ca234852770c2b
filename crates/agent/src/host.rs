//! The machine under `--root`: its files, its processes and its ports.

pub mod glob;
pub mod handshake;
pub mod processes;
pub mod root;
