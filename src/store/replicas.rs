//! Replicas and their leases, on the database's clock.
//!
//! A replica has one lease, which covers every cluster it owns. It also holds an advisory lock on
//! a connection of its own: a process that is killed drops that at once, so no one waits out its
//! lease. Neither is needed for safety, which comes from the epoch that every write checks.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use notafter_actors::{
    ownership::{self, ReplicaId},
    ports::{Job, JobError},
};
use parking_lot::Mutex;
use sqlx::{
    PgConnection,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Call, Result, Store,
    change::{CHANNEL, Change},
};
use crate::ledger::AUTOMATIC;

const LEASE: Duration = Duration::from_secs(15);
const HEARTBEAT: Duration = Duration::from_secs(2);
/// After the database restarts, a live replica has taken its lock again within this time.
const RECONNECT: Duration = Duration::from_secs(5);
/// A listener can't tell a black hole from silence, so it starts afresh this often.
const LISTENER_LIFE: Duration = Duration::from_secs(120);

pub fn application_name(replica: ReplicaId) -> String {
    format!("notafter-{replica}")
}

impl Change<'_> {
    /// Gives new clusters an owner.
    pub(super) async fn assign_owners(&mut self) -> Result<()> {
        self.rebalance(true).await
    }

    async fn rebalance(&mut self, only_unowned: bool) -> Result<()> {
        let db = self.session.db();
        let replicas =
            sqlx::query_scalar!("SELECT id FROM replicas ORDER BY id").fetch_all(&mut *db).await?;
        let owners =
            sqlx::query!("SELECT id, owner FROM clusters ORDER BY id").fetch_all(&mut *db).await?;
        let owners: Vec<_> = owners.into_iter().map(|it| (it.id, it.owner)).collect();
        let (clusters, to): (Vec<_>, Vec<_>) =
            ownership::rebalance(&replicas, &owners).into_iter().unzip();
        let moved = sqlx::query!(
            "UPDATE clusters c SET owner = move.owner, epoch = c.epoch + 1, revision = $3
             FROM (SELECT id FROM clusters WHERE id = ANY($1) AND (owner IS NULL OR NOT $4) ORDER BY id FOR UPDATE) locked
             JOIN unnest($1::bigint[], $2::bigint[]) AS move (id, owner) USING (id)
             WHERE c.id = move.id",
            &clusters, &to, self.revision, only_unowned
        );
        self.dirty |= moved.execute(&mut *db).await?.rows_affected() > 0;
        let elected = sqlx::query!(
            "UPDATE fleet SET leader = $1 WHERE leader IS NULL OR leader <> ALL($2)",
            replicas.first(),
            &replicas
        );
        self.dirty |= elected.execute(db).await?.rows_affected() > 0;
        Ok(())
    }
}

/// Keeps this replica's lease, and shares the clusters out among the live replicas.
pub struct Membership {
    store: Arc<Store>,
    name: String,
    /// Holds the advisory lock.
    connection: tokio::sync::Mutex<Option<PgConnection>>,
    /// When our own lease was last found to have run out.
    lapsed_at: Mutex<Option<Instant>>,
}

impl Membership {
    /// `alone` is for a private database, where any other replica is an earlier run of this one.
    pub async fn join(store: Arc<Store>, alone: bool) -> Arc<Self> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = format!("{host}/{}", std::process::id());
        let membership = Arc::new(Self {
            store,
            name,
            connection: Default::default(),
            lapsed_at: Mutex::default(),
        });
        loop {
            let join = async {
                membership.renew().await?;
                while !alone && membership.is_anyone_reconnecting().await? {
                    sleep(HEARTBEAT / 8).await;
                }
                membership.enrol(&membership.dead(alone).await?).await
            };
            match join.await {
                Ok(()) => return membership,
                Err(error) => tracing::warn!(%error, "cannot join the other replicas yet"),
            }
            sleep(HEARTBEAT).await;
        }
    }

    /// Until then, an earlier run of this process can't be told from a live replica, and sharing
    /// with it would leave half of the fleet with no one.
    async fn is_anyone_reconnecting(&self) -> Result<bool> {
        let undecided = sqlx::query!(
            "SELECT id FROM replicas WHERE expires_at > now()
               AND GREATEST(renewed_at, now() - make_interval(secs => $1)) <= pg_postmaster_start_time()",
            RECONNECT.as_secs_f64()
        );
        Call::Heartbeat
            .run(async {
                Ok(undecided.fetch_optional(self.store.session().await?.db()).await?.is_some())
            })
            .await
    }

    /// Says whether the lease was still good.
    async fn renew(&self) -> Result<bool> {
        let mut slot = self.connection.lock().await;
        Call::Heartbeat.run(async {
            let mut db = match slot.take() {
                Some(db) => db,
                None => {
                    let mut db = self.store.connect().await?;
                    // Shared, since an earlier connection of ours may linger behind a black hole.
                    sqlx::query!("SELECT FROM pg_advisory_lock_shared($1)", self.store.replica).execute(&mut db).await?;
                    db
                }
            };
            let renewed = sqlx::query!(
                "UPDATE replicas SET renewed_at = now(), expires_at = now() + make_interval(secs => $2) WHERE id = $1 AND expires_at > now()",
                self.store.replica,
                LEASE.as_secs_f64()
            );
            let renewed = renewed.execute(&mut db).await?.rows_affected() == 1;
            *slot = Some(db);
            Ok(renewed)
        }).await
    }

    /// Takes a new lease. New epochs void whatever was gathered under an old one.
    async fn enrol(&self, dead: &[ReplicaId]) -> Result<()> {
        Call::Rebalance.run(async {
            let mut change = self.store.change(AUTOMATIC).await?;
            change.dirty = true;
            sqlx::query!(
                "WITH reaped AS (DELETE FROM replicas WHERE id = ANY($5)),
                      fenced AS (UPDATE clusters SET epoch = epoch + 1, revision = $4
                                 WHERE id IN (SELECT id FROM clusters WHERE owner = $1 ORDER BY id FOR UPDATE))
                 INSERT INTO replicas (id, name, renewed_at, expires_at)
                 VALUES ($1, $2, clock_timestamp(), clock_timestamp() + make_interval(secs => $3))
                 ON CONFLICT (id) DO UPDATE SET renewed_at = excluded.renewed_at, expires_at = excluded.expires_at",
                self.store.replica, self.name, LEASE.as_secs_f64(), change.revision, dead
            )
            .execute(change.session.db())
            .await?;
            change.rebalance(false).await?;
            change.commit().await
        }).await
    }

    /// Finds the other replicas that are dead, and ends their sessions, which may hold locks.
    async fn dead(&self, all_others: bool) -> Result<Vec<ReplicaId>> {
        // After an outage of the database every lease has run out, so give the others time to return.
        let trust_expiry = self.lapsed_at.lock().is_none_or(|at| at.elapsed() > LEASE / 2);
        Call::Heartbeat.run(async {
            let mut session = self.store.session().await?;
            let dead = sqlx::query_scalar!(
                "SELECT id FROM replicas WHERE CASE
                     WHEN id = $1 THEN false
                     WHEN $2 THEN true
                     WHEN expires_at < now() THEN $3
                     ELSE GREATEST(renewed_at, now() - make_interval(secs => $4)) > pg_postmaster_start_time()
                          AND pg_try_advisory_xact_lock(id) END",
                self.store.replica, all_others, trust_expiry, RECONNECT.as_secs_f64()
            );
            let dead = dead.fetch_all(session.db()).await?;
            if !dead.is_empty() {
                sqlx::query!(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_user AND application_name = ANY($1)",
                    &dead.iter().copied().map(application_name).collect::<Vec<_>>()
                )
                .fetch_all(session.db())
                .await?;
            }
            Ok(dead)
        }).await
    }

    async fn remove(&self, replicas: &[ReplicaId]) -> Result<()> {
        Call::Rebalance
            .run(async {
                let mut change = self.store.change(AUTOMATIC).await?;
                sqlx::query!("DELETE FROM replicas WHERE id = ANY($1)", replicas)
                    .execute(change.session.db())
                    .await?;
                change.dirty = !replicas.is_empty();
                change.rebalance(false).await?;
                change.commit().await
            })
            .await
    }

    /// Hands our clusters to the others. Call it once the heartbeat has stopped.
    pub async fn leave(&self) -> Result<()> {
        self.remove(&[self.store.replica]).await
    }

    async fn beat(&self) -> Result<()> {
        if !self.renew().await? {
            tracing::warn!("this replica's lease ran out; taking a new one");
            *self.lapsed_at.lock() = Some(Instant::now());
            self.enrol(&[]).await?;
        }
        Ok(())
    }

    async fn even_out(&self) -> Result<()> {
        let shares = sqlx::query!(
            r#"SELECT COALESCE(max(share) - min(share) > 1, false) AS "uneven!",
                      COALESCE(bool_or(id = $1 AND expires_at > now()), false) AS "live!"
               FROM (SELECT id, expires_at, (SELECT count(*) FROM clusters WHERE owner = r.id) AS share FROM replicas r) shares"#,
            self.store.replica
        );
        let shares = Call::Heartbeat
            .run(async { Ok(shares.fetch_one(self.store.session().await?.db()).await?) })
            .await?;
        let dead = if shares.live { self.dead(false).await? } else { return Ok(()) };
        if !dead.is_empty() {
            tracing::warn!(count = dead.len(), "taking over from replicas that are gone");
        }
        if shares.uneven || !dead.is_empty() { self.remove(&dead).await } else { Ok(()) }
    }

    async fn listen(&self) -> Result<()> {
        let pool =
            PgPoolOptions::new().max_connections(1).connect_lazy_with(self.store.options.clone());
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.listen(CHANNEL).await?;
        loop {
            listener.recv().await?;
            self.store.changed.notify_one();
        }
    }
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
