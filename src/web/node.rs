//! A node's page.

use std::sync::Arc;

use axum::extract::{Path, State};
use maud::{Markup, html};
use notafter_model::{
    credentials::{Finding, Report},
    fleet::names::{ClusterName, NodeName},
    health::{Facts, Health, ProblemKind, Verdict, assess},
    ledger,
    time::{Timestamp, rfc3339},
};
use notafter_transport::clock;

use super::{
    Page, Site,
    parts::{self, badge, cluster_link, moment},
};

const EVENTS_SHOWN: i64 = 50;

pub async fn page(
    State(site): State<Arc<Site>>,
    Path((cluster, name)): Path<(String, String)>,
) -> Page {
    let (cluster, name): (ClusterName, NodeName) = (cluster.parse()?, name.parse()?);
    let (policy, now) = (&site.policy, clock::now());
    let (stored, node) = site.store.queries.node(&cluster, &name).await?;
    let history =
        site.store.ledger.node_history(cluster.as_str(), name.as_str(), EVENTS_SHOWN).await?;
    let verdict = assess(Facts::Node(&stored, &node), policy, now);
    let health = verdict.health;
    let seen = node.joined && !verdict.has(ProblemKind::NotInspected);
    let report =
        node.observation.as_ref().map(|observation| observation.report.clone()).unwrap_or_default();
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
            h1 { "Node " (cluster_link(&cluster)) "/" (name) " " (badge(health, health.as_str())) (parts::silenced(stored.silences.covering(Some(&name), now), now)) }
            .columns {
                section { h2 { "What needs attention" } (parts::problems(&verdict.problems, usize::MAX, if node.joined { "Nothing." } else { "It is not joined, so it is not inspected." }, now)) }
                section {
                    h2 { "Inspection" }
                    dl {
                        dt { "Agent" } dd { code { (node.address) } ", as a " (node.role) @if node.discovered { " (discovered)" } }
                        dt { "Last attempt" }
                        dd {
                            (moment(node.attempt.as_ref().map(|attempt| attempt.at), now))
                            @if let Some(failure) = node.attempt.as_ref().and_then(|attempt| attempt.failure.as_ref()) { ", failed (" (failure.kind) "): " (failure.detail()) }
                        }
                        dt { "Last success" } dd { (moment(node.observation.as_ref().map(|observation| observation.at), now)) }
                        dt { "Next attempt" } dd { (moment(node.next_attempt(policy, now), now)) }
                        dt { "Agent's identity expires" } dd { (moment(node.identity_expiry(), now)) }
                        @if let Some(layout) = report.layout { dt { "Layout" } dd { (layout) } }
                        @for note in &report.notes { dt { "Note" } dd { (note.explanation()) } }
                        @if node.observation.is_some() && !report.cross_checked { dt { "Note" } dd { (Report::DATES_ONLY) } }
                    }
                }
            }
            section {
                h2 { "Credentials" @if !seen { ", as last seen" } }
                (parts::table("Credentials", &["Credential", "State", "Expires", "SHA-256"], html! { @for finding in &report.findings { (credential(finding, report.path(finding.credential), &verdict, seen, now)) } }))
            }
            section { h2 { "Ledger, newest first" } (parts::table("Ledger", &["When", "Event", "Outcome", "Actor", "Details"], events)) }
        },
    ))
}

fn credential(
    finding: &Finding,
    path: Option<String>,
    verdict: &Verdict,
    seen: bool,
    now: Timestamp,
) -> Markup {
    let certificate = finding.state.certificate();
    let mut problems = verdict.problems.iter().filter(|problem| !problem.is_note());
    let worst = problems.find(|problem| problem.credential() == Some(finding.credential));
    let state = match worst.map(|problem| (problem.health(), problem.kind())) {
        Some((Health::Critical, _)) => badge(Health::Critical, "critical"),
        _ if !seen => badge(Health::Unknown, "unknown"),
        Some((health, ProblemKind::MissingOrInvalid)) => badge(health, finding.state.as_str()),
        Some((health, kind)) => badge(health, &kind.to_string().replace('_', " ")),
        None if certificate.is_some() => badge(Health::Ok, "ok"),
        None => badge(Health::NotJoined, &format!("{}, optional", finding.state.as_str())),
    };
    html! {
        tr {
            td { (finding.credential) @if let Some(path) = path { br; code { (path) } } } td { (state) }
            @if let Some(certificate) = certificate {
                td { (rfc3339::from_seconds(certificate.not_after)) ", " (moment(Some(Timestamp::from_seconds(certificate.not_after)), now)) }
                td { code { (certificate.sha256) } }
            } @else { td colspan="2" { (finding.state.reason().map_or("", |reason| reason.explanation())) } }
        }
    }
}
