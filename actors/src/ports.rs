//! What the actors need from the world. The binary implements these.

use std::sync::Arc;

use async_trait::async_trait;
use notafter_model::{
    credentials::Outcome,
    fleet::{
        Cluster, Lease, Node, Revision, csr,
        names::{ClusterName, NodeName},
        objects,
    },
    health::tally::Tally,
    operations::{
        Consent, ControlPlaneHealth, Listing, Member, Obstacle, Order, Peer, RepairSurvey, Step,
        StepStatus, renewal::Survey,
    },
    time::Timestamp,
};

use crate::{
    fact::Fact,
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
    /// Nothing was changed, and a later try may work.
    #[error("another change, such as a large apply, is under way; try again")]
    Contended,
    /// Only the cluster's owner, or only the leader, may write this, and we are that no longer.
    #[error("this replica is no longer responsible for it")]
    Fenced,
    /// Nothing can be read or written until [`Store::recover`].
    #[error("the database has lost part of its history, and has not been recovered yet")]
    HistoryChanged,
}

/// What became of one write of a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Stored,
    /// Its lease was lost, its node is gone, or its target has changed since the attempt began.
    Dropped,
    /// Its cluster is being edited.
    Deferred,
}

pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
}

#[async_trait]
pub trait Store: Send + Sync {
    async fn revision(&self) -> Result<Revision, StoreError>;

    /// False while this replica can't renew its lease.
    fn takes_writes(&self) -> bool;

    /// `None` if the fleet has not changed.
    async fn pull(&self, known: &Known) -> Result<Option<Delta>, StoreError>;

    /// Commits the writes together, and never waits for an edit.
    async fn commit(&self, writes: &[Write]) -> Result<Vec<Fate>, StoreError>;

    /// Says whether it changed anything.
    async fn record(&self, fact: &Fact) -> Result<bool, StoreError>;

    /// Voids every lease and makes every node due, unless another replica has. `maintained` are the
    /// clusters that we remember with a lock or an operation, whose lock is put back as it was.
    async fn recover(&self, maintained: &[Arc<Cluster>]) -> Result<(), StoreError>;

    /// Our clusters whose stored tally is missing or no longer holds.
    async fn untallied(&self, now: Timestamp) -> Result<Vec<Lease>, StoreError>;

    async fn store_tallies(&self, tallies: &[(Arc<Cluster>, Tally)]) -> Result<(), StoreError>;

    /// Whether a scheduled operation could start now without passing `maxConcurrent`.
    async fn has_room(&self) -> Result<bool, StoreError>;
}

#[async_trait]
pub trait Inspector: Send + Sync {
    /// Ends within its own deadline, and is safe to cancel.
    async fn inspect(&self, cluster: &ClusterName, node: &Node) -> Outcome;
}

#[async_trait]
pub trait CsrReader: Send + Sync {
    /// Counts from one complete list, and approves for these nodes if the cluster asks for that.
    /// Ends within its own deadline, and is safe to cancel.
    async fn read(
        &self,
        cluster: &Cluster,
        nodes: &[Arc<Node>],
    ) -> Result<csr::Reading, csr::ReadError>;
}

#[async_trait]
pub trait ControlPlaneReader: Send + Sync {
    /// Asks the cluster's own API about these nodes. Ends within its own deadline.
    async fn list(
        &self,
        cluster: &Cluster,
        probed: &[(NodeName, ControlPlaneHealth)],
    ) -> Result<Listing, csr::ReadError>;
}

#[async_trait]
pub trait ObjectReader: Send + Sync {
    /// `None` if the cluster has no kubeconfig to read it with. Ends within its own deadline, and is safe to cancel.
    async fn read_objects(
        &self,
        cluster: &Cluster,
        outlook: objects::Outlook,
    ) -> Option<objects::Reading>;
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
    /// An idle actor for each of 20,000 clusters is worth avoiding.
    fn is_needed(&self, _cluster: &Cluster) -> bool {
        true
    }

    async fn run(&self, lease: Lease, registry: Arc<Registry>) -> Result<(), JobError>;
}

/// Every call ends within its own deadline.
#[async_trait]
pub trait Agents: Send + Sync {
    async fn survey(&self, cluster: &ClusterName, node: &Peer) -> Result<Survey, Obstacle>;

    async fn survey_repair(
        &self,
        cluster: &ClusterName,
        member: &Member,
        consent: Consent,
    ) -> Result<RepairSurvey, Obstacle>;

    async fn health(
        &self,
        cluster: &ClusterName,
        node: &Peer,
    ) -> Result<ControlPlaneHealth, Obstacle>;

    /// Starts the step unless the agent knows its id, and reports how it stands.
    async fn operate(
        &self,
        cluster: &ClusterName,
        step: &Step,
        order: &Order,
        parcel: Vec<u8>,
    ) -> Result<StepStatus, String>;

    /// Gives the parcel for the request of a step that waits.
    async fn supply(
        &self,
        cluster: &ClusterName,
        supplier: &Peer,
        order: &Order,
        request: Vec<u8>,
    ) -> Result<Vec<u8>, String>;
}
