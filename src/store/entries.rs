//! Appends to the ledger, in the transaction of the fact that it records.

use std::collections::HashMap;

use notafter_model::{ledger::Event, time::rfc3339};
use notafter_proto::AuditEvent;
use time::OffsetDateTime;

use super::{
    chain::{self, GENESIS},
    error::Result,
    rows::{column, stamp},
    session::Session,
};
use crate::metrics::ledger_writes::WriteResult;

const EVENTS_PER_STATEMENT: usize = 1000;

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

    pub fn is_empty(&self) -> bool {
        self.unconfirmed == 0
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
        if self.waiting.len() >= EVENTS_PER_STATEMENT { self.write(session).await } else { Ok(()) }
    }

    pub async fn write(&mut self, session: &mut Session) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        // The update changes nothing, but locks a head that exists as the insert does a new one.
        let heads = sqlx::query!(
            r#"INSERT INTO credential_audit_heads (cluster, sequence, hash)
               SELECT DISTINCT cluster COLLATE "C", 0, $2 FROM unnest($1::text[]) AS cluster ORDER BY 1
               ON CONFLICT (cluster) DO UPDATE SET sequence = credential_audit_heads.sequence
               RETURNING cluster, sequence, hash, clock_timestamp() AS "now!""#,
            column(&self.waiting, |event| event.cluster.as_str()) as _,
            GENESIS
        );
        let heads = heads.fetch_all(session.db()).await?;
        let now = heads.iter().map(|head| head.now).max().unwrap_or(OffsetDateTime::UNIX_EPOCH);
        let mut heads: HashMap<_, _> =
            heads.into_iter().map(|head| (head.cluster, (head.sequence, head.hash))).collect();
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
        column(events, |event| &event.cluster) as _,
        &column(events, |event| event.sequence),
        column(events, |event| &event.node) as _,
        column(events, |event| &event.kind) as _,
        column(events, |event| &event.actor) as _,
        column(events, |event| &event.outcome) as _,
        column(events, |event| &event.reason) as _,
        column(events, |event| &event.details) as _,
        column(events, |event| &event.previous_hash) as _,
        column(events, |event| &event.hash) as _,
    )
    .execute(session.db())
    .await?;
    Ok(())
}
