//! The nodes, worst first. The tallies say which clusters hold a page's nodes, and only those are read.

use std::{collections::HashMap, sync::Arc};

use axum::extract;
use maud::{Markup, html};
use notafter_model::{
    fleet::{Cluster, Node, NodeId},
    health::tally::State,
};

use crate::web::{
    Failure, Page, Site,
    parts::{
        lists::{self, Paging},
        marks, summary,
    },
    survey::Survey,
    view::View,
};

const PATH: &str = "/nodes";
const NODES_PER_PAGE: usize = 100;

pub async fn page(extract::State(site): extract::State<Arc<Site>>, view: View) -> Page {
    let survey = site.survey(&view).await?;
    let states = State::ALL.iter().map(|state| state.as_str());
    let state = lists::choice("State", "state", states, view.state.map(State::as_str));
    let content = html! {
        h1 { "Nodes" }
        (summary::outdated(&survey))
        (summary::tiles(&survey, &view))
        (lists::filter(&view, PATH, state))
        (section(&survey, &view).await?)
    };
    Ok(site.page("Nodes", content).of(&view))
}

pub async fn section(survey: &Survey<'_>, view: &View) -> Result<Markup, Failure> {
    let total = view.state.map_or(survey.total.nodes(), |state| survey.total.in_state(state));
    let paging = Paging::new(view, total as usize, NODES_PER_PAGE);
    let nodes = survey.nodes(&find(survey, view.state, paging).await?).await?;
    Ok(html! {
        section #nodes {
            h2 {
                (marks::count(total, "node"))
                @if let Some(state) = view.state { " " (marks::state(state)) } @else { ", worst first" }
            }
            @if !nodes.is_empty() { (summary::nodes(survey, &nodes)) }
            (paging.links(view, PATH))
        }
    })
}

/// In the order of state, cluster and name. A run is one cluster's nodes in one state.
async fn find(
    survey: &Survey<'_>,
    only: Option<State>,
    paging: Paging,
) -> Result<Vec<NodeId>, Failure> {
    let mut by_name: Vec<_> = survey.clusters.iter().collect();
    by_name.sort_by_key(|surveyed| &surveyed.cluster.name);
    let (mut runs, mut clusters) = (HashMap::new(), Vec::new());
    let (mut position, mut skipped) = (0, 0);
    for &state in State::ALL.iter().filter(|state| only.is_none_or(|only| only == **state)) {
        for surveyed in &by_name {
            let length = surveyed.tally.in_state(state) as usize;
            if position + length <= paging.start() {
                skipped += length;
            } else if length > 0 && position < paging.start() + paging.size {
                runs.insert((surveyed.id(), state), runs.len());
                clusters.push(&surveyed.cluster);
            }
            position += length;
        }
    }

    let mut found = Vec::new();
    let keep = |cluster: &Cluster, node: Node, state| {
        if let Some(run) = runs.get(&(cluster.lease.cluster, state)) {
            found.push((*run, node.name, node.id));
        }
    };
    survey.site.store.queries.visit_states(clusters, survey.now, keep).await?;
    found.sort_unstable();
    let on_page = found.into_iter().skip(paging.start() - skipped).take(paging.size);
    Ok(on_page.map(|(.., id)| id).collect())
}
