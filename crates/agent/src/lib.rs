//! What runs on a node. It knows nothing of the controller, SQL or Kubernetes' client.

mod flags;
pub mod host;
pub mod inspect;
mod link;
mod program;
mod steps;

pub use self::{flags::Flags, program::main};
