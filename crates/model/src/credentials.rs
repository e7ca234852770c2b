//! The credentials that we know, and what an inspection finds of them.

mod catalog;
mod compatibility;
mod metadata;
mod report;
mod window;
mod words;

pub use self::{catalog::*, metadata::*, report::*, window::*, words::*};
