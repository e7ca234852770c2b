//! The gRPC interfaces of notafter, generated from the `.proto` files in `notafter/v1`.

include!(concat!(env!("OUT_DIR"), "/notafter.v1.rs"));

/// The encoded `FileDescriptorSet` of every service, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// What the agent needs of a node's container runtime.
pub mod runtime {
    include!(concat!(env!("OUT_DIR"), "/runtime.v1.rs"));
}
