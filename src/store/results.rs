//! The store as the persistence actor uses it.

mod batch;
mod copied_labels;
mod csr_approvals;
mod facts;
mod operations;
mod pull;
mod recovery;
mod tallies;

use std::sync::Arc;

use async_trait::async_trait;
use notafter_actors::{
    fact::Fact,
    outbox::Write,
    ports::{self, Fate, StoreError},
    registry::{Delta, Known},
};
use notafter_model::{
    fleet::{Cluster, Lease, Revision},
    health::tally::Tally,
    time::Timestamp,
};

pub use self::tallies::policy_basis;
use super::database::{Call, Database, Pool};

pub struct Results {
    database: Arc<Database>,
    /// In the whole fleet, at one time.
    max_scheduled_operations: u32,
}

impl Results {
    pub(super) fn new(database: Arc<Database>, max_scheduled_operations: u32) -> Self {
        Self { database, max_scheduled_operations }
    }
}

#[async_trait]
impl ports::Store for Results {
    async fn revision(&self) -> Result<Revision, StoreError> {
        Ok(self.database.patiently(|| pull::revision(&self.database)).await?)
    }

    fn takes_writes(&self) -> bool {
        self.database.write_failure.lock().is_none()
    }

    async fn pull(&self, known: &Known) -> Result<Option<Delta>, StoreError> {
        Ok(pull::delta(&self.database, known).await?)
    }

    async fn commit(&self, writes: &[Write]) -> Result<Vec<Fate>, StoreError> {
        let commit = |session| batch::commit(&self.database, session, writes);
        Ok(self.database.call(Call::Commit, Pool::Core, commit).await?)
    }

    async fn record(&self, fact: &Fact) -> Result<bool, StoreError> {
        Ok(facts::record(&self.database, fact, self.max_scheduled_operations).await?)
    }

    async fn recover(&self, maintained: &[Arc<Cluster>]) -> Result<(), StoreError> {
        Ok(recovery::recover(&self.database, maintained).await?)
    }

    async fn untallied(&self, now: Timestamp) -> Result<Vec<Lease>, StoreError> {
        let read = |session| tallies::missing(&self.database, session, now);
        Ok(self.database.call(Call::Pull, Pool::Core, read).await?)
    }

    async fn store_tallies(&self, counted: &[(Arc<Cluster>, Tally)]) -> Result<(), StoreError> {
        let store = |session| tallies::store(&self.database, session, counted);
        Ok(self.database.call(Call::Commit, Pool::Core, store).await?)
    }

    async fn has_room(&self) -> Result<bool, StoreError> {
        let count = |mut session| async move {
            operations::has_room(&mut session, self.max_scheduled_operations).await
        };
        Ok(self.database.call(Call::Read, Pool::Reads, count).await?)
    }
}
