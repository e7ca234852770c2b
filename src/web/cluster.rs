//! A cluster's page.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use maud::{Markup, html};
use notafter_actors::{
    attention::Health,
    model::{Cluster, Policy},
    names::{ClusterName, NodeName},
    time::Timestamp,
};
use serde::Deserialize;

use super::{
    Page, Site,
    parts::{self, badge, moment},
    timeline,
};

const NODES_PER_PAGE: usize = 200;
const PROBLEMS_SHOWN: usize = 20;

#[derive(Deserialize)]
pub struct Params {
    after: Option<NodeName>,
}

pub async fn page(
    State(site): State<Arc<Site>>,
    Path(name): Path<String>,
    Query(params): Query<Params>,
) -> Page {
    let (name, now): (ClusterName, _) = (name.parse()?, Timestamp::now());
    let views = site.store.counted_clusters(Some(&name)).await?;
    let cluster = site.store.cluster(&name).await?;
    let problems = site.store.problems(&views, now).await?;
    let overview = site.store.overview(&[cluster.lease.cluster], now).await?;
    let after = params.after.as_ref().map_or("", NodeName::as_str);
    let nodes = site.store.nodes_after(cluster.lease.cluster, after, NODES_PER_PAGE as i64).await?;
    Ok(parts::page(
        name.as_str(),
        "",
        html! {
            h1 { "Cluster " (name) }
            section { h2 { "What needs attention" } (parts::problems(&problems, PROBLEMS_SHOWN, "Nothing.")) }
            .columns {
                section { h2 { "Kubelet-serving CSRs" } (csrs(&cluster, now)) }
                section { h2 { "Renewal and lock" } (maintenance(&cluster, &site.policy, now)) }
            }
            section {
                h2 { "Nodes" }
                (timeline::chart(&overview.weeks, site.policy.warning_days))
                (parts::nodes("Nodes", nodes.iter().map(|node| (&name, node)), false, &site.policy, now))
                @if let Some(last) = nodes.get(NODES_PER_PAGE - 1) { nav { a href={ "?after=" (last.name) } { "Next nodes" } } }
            }
        },
    ))
}

fn csrs(cluster: &Cluster, now: Timestamp) -> Markup {
    html! {
        @if !cluster.csr_enabled { p.quiet { "They are not watched in this cluster." } } @else {
            @if let Some(error) = &cluster.csr.error { p { (badge(Health::Unknown, "unknown")) " The last read failed: " (error) } }
            dl {
                dt { "Last read" } dd { (moment(cluster.csr.snapshot.map(|it| it.observed_at), now)) }
                @if let Some(counts) = cluster.csr.snapshot.map(|it| it.counts) {
                    dt { "Pending" } dd { (counts.pending) @if counts.pending > 0 { ", the oldest from " (moment(counts.oldest_pending, now)) } }
                    dt { "Failed" } dd { (counts.failed) }
                    dt { "Denied" } dd { (counts.denied) }
                }
            }
        }
    }
}

fn maintenance(cluster: &Cluster, policy: &Policy, now: Timestamp) -> Markup {
    let maintenance = &cluster.maintenance;
    html! {
        dl {
            dt { "Renewal" }
            dd {
                (maintenance.mode())
                @if let Some(due) = maintenance.due(policy) {
                    @if policy.scheduled_renewal { ", next check due " (moment(Some(due), now)) } @else { ", but certRenewal.controllerEnabled is off" }
                }
            }
            dt { "Last cycle" }
            dd {
                @if let Some(cycle) = maintenance.cycles.first() {
                    code { (cycle.request.id) } " " (cycle.state()) ", started " (moment(Some(cycle.accepted_at), now))
                    @if let Some(end) = &cycle.end { " (" (end.reason) ") " (end.detail) }
                } @else { "none" }
            }
            dt { "Lock" }
            dd { @if let Some(lock) = &maintenance.lock { @if lock.retained { "retained by " } @else { "held by " } code { (lock.holder) } } @else { "free" } }
            dt { "etcd key rotation" }
            dd { @if let Some(it) = &maintenance.rotation { (it.state) " " (it.phase) ", " (moment(Some(it.progress_at), now)) } @else { "none recorded" } }
        }
    }
}
