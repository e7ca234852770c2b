//! This replica's own lease. Renewing it is the one write that a quiet fleet makes, so it also
//! tells whether the database takes writes.

use std::{sync::Arc, time::Duration};

use notafter_actors::ports::StoreError;
use sqlx::{Executor, PgConnection};
use tokio::{sync::watch, time::Instant};

use crate::store::{
    database::{Call, Database, Pool},
    error::{Error, Result},
    session::Session,
};

pub const LEASE: Duration = Duration::from_secs(15);
pub const HEARTBEAT: Duration = Duration::from_secs(2);
/// A connection that was cut costs one heartbeat, which is no failure of the database.
const FAILING_AFTER: Duration = Duration::from_secs(7);

pub struct OwnLease {
    database: Arc<Database>,
    /// Holds the advisory lock.
    connection: tokio::sync::Mutex<Option<PgConnection>>,
    renewed_at: parking_lot::Mutex<Instant>,
    leading_until: watch::Sender<Option<Instant>>,
}

impl OwnLease {
    pub fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            connection: Default::default(),
            renewed_at: Instant::now().into(),
            leading_until: watch::Sender::new(None),
        }
    }

    pub fn leading_until(&self) -> watch::Receiver<Option<Instant>> {
        self.leading_until.subscribe()
    }

    /// Says whether the lease was still good.
    pub async fn renew(&self) -> Result<bool> {
        let mut slot = self.connection.lock().await;
        // The database counts from a later moment, so our own reckoning runs out first.
        let asked_at = Instant::now();
        let renewal = sqlx::query_scalar!(
            r#"UPDATE replicas SET renewed_at = now(), expires_at = now() + make_interval(secs => $2)
               WHERE id = $1 AND expires_at > now()
               RETURNING (SELECT leader FROM fleet) IS NOT DISTINCT FROM id AS "leads!""#,
            self.database.replica,
            LEASE.as_secs_f64()
        );
        let renew = async {
            let mut db = match slot.take() {
                Some(db) => db,
                None => self.connect().await?,
            };
            let leads = renewal.fetch_optional(&mut db).await?;
            *slot = Some(db);
            Ok(leads)
        };
        let leads = Call::Heartbeat.run(renew).await?;
        self.leading_until.send_replace((leads == Some(true)).then_some(asked_at + LEASE));
        if leads.is_some() {
            *self.renewed_at.lock() = asked_at;
        }
        Ok(leads.is_some())
    }

    async fn connect(&self) -> Result<PgConnection> {
        let mut db = self.database.address.connect().await?;
        // Otherwise each heartbeat behind a commit that hangs would leave a session waiting.
        db.execute("SET lock_timeout = '4s'").await?;
        // Shared, since an earlier connection of ours may linger behind a black hole.
        sqlx::query!("SELECT FROM pg_advisory_lock_shared($1)", self.database.replica)
            .execute(&mut db)
            .await?;
        Ok(db)
    }

    /// Keeps [`Database::write_failure`] true after a heartbeat, and logs each change of it.
    pub async fn report(&self, error: Option<&Error>) {
        let is_overdue = self.renewed_at.lock().elapsed() > FAILING_AFTER;
        let failure = match error {
            Some(error) if is_overdue => Some(self.diagnose(error).await),
            _ => None,
        };
        let before = std::mem::replace(&mut *self.database.write_failure.lock(), failure.clone());
        match failure {
            _ if failure == before => {}
            Some(cause) => tracing::error!(cause, "the database takes no writes"),
            None => tracing::info!("the database takes writes again"),
        }
    }

    async fn diagnose(&self, error: &Error) -> String {
        let waiting =
            sqlx::query!("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep' LIMIT 1");
        let read =
            |mut session: Session| async move { Ok(waiting.fetch_optional(session.db()).await?) };
        match (self.database.call(Call::Revision, Pool::Core, read).await, error) {
            (Ok(Some(_)), _) => {
                "its commits wait for a synchronous standby that does not answer".into()
            }
            (_, Error::Database(StoreError::Unavailable(cause))) => cause.clone(),
            (_, Error::Database(StoreError::Contended)) => {
                "another session holds a lock on our lease".into()
            }
            (_, other) => other.to_string(),
        }
    }
}
