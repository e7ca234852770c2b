//! What the pages share. maud escapes every value.

use std::{collections::HashMap, sync::Arc};

use maud::{DOCTYPE, Markup, html};
use notafter_model::{
    fleet::{
        Cluster, ClusterId, Node, NodeId, Policy,
        names::{ClusterName, NodeName},
        silence::Silence,
    },
    health::{Facts, Health, Problem, Severity, assess},
    time::{Timestamp, relative, rfc3339, roughly},
};
use notafter_transport::clock;

use super::{Failure, Html, Site};
use crate::store::ClusterView;

pub fn page(title: &str, query: &str, content: Markup) -> Html {
    Html(html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · notafter" }
                link rel="stylesheet" href="/style.css";
                link rel="icon" href="/icon.svg";
            }
            body {
                a.skip href="#content" { "Skip to the content" }
                header {
                    a.brand href="/" { "notafter" }
                    form role="search" action="/search" {
                        input type="search" name="q" value=(query) aria-label="Cluster, node or address" placeholder="Cluster, node or address";
                        button { "Search" }
                    }
                }
                main #content { (content) }
                footer { "As of " (rfc3339::from_seconds(clock::now().seconds())) ". This page does not refresh itself." }
            }
        }
    })
}

/// A word and a shape as well as a colour.
pub fn badge(health: Health, text: &str) -> Markup {
    let (class, shape) = match health {
        Health::Critical => ("critical", "✖"),
        Health::Unknown => ("unknown", "?"),
        Health::Expiring | Health::Incomplete => ("warning", "▲"),
        Health::Ok => ("ok", "✔"),
        Health::NotJoined => ("idle", "–"),
    };
    html! { span.badge.(class) { span aria-hidden="true" { (shape) " " } (text) } }
}

/// To follow the badge of what it silences, which stays as it is.
pub fn silenced(silence: Option<&Arc<Silence>>, now: Timestamp) -> Markup {
    html! {
        @if let Some(silence) = silence {
            " " span title=(silence.reason) { (badge(Health::NotJoined, &format!("silenced for {}", roughly(silence.until.since(now))))) }
        }
    }
}

pub fn moment(at: Option<Timestamp>, now: Timestamp) -> Markup {
    let Some(at) = at else { return html! { "–" } };
    let exact = rfc3339::from_seconds(at.seconds());
    html! { time datetime=(exact) title=(exact) { (relative(at, now)) } }
}

pub fn cluster_link(name: &ClusterName) -> Markup {
    html! { a href={ "/clusters/" (name) } { (name) } }
}

fn node_link(cluster: &ClusterName, node: &NodeName, qualified: bool) -> Markup {
    html! { a href={ "/clusters/" (cluster) "/nodes/" (node) } { @if qualified { (cluster) "/" } (node) } }
}

/// On a narrow screen it scrolls by itself, by keyboard too.
pub fn table(name: &str, header: &[&str], rows: Markup) -> Markup {
    html! {
        .scroll tabindex="0" role="region" aria-label=(name) {
            table { thead { tr { @for title in header { th scope="col" { (title) } } } } tbody { (rows) } }
        }
    }
}

/// The first `limit`, with a word on how many more there are.
pub fn problems(problems: &[Problem], limit: usize, none: &str, now: Timestamp) -> Markup {
    html! {
        @if problems.is_empty() { p.quiet { (none) } }
        ul.problems {
            @for problem in problems.iter().take(limit) {
                li {
                    @match (problem.severity, problem.health()) {
                        (Severity::Critical, _) => (badge(Health::Critical, "critical")),
                        (Severity::Note, _) => (badge(Health::NotJoined, "note")),
                        (_, Health::Unknown) => (badge(Health::Unknown, "unknown")),
                        _ => (badge(Health::Expiring, "warning")),
                    }
                    (silenced(problem.silence.as_ref(), now))
                    " "
                    @match (&problem.subject.cluster, &problem.subject.node) {
                        (Some(cluster), Some(node)) => { (node_link(cluster, node, true)) ": " }
                        (Some(cluster), None) => { (cluster_link(cluster)) ": " }
                        _ => {}
                    }
                    (problem.summary(now))
                    @if let Some(silence) = &problem.silence { .next { "Silenced by " (silence.actor) ": " (silence.reason) } }
                    .next { "Next: " code { (problem.next_step()) } }
                }
            }
        }
        @if problems.len() > limit { p.quiet { "There are more; " code { "notafter status" } " lists them all." } }
    }
}

pub fn nodes<'a>(
    name: &str,
    nodes: impl Iterator<Item = (&'a Cluster, &'a Node)>,
    qualified: bool,
    policy: &Policy,
    now: Timestamp,
) -> Markup {
    let rows = html! {
        @for (cluster, node) in nodes {
            @let health = assess(Facts::Node(cluster, node), policy, now).health;
            @let first = node.observation.as_ref().and_then(|observation| observation.report.first_to_expire());
            tr {
                td { (node_link(&cluster.name, &node.name, qualified)) }
                td { (badge(health, health.as_str())) (silenced(cluster.silences.covering(Some(&node.name), now), now)) }
                td { @if let Some((credential, certificate)) = first { (credential) " " (moment(Some(Timestamp::from_seconds(certificate.not_after)), now)) } @else { "–" } }
                td { (moment(node.observation.as_ref().map(|observation| observation.at), now)) }
                @if !qualified { td { (node.role) } }
            }
        }
    };
    let header = ["Node", "Health", "First to expire", "Last seen", "Role"];
    table(name, &header[..header.len() - usize::from(qualified)], rows)
}

impl Site {
    /// These nodes in this order, each with its cluster.
    pub(super) async fn named_nodes<'a>(
        &self,
        ids: &[NodeId],
        clusters: &'a [ClusterView],
    ) -> Result<Vec<(&'a Cluster, Node)>, Failure> {
        let by_id: HashMap<ClusterId, _> =
            clusters.iter().map(|view| (view.cluster.lease.cluster, &view.cluster)).collect();
        let nodes = self.store.queries.nodes_by_id(ids).await?;
        Ok(nodes
            .into_iter()
            .filter_map(|(cluster, node)| Some((*by_id.get(&cluster)?, node)))
            .collect())
    }
}
