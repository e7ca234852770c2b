//! A node's page.

use std::sync::Arc;

use axum::extract::{self, Path, rejection::PathRejection};
use maud::{Markup, html};
use notafter_model::{
    credentials::{Finding, Metadata, Report},
    fleet::{
        Node, Policy,
        labels::MAX_LABELS,
        names::{ClusterName, NodeName},
    },
    health::{
        Facts, ProblemKind, Verdict, assess,
        tally::{Digest, State},
    },
    time::Timestamp,
};
use notafter_transport::clock;

use super::gone;
use crate::{
    store::queries::Link,
    web::{
        Page, Site,
        parts::{
            dates::Standing,
            events,
            lists::table,
            marks::{self, moment},
            operations, problems,
        },
        view::View,
    },
};

const EVENTS_SHOWN: i64 = 50;

pub async fn page(
    extract::State(site): extract::State<Arc<Site>>,
    path: Result<Path<(String, String)>, PathRejection>,
) -> Page {
    let Path((cluster, name)) = path?;
    let (cluster, name): (ClusterName, NodeName) = (cluster.parse()?, name.parse()?);
    let (cluster, node) = match site.store.queries.node(&cluster, &name).await {
        Ok(found) => found,
        Err(error) => return Err(gone::explain(&site, error.into(), &cluster, Some(&name)).await),
    };
    let history =
        site.store.ledger.node_history(cluster.name.as_str(), name.as_str(), EVENTS_SHOWN).await?;
    let links = site.store.queries.links(&[cluster.lease.cluster], Some(node.id)).await?;
    let now = clock::now();
    let verdict = assess(Facts::Node(&cluster, &node), &site.policy, now);
    let mut advised = verdict.problems.clone();
    site.store.queries.advise((&cluster, &node), &mut advised, now).await?;
    let entries = Digest::of(advised, usize::MAX, now).entries;
    let silence = cluster.silences.covering(Some(&name), now);
    let content = html! {
        h1 {
            "Node " (marks::cluster_link(&cluster.name)) "/" (name) " "
            (marks::state(State::of(&verdict))) (marks::silenced(silence, now))
        }
        p { (marks::labels(&cluster, MAX_LABELS)) }
        @if cluster.maintenance.lock.is_some() {
            section { h2 { "Work under way" } (operations::under_way(&[&cluster], now)) }
        }
        section #problems {
            h2 { "What needs attention" }
            @if !node.joined { p.quiet { "It is not joined, so it is not inspected." } }
            @else if entries.is_empty() { p.quiet { "Nothing." } }
            (problems::list(&entries, now))
        }
        section #inspection { h2 { "Inspection" } (inspection(&node, &links, &site.policy, now)) }
        (credentials(&node, &verdict, now))
        (events::section(&history, &format!("notafter audit list {} --node {name}", cluster.name), now))
    };
    Ok(site.page(format!("{}/{name}", cluster.name), content))
}

fn inspection(node: &Node, links: &[Link], policy: &Policy, now: Timestamp) -> Markup {
    let attempt = node.attempt.as_ref();
    let own_link = links.iter().find(|link| link.node == node.name.as_str());
    html! {
        dl {
            dt { "Role" } dd { (node.role) @if node.discovered { " (discovered)" } }
            dt { "Agent" }
            dd {
                @if let Some(link) = own_link {
                    "dials out" @if link.relays { ", and relays for its cluster" } " " (marks::link_state(link.connected))
                } @else if node.address.is_dial_out() {
                    "dials out " (marks::link_state(false))
                } @else {
                    code { (node.address) } @if !links.is_empty() { ", through its cluster's relays" }
                }
            }
            dt { "Last attempt" }
            dd {
                (moment(attempt.map(|attempt| attempt.at), now))
                @if let Some(failure) = attempt.and_then(|attempt| attempt.failure.as_ref()) {
                    ", failed (" (failure.kind) "): " (failure.detail())
                }
            }
            dt { "Last success" } dd { (moment(node.observation.as_ref().map(|observation| observation.at), now)) }
            dt { "Next attempt" } dd { (moment(node.next_attempt(policy, now), now)) }
            dt { "Agent's identity expires" } dd { (moment(node.identity_expiry(), now)) }
            @if let Some(report) = node.observation.as_ref().map(|observation| &observation.report) {
                @if let Some(layout) = report.layout { dt { "Layout" } dd { (layout) } }
                @for note in &report.notes { dt { "Note" } dd { (note.explanation()) } }
                @if !report.cross_checked { dt { "Note" } dd { (Report::DATES_ONLY) } }
            }
        }
    }
}

fn credentials(node: &Node, verdict: &Verdict, now: Timestamp) -> Markup {
    let Some(report) = node.observation.as_ref().map(|observation| &observation.report) else {
        return html! {};
    };
    let is_seen = node.joined && !verdict.has(ProblemKind::NotInspected);
    let row = |finding: &Finding| {
        let certificate = finding.state.certificate();
        [
            html! {
                (finding.credential)
                @if let Some(path) = report.path(finding.credential) { " " small { code { (path) } } }
            },
            Standing::on_node(finding, node, verdict, now).badge(),
            html! {
                @if let Some(certificate) = certificate { (marks::expiry(certificate.not_after, now)) }
                @if let Some(defect) = finding.state.reason() { (defect.explanation()) }
            },
            html! {
                @if let Some(certificate) = certificate {
                    @let copies = View { fingerprint: Some(certificate.sha256.to_string()), ..View::default() };
                    a.plain href=(copies.link("/certificates")) title="Find its copies" { code { (certificate.sha256) } }
                }
                @if let Some(own) = report.metadata.of(finding.credential) { (metadata(own)) }
            },
        ]
    };
    html! {
        section #credentials {
            h2 { "Credentials" @if !is_seen { ", as last seen" } }
            (table("Credentials", ["Credential", "State", "Expires", "SHA-256"], report.findings.iter().map(row)))
        }
    }
}

fn metadata(metadata: &Metadata) -> Markup {
    html! {
        " " small { (metadata.subject) ", issued by " (metadata.issuer) ", " (metadata.key_type) }
        @if !metadata.names.is_empty() {
            " " small {
                (metadata.names.join(", "))
                @if metadata.names_omitted > 0 { " and " (metadata.names_omitted) " more" }
            }
        }
    }
}
