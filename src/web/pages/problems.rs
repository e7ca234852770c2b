//! Every cause that `status` has, a page at a time.

use std::sync::Arc;

use axum::extract::State;
use maud::html;
use notafter_model::health::{ProblemKind, tally::CAUSES_PER_KIND};
use strum::VariantArray;

use crate::web::{
    Page, Site,
    parts::{
        lists::{self, Paging},
        marks, problems, summary,
    },
    survey::Survey,
    view::View,
};

const PATH: &str = "/problems";
const CAUSES_PER_PAGE: usize = 50;

pub async fn page(State(site): State<Arc<Site>>, view: View) -> Page {
    let survey = site.survey(&view).await?;
    let entries = survey.entries(view.kind);
    let paging = Paging::new(&view, entries.len(), CAUSES_PER_PAGE);
    let shown = survey.reworded(paging.of(&entries)).await?;
    let unlisted = unlisted(&survey, view.kind);

    let kinds = ProblemKind::VARIANTS.iter().map(ToString::to_string);
    let chosen = view.kind.map(|kind| kind.to_string());
    let content = html! {
        h1 { "Problems" }
        (summary::outdated(&survey))
        (lists::filter(&view, PATH, lists::choice("Kind", "kind", kinds, chosen.as_deref())))
        section #problems {
            (problems::counts(&survey, &view))
            @if shown.is_empty() && view.kind.is_some() { p.quiet { "None is of this kind." } }
            (problems::list(&shown, survey.now))
            (paging.links(&view, PATH))
            @if unlisted > 0 {
                p.quiet {
                    "Not listed here: " (marks::count(unlisted, "problem")) ", since a cluster lists "
                    (CAUSES_PER_KIND) " causes of each kind. Each "
                    a href=(view.scope().link("/nodes")) { "node" } " has all of its problems on its own page"
                    @if view.cluster.is_none() { ", and choosing a cluster above lists all that are about no node" }
                    ". " code { "notafter status" } " has the rest."
                }
            }
        }
    };
    Ok(site.page("Problems", content).of(&view))
}

/// A tally counts by kind only the problems that need attention.
fn unlisted(survey: &Survey, kind: Option<ProblemKind>) -> u64 {
    let mut entries = survey.entries(kind);
    let counted = match kind {
        None => problems::total(survey),
        Some(kind) => {
            entries.retain(|entry| entry.needs_attention());
            problems::by_kind(survey).get(&kind).copied().unwrap_or(0)
        }
    };
    counted.saturating_sub(problems::problem_count(entries))
}
