//! The nodes, worst first. The tallies say which clusters hold a page's nodes, and only those are read.

use std::sync::Arc;

use axum::extract;
use maud::{Markup, html};
use notafter_model::{
    fleet::{Cluster, Node, names::NodeName},
    health::tally::State,
};

use crate::web::{
    Failure, Page, Site,
    parts::{
        lists::{self, Paging},
        marks, summary,
    },
    survey::{Survey, Surveyed},
    view::View,
};

const PATH: &str = "/nodes";
const NODES_PER_PAGE: usize = 100;
const NODES_PER_READ: usize = 500;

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
    let nodes = find(survey, view.state, paging).await?;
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

/// A cluster's next nodes by name, whatever their state.
pub async fn after(
    survey: &Survey<'_>,
    cluster: &Cluster,
    name: &NodeName,
) -> Result<Markup, Failure> {
    let queries = &survey.site.store.queries;
    // One more than is shown tells whether there is a next page.
    let limit = NODES_PER_PAGE as i64 + 1;
    let nodes = queries.nodes_after(cluster.lease.cluster, name.as_str(), limit).await?;
    let has_more = nodes.len() > NODES_PER_PAGE;
    let nodes: Vec<_> =
        nodes.into_iter().take(NODES_PER_PAGE).map(|node| (cluster, node)).collect();
    Ok(html! {
        section #nodes {
            h2 { "Nodes after " (name) ", by name" }
            @if nodes.is_empty() { p.quiet { "There are none." } } @else { (summary::nodes(survey, &nodes)) }
            @if let Some((_, last)) = nodes.last().filter(|_| has_more) {
                nav.paging aria-label="Pages of this list" { a rel="next" href={ "?after=" (last.name) } { "Next" } }
            }
        }
    })
}

/// The part of one cluster's nodes in one state that is on the page.
struct Run {
    cluster: usize,
    state: State,
    to_skip: usize,
    wanted: usize,
    found: Vec<Node>,
}

impl Run {
    fn is_full(&self) -> bool {
        self.found.len() == self.wanted
    }

    fn offer(&mut self, node: Node) {
        if self.to_skip > 0 {
            self.to_skip -= 1;
        } else if !self.is_full() {
            self.found.push(node);
        }
    }
}

/// In the order of state, cluster and name.
async fn find<'a>(
    survey: &'a Survey<'_>,
    only: Option<State>,
    paging: Paging,
) -> Result<Vec<(&'a Cluster, Node)>, Failure> {
    let mut by_name: Vec<_> = survey.clusters.iter().collect();
    by_name.sort_by_key(|surveyed| &surveyed.cluster.name);
    let (mut runs, mut position) = (Vec::new(), 0);
    for &state in State::ALL.iter().filter(|state| only.is_none_or(|only| only == **state)) {
        for (cluster, surveyed) in by_name.iter().enumerate() {
            let length = surveyed.tally.in_state(state) as usize;
            let start = position.max(paging.start());
            let end = (position + length).min(paging.start() + paging.size);
            if start < end {
                let (to_skip, wanted) = (start - position, end - start);
                runs.push(Run { cluster, state, to_skip, wanted, found: Vec::new() });
            }
            position += length;
        }
    }
    for (cluster, surveyed) in by_name.iter().enumerate() {
        let own: Vec<_> = runs.iter_mut().filter(|run| run.cluster == cluster).collect();
        fill(survey, surveyed, own).await?;
    }
    let mut nodes = Vec::new();
    for run in runs {
        let cluster = &by_name[run.cluster].cluster;
        nodes.extend(run.found.into_iter().map(|node| (cluster, node)));
    }
    Ok(nodes)
}

/// Reads the cluster's nodes by name, until its runs are full.
async fn fill(
    survey: &Survey<'_>,
    surveyed: &Surveyed,
    mut runs: Vec<&mut Run>,
) -> Result<(), Failure> {
    let queries = &survey.site.store.queries;
    let mut after = String::new();
    while !runs.iter().all(|run| run.is_full()) {
        let mut nodes = queries.nodes_after(surveyed.id(), &after, NODES_PER_READ as i64).await?;
        let mut next = None;
        // A name that can't be decoded has a stand-in, which is no place to go on from.
        let is_decoded = |node: &Node| node.name != NodeName::placeholder(node.id);
        if nodes.len() == NODES_PER_READ
            && let Some(last) = nodes.iter().rposition(is_decoded)
        {
            next = Some(nodes[last].name.to_string());
            nodes.truncate(last + 1);
        }
        for node in nodes {
            let state = surveyed.tile_for(State::of(&survey.assess(&surveyed.cluster, &node)));
            if let Some(run) = runs.iter_mut().find(|run| run.state == state) {
                run.offer(node);
            }
        }
        let Some(next) = next else { break };
        after = next;
    }
    Ok(())
}
