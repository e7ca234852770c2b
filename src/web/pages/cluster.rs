//! A cluster's page.

use std::sync::Arc;

use axum::extract::{Path, State, rejection::PathRejection};
use maud::{Markup, html};
use notafter_model::{
    fleet::{
        Cluster, Policy,
        labels::MAX_LABELS,
        names::ClusterName,
        objects::{Gap, ObjectKind, Section},
        windows::Windows,
    },
    operations::OperationState,
    time::Timestamp,
};

use super::{activity, clusters, gone, nodes};
use crate::{
    store::queries::Link,
    web::{
        Page, Site,
        parts::{
            dates, events,
            lists::table,
            marks::{self, Tone, badge, moment},
            operations, problems, summary,
        },
        survey::Surveyed,
        view::View,
    },
};

const CAUSES_SHOWN: usize = 20;
const SILENCES_SHOWN: usize = 10;
const EVENTS_SHOWN: i64 = 15;

pub async fn page(
    State(site): State<Arc<Site>>,
    path: Result<Path<String>, PathRejection>,
    view: View,
) -> Page {
    let name: ClusterName = path?.parse()?;
    let view =
        View { state: view.state, page: view.page, after: view.after, ..View::of_cluster(&name) };
    let survey = match site.survey(&view).await {
        Ok(survey) => survey,
        Err(failure) => return Err(gone::explain(&site, failure, &name, None).await),
    };
    let (surveyed, now) = (&survey.clusters[0], survey.now);
    let Surveyed { cluster, state, .. } = surveyed;
    let relays = site.store.queries.links(&[surveyed.id()], None).await?;
    let history = site.store.queries.recent_events(&name, EVENTS_SHOWN).await?;
    let nodes = match &view.after {
        Some(after) => nodes::after(&survey, cluster, after).await?,
        None => nodes::section(&survey, &view).await?,
    };
    let work = work(cluster, now);
    let is_locked = cluster.maintenance.lock.is_some();
    let content = html! {
        h1 {
            "Cluster " (name) " " (badge(Tone::of_state(*state), clusters::word(*state)))
            (clusters::remarks(surveyed, &relays, now))
        }
        p { (marks::labels(cluster, MAX_LABELS)) }
        (summary::tiles(&survey, &view))
        @if is_locked { (work) }
        (problems::section(&survey, &view, CAUSES_SHOWN).await?)
        @if !is_locked { (work) }
        .columns {
            section #upkeep { h2 { "Upkeep" } (upkeep(surveyed, &relays, &site.policy, now)) }
            section #csrs { h2 { "Kubelet-serving CSRs" } (csrs(cluster, now)) }
        }
        (activity::silences(&survey, &view, SILENCES_SHOWN))
        (dates::section(&survey, &view).await?)
        section #inside { h2 { "Certificates inside it" } (objects(cluster, now)) }
        (events::section(&history, &format!("notafter audit list {name}"), now))
        (nodes)
    };
    Ok(site.page(&name, content))
}

/// The latest operation shows its steps, unless it went well and left nothing to do.
fn work(cluster: &Cluster, now: Timestamp) -> Markup {
    let all = &cluster.maintenance.operations;
    html! {
        @if !all.is_empty() {
            section #operations {
                h2 { "Operations" }
                @for (index, operation) in all.iter().enumerate() {
                    @let is_open = index == 0 && (operation.state() != OperationState::Succeeded || !operation.advice().is_empty());
                    details id=(format!("operation-{}", operation.request.id)) open[is_open] {
                        summary { (operations::headline(operation, now)) }
                        (operations::steps(cluster, operation, now))
                    }
                }
            }
        }
    }
}

fn upkeep(surveyed: &Surveyed, relays: &[Link], policy: &Policy, now: Timestamp) -> Markup {
    let cluster = &surveyed.cluster;
    let maintenance = &cluster.maintenance;
    html! {
        dl {
            dt { "Renewal" }
            dd {
                (maintenance.mode())
                @if let Some(due) = cluster.renewal_due(policy) {
                    @if policy.scheduled_renewal { ", next check due " (moment(due, now)) } @else { ", but certRenewal.controllerEnabled is off" }
                }
            }
            dt { "Maintenance windows" } dd { (windows(&cluster.windows, now)) }
            dt { "Lock" } dd { (operations::lock(cluster)) }
            dt { "etcd key rotation" } dd { (operations::rotation(cluster, now)) }
            dt { "Watched by" } dd { (surveyed.owner.as_deref().unwrap_or("no replica")) }
            @for relay in relays {
                dt { "Relay" }
                dd { (marks::node_link(&cluster.name, &relay.node, &relay.node)) " " (marks::link_state(relay.connected)) }
            }
        }
    }
}

fn windows(windows: &Windows, now: Timestamp) -> Markup {
    html! {
        @if windows.is_empty() { "none, so scheduled work starts at any time" } @else {
            (windows) "; "
            @match windows.next_open(now) {
                Timestamp::NEVER => "this replica can't read them, so they never open",
                opens if opens <= now => "open now",
                opens => { "the next opens " (moment(opens, now)) }
            }
        }
    }
}

fn csrs(cluster: &Cluster, now: Timestamp) -> Markup {
    if !cluster.csr_enabled {
        return html! { p.quiet { "They are not watched in this cluster." } };
    }
    let snapshot = cluster.csr.snapshot;
    html! {
        @if let Some(error) = &cluster.csr.error { p { (badge(Tone::Unknown, "unknown")) " The last read failed: " (error) } }
        dl {
            dt { "Mode" } dd { @if cluster.csr_approval { "watched, and approved if they pass every check" } @else { "watched, and never approved" } }
            dt { "Last read" } dd { (moment(snapshot.map(|snapshot| snapshot.observed_at), now)) }
            @if let Some(counts) = snapshot.map(|snapshot| snapshot.counts) {
                dt { "Pending" }
                dd { (counts.pending) @if counts.pending > 0 { ", the oldest from " (moment(counts.oldest_pending, now)) } }
                dt { "Failed" } dd { (counts.failed) }
                dt { "Denied" } dd { (counts.denied) }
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
    let row = |(kind, section): (&ObjectKind, &Section)| {
        let first = section.dates().min();
        let all = View { credential: Some(kind.to_string()), ..View::of_cluster(&cluster.name) };
        [
            html! { a href=(all.link("/certificates")) { (kind) } },
            html! { @if let Some((_, name)) = first { (name) } },
            html! { @if let Some((date, _)) = first { (marks::expiry(date, now)) } },
            match section.gap {
                None => moment(attempted_at, now),
                Some(Gap::Forbidden) => badge(Tone::Unknown, "not allowed"),
                Some(Gap::Failed) => badge(Tone::Unknown, "failed"),
            },
        ]
    };
    let rows = cluster.objects.known.sections.iter().map(row);
    table("Certificates inside the cluster", ["Kind", "First to expire", "Expires", "Read"], rows)
}
