//! Finds clusters and nodes by a part of their name or address.

use std::sync::Arc;

use axum::extract::{Query, State};
use maud::html;
use notafter_model::text;
use notafter_transport::clock;
use serde::Deserialize;

use super::{
    Page, Site,
    parts::{self, cluster_link},
};

const FOUND: usize = 100;

#[derive(Deserialize)]
pub struct Params {
    #[serde(default)]
    q: String,
}

pub async fn page(State(site): State<Arc<Site>>, Query(params): Query<Params>) -> Page {
    let query = text::clean(&params.q).trim().to_lowercase();
    let clusters = site.store.queries.clusters(None).await?;
    // As the command line names a node.
    let (in_cluster, node) =
        query.split_once('/').map_or((None, &*query), |(cluster, node)| (Some(cluster), node));
    let within = in_cluster.map(|name| {
        clusters
            .iter()
            .find(|view| view.cluster.name.as_str() == name)
            .map_or(0, |view| view.cluster.lease.cluster)
    });
    let found = site.store.queries.search(node, within, FOUND as i64).await?;
    let nodes = site.named_nodes(&found, &clusters).await?;
    let matching: Vec<_> = clusters
        .iter()
        .map(|view| &view.cluster.name)
        .filter(|name| name.as_str().contains(&query))
        .take(FOUND)
        .collect();
    Ok(parts::page(
        "Search",
        &query,
        html! {
            h1 { "Search for “" (query) "”" }
            section {
                h2 { "Clusters" }
                @if matching.is_empty() { p.quiet { "No cluster matches." } }
                ul { @for name in &matching { li { (cluster_link(name)) } } }
            }
            section {
                h2 { "Nodes" }
                @if nodes.is_empty() { p.quiet { "No node matches." } } @else {
                    (parts::nodes("Nodes", nodes.iter().map(|(cluster, node)| (*cluster, node)), true, &site.policy, clock::now()))
                }
            }
            @if nodes.len().max(matching.len()) == FOUND { p.quiet { "Only the first " (FOUND) " are shown." } }
        },
    ))
}
