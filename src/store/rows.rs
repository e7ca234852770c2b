//! Rows, and the model's types that they stand for.

mod clusters;
mod nodes;
mod operations;

use std::str::FromStr;

use notafter_actors::ports::StoreError;
use notafter_model::time::{Timestamp, rfc3339::X509_SECONDS};
use time::OffsetDateTime;

pub(super) use self::{clusters::select_clusters, nodes::select_nodes};
pub use self::{
    clusters::{ClusterRow, ClusterView},
    nodes::{NodeRow, standing},
    operations::save_latest_operation,
};
use super::error::Result;

pub fn stamp(at: OffsetDateTime) -> Timestamp {
    Timestamp::from_micros((at.unix_timestamp_nanos() / 1000) as i64)
}

pub fn sql_time(at: Timestamp) -> OffsetDateTime {
    let seconds = X509_SECONDS;
    let at = at.min(Timestamp::from_seconds(*seconds.end())).max(Timestamp::from_seconds(0));
    OffsetDateTime::from_unix_timestamp_nanos(i128::from(at.micros()) * 1000)
        .unwrap_or(OffsetDateTime::UNIX_EPOCH)
}

/// One of the arrays that `unnest` turns back into rows.
pub fn column<'a, T, U>(rows: &'a [T], value: impl Fn(&'a T) -> U) -> Vec<U> {
    rows.iter().map(value).collect()
}

pub fn parse<T: FromStr<Err: std::fmt::Display>>(text: &str) -> Result<T> {
    Ok(text
        .parse()
        .map_err(|error| StoreError::BadData(format!("a stored value is damaged: {error}")))?)
}
