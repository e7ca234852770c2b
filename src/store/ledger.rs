//! Reads the ledger a page at a time, verifies it, and adds work that was done by hand.

mod lineage;

use std::sync::Arc;

use futures::FutureExt;
use notafter_model::{ledger::Event, time::Timestamp};
use notafter_proto::{AuditEvent, AuditHead, ListAuditEventsRequest, VerifyAuditResponse};

use self::lineage::FormerName;
use super::{
    chain::Verifier,
    change::{Author, Change},
    database::{Call, Database, Pool},
    error::Result,
    rows::sql_time,
    session::Session,
    turns::Turns,
};

const PAGE: i64 = 1000;

#[derive(Clone)]
pub struct Ledger {
    database: Arc<Database>,
    listings: Turns,
    verifications: Turns,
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
        after.map_or((&filter.cluster, i64::MIN), |last| (&last.cluster, last.sequence));
    let time = |micros: Option<i64>| micros.map(|micros| sql_time(Timestamp::from_micros(micros)));
    let query = select_events!(
        "WHERE (cluster, sequence) > ($1, $2) AND ($3 = '' OR cluster = $3) AND ($4 = '' OR node = $4)
           AND ($5::timestamptz IS NULL OR time >= $5) AND ($6::timestamptz IS NULL OR time < $6)
         ORDER BY cluster, sequence LIMIT $7",
        cluster, sequence, filter.cluster, filter.node, time(filter.since_micros), time(filter.until_micros), PAGE
    );
    Ok(query.fetch_all(session.db()).await?)
}

/// With what the filter's node did under its former names.
async fn page_with_lineage(
    session: &mut Session,
    filter: &ListAuditEventsRequest,
    after: Option<&AuditEvent>,
) -> Result<Vec<AuditEvent>> {
    let place = |event: &AuditEvent| (event.cluster.clone(), event.sequence);
    let mut events = page(session, filter, after).await?;
    for former in lineage::former_names(session, &filter.cluster, &filter.node).await? {
        let FormerName { cluster, name: node, after: sequence, before } = former;
        let start = AuditEvent { cluster: cluster.clone(), sequence, ..Default::default() };
        let start = after.filter(|last| place(last) > place(&start)).unwrap_or(&start);
        let filter = ListAuditEventsRequest { cluster, node, ..filter.clone() };
        let inherited = page(session, &filter, Some(start)).await?;
        events.extend(inherited.into_iter().filter(|event| event.sequence < before));
        events.sort_by_cached_key(place);
        events.dedup();
        events.truncate(PAGE as usize);
    }
    Ok(events)
}

impl Ledger {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self {
            database,
            listings: Turns::new("reads of the ledger"),
            verifications: Turns::new("verifications of the ledger"),
        }
    }

    /// For events that are no part of another change.
    pub async fn record(&self, actor: &str, events: &[Event]) -> Result<()> {
        Change::make(&self.database, Author::Operator(actor), Call::Ledger, |change| {
            events.iter().for_each(|event| change.entries.push(event.clone()));
            async { Ok(()) }.boxed()
        })
        .await
    }

    /// The next events after `after`; none at the end.
    pub async fn events(
        &self,
        filter: &ListAuditEventsRequest,
        after: Option<&AuditEvent>,
    ) -> Result<Vec<AuditEvent>> {
        let _turn = self.listings.take().await?;
        let read =
            |mut session| async move { page_with_lineage(&mut session, filter, after).await };
        self.database.call(Call::Ledger, Pool::Reads, read).await
    }

    /// Newest first, under its former names too.
    pub async fn node_history(
        &self,
        cluster: &str,
        node: &str,
        limit: i64,
    ) -> Result<Vec<AuditEvent>> {
        let read = |mut session: Session| async move {
            let former = lineage::former_names(&mut session, cluster, node).await?;
            let former = former.iter().map(|held| (held.name.as_str(), held.after, held.before));
            let mut events = Vec::new();
            for (name, after, before) in former.chain([(node, 0, i64::MAX)]).collect::<Vec<_>>() {
                let query = select_events!(
                    "WHERE cluster = $1 AND node = $2 AND sequence > $3 AND sequence < $4 ORDER BY sequence DESC LIMIT $5",
                    cluster,
                    name,
                    after,
                    before,
                    limit
                );
                events.extend(query.fetch_all(session.db()).await?);
            }
            events.sort_by_key(|event| std::cmp::Reverse(event.sequence));
            events.dedup();
            events.truncate(limit as usize);
            Ok(events)
        };
        self.database.call(Call::Ledger, Pool::Reads, read).await
    }

    pub async fn verify(&self, kept: Vec<AuditHead>) -> Result<VerifyAuditResponse> {
        let _turn = self.verifications.take().await?;
        let mut session = self.database.call(Call::Ledger, Pool::Reads, Session::snapshot).await?;
        let mut verifier = Verifier::new(kept);
        let everything = ListAuditEventsRequest::default();
        let mut last = None;
        loop {
            let mut events =
                Call::Ledger.run(page(&mut session, &everything, last.as_ref())).await?;
            events.iter().for_each(|event| verifier.check(event));
            last = events.pop();
            if last.is_none() {
                break;
            }
        }
        let heads = sqlx::query_as!(
            AuditHead,
            "SELECT cluster, sequence, hash FROM credential_audit_heads"
        );
        let finish = async {
            let heads = heads.fetch_all(session.db()).await?;
            session.commit().await?;
            Ok(verifier.finish(heads))
        };
        Call::Ledger.run(finish).await
    }
}
