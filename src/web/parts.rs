//! What the pages share. maud escapes every value.

pub mod dates;
pub mod events;
pub mod frame;
pub mod lists;
pub mod marks;
pub mod operations;
pub mod problems;
pub mod runbook;
pub mod summary;
pub mod timeline;
