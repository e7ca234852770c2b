//! Tells a cluster or a node that was removed or renamed from a name that was mistyped.

use maud::html;
use notafter_model::{
    fleet::names::{ClusterName, NodeName},
    ledger::EventKind,
    time::rfc3339,
};
use notafter_proto::AuditEvent;
use notafter_transport::clock;

use crate::web::{
    Failure, Site,
    parts::{events, marks},
};

const EVENTS_SHOWN: i64 = 15;

/// Gives `failure` back unless the ledger knows better.
pub async fn explain(
    site: &Site,
    failure: Failure,
    cluster: &ClusterName,
    node: Option<&NodeName>,
) -> Failure {
    if !failure.is_not_found() {
        return failure;
    }
    match history(site, cluster, node).await {
        Ok(events) => departure(&events).unwrap_or(failure),
        Err(failure) => failure,
    }
}

/// The node's if it has one that ends its stay, and otherwise the cluster's.
async fn history(
    site: &Site,
    cluster: &ClusterName,
    node: Option<&NodeName>,
) -> Result<Vec<AuditEvent>, Failure> {
    if let Some(node) = node {
        let own = site.store.ledger.node_history(cluster.as_str(), node.as_str(), EVENTS_SHOWN);
        let own = own.await?;
        if departure(&own).is_some() {
            return Ok(own);
        }
    }
    let events = site.store.queries.recent_events(cluster, EVENTS_SHOWN).await?;
    let is_removed =
        events.first().is_some_and(|last| last.kind == EventKind::ClusterRemoved.as_str());
    Ok(if is_removed { events } else { Vec::new() })
}

/// `history` has the newest first.
fn departure(history: &[AuditEvent]) -> Option<Failure> {
    let now = clock::now();
    let ending = |event: &AuditEvent| {
        let AuditEvent { cluster, node, .. } = event;
        let what = match event.kind.parse().ok()? {
            EventKind::ClusterRemoved => html! { "The cluster " (cluster) " was removed" },
            EventKind::NodeRemoved => {
                html! { "The node " (marks::cluster_link(cluster)) "/" (node) " was removed" }
            }
            EventKind::NodeRenamed => {
                let details: serde_json::Value = event.details.parse().ok()?;
                let new_name = marks::full_node_link(cluster, details["to"].as_str()?);
                html! { "The node " (cluster) "/" (node) " was renamed to " (new_name) }
            }
            _ => return None,
        };
        let when = marks::moment(rfc3339::parse(&event.time), now);
        Some(html! { (what) " " (when) " by " (event.actor) "." })
    };
    let reason = history.iter().find_map(ending)?;
    let command = format!("notafter audit list {}", history[0].cluster);
    Some(Failure::gone(reason, events::section(history, &command, now)))
}
