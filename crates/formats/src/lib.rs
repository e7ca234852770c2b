//! Bytes to values, for input that we don't trust. `fuzz/` runs these readers.

pub mod input;
pub mod key;
pub mod kubeconfig;
pub mod lifetimes;
pub mod metadata;
pub mod pem;
pub mod systemd;
pub mod tenant_kubeconfig;
