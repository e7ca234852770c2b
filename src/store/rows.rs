//! The rows of `clusters` and `nodes`, and the model's types that they stand for.

use std::str::FromStr;

use notafter_actors::{
    backoff::Schedule,
    csr::{self, ReadError},
    inspection::{Failure, FailureKind},
    maintenance::Maintenance,
    model::{Attempt, Cluster, ClusterId, Discovery, Lease, Node, Observation},
    ports::StoreError,
    time::Timestamp,
};
use sqlx::types::Json;
use time::OffsetDateTime;

use super::Result;

pub fn stamp(at: OffsetDateTime) -> Timestamp {
    Timestamp::from_micros((at.unix_timestamp_nanos() / 1000) as i64)
}

pub fn sql_time(at: Timestamp) -> OffsetDateTime {
    let seconds = crate::rfc3339::X509_SECONDS;
    let at = at.min(Timestamp::from_seconds(*seconds.end())).max(Timestamp::from_seconds(0));
    OffsetDateTime::from_unix_timestamp_nanos(i128::from(at.micros()) * 1000)
        .unwrap_or(OffsetDateTime::UNIX_EPOCH)
}

/// One of the arrays that `unnest` turns back into rows.
pub fn column<'a, T, U>(rows: &'a [T], value: impl Fn(&'a T) -> U) -> Vec<U> {
    rows.iter().map(value).collect()
}

pub fn parse<T: FromStr<Err: std::fmt::Display>>(text: &str) -> Result<T> {
    Ok(text
        .parse()
        .map_err(|error| StoreError::BadData(format!("a stored value is damaged: {error}")))?)
}

/// A cluster with what only the database knows of it.
pub struct ClusterView {
    pub cluster: Cluster,
    pub owner: Option<String>,
    pub nodes: u64,
    pub joined_nodes: u64,
}

pub struct ClusterRow {
    pub id: ClusterId,
    pub epoch: i64,
    pub name: String,
    pub revision: i64,
    pub nodes_removed_revision: i64,
    pub owner_name: Option<String>,
    pub kubeconfig_secret: Option<String>,
    pub discovered: bool,
    pub csr_enabled: bool,
    pub csr_requested_revision: i64,
    pub traceparent: Option<String>,
    pub maintenance: Json<Maintenance>,
    pub discovery: Json<Discovery>,
    pub pending: i64,
    pub failed: i64,
    pub denied: i64,
    pub oldest_pending_at: Option<OffsetDateTime>,
    pub observed_at: Option<OffsetDateTime>,
    pub no_kubeconfig: bool,
    pub error: Option<String>,
    pub served_revision: i64,
}

/// A checked query for [`ClusterRow`]s from `clusters c`, given what follows its `FROM`.
macro_rules! select_clusters {
    ($rest:tt $(, $argument:expr)*) => {
        sqlx::query_as!(
            $crate::store::rows::ClusterRow,
            r#"SELECT c.id, c.epoch, c.name, c.revision, c.nodes_removed_revision,
                      (SELECT name FROM replicas WHERE id = c.owner) AS owner_name,
                      c.kubeconfig_secret, c.discovered, c.csr_enabled, c.csr_requested_revision,
                      c.traceparent, c.maintenance AS "maintenance: _", c.discovery AS "discovery: _",
                      s.pending, s.failed, s.denied, s.oldest_pending_at, s.observed_at,
                      s.no_kubeconfig, s.error, s.served_revision
               FROM clusters c JOIN csr_snapshots s ON s.cluster_id = c.id "# + $rest
            $(, $argument)*
        )
    };
}
pub(super) use select_clusters;

impl ClusterRow {
    pub fn decode(self) -> Result<Cluster> {
        let counts = csr::Counts {
            pending: self.pending.unsigned_abs(),
            failed: self.failed.unsigned_abs(),
            denied: self.denied.unsigned_abs(),
            oldest_pending: self.oldest_pending_at.map(stamp),
        };
        Ok(Cluster {
            lease: Lease { cluster: self.id, epoch: self.epoch },
            name: parse(&self.name)?,
            revision: self.revision,
            kubeconfig_secret: self.kubeconfig_secret.as_deref().map(parse).transpose()?,
            discovered: self.discovered,
            csr_enabled: self.csr_enabled,
            csr_requested: self.csr_requested_revision,
            csr: csr::State {
                snapshot: self
                    .observed_at
                    .map(|at| csr::Snapshot { counts, observed_at: stamp(at) }),
                error: self
                    .no_kubeconfig
                    .then_some(ReadError::NoKubeconfig)
                    .or(self.error.map(ReadError::Failed)),
                served: self.served_revision,
            },
            discovery: self.discovery.0,
            maintenance: self.maintenance.0,
            traceparent: self.traceparent.map(Into::into),
        })
    }
}

pub struct NodeRow {
    pub id: i64,
    pub cluster_id: ClusterId,
    pub name: String,
    pub address: String,
    pub role: String,
    pub joined: bool,
    pub discovered: bool,
    pub revision: i64,
    pub target_revision: i64,
    pub traceparent: Option<String>,
    pub attempted_at: Option<OffsetDateTime>,
    pub served_revision: i64,
    pub failure_kind: Option<String>,
    pub failure_detail: Option<String>,
    pub next_attempt_at: Option<OffsetDateTime>,
    pub backoff_step: i16,
    pub agent_identity_expiry: Option<OffsetDateTime>,
    pub observed_at: Option<OffsetDateTime>,
    pub report: Option<String>,
}

/// A checked query for [`NodeRow`]s from `nodes n`, given what follows its `FROM`.
macro_rules! select_nodes {
    ($rest:tt $(, $argument:expr)*) => {
        sqlx::query_as!(
            $crate::store::rows::NodeRow,
            "SELECT n.id, n.cluster_id, n.name, n.address, n.role, n.joined, n.discovered, n.revision,
                    n.target_revision, n.traceparent, n.attempted_at, n.served_revision, n.failure_kind,
                    n.failure_detail, n.next_attempt_at, n.backoff_step, n.agent_identity_expiry,
                    n.observed_at, n.report::text
             FROM nodes n " + $rest
            $(, $argument)*
        )
    };
}
pub(super) use select_nodes;

impl NodeRow {
    pub fn decode(self) -> Result<Node> {
        let kind = self.failure_kind.map(|kind| kind.parse().unwrap_or(FailureKind::AgentError));
        let mut attempt = self.attempted_at.zip(self.next_attempt_at).map(|(at, due)| Attempt {
            at: stamp(at),
            failure: kind
                .map(|kind| Failure::new(kind, self.failure_detail.as_deref().unwrap_or_default())),
            served: self.served_revision,
            schedule: Schedule { due: stamp(due), step: self.backoff_step.try_into().unwrap_or(0) },
        });
        let observation = self.observed_at.zip(self.report).and_then(|(at, report)| {
            // One in a newer release's words is unknown to us, and so due for inspection.
            let mut report: notafter_actors::inspection::Report =
                serde_json::from_str(&report).inspect_err(|_| attempt = None).ok()?;
            report.findings.shrink_to_fit();
            Some(Observation { at: stamp(at), report })
        });
        Ok(Node {
            id: self.id,
            name: parse(&self.name)?,
            address: parse(&self.address)?,
            role: parse(&self.role)?,
            joined: self.joined,
            discovered: self.discovered,
            revision: self.revision,
            target_revision: self.target_revision,
            traceparent: self.traceparent.map(Into::into),
            attempt,
            observation,
            agent_identity_expiry: self.agent_identity_expiry.map(stamp),
        })
    }
}
