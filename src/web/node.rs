//! A node's page.

use std::sync::Arc;

use axum::extract::{Path, State};
use maud::{Markup, html};
use notafter_actors::{
    attention::{self, Health, Severity},
    inspection::Finding,
    model::Policy,
    names::{ClusterName, NodeName},
    time::Timestamp,
};

use super::{
    Page, Site,
    parts::{self, badge, cluster_link, moment},
};
use crate::{ledger, rfc3339};

const EVENTS_SHOWN: i64 = 50;

pub async fn page(
    State(site): State<Arc<Site>>,
    Path((cluster, name)): Path<(String, String)>,
) -> Page {
    let (cluster, name): (ClusterName, NodeName) = (cluster.parse()?, name.parse()?);
    let (policy, now) = (&site.policy, Timestamp::now());
    let node = site.store.node(&cluster, &name).await?;
    let history = site.store.node_history(cluster.as_str(), name.as_str(), EVENTS_SHOWN).await?;
    let mut problems = attention::of_node(&cluster, &node, policy, now);
    attention::sort_worst_first(&mut problems);
    let (health, seen) = (
        attention::health(&node, policy, now),
        node.joined && node.is_inspection_available(policy, now),
    );
    let report = node.observation.as_ref().map(|it| it.report.clone()).unwrap_or_default();
    let events = html! {
        @for event in &history {
            tr {
                td { (moment(rfc3339::parse(&event.time), now)) } td { (event.kind) } td { (event.outcome) } td { (event.actor) }
                td.wrap { (ledger::summary(&event.details)) }
            }
        }
    };
    Ok(parts::page(
        &format!("{cluster}/{name}"),
        "",
        html! {
            h1 { "Node " (cluster_link(&cluster)) "/" (name) " " (badge(health, health.as_str())) }
            .columns {
                section { h2 { "What needs attention" } (parts::problems(&problems, usize::MAX, if node.joined { "Nothing." } else { "It is not joined, so it is not inspected." })) }
                section {
                    h2 { "Inspection" }
                    dl {
                        dt { "Agent" } dd { code { (node.address) } ", as a " (node.role) @if node.discovered { " (discovered)" } }
                        dt { "Last attempt" }
                        dd {
                            (moment(node.attempt.as_ref().map(|it| it.at), now))
                            @if let Some(failure) = node.attempt.as_ref().and_then(|it| it.failure.as_ref()) { ", failed (" (failure.kind) "): " (failure.detail()) }
                        }
                        dt { "Last success" } dd { (moment(node.observation.as_ref().map(|it| it.at), now)) }
                        dt { "Next attempt" } dd { (moment(node.next_attempt(policy, now), now)) }
                        dt { "Agent's identity expires" } dd { (moment(node.agent_identity_expiry, now)) }
                        @if let Some(layout) = report.layout { dt { "Layout" } dd { (layout) } }
                        @for note in &report.notes { dt { "Note" } dd { (note.explanation()) } }
                    }
                }
            }
            section {
                h2 { "Credentials" @if !seen { ", as last seen" } }
                (parts::table("Credentials", &["Credential", "State", "Expires", "SHA-256"], html! { @for finding in &report.findings { (credential(finding, seen, policy, now)) } }))
            }
            section { h2 { "Ledger, newest first" } (parts::table("Ledger", &["When", "Event", "Outcome", "Actor", "Details"], events)) }
        },
    ))
}

fn credential(finding: &Finding, seen: bool, policy: &Policy, now: Timestamp) -> Markup {
    let certificate = finding.state.certificate();
    let state = match certificate
        .map(|it| attention::urgency(finding.credential, it.not_after, policy.warning_days, now))
    {
        Some(Some(Severity::Critical)) => badge(Health::Critical, "critical"),
        _ if !seen => badge(Health::Unknown, "unknown"),
        Some(Some(Severity::Warning)) => badge(Health::Expiring, "expiring"),
        _ if finding.restart_pending => badge(Health::Incomplete, "restart pending"),
        Some(None) => badge(Health::Ok, "ok"),
        None if finding.required => badge(Health::Incomplete, finding.state.as_str()),
        None => badge(Health::NotJoined, &format!("{}, optional", finding.state.as_str())),
    };
    html! {
        tr {
            td { (finding.credential) } td { (state) }
            @if let Some(it) = certificate {
                td { (rfc3339::from_seconds(it.not_after)) ", " (moment(Some(Timestamp::from_seconds(it.not_after)), now)) }
                td { code { (it.sha256) } }
            } @else { td colspan="2" { (finding.state.reason().map_or("", |reason| reason.explanation())) } }
        }
    }
}
