//! The binary's own readers. It has no library to take them from.

#[path = "../src"]
mod source {
    pub mod input;
    pub mod kubeconfig;
    pub mod management;
    pub mod pem;

    pub mod tenant {
        pub mod kubeconfig;
        mod size_limit;
    }
}

pub use source::*;
