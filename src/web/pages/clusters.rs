//! The clusters, worst first.

use std::sync::Arc;

use axum::extract;
use maud::{Markup, html};
use notafter_model::{health::tally::State, time::Timestamp};

use crate::{
    store::queries::Link,
    web::{
        Failure, Page, Site,
        parts::{
            lists::{self, Paging},
            marks::{self, Tone, badge},
            summary,
        },
        survey::{Survey, Surveyed},
        view::View,
    },
};

const PATH: &str = "/clusters";
const CLUSTERS_PER_PAGE: usize = 25;
const LABELS_SHOWN: usize = 3;

pub async fn page(extract::State(site): extract::State<Arc<Site>>, view: View) -> Page {
    let survey = site.survey(&view).await?;
    let states = State::ALL.iter().map(|state| state.as_str());
    let state = lists::choice("State", "state", states, view.state.map(State::as_str));
    let content = html! {
        h1 { "Clusters " (by_state(&survey, &view)) }
        (summary::outdated(&survey))
        (lists::filter(&view, PATH, state))
        (section(&survey, &view).await?)
    };
    Ok(site.page("Clusters", content).of(&view))
}

pub fn by_state(survey: &Survey, view: &View) -> Markup {
    html! {
        @for alike in survey.clusters.chunk_by(|left, right| left.state == right.state) {
            @let state = alike[0].state;
            @let text = format!("{} {}", marks::count(alike.len() as u64, "cluster"), word(state));
            a href=(View { state: Some(state), ..view.scope() }.link(PATH)) { (badge(Tone::of_state(state), text)) }
            " "
        }
    }
}

/// A cluster's own problems are not about files, so "incomplete" would mislead.
pub fn word(state: State) -> String {
    if state == State::Incomplete { "to check".into() } else { marks::words(state) }
}

pub async fn section(survey: &Survey<'_>, view: &View) -> Result<Markup, Failure> {
    let is_wanted = |each: &&Surveyed| view.state.is_none_or(|state| state == each.state);
    let wanted: Vec<_> = survey.clusters.iter().filter(is_wanted).collect();
    let paging = Paging::new(view, wanted.len(), CLUSTERS_PER_PAGE);
    let shown = paging.of(&wanted);
    let ids: Vec<_> = shown.iter().map(|each| each.id()).collect();
    let relays = survey.site.store.queries.links(&ids, None).await?;
    let header = ["Cluster", "State", "Problems", "Nodes", "First expiry", "Labels"];
    let rows = shown.iter().map(|each| row(each, &relays, survey.now));
    Ok(html! {
        section #clusters {
            h2 { "Clusters, worst first" }
            @if shown.is_empty() { p.quiet { "There are none." } } @else { (lists::table("Clusters", header, rows)) }
            (paging.links(view, PATH))
        }
    })
}

fn row(surveyed: &Surveyed, relays: &[Link], now: Timestamp) -> [Markup; 6] {
    let Surveyed { cluster, tally, state, .. } = surveyed;
    let own = View::of_cluster(&cluster.name);
    let troubled = tally.by_state.iter().filter(|(state, _)| **state < State::Ok);
    let troubled: Vec<_> =
        troubled.map(|(state, nodes)| format!("{nodes} {}", marks::words(state))).collect();
    [
        marks::cluster_link(&cluster.name),
        html! { (badge(Tone::of_state(*state), word(*state))) (remarks(surveyed, relays, now)) },
        html! { (surveyed.problem_count()) },
        html! {
            (tally.joined_nodes()) " "
            small { (troubled.join(", ")) }
        },
        html! {
            @if let Some(date) = surveyed.first_expiry {
                a.plain href=(own.link("/certificates")) { (marks::expiry(date, now)) }
            }
        },
        marks::labels(cluster, LABELS_SHOWN),
    ]
}

/// What is worth knowing of a cluster, and is no part of its state.
pub fn remarks(surveyed: &Surveyed, links: &[Link], now: Timestamp) -> Markup {
    let cluster = &surveyed.cluster;
    let silenced_nodes = cluster.silences.current(now).filter(|(node, _)| node.is_some()).count();
    let relays = || links.iter().filter(|link| link.cluster == surveyed.id());
    let (connected, all) = (relays().filter(|link| link.connected).count(), relays().count());
    html! {
        @if surveyed.is_outdated { " " (badge(Tone::Unknown, "being counted")) }
        @if cluster.maintenance.lock.is_some() { " " (badge(Tone::Busy, "locked")) }
        (marks::silenced(cluster.silences.on(None, now), now))
        @if silenced_nodes > 0 { " " (badge(Tone::Idle, format!("{silenced_nodes} silenced"))) }
        @if all > 0 {
            @let tone = if connected == all { Tone::Idle } else { Tone::Unknown };
            " " (badge(tone, format!("{connected} of {} up", marks::count(all as u64, "relay"))))
        }
    }
}
