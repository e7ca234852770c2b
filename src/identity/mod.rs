//! Our own CA, the identities that it issues, and the signers of enrolled nodes.

pub mod destination;
pub mod files;
pub mod holder;
pub mod issue;
pub mod record;
pub mod secrets;
pub mod signer;
