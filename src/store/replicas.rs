//! Replicas and their leases, on the database's clock.
//!
//! A replica has one lease, which covers every cluster it owns. It also holds an advisory lock on
//! a connection of its own: a process that is killed drops that at once, so no one waits out its
//! lease. Neither is needed for safety, which comes from the epoch that every write checks.

mod lease;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::FutureExt;
use notafter_actors::ports::{Job, JobError};
use notafter_model::schedule::ownership::ReplicaId;
use parking_lot::Mutex;
use sqlx::postgres::PgListener;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use self::lease::{HEARTBEAT, LEASE, OwnLease};
use super::{
    change::{Author, CHANNEL, Change, Written},
    database::{Call, Database, Pool, application_name},
    error::Result,
    session::Session,
};

/// After the database restarts, a live replica has taken its lock again within this time.
const RECONNECT: Duration = Duration::from_secs(5);
/// A listener can't tell a black hole from silence, so it starts afresh this often.
const LISTENER_LIFE: Duration = Duration::from_secs(120);

/// Keeps this replica's lease, and shares the clusters out among the live replicas.
pub struct Membership {
    database: Arc<Database>,
    name: String,
    lease: OwnLease,
    /// When our own lease was last found to have run out.
    lapsed_at: Mutex<Option<Instant>>,
}

impl Membership {
    pub(super) async fn join(database: Arc<Database>, alone: bool) -> Arc<Self> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let membership = Arc::new(Self {
            name: format!("{host}/{}", std::process::id()),
            lease: OwnLease::new(database.clone()),
            database,
            lapsed_at: Mutex::default(),
        });
        while let Err(error) = membership.try_to_join(alone).await {
            tracing::warn!(%error, "cannot join the other replicas yet");
            sleep(HEARTBEAT).await;
        }
        membership
    }

    async fn try_to_join(&self, alone: bool) -> Result<()> {
        // This takes the advisory lock, without which the others would take us for dead.
        self.lease.renew().await?;
        while !alone && self.is_anyone_reconnecting().await? {
            sleep(HEARTBEAT / 8).await;
        }
        self.enrol(&self.dead(alone).await?).await
    }

    /// When this replica's right to lead runs out, unless it is renewed.
    pub fn leading_until(&self) -> watch::Receiver<Option<Instant>> {
        self.lease.leading_until()
    }

    /// Hands our clusters to the others. Call it once the heartbeat has stopped.
    pub async fn leave(&self) -> Result<()> {
        self.regroup(&[self.database.replica], None).await
    }

    /// Until then, an earlier run of this process can't be told from a live replica, and sharing
    /// with it would leave half of the fleet with no one.
    async fn is_anyone_reconnecting(&self) -> Result<bool> {
        let undecided = sqlx::query!(
            "SELECT id FROM replicas WHERE expires_at > now()
               AND GREATEST(renewed_at, now() - make_interval(secs => $1)) <= pg_postmaster_start_time()",
            RECONNECT.as_secs_f64()
        );
        let read =
            |mut session: Session| async move { Ok(undecided.fetch_optional(session.db()).await?) };
        Ok(self.database.call(Call::Heartbeat, Pool::Core, read).await?.is_some())
    }

    /// Takes a new lease. A cluster that no one took from us meanwhile keeps its epoch, so the end
    /// of an outage reloads nothing.
    async fn enrol(&self, dead: &[ReplicaId]) -> Result<()> {
        self.regroup(dead, Some(&self.name)).await?;
        self.lease.renew().await.map(drop)
    }

    /// Removes the replicas that are `gone`, adds this one if it is `joining`, and evens out the shares.
    async fn regroup(&self, gone: &[ReplicaId], joining: Option<&str>) -> Result<()> {
        Change::make(&self.database, Author::Replica, Call::Rebalance, |change| {
            regroup(change, gone, joining).boxed()
        })
        .await
    }

    /// Finds the other replicas that are dead, and ends their sessions, which may hold locks.
    async fn dead(&self, all_others: bool) -> Result<Vec<ReplicaId>> {
        // After an outage of the database every lease has run out, so give the others time to return.
        let trust_expiry = self.lapsed_at.lock().is_none_or(|at| at.elapsed() > LEASE / 2);
        let dead = sqlx::query_scalar!(
            "SELECT id FROM replicas WHERE CASE
                 WHEN id = $1 THEN false
                 WHEN $2 THEN true
                 WHEN expires_at < now() THEN $3
                 ELSE GREATEST(renewed_at, now() - make_interval(secs => $4)) > pg_postmaster_start_time()
                      AND pg_try_advisory_xact_lock(id) END",
            self.database.replica,
            all_others,
            trust_expiry,
            RECONNECT.as_secs_f64()
        );
        let find = |mut session: Session| async move {
            let dead = dead.fetch_all(session.db()).await?;
            if !dead.is_empty() {
                let names: Vec<_> = dead.iter().copied().map(application_name).collect();
                sqlx::query!(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                     WHERE usename = current_user AND application_name = ANY($1)",
                    &names
                )
                .fetch_all(session.db())
                .await?;
            }
            Ok(dead)
        };
        self.database.call(Call::Heartbeat, Pool::Core, find).await
    }

    async fn beat(&self) -> Result<()> {
        let beat = async {
            if !self.lease.renew().await? {
                tracing::warn!("this replica's lease ran out; taking a new one");
                *self.lapsed_at.lock() = Some(Instant::now());
                self.enrol(&[]).await?;
            }
            Ok(())
        };
        let outcome = beat.await;
        self.lease.report(outcome.as_ref().err()).await;
        outcome
    }

    async fn even_out(&self) -> Result<()> {
        let shares = sqlx::query!(
            r#"SELECT COALESCE(max(share) - min(share) > 1, false) AS "uneven!",
                      COALESCE(bool_or(id = $1 AND expires_at > now()), false) AS "live!"
               FROM (SELECT id, expires_at, (SELECT count(*) FROM clusters WHERE owner = r.id) AS share FROM replicas r) shares"#,
            self.database.replica
        );
        let read = |mut session: Session| async move { Ok(shares.fetch_one(session.db()).await?) };
        let shares = self.database.call(Call::Heartbeat, Pool::Core, read).await?;
        if !shares.live {
            return Ok(());
        }
        let dead = self.dead(false).await?;
        if !dead.is_empty() {
            tracing::warn!(count = dead.len(), "taking over from replicas that are gone");
        }
        if shares.uneven || !dead.is_empty() { self.regroup(&dead, None).await } else { Ok(()) }
    }

    async fn listen(&self) -> Result<()> {
        let pool = self.database.address.pool(1, |_| Box::pin(async { Ok(()) }));
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.listen(CHANNEL).await?;
        loop {
            listener.recv().await?;
            self.database.changed.notify_one();
        }
    }
}

async fn regroup(change: &mut Change<'_>, gone: &[ReplicaId], joining: Option<&str>) -> Result<()> {
    change.lock_fleet().await?;
    sqlx::query!(
        "WITH reaped AS (DELETE FROM replicas WHERE id = ANY($1)),
              forgotten AS (DELETE FROM signatures WHERE signed_at < now() - interval '7 days')
         INSERT INTO replicas (id, name, renewed_at, expires_at, reads_cluster_certificates)
         SELECT $2, $3, clock_timestamp(), clock_timestamp() + make_interval(secs => $4), true WHERE $3::text IS NOT NULL
         ON CONFLICT (id) DO UPDATE SET renewed_at = excluded.renewed_at, expires_at = excluded.expires_at",
        gone,
        change.database.replica,
        joining,
        LEASE.as_secs_f64()
    )
    .execute(change.session.db())
    .await?;
    if joining.is_some() || !gone.is_empty() {
        change.wrote(Written::Fleet);
    }
    change.rebalance().await
}

async fn repeat<F: Future<Output = Result<()>>>(work: impl Fn() -> F) {
    loop {
        if let Err(error) = work().await {
            tracing::debug!(%error, "a membership call failed");
        }
        sleep(HEARTBEAT).await;
    }
}

#[async_trait]
impl Job for Membership {
    /// Three loops, so that one waiting for a lock never delays the heartbeat.
    async fn run(&self) -> Result<(), JobError> {
        let listen = || async { timeout(LISTENER_LIFE, self.listen()).await.unwrap_or(Ok(())) };
        tokio::join!(repeat(|| self.beat()), repeat(|| self.even_out()), repeat(listen));
        Ok(())
    }
}
