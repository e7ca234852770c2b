//! Stores a [`Fact`], for the owner or the leader alone.

use std::collections::{BTreeMap, BTreeSet};

use futures::FutureExt;
use notafter_actors::fact::Fact;
use notafter_model::{
    fleet::{
        Cluster, Lease,
        churn::Churn,
        discovery::{self, NodeView, Reconciliation},
        labels::Labels,
        names::{ClusterName, SecretRef},
        spec::ClusterSpec,
    },
    latency::ChangeKind,
    ledger::EventKind,
    time::Timestamp,
};
use serde_json::{Value, json};

use super::{
    copied_labels, csr_approvals,
    operations::{advance, begin_catch_up, begin_scheduled},
};
use crate::{
    metrics::change_latency,
    store::{
        change::{Author, Change, Registrar, Written},
        database::{Call, Database},
        error::Result,
        rows::{column, sql_time, stamp},
    },
};

struct Stored {
    changed: bool,
    /// When an operation that someone asked for was accepted, and when it ended, if it just did.
    requested_operation: Option<(Timestamp, Timestamp)>,
}

/// Says whether anything changed.
pub async fn record(database: &Database, fact: &Fact, max_scheduled: u32) -> Result<bool> {
    let (author, call) = match fact {
        Fact::ClustersFound { .. } => (Author::Leader, Call::Bulk),
        Fact::ObjectsSeen { .. } => (Author::Leader, Call::Latency),
        Fact::NodesFound { lease, .. } => (Author::Owner(*lease), Call::Bulk),
        Fact::Event { lease, .. } => (Author::Owner(*lease), Call::Ledger),
        Fact::NodeDiscoveryWent { lease, .. }
        | Fact::KubeconfigJudged { lease, .. }
        | Fact::CsrApprovalBegun { lease, .. }
        | Fact::CsrApprovalEnded { lease, .. }
        | Fact::RenewalDue { lease, .. }
        | Fact::CatchUpDue { lease }
        | Fact::OperationAdvanced { lease, .. } => (Author::Owner(*lease), Call::Change),
    };
    let stored =
        Change::make(database, author, call, |change| store(change, fact, max_scheduled).boxed())
            .await?;
    if let Some((accepted_at, ended_at)) = stored.requested_operation {
        change_latency::observe(ChangeKind::RenewalRequested.as_str(), Ok(accepted_at), ended_at);
    }
    Ok(stored.changed)
}

async fn store(change: &mut Change<'_>, fact: &Fact, max_scheduled: u32) -> Result<Stored> {
    let mut requested_operation = None;
    match fact {
        Fact::ClustersFound { clusters, complete, labels, failure } => {
            sync_clusters(change, clusters, *complete, labels.as_ref()).await?;
            set_discovery_failure(change, failure.as_deref()).await?;
        }
        Fact::NodesFound { lease, view, max_nodes } => {
            sync_nodes(change, *lease, view, *max_nodes).await?
        }
        Fact::NodeDiscoveryWent { lease, discovery } => {
            let mut cluster = change.lock_owned(*lease).await?;
            if cluster.discovery != *discovery {
                cluster.discovery = discovery.clone();
                change.save(&cluster);
            }
        }
        Fact::KubeconfigJudged { lease, source, rejection } => {
            let mut cluster = change.lock_owned(*lease).await?;
            let before = cluster.rejections.remove(source);
            if before.as_ref() != rejection.as_ref().map(|(rejected, _)| rejected) {
                if let Some((rejected, event)) = rejection {
                    cluster.rejections.insert(*source, rejected.clone());
                    change.entries.push(event.clone());
                }
                change.save(&cluster);
            }
        }
        Fact::CsrApprovalBegun { lease, approval } => {
            csr_approvals::begin(change, *lease, approval).await?
        }
        Fact::CsrApprovalEnded { lease, uid, end } => {
            csr_approvals::end(change, *lease, uid, *end).await?
        }
        Fact::Event { event, .. } => change.entries.push(event.clone()),
        Fact::RenewalDue { lease, refusal } => {
            begin_scheduled(change, *lease, refusal.clone(), max_scheduled).await?
        }
        Fact::CatchUpDue { lease } => begin_catch_up(change, *lease, max_scheduled).await?,
        Fact::OperationAdvanced { lease, id, progress } => {
            let accepted_at = advance(change, *lease, id, progress).await?;
            requested_operation = accepted_at.map(|accepted_at| (accepted_at, change.now));
        }
        Fact::ObjectsSeen { kind, watched, objects } => {
            save_objects(change, kind, watched, objects).await?
        }
    }
    Ok(Stored { changed: change.has_written(), requested_operation })
}

/// It never changes or removes what an operator registered, and locks only what it changes.
async fn sync_clusters(
    change: &mut Change<'_>,
    found: &BTreeMap<ClusterName, SecretRef>,
    complete: bool,
    labels: Option<&BTreeMap<ClusterName, Labels>>,
) -> Result<()> {
    let names: Vec<_> = found.keys().map(ClusterName::as_str).collect();
    let added = change.insert_clusters(&names).await?;
    let gone = sqlx::query_scalar!(
        "SELECT name FROM clusters c WHERE $2 AND discovered AND name NOT IN (SELECT unnest($1::text[]))
           AND lock_holder IS NULL AND NOT EXISTS (SELECT FROM nodes WHERE cluster_id = c.id AND NOT discovered)",
        names as _,
        complete
    );
    let gone = BTreeSet::from_iter(gone.fetch_all(change.session.db()).await?);
    let outdated = copied_labels::outdated(change, labels).await?;
    let existing = gone.iter().chain(&outdated).map(String::as_str);
    let changing: Vec<_> = added.iter().map(ClusterName::as_str).chain(existing).collect();
    for (name, mut cluster) in change.lock_clusters(Some(&changing)).await? {
        if let Some(secret) = found.get(&name).filter(|_| added.contains(&name)) {
            cluster.discovered = true;
            let spec = ClusterSpec {
                kubeconfig_secret: Some(Some(secret.clone())),
                ..ClusterSpec::named(name)
            };
            change.configure(&mut cluster, &spec, EventKind::ClusterAdded);
        }
        if let Some(labels) = labels {
            copied_labels::update(change, &mut cluster, labels);
        }
        if !gone.contains(cluster.name.as_str()) {
            continue;
        }
        // An operator may have claimed it before we had its lock.
        let nodes = change.registered(&cluster, None).await?;
        let is_ours = cluster.discovered && nodes.values().all(|node| node.discovered);
        if is_ours && cluster.maintenance.lock.is_none() {
            change.delete_cluster(&cluster).await?;
        }
    }
    Ok(())
}

async fn set_discovery_failure(change: &mut Change<'_>, failure: Option<&str>) -> Result<()> {
    let updated = sqlx::query!(
        "UPDATE fleet SET cluster_discovery_failure = $1, cluster_discovery_failed_on = $2
         WHERE (cluster_discovery_failure, cluster_discovery_failed_on) IS DISTINCT FROM ($1, $2)",
        failure,
        failure.map(|_| change.database.replica)
    );
    if updated.execute(change.session.db()).await?.rows_affected() > 0 {
        change.wrote(Written::Aside);
    }
    Ok(())
}

async fn sync_nodes(
    change: &mut Change<'_>,
    lease: Lease,
    view: &NodeView,
    max_nodes: usize,
) -> Result<()> {
    let mut cluster = change.lock_owned(lease).await?;
    let registered = change.registered(&cluster, None).await?;
    let Reconciliation { put, remove, discovery } =
        discovery::reconcile(view, &registered, max_nodes);
    if cluster.discovery != discovery {
        cluster.discovery = discovery;
        change.save(&cluster);
    }
    let put = column(&put, |node| match registered.contains_key(&node.name) {
        true => (node, EventKind::NodeChanged),
        false => (node, EventKind::NodeAdded),
    });
    let registrar = count_churn(change, &cluster, remove.len()).await?;
    change.put_nodes(&cluster, &put, registrar).await?;
    change.delete_nodes(&cluster, &column(&remove, |name| registered[name].id)).await?;
    change.record_settled_nodes(&cluster).await
}

async fn count_churn(
    change: &mut Change<'_>,
    cluster: &Cluster,
    removals: usize,
) -> Result<Registrar> {
    let now = change.now;
    let stored = sqlx::query_scalar!(
        "SELECT churn_until FROM clusters WHERE id = $1",
        cluster.lease.cluster
    );
    let before = Churn(stored.fetch_one(change.session.db()).await?.map_or(now, stamp));
    let churn = before.after(removals, now);
    if removals > 0 {
        sqlx::query!(
            "UPDATE clusters SET churn_until = $2 WHERE id = $1",
            cluster.lease.cluster,
            sql_time(churn.0)
        )
        .execute(change.session.db())
        .await?;
    }
    if churn.is_high(now) && !before.is_high(now) {
        change.record(cluster, EventKind::NodesChurning, json!({}));
    }
    Ok(if churn.is_high(now) { Registrar::DiscoveryInChurn } else { Registrar::Discovery })
}

async fn save_objects(
    change: &mut Change<'_>,
    kind: &str,
    watched: &[String],
    objects: &[(String, Option<Value>)],
) -> Result<()> {
    sqlx::query!(
        "WITH forgotten AS (DELETE FROM latency_kinds WHERE kind <> ALL($2)),
              listed AS (INSERT INTO latency_kinds VALUES ($1) ON CONFLICT DO NOTHING),
              given AS (SELECT * FROM unnest($3::text[], $4::jsonb[]) AS u (uid, state)),
              gone AS (DELETE FROM latency_objects WHERE kind = $1 AND uid IN (SELECT uid FROM given WHERE state IS NULL))
         INSERT INTO latency_objects SELECT $1, uid, state FROM given WHERE state IS NOT NULL
         ON CONFLICT (kind, uid) DO UPDATE SET state = excluded.state",
        kind,
        watched,
        column(objects, |(uid, _)| uid.as_str()) as _,
        column(objects, |(_, state)| state.as_ref()) as _,
    )
    .execute(change.session.db())
    .await?;
    change.wrote(Written::Aside);
    Ok(())
}
