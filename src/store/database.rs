//! This replica's connections, and the one measured wrapper around every call.

use std::{sync::Arc, time::Duration};

use metrics::histogram;
use notafter_actors::ports::StoreError;
use notafter_model::{closed_set, fleet::Policy, schedule::ownership::ReplicaId};
use parking_lot::Mutex;
use sqlx::PgPool;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{
    address::DatabaseAddress,
    error::{Error, Result},
    history::History,
    session::{self, Session},
    trust::Trust,
};

/// How long a call is tried again while its cluster is locked, or the database is being recovered.
const PATIENCE: Duration = Duration::from_secs(12);
const RETRY: Duration = Duration::from_millis(100);

closed_set! {
    /// The `call` label of the database's timings.
    #[strum(serialize_all = "snake_case")]
    pub enum Call {
        Revision,
        Pull,
        Commit,
        Heartbeat,
        Rebalance,
        Change,
        Apply,
        /// Discovery and recovery, which hold up the persistence actor.
        Bulk,
        Read,
        Ledger,
        Latency,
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
            Self::Bulk => 120,
            Self::Apply => 600,
        })
    }

    pub async fn run<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let began = Instant::now();
        let result = timeout(self.deadline(), work).await;
        histogram!("nvke_controller_database_call_duration_seconds", "call" => self.as_str())
            .record(began.elapsed());
        result
            .map_err(|_| StoreError::Unavailable(format!("no answer in {:?}", self.deadline())))?
    }
}

/// Each has connections of its own, so that no kind of work can starve another.
#[derive(Debug, Clone, Copy)]
pub enum Pool {
    /// The persistence actor, the lease and a scrape's one query.
    Core,
    Edits,
    Reads,
    /// What callers with no identity can set off.
    Enrolment,
}

pub struct Database {
    core: PgPool,
    edits: PgPool,
    reads: PgPool,
    enrolment: PgPool,
    pub address: DatabaseAddress,
    pub replica: ReplicaId,
    pub policy: Policy,
    pub history: History,
    pub trust: Trust,
    pub changed: Arc<Notify>,
    /// Why this replica can't renew its lease, which is the one write that a quiet fleet makes.
    pub write_failure: Mutex<Option<String>>,
}

pub fn application_name(replica: ReplicaId) -> String {
    format!("notafter-{replica}")
}

impl Database {
    pub fn new(address: DatabaseAddress, policy: Policy) -> Self {
        let replica = fastrand::i64(1 << 32..i64::MAX);
        let address = address.for_application(&application_name(replica));
        let pool = |size| address.pool(size, |db| Box::pin(session::configure(db)));
        Self {
            core: pool(4),
            edits: pool(4),
            reads: pool(8),
            enrolment: pool(1),
            address,
            replica,
            policy,
            history: History::default(),
            trust: Trust::default(),
            changed: Arc::default(),
            write_failure: Mutex::default(),
        }
    }

    pub async fn session(&self, pool: Pool) -> Result<Session> {
        let pool = match pool {
            Pool::Core => &self.core,
            Pool::Edits => &self.edits,
            Pool::Reads => &self.reads,
            Pool::Enrolment => &self.enrolment,
        };
        let is_full = || {
            pool.size() == pool.options().get_max_connections()
                && self.write_failure.lock().is_none()
        };
        match pool.acquire().await {
            Err(sqlx::Error::PoolTimedOut) if is_full() => Err(Error::Busy(format!(
                "all {} of the connections for this kind of work are in use; try again",
                pool.size()
            ))),
            connection => Ok(Session::new(connection?)),
        }
    }

    pub async fn call<T, F>(
        &self,
        call: Call,
        pool: Pool,
        work: impl FnOnce(Session) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        call.run(async { work(self.session(pool).await?).await }).await
    }

    /// For people's reads. It never answers from a history that has been lost and not recovered.
    pub async fn read<T, F>(&self, work: impl Fn(Session) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let work = &work;
        self.patiently(|| {
            self.call(Call::Read, Pool::Reads, move |mut session| async move {
                self.history.check(&mut session).await?;
                work(session).await
            })
        })
        .await
    }

    /// Tries again, holding no connection in between, while what is in the way will pass.
    pub async fn patiently<T, F>(&self, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let give_up = Instant::now() + PATIENCE;
        loop {
            match attempt().await {
                Err(Error::Database(StoreError::Contended)) if Instant::now() < give_up => {}
                Err(Error::Database(StoreError::HistoryChanged)) if Instant::now() < give_up => {
                    // The persistence actor recovers at its next pull.
                    self.changed.notify_one();
                }
                result => return result,
            }
            sleep(RETRY).await;
        }
    }
}
