//! Finds clusters and nodes by a part of their name or address.

use std::sync::Arc;

use axum::extract::State;
use maud::html;

use super::clusters;
use crate::web::{
    Page, Site,
    parts::{
        marks::{self, Tone, badge},
        summary,
    },
    view::View,
};

const MAX_FOUND: usize = 100;

pub async fn page(State(site): State<Arc<Site>>, view: View) -> Page {
    let query = view.search.as_deref().unwrap_or_default();
    let survey = site.survey(&View::default()).await?;
    let all = || survey.clusters.iter();
    let search = |text, cluster| site.store.queries.search(text, cluster, MAX_FOUND as i64);
    // As the command line names a node.
    let found = match query.split_once('/') {
        None => search(query, None).await?,
        Some((name, node)) => match all().find(|each| each.cluster.name.as_str() == name) {
            Some(within) => search(node, Some(within.id())).await?,
            None => Vec::new(),
        },
    };
    let nodes = survey.nodes(&found).await?;
    let matching = all().filter(|each| each.cluster.name.as_str().contains(query));
    let matching: Vec<_> = matching.take(MAX_FOUND).collect();
    let content = html! {
        h1 { "Search for “" (query) "”" }
        section {
            h2 { "Clusters" }
            @if matching.is_empty() { p.quiet { "No cluster matches." } }
            @for each in &matching {
                p { (marks::cluster_link(&each.cluster.name)) " " (badge(Tone::of_state(each.state), clusters::word(each.state))) }
            }
        }
        section {
            h2 { "Nodes" }
            @if nodes.is_empty() { p.quiet { "No node matches." } } @else { (summary::nodes(&survey, &nodes)) }
        }
        @if nodes.len().max(matching.len()) == MAX_FOUND { p.quiet { "Only the first " (MAX_FOUND) " are shown." } }
    };
    Ok(site.page("Search", content).of(&view))
}
