//! What can go wrong in the store, by what the caller should make of it.

use notafter_actors::ports::StoreError;
use notafter_model::{
    fleet::names::{ClusterName, NodeName},
    operations::Refusal,
    text,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Database(#[from] StoreError),
    /// The commit was sent, and no answer came.
    #[error("the outcome is unknown: the change may or may not have been stored, since {0}")]
    Unconfirmed(StoreError),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Exists(String),
    #[error("{0}")]
    Refused(String),
    /// One of our own limits was reached. The database is fine.
    #[error("{0}")]
    Busy(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What PostgreSQL's error code says of a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// A wait for a lock ran out, or would never have ended.
    Contention,
    ReadOnly,
    /// A data exception, a broken constraint or an exceeded limit.
    BadData,
    /// A wrong password or role, a missing right, or no such database.
    Misconfigured,
    Other,
}

impl Class {
    pub fn of(error: &sqlx::Error) -> Self {
        let code = error.as_database_error().and_then(|error| error.code()).unwrap_or_default();
        match (&*code, code.get(..2)) {
            ("55P03" | "40P01", _) => Self::Contention,
            ("25006", _) => Self::ReadOnly,
            (_, Some("22" | "23" | "54")) => Self::BadData,
            ("3D000" | "42501", _) | (_, Some("28")) => Self::Misconfigured,
            _ => Self::Other,
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let message = match &error {
            sqlx::Error::PoolTimedOut => "no connection could be made".into(),
            error => text::error_chain(error),
        };
        Self::Database(match Class::of(&error) {
            Class::Contention => StoreError::Contended,
            Class::BadData => StoreError::BadData(message),
            Class::ReadOnly => StoreError::Unavailable(
                "it is read-only; it may be a standby, or have default_transaction_read_only on"
                    .into(),
            ),
            Class::Misconfigured | Class::Other => StoreError::Unavailable(message),
        })
    }
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        match error {
            Error::Database(error) | Error::Unconfirmed(error) => error,
            other => Self::Unavailable(other.to_string()),
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.to_string())
    }
}

pub fn no_cluster(name: &ClusterName) -> Error {
    Error::NotFound(format!("there is no cluster {name}; see `notafter cluster list`"))
}

pub fn no_node(cluster: &ClusterName, name: &NodeName) -> Error {
    Error::NotFound(format!(
        "there is no node {cluster}/{name}; see `notafter node list {cluster}`"
    ))
}
