//! What the agent, the controller and the command line share in order to talk: identities, TLS
//! that reloads, serving and dialling, and the logs and traces that follow a call.

pub mod channel;
pub mod clock;
mod executor;
pub mod identity;
pub mod join;
#[cfg(target_env = "gnu")]
pub mod memory;
pub mod proof;
pub mod revocations;
pub mod rpc;
pub mod runtime;
pub mod serve;
pub mod telemetry;
pub mod tls;
pub mod tunnel;
pub mod wire;
