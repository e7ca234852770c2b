//! What people and schedules are doing to the fleet: work that holds a lock, and silences.

use std::sync::Arc;

use axum::extract::State;
use maud::{Markup, html};

use crate::web::{
    Page, Site,
    parts::{lists, operations},
    survey::Survey,
    view::View,
};

const PATH: &str = "/activity";
const MAX_ROWS: usize = 1000;

pub async fn page(State(site): State<Arc<Site>>, view: View) -> Page {
    let survey = site.survey(&view).await?;
    let sections =
        html! { (under_way(&survey, &view, MAX_ROWS)) (silences(&survey, &view, MAX_ROWS)) };
    let content = html! {
        h1 { "Activity" }
        (lists::filter(&view, PATH, html! {}))
        @if sections.0.is_empty() { p.quiet { "No cluster is locked, and nothing is silenced." } }
        (sections)
    };
    Ok(site.page("Activity", content).of(&view))
}

pub fn under_way(survey: &Survey, view: &View, limit: usize) -> Markup {
    let clusters = survey.clusters.iter().map(|surveyed| &surveyed.cluster);
    let locked: Vec<_> = clusters.filter(|cluster| cluster.maintenance.lock.is_some()).collect();
    let (shown, rest) = locked.split_at(limit.min(locked.len()));
    html! {
        @if !shown.is_empty() {
            section #under-way {
                h2 { "Work under way" }
                (operations::under_way(shown, survey.now))
                (more(rest.len(), view, limit))
            }
        }
    }
}

/// The first to end comes first.
pub fn silences(survey: &Survey, view: &View, limit: usize) -> Markup {
    let mut all = Vec::new();
    for cluster in survey.clusters.iter().map(|surveyed| &surveyed.cluster) {
        let own = cluster.silences.current(survey.now);
        all.extend(own.map(|(node, silence)| (cluster, node, silence)));
    }
    all.sort_by_key(|(.., silence)| silence.until);
    let (shown, rest) = all.split_at(limit.min(all.len()));
    html! {
        @if !shown.is_empty() {
            section #silences {
                h2 { "Silences" }
                (operations::silences(shown, survey.now))
                (more(rest.len(), view, limit))
            }
        }
    }
}

fn more(left_out: usize, view: &View, limit: usize) -> Markup {
    html! {
        @if left_out > 0 && limit < MAX_ROWS {
            p.more { a href=(view.scope().link(PATH)) { (left_out) " more" } }
        } @else if left_out > 0 {
            p.quiet { "There are " (left_out) " more. Choose a cluster or labels to see them." }
        }
    }
}
