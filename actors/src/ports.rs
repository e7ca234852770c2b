//! What the actors need from the world. The binary implements these.

use std::sync::Arc;

use async_trait::async_trait;

use crate::{
    csr,
    inspection::Outcome,
    model::{Cluster, Lease, Node},
    names::ClusterName,
    outbox::Write,
    registry::{Delta, Known, Registry},
};

#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    /// Worth trying again. The change may or may not have been committed.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// The same data would fail again.
    #[error("the database refused the data: {0}")]
    BadData(String),
}

#[async_trait]
pub trait Store: Send + Sync {
    /// `None` if the fleet has not changed.
    async fn pull(&self, known: &Known) -> Result<Option<Delta>, StoreError>;

    /// Commits the writes together and says which it kept. It drops those for a lease that was
    /// lost, a node that is gone, or a target that has changed since the attempt began.
    async fn commit(&self, writes: &[Write]) -> Result<Vec<bool>, StoreError>;
}

#[async_trait]
pub trait Inspector: Send + Sync {
    /// Ends within its own deadline, and is safe to cancel.
    async fn inspect(&self, cluster: &ClusterName, node: &Node) -> Outcome;
}

#[async_trait]
pub trait CsrReader: Send + Sync {
    /// Counts from one complete list. Ends within its own deadline, and is safe to cancel.
    async fn read(&self, cluster: &Cluster) -> Result<csr::Counts, csr::ReadError>;
}

pub trait Tracer: Send + Sync {
    /// Makes `span` a child of `parent`, and gives the span's own W3C trace context.
    fn resume(&self, span: &tracing::Span, parent: Option<&str>) -> Option<Box<str>>;
}

pub type JobError = Box<dyn std::error::Error + Send + Sync>;

/// A loop that is cancelled when it is no longer wanted, and restarted if it ends or panics.
#[async_trait]
pub trait Job: Send + Sync {
    async fn run(&self) -> Result<(), JobError>;
}

/// A [`Job`] for each cluster that this replica owns.
#[async_trait]
pub trait ClusterJob: Send + Sync {
    async fn run(&self, lease: Lease, registry: Arc<Registry>) -> Result<(), JobError>;
}
