//! A pooled connection that can't be leaked.
//!
//! sqlx pings a connection on its way back to the pool, with no timeout. After a cancelled call
//! on a black-holed connection, that would hold its place in the pool for ever.

use std::time::Duration;

use sqlx::{Executor, PgConnection, Postgres, pool::PoolConnection};

use super::error::Result;

const RETURN_TIMEOUT: Duration = Duration::from_secs(2);

/// Dropping it inside a transaction closes the connection, which rolls back.
pub struct Session {
    connection: Option<PoolConnection<Postgres>>,
    in_transaction: bool,
}

/// The idle limit is below a lease, so a paused replica's locks can't block a take-over. A wait for
/// a lock ends before its call's deadline, which would leave the server still waiting. Every
/// statement here is short, so JIT would only cost time; and the best plan for each depends on its
/// arguments, such as which filters are given.
pub async fn configure(db: &mut PgConnection) -> sqlx::Result<()> {
    let settings = "SET idle_in_transaction_session_timeout = '10s';
                    SET statement_timeout = '120s';
                    SET lock_timeout = '12s';
                    SET jit = off;
                    SET plan_cache_mode = force_custom_plan";
    db.execute(settings).await.map(drop)
}

impl Session {
    pub fn new(connection: PoolConnection<Postgres>) -> Self {
        Self { connection: Some(connection), in_transaction: false }
    }

    pub async fn transaction(self) -> Result<Self> {
        self.begin("BEGIN ISOLATION LEVEL READ COMMITTED").await
    }

    /// Every read in it sees the same instant.
    pub async fn snapshot(self) -> Result<Self> {
        self.begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await
    }

    /// For the rest of this transaction.
    pub async fn wait_for_locks(&mut self, at_most: Duration) -> Result<()> {
        let milliseconds = at_most.as_millis().to_string();
        sqlx::query!("SELECT FROM set_config('lock_timeout', $1, true)", milliseconds)
            .execute(self.db())
            .await?;
        Ok(())
    }

    pub fn db(&mut self) -> &mut PgConnection {
        self.connection.as_mut().expect("taken only on drop")
    }

    async fn begin(mut self, statement: &'static str) -> Result<Self> {
        self.in_transaction = true;
        self.db().execute(statement).await?;
        Ok(self)
    }

    pub async fn commit(self) -> Result<()> {
        self.end("COMMIT").await
    }

    pub async fn roll_back(self) -> Result<()> {
        self.end("ROLLBACK").await
    }

    async fn end(mut self, statement: &'static str) -> Result<()> {
        self.db().execute(statement).await?;
        self.in_transaction = false;
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        match self.connection.take() {
            Some(connection) if self.in_transaction => drop(connection.detach()),
            Some(mut connection) => drop(tokio::spawn(tokio::time::timeout(
                RETURN_TIMEOUT,
                connection.return_to_pool(),
            ))),
            None => {}
        }
    }
}
