//! PostgreSQL, which holds the truth.
//!
//! Locks are taken in one order: the fleet's row, clusters by id, nodes, then the ledger's heads.

mod change;
mod commit;
pub mod discovery;
pub mod edit;
pub mod latency;
pub mod ledger;
mod maintenance;
pub mod overview;
pub mod private;
mod pull;
mod read;
pub mod replicas;
mod rows;
mod session;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use metrics::histogram;
use notafter_actors::{
    closed_set,
    model::Policy,
    outbox::Write,
    ownership::ReplicaId,
    ports::{self, StoreError},
    registry::{Delta, Known},
    text,
};
use sqlx::{
    Connection, PgConnection, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

pub use self::{maintenance::Cycles, rows::ClusterView};

const POOL_SIZE: u32 = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Database(#[from] StoreError),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Exists(String),
    #[error("{0}")]
    Refused(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let code = error.as_database_error().and_then(|error| error.code());
        if code.as_deref() == Some("55P03") {
            return Self::Refused(
                "another change, such as a large apply, is under way; try again".into(),
            );
        }
        // Data exceptions, broken constraints and exceeded limits.
        let is_bad_data =
            code.is_some_and(|code| ["22", "23", "54"].iter().any(|it| code.starts_with(it)));
        let message = match &error {
            sqlx::Error::PoolTimedOut => "no connection could be made".into(),
            error => text::error_chain(error),
        };
        Self::Database(if is_bad_data {
            StoreError::BadData(message)
        } else {
            StoreError::Unavailable(message)
        })
    }
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        match error {
            Error::Database(error) => error,
            other => Self::Unavailable(other.to_string()),
        }
    }
}

closed_set! {
    /// The `call` label of the database's timings.
    pub enum Call {
        Revision = "revision",
        Pull = "pull",
        Commit = "commit",
        Heartbeat = "heartbeat",
        Rebalance = "rebalance",
        Change = "change",
        Apply = "apply",
        Read = "read",
        Ledger = "ledger",
        Latency = "latency",
    }
}

impl Call {
    /// sqlx sets no TCP keepalive, so without these a black-holed call would never end.
    const fn deadline(self) -> Duration {
        Duration::from_secs(match self {
            Self::Revision => 2,
            Self::Heartbeat => 5,
            Self::Commit | Self::Rebalance | Self::Change | Self::Pull => 15,
            Self::Read | Self::Ledger | Self::Latency => 30,
            Self::Apply => 600,
        })
    }

    async fn run<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let began = Instant::now();
        let result = timeout(self.deadline(), work).await;
        histogram!("nvke_controller_database_call_duration_seconds", "call" => self.as_str())
            .record(began.elapsed());
        result
            .map_err(|_| StoreError::Unavailable(format!("no answer in {:?}", self.deadline())))?
    }
}

pub struct Store {
    pool: PgPool,
    options: PgConnectOptions,
    replica: ReplicaId,
    policy: Policy,
    /// Signalled when this replica or another may have changed the fleet.
    pub changed: Arc<Notify>,
}

impl Store {
    /// Connects only when it is first used.
    pub fn new(options: PgConnectOptions, policy: Policy) -> Self {
        let replica = fastrand::i64(1 << 32..i64::MAX);
        let options = options.application_name(&replicas::application_name(replica));
        let options = sqlx::ConnectOptions::disable_statement_logging(options);
        let pool = PgPoolOptions::new().max_connections(POOL_SIZE).acquire_timeout(CONNECT_TIMEOUT);
        let pool = pool.after_connect(|db, _| Box::pin(session::configure(db)));
        Self {
            pool: pool.connect_lazy_with(options.clone()),
            options,
            replica,
            policy,
            changed: Arc::default(),
        }
    }

    /// Outside the pool.
    async fn connect(&self) -> sqlx::Result<PgConnection> {
        let connecting = timeout(CONNECT_TIMEOUT, PgConnection::connect_with(&self.options));
        connecting.await.unwrap_or(Err(sqlx::Error::PoolTimedOut))
    }

    /// Waits for the database to be reachable, and fails on what waiting won't cure.
    pub async fn migrate(&self) -> anyhow::Result<()> {
        // A wrong password or role, or no such database.
        let is_lasting = |code: &str| code.starts_with("28") || code == "3D000";
        let mut last_cause = String::new();
        loop {
            let attempt = async {
                let mut db = self.connect().await?;
                // Replicas take turns under sqlx's lock. An older one must accept a newer one's work.
                sqlx::migrate!().set_ignore_missing(true).run_direct(None, &mut db, false).await
            };
            let error = match attempt.await {
                Ok(()) => return Ok(()),
                Err(sqlx::migrate::MigrateError::Execute(error)) => error,
                Err(other) => anyhow::bail!("cannot migrate the database: {other}"),
            };
            let cause = text::error_chain(&error);
            let code = error.as_database_error().and_then(|error| error.code());
            if code.is_some_and(|code| is_lasting(&code) || code == "42501") {
                anyhow::bail!("cannot use the database; check database.url: {cause}");
            }
            if std::mem::replace(&mut last_cause, cause) != last_cause {
                tracing::warn!(cause = last_cause, "waiting for the database");
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

#[async_trait]
impl ports::Store for Store {
    async fn pull(&self, known: &Known) -> Result<Option<Delta>, StoreError> {
        Ok(self.delta(known).await?)
    }

    async fn commit(&self, writes: &[Write]) -> Result<Vec<bool>, StoreError> {
        Ok(Call::Commit.run(self.write_batch(writes)).await?)
    }
}
