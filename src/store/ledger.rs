//! Appends to the ledger, and reads it back a page at a time.

use std::collections::HashMap;

use notafter_actors::time::Timestamp;
use notafter_proto::{AuditEvent, AuditHead, ListAuditEventsRequest, VerifyAuditResponse};
use time::OffsetDateTime;

use super::{
    Call, Result, Store,
    rows::{column, sql_time, stamp},
    session::Session,
};
use crate::{
    ledger::{
        Event, WriteResult,
        chain::{self, GENESIS, Verifier},
    },
    rfc3339,
};

const PAGE: i64 = 1000;

/// Events on their way into one transaction. Unless told that it committed, they count as failed.
pub struct Entries {
    actor: String,
    waiting: Vec<Event>,
    unconfirmed: usize,
}

impl Entries {
    pub fn new(actor: &str) -> Self {
        Self { actor: actor.to_owned(), waiting: Vec::new(), unconfirmed: 0 }
    }

    pub fn push(&mut self, event: Event) {
        self.unconfirmed += 1;
        self.waiting.push(event);
    }

    pub fn committed(&mut self) {
        WriteResult::Stored.count(std::mem::take(&mut self.unconfirmed));
    }

    /// For a transaction that is rolled back on purpose.
    pub fn discard(&mut self) {
        self.waiting.clear();
        self.unconfirmed = 0;
    }

    /// Writes those that wait, if they are many.
    pub async fn spill(&mut self, session: &mut Session) -> Result<()> {
        if self.waiting.len() >= PAGE as usize { self.write(session).await } else { Ok(()) }
    }

    pub async fn write(&mut self, session: &mut Session) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        // The update changes nothing, but locks a head that exists as the insert does a new one.
        let heads = sqlx::query!(
            r#"INSERT INTO credential_audit_heads (cluster, sequence, hash)
               SELECT DISTINCT cluster, 0, $2 FROM unnest($1::text[]) AS cluster ORDER BY cluster
               ON CONFLICT (cluster) DO UPDATE SET sequence = credential_audit_heads.sequence
               RETURNING cluster, sequence, hash, clock_timestamp() AS "now!""#,
            column(&self.waiting, |it| it.cluster.as_str()) as _,
            GENESIS
        );
        let heads = heads.fetch_all(session.db()).await?;
        let now = heads.iter().map(|head| head.now).max().unwrap_or(OffsetDateTime::UNIX_EPOCH);
        let mut heads: HashMap<_, _> =
            heads.into_iter().map(|it| (it.cluster, (it.sequence, it.hash))).collect();
        let time = rfc3339::precise(stamp(now));
        let link = |event: Event| {
            let head = heads.entry(event.cluster.clone()).or_default();
            let mut linked = AuditEvent {
                cluster: event.cluster,
                sequence: head.0 + 1,
                time: time.clone(),
                node: event.node,
                kind: event.kind.to_string(),
                actor: self.actor.clone(),
                outcome: event.outcome.to_string(),
                reason: event.reason.to_owned(),
                details: event.details.to_string(),
                previous_hash: std::mem::take(&mut head.1),
                hash: String::new(),
            };
            linked.hash = chain::hash(&linked);
            *head = (linked.sequence, linked.hash.clone());
            linked
        };
        let events: Vec<_> = std::mem::take(&mut self.waiting).into_iter().map(link).collect();
        insert(session, &events, now).await
    }
}

impl Drop for Entries {
    fn drop(&mut self) {
        if self.unconfirmed > 0 {
            WriteResult::SinkFailed.count(self.unconfirmed);
        }
    }
}

async fn insert(session: &mut Session, events: &[AuditEvent], time: OffsetDateTime) -> Result<()> {
    sqlx::query!(
        "WITH added AS (
             INSERT INTO credential_audit_events
                 (time, cluster, sequence, node, kind, actor, outcome, reason, details, previous_hash, hash)
             SELECT $1, * FROM unnest($2::text[], $3::bigint[], $4::text[], $5::text[], $6::text[], $7::text[],
                                      $8::text[], $9::text[], $10::text[], $11::text[])
             RETURNING cluster, sequence, hash)
         UPDATE credential_audit_heads head SET sequence = last.sequence, hash = last.hash
         FROM (SELECT DISTINCT ON (cluster) * FROM added ORDER BY cluster, sequence DESC) last
         WHERE head.cluster = last.cluster",
        time,
        column(events, |it| &it.cluster) as _,
        &column(events, |it| it.sequence),
        column(events, |it| &it.node) as _,
        column(events, |it| &it.kind) as _,
        column(events, |it| &it.actor) as _,
        column(events, |it| &it.outcome) as _,
        column(events, |it| &it.reason) as _,
        column(events, |it| &it.details) as _,
        column(events, |it| &it.previous_hash) as _,
        column(events, |it| &it.hash) as _,
    )
    .execute(session.db())
    .await?;
    Ok(())
}

/// A checked query for [`AuditEvent`]s, given what follows its `FROM`.
macro_rules! select_events {
    ($rest:tt $(, $argument:expr)*) => {
        sqlx::query_as!(
            AuditEvent,
            r#"SELECT cluster, sequence, node, kind, actor, outcome, reason, details, previous_hash, hash,
                      COALESCE(to_char(time AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'), '') AS "time!"
               FROM credential_audit_events "# + $rest
            $(, $argument)*
        )
    };
}

async fn page(
    session: &mut Session,
    filter: &ListAuditEventsRequest,
    after: Option<&AuditEvent>,
) -> Result<Vec<AuditEvent>> {
    let (cluster, sequence) =
        after.map_or((&filter.cluster, i64::MIN), |it| (&it.cluster, it.sequence));
    let time = |micros: Option<i64>| micros.map(|micros| sql_time(Timestamp::from_micros(micros)));
    let query = select_events!(
        "WHERE (cluster, sequence) > ($1, $2) AND ($3 = '' OR cluster = $3) AND ($4 = '' OR node = $4)
           AND ($5::timestamptz IS NULL OR time >= $5) AND ($6::timestamptz IS NULL OR time < $6)
         ORDER BY cluster, sequence LIMIT $7",
        cluster, sequence, filter.cluster, filter.node, time(filter.since_micros), time(filter.until_micros), PAGE
    );
    Ok(query.fetch_all(session.db()).await?)
}

impl Store {
    /// For events that are no part of another change.
    pub async fn record(&self, actor: &str, events: Vec<Event>) -> Result<()> {
        let mut entries = Entries::new(actor);
        events.into_iter().for_each(|event| entries.push(event));
        Call::Ledger
            .run(async {
                let mut session = self.transaction().await?;
                // A fleet change takes heads in no fixed order, so wait for any that is under way.
                sqlx::query!("SELECT revision FROM fleet FOR SHARE")
                    .fetch_one(session.db())
                    .await?;
                entries.write(&mut session).await?;
                session.commit().await
            })
            .await?;
        entries.committed();
        Ok(())
    }

    /// The next events after `after`; none at the end.
    pub async fn events(
        &self,
        filter: &ListAuditEventsRequest,
        after: Option<&AuditEvent>,
    ) -> Result<Vec<AuditEvent>> {
        Call::Ledger.run(async { page(&mut self.session().await?, filter, after).await }).await
    }

    /// Newest first.
    pub async fn node_history(
        &self,
        cluster: &str,
        node: &str,
        limit: i64,
    ) -> Result<Vec<AuditEvent>> {
        let query = select_events!(
            "WHERE cluster = $1 AND node = $2 ORDER BY sequence DESC LIMIT $3",
            cluster,
            node,
            limit
        );
        Call::Ledger.run(async { Ok(query.fetch_all(self.session().await?.db()).await?) }).await
    }

    pub async fn verify(&self, kept: Vec<AuditHead>) -> Result<VerifyAuditResponse> {
        let mut session = Call::Ledger.run(self.snapshot()).await?;
        let (mut verifier, everything, mut last) = (Verifier::new(kept), Default::default(), None);
        loop {
            let mut events =
                Call::Ledger.run(page(&mut session, &everything, last.as_ref())).await?;
            events.iter().for_each(|event| verifier.check(event));
            last = events.pop();
            if last.is_none() {
                break;
            }
        }
        Call::Ledger
            .run(async {
                let heads = sqlx::query_as!(
                    AuditHead,
                    "SELECT cluster, sequence, hash FROM credential_audit_heads"
                );
                let heads = heads.fetch_all(session.db()).await?;
                session.commit().await?;
                Ok(verifier.finish(heads))
            })
            .await
    }
}
