//! The first page. Each of its lists is cut short, so its size does not grow with the fleet.

use std::sync::Arc;

use axum::extract::State;
use maud::{Markup, html};

use super::{activity, clusters};
use crate::web::{
    Page, Site,
    parts::{dates, marks, problems, summary},
    survey::Survey,
    view::View,
};

const CAUSES_SHOWN: usize = 10;
const ACTIVITY_SHOWN: usize = 5;

pub async fn page(State(site): State<Arc<Site>>, view: View) -> Page {
    let survey = site.survey(&view).await?;
    let content = html! {
        h1 { "Fleet " (clusters::by_state(&survey, &view)) }
        (scope(&survey, &view))
        (summary::outdated(&survey))
        (summary::tiles(&survey, &view))
        (problems::section(&survey, &view, CAUSES_SHOWN).await?)
        (activity::under_way(&survey, &view, ACTIVITY_SHOWN))
        (dates::section(&survey, &view).await?)
        (clusters::section(&survey, &view).await?)
        (activity::silences(&survey, &view, ACTIVITY_SHOWN))
    };
    // A tab that is left open says this much.
    let title = match problems::by_kind(&survey).values().sum() {
        0 => "Fleet".into(),
        count => marks::count(count, "problem"),
    };
    let mark = if survey.outdated_count() > 0 { "Being counted · " } else { "" };
    Ok(site.page(format!("{mark}{title}"), content).of(&view))
}

fn scope(survey: &Survey, view: &View) -> Markup {
    html! {
        @if survey.clusters.is_empty() {
            p.notice { "Nothing is watched yet. Add a cluster with " code { "notafter cluster add" } "." }
        } @else if !view.labels.is_empty() || view.cluster.is_some() {
            p.notice {
                "This is only part of the fleet: "
                @if let Some(name) = &view.cluster { code { (name) } " " }
                code { (view.labels) } ". " a href="/" { "Show all of it" }
            }
        }
    }
}
