//! A cluster's page.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use maud::{Markup, html};
use notafter_model::{
    fleet::{
        Cluster, Policy,
        labels::Selector,
        names::{ClusterName, NodeName},
        objects::Gap,
    },
    health::{Health, sort_worst_first},
    time::Timestamp,
};
use notafter_transport::clock;
use serde::Deserialize;

use super::{
    Page, Site,
    parts::{self, badge, moment},
    timeline,
};
use crate::store::queries::Findings;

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
    let name: ClusterName = name.parse()?;
    let now = clock::now();
    let Findings { clusters: views, mut problems, .. } =
        site.store.queries.problems(Some(&name), &Selector::default()).await?;
    let cluster = &views[0].cluster;
    let labels = cluster.all_labels();
    sort_worst_first(&mut problems);
    let tally = site.store.queries.tallies(&views, now).await?.into_values().next();
    let weeks = tally.map(|tally| tally.weeks).unwrap_or_default();
    let after = params.after.as_ref().map_or("", NodeName::as_str);
    let nodes =
        site.store.queries.nodes_after(cluster.lease.cluster, after, NODES_PER_PAGE as i64).await?;
    Ok(parts::page(
        name.as_str(),
        "",
        html! {
            h1 { "Cluster " (name) (parts::silenced(cluster.silences.on(None, now), now)) }
            @if !labels.is_empty() { p.quiet { "Labels:" @for (name, value) in labels.iter() { " " code { (name) "=" (value) } } } }
            section { h2 { "What needs attention" } (parts::problems(&problems, PROBLEMS_SHOWN, "Nothing.", now)) }
            .columns {
                section { h2 { "Kubelet-serving CSRs" } (csrs(cluster, now)) }
                section { h2 { "Renewal and lock" } (maintenance(cluster, &site.policy, now)) }
            }
            section { h2 { "Certificates inside it" } (objects(cluster, now)) }
            section {
                h2 { "Nodes" }
                (timeline::chart(&weeks, site.policy.warning_days))
                (parts::nodes("Nodes", nodes.iter().map(|node| (cluster, node)), false, &site.policy, now))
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
                dt { "Last read" } dd { (moment(cluster.csr.snapshot.map(|snapshot| snapshot.observed_at), now)) }
                @if let Some(counts) = cluster.csr.snapshot.map(|snapshot| snapshot.counts) {
                    dt { "Pending" } dd { (counts.pending) @if counts.pending > 0 { ", the oldest from " (moment(counts.oldest_pending, now)) } }
                    dt { "Failed" } dd { (counts.failed) }
                    dt { "Denied" } dd { (counts.denied) }
                }
            }
        }
    }
}

fn objects(cluster: &Cluster, now: Timestamp) -> Markup {
    if !cluster.objects_enabled {
        return html! { p.quiet { "They are not watched in this cluster." } };
    }
    let Some(attempted_at) = cluster.objects.attempted_at else {
        return html! { p.quiet { "They have not been read. That takes a kubeconfig." } };
    };
    let rows = html! {
        @for (kind, section) in &cluster.objects.known.sections {
            @let dated = section.objects.iter().filter_map(|object| Some((object.not_after()?, &object.name)));
            @let first = dated.min();
            tr {
                td { (kind) }
                td { (first.map_or("", |(_, name)| name)) }
                td { (moment(first.map(|(not_after, _)| Timestamp::from_seconds(not_after)), now)) }
                td {
                    @match section.gap {
                        None => (moment(Some(attempted_at), now)),
                        Some(Gap::Forbidden) => (badge(Health::Unknown, "not allowed")),
                        Some(Gap::Failed) => (badge(Health::Unknown, "failed")),
                    }
                }
            }
        }
    };
    parts::table(
        "Certificates inside the cluster",
        &["Kind", "First to expire", "Expires", "Read"],
        rows,
    )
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
                @if let Some(cycle) = maintenance.operations.first() {
                    code { (cycle.request.id) } " " (cycle.state()) ", started " (moment(Some(cycle.accepted_at), now))
                    @if let Some(end) = &cycle.end { " (" (end.reason) ") " (end.detail) }
                } @else { "none" }
            }
            dt { "Lock" }
            dd { @if let Some(lock) = &maintenance.lock { @if lock.retained { "retained by " } @else { "held by " } code { (lock.holder) } } @else { "free" } }
            dt { "etcd key rotation" }
            dd { @if let Some(rotation) = &maintenance.rotation { (rotation.state) " " (rotation.phase) ", " (moment(Some(rotation.progress_at), now)) } @else { "none recorded" } }
        }
    }
}
