//! One change to the fleet: a transaction with its trigger time, its trace context and its
//! ledger events.
//!
//! It holds the edit locks of its own clusters throughout, and the rows that every change and every
//! hand-over need only while it commits.

mod clusters;
mod nodes;
mod owners;

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use futures::future::BoxFuture;
use notafter_actors::ports::StoreError;
use notafter_model::{
    fleet::{Cluster, ClusterId, Lease},
    ledger::{AUTOMATIC, Event, EventKind, EventReason},
    time::Timestamp,
};
use notafter_transport::telemetry;

pub use self::nodes::Registrar;
use super::{
    database::{Call, Database, Pool},
    entries::Entries,
    error::{Error, Result},
    history::{History, Marks},
    rows::stamp,
    session::Session,
};

pub const CHANNEL: &str = "notafter_fleet";
/// Within its call's deadline, past which the server would be left waiting.
pub const LONG_LOCK_WAIT: Duration = Duration::from_secs(12);

/// Who makes a change, which decides how it waits and what it must prove.
#[derive(Clone, Copy, PartialEq)]
pub enum Author<'a> {
    /// As the ledger names them.
    Operator(&'a str),
    Owner(Lease),
    Leader,
    /// For nodes that enrol or renew.
    Enrolment,
    /// Membership and recovery, which must work on any history.
    Replica,
}

impl Author<'_> {
    fn lock_wait(self) -> Duration {
        match self {
            // Tried again meanwhile. It is below PostgreSQL's deadlock timeout, so we give way to
            // 0.1.0, which locks in another order.
            Self::Operator(_) | Self::Enrolment => Duration::from_millis(500),
            // The persistence actor must not wait for an edit.
            Self::Owner(_) | Self::Leader => Duration::from_millis(200),
            Self::Replica => LONG_LOCK_WAIT,
        }
    }
}

pub struct Change<'a> {
    pub database: &'a Database,
    pub session: Session,
    pub entries: Entries,
    /// When the transaction began, on the database's clock.
    pub now: Timestamp,
    author: Author<'a>,
    traceparent: Option<String>,
    saved: BTreeMap<ClusterId, Cluster>,
    deleted: Vec<ClusterId>,
    /// Clusters from which a node was removed.
    lost_nodes: HashSet<ClusterId>,
    added_clusters: bool,
    written: Written,
    /// Set once the change has been settled.
    marks: Option<Marks>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Written {
    Nothing,
    /// Nothing that a replica holds in memory.
    Aside,
    Fleet,
    /// A dry run.
    ToBeUndone,
}

impl<'a> Change<'a> {
    /// Commits what `work` did, if it succeeds. An operator's work may be run more than once.
    pub async fn make<T>(
        database: &'a Database,
        author: Author<'a>,
        call: Call,
        work: impl for<'c> Fn(&'c mut Change<'a>) -> BoxFuture<'c, Result<T>>,
    ) -> Result<T> {
        let attempt = || Self::attempt(database, author, call, &work);
        let Author::Operator(_) = author else { return attempt().await };
        // Otherwise it would join a commit that hangs, or be told that another change is in its way.
        if let Some(cause) = database.write_failure.lock().clone() {
            return Err(StoreError::Unavailable(cause).into());
        }
        database.patiently(attempt).await
    }

    async fn attempt<T>(
        database: &'a Database,
        author: Author<'a>,
        call: Call,
        work: &impl for<'c> Fn(&'c mut Change<'a>) -> BoxFuture<'c, Result<T>>,
    ) -> Result<T> {
        let mut begun = None;
        let worked = call.run(async {
            let change = begun.insert(Self::begin(database, author).await?);
            let output = work(change).await?;
            change.settle().await?;
            Ok(output)
        });
        let worked = worked.await;
        let Some(change) = begun else { return worked };
        match worked {
            Ok(output) if change.marks.is_some() => change.commit().await.map(|()| output),
            // Its events count as failed, and its connection is closed.
            Err(Error::Database(StoreError::Unavailable(_) | StoreError::BadData(_))) => worked,
            _ => change.roll_back().await.and(worked),
        }
    }

    async fn begin(database: &'a Database, author: Author<'a>) -> Result<Self> {
        let (actor, pool) = match author {
            Author::Operator(name) => (name, Pool::Edits),
            Author::Enrolment => (AUTOMATIC, Pool::Enrolment),
            _ => (AUTOMATIC, Pool::Core),
        };
        let mut session = database.session(pool).await?.transaction().await?;
        session.wait_for_locks(author.lock_wait()).await?;
        let now = sqlx::query_scalar!(r#"SELECT now() AS "now!""#).fetch_one(session.db()).await?;
        Ok(Self {
            database,
            session,
            entries: Entries::new(actor),
            now: stamp(now),
            author,
            traceparent: telemetry::traceparent(),
            saved: BTreeMap::new(),
            deleted: Vec::new(),
            lost_nodes: HashSet::new(),
            added_clusters: false,
            written: Written::Nothing,
            marks: None,
        })
    }

    /// For a statement that the caller has run itself.
    pub fn wrote(&mut self, written: Written) {
        self.written = self.written.max(written);
    }

    pub fn has_written(&self) -> bool {
        self.written != Written::Nothing || !self.entries.is_empty()
    }

    pub fn record(&mut self, cluster: &Cluster, kind: EventKind, details: serde_json::Value) {
        self.entries.push(self.event(cluster, kind, details));
    }

    fn event(&self, cluster: &Cluster, kind: EventKind, details: serde_json::Value) -> Event {
        let reason =
            if self.is_an_operators() { EventReason::Requested } else { EventReason::Discovery };
        Event::new(&cluster.name, kind, reason, details)
    }

    fn is_an_operators(&self) -> bool {
        matches!(self.author, Author::Operator(_))
    }

    /// Every change takes this as it commits, so from here on they go in turn.
    pub async fn lock_fleet(&mut self) -> Result<()> {
        sqlx::query!("SELECT revision FROM fleet FOR NO KEY UPDATE")
            .fetch_one(self.session.db())
            .await?;
        Ok(())
    }

    /// Does all that is left but the commit. After it, a change may only read.
    pub async fn settle(&mut self) -> Result<()> {
        if self.marks.is_some() || !self.has_written() || self.written == Written::ToBeUndone {
            return Ok(());
        }
        self.entries.write(&mut self.session).await?;
        self.lock_fleet().await?;
        let mut marks = Marks::default();
        if self.author != Author::Replica {
            marks = self.database.history.check(&mut self.session).await?.marks;
            self.ensure_entitled().await?;
        }
        self.write_clusters().await?;
        if self.added_clusters {
            self.assign_owners().await?;
        }
        if self.written == Written::Fleet {
            let next = sqlx::query_scalar!(
                "UPDATE fleet SET revision = revision + 1 FROM pg_notify($1, '') RETURNING revision",
                CHANNEL
            );
            marks.revision = next.fetch_one(self.session.db()).await?;
        }
        if self.author != Author::Replica {
            History::sign(&mut self.session, self.database.replica, &mut marks).await?;
        }
        self.marks = Some(marks);
        Ok(())
    }

    /// Owners and the leader change only under the fleet's lock, so the answer holds until we commit.
    /// A replica whose lease has run out writes nothing, even if no other has taken over yet.
    async fn ensure_entitled(&mut self) -> Result<()> {
        let lease = match self.author {
            Author::Owner(lease) => Some(lease),
            Author::Leader => None,
            Author::Operator(_) | Author::Enrolment | Author::Replica => return Ok(()),
        };
        let entitled = sqlx::query!(
            "SELECT id FROM replicas WHERE id = $1 AND expires_at > clock_timestamp()
               AND id = CASE WHEN $2::bigint IS NULL THEN (SELECT leader FROM fleet)
                             ELSE (SELECT owner FROM clusters WHERE id = $2 AND epoch = $3) END",
            self.database.replica,
            lease.map(|lease| lease.cluster),
            lease.map(|lease| lease.epoch),
        );
        entitled.fetch_optional(self.session.db()).await?.ok_or(StoreError::Fenced)?;
        Ok(())
    }

    async fn commit(mut self) -> Result<()> {
        let committed = Call::Commit.run(self.session.commit()).await;
        committed.map_err(|error| Error::Unconfirmed(error.into()))?;
        self.entries.committed();
        if let Some(marks) = self.marks.filter(|_| self.author != Author::Replica) {
            self.database.history.learn(marks);
        }
        if self.written == Written::Fleet {
            self.database.changed.notify_one();
        }
        Ok(())
    }

    async fn roll_back(mut self) -> Result<()> {
        self.entries.discard();
        Call::Commit.run(self.session.roll_back()).await
    }
}
