//! PostgreSQL, which holds the truth. Each subject has a handle of its own.
//!
//! Locks are taken in one order: clusters' edit locks by name, their nodes and the ledger's heads,
//! the fleet's row, the clusters' own rows, and last the replica's signature.

pub mod address;
mod chain;
mod change;
mod database;
pub mod enrolment;
mod entries;
mod error;
pub mod fleet;
mod history;
pub mod ledger;
pub mod links;
mod migrate;
pub mod operations;
pub mod private;
pub mod queries;
mod released;
pub mod replicas;
pub mod results;
mod rows;
mod session;
pub mod silences;
mod trust;
mod turns;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use notafter_model::fleet::Policy;
use tokio::sync::Notify;

use self::{
    address::DatabaseAddress, database::Database, enrolment::Enrolments, fleet::Fleet,
    ledger::Ledger, operations::Operations, queries::Queries, replicas::Membership,
    results::Results,
};
pub use self::{error::Error, rows::ClusterView};

#[derive(Clone)]
pub struct Store {
    /// Operators' edits of clusters and nodes.
    pub fleet: Fleet,
    /// Operators' requests that concern a cluster's lock.
    pub operations: Operations,
    pub enrolments: Enrolments,
    pub links: links::Links,
    pub silences: silences::Silences,
    pub ledger: Ledger,
    /// Reads of the whole fleet, which any replica can answer.
    pub queries: Queries,
    database: Arc<Database>,
}

impl Store {
    /// Connects only when it is first used.
    pub fn new(address: DatabaseAddress, policy: Policy) -> Self {
        let database = Arc::new(Database::new(address, policy));
        Self {
            fleet: Fleet::new(database.clone()),
            operations: Operations::new(database.clone()),
            links: links::Links::new(database.clone()),
            enrolments: Enrolments::new(database.clone()),
            silences: silences::Silences::new(database.clone()),
            ledger: Ledger::new(database.clone()),
            queries: Queries::new(database.clone()),
            database,
        }
    }

    /// Waits for the database, migrates it, and takes this replica's share of the clusters.
    /// `alone` is for a private database, where any other replica is an earlier run of this one.
    pub async fn join(&self, alone: bool) -> anyhow::Result<Arc<Membership>> {
        migrate::run(&self.database).await?;
        Ok(Membership::join(self.database.clone(), alone).await)
    }

    /// For the persistence actor, through which all that the controller learns is written.
    pub fn results(&self, max_scheduled_operations: u32) -> Results {
        Results::new(self.database.clone(), max_scheduled_operations)
    }

    /// Signalled when this replica or another may have changed the fleet.
    pub fn changed(&self) -> Arc<Notify> {
        self.database.changed.clone()
    }
}
