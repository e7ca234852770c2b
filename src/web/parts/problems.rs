//! Problems, an entry for each cause, as `status` has them.

use std::collections::{BTreeMap, HashSet};

use maud::{Markup, html};
use notafter_model::{
    health::{ProblemKind, Severity, causes::Cause, tally::Entry},
    time::Timestamp,
};

use super::{
    marks::{self, Tone, badge, count, moment},
    runbook,
};
use crate::web::{Failure, survey::Survey, view::View};

/// The first `limit` causes, how many problems there are of each kind, and the way to the rest.
pub async fn section(survey: &Survey<'_>, view: &View, limit: usize) -> Result<Markup, Failure> {
    let shown = survey.reworded(&shortlist(survey.entries(None), limit)).await?;
    let left_out = total(survey).saturating_sub(problem_count(&shown));
    Ok(html! {
        section #problems {
            h2 { "What needs attention" }
            (counts(survey, view))
            (list(&shown, survey.now))
            @if left_out > 0 {
                p.more { a href=(view.scope().link("/problems")) { (count(left_out, "more problem")) } }
            }
        }
    })
}

/// Each kind has a place before any has a second, so that copies crowd nothing out.
fn shortlist(entries: Vec<&Entry>, limit: usize) -> Vec<&Entry> {
    let mut kinds = HashSet::new();
    let mut by_claim = Vec::with_capacity(entries.len());
    for (place, entry) in entries.iter().enumerate() {
        let is_a_copy = !kinds.insert((entry.severity, entry.kind));
        by_claim.push((!entry.needs_attention(), is_a_copy, place));
    }
    by_claim.sort_unstable();
    let mut places: Vec<_> = by_claim.into_iter().take(limit).map(|(.., place)| place).collect();
    places.sort_unstable();
    places.into_iter().map(|place| entries[place]).collect()
}

pub fn problem_count<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> u64 {
    entries.into_iter().map(|entry| entry.cause.problem_count).sum()
}

/// Of those that need attention.
pub fn by_kind(survey: &Survey) -> BTreeMap<ProblemKind, u64> {
    let mut counts = BTreeMap::new();
    for (kind, problems) in survey.digests().flat_map(|digest| &digest.by_kind) {
        *counts.entry(*kind).or_default() += problems;
    }
    counts
}

/// With the silenced ones and the notes.
pub fn total(survey: &Survey) -> u64 {
    let quiet: u64 = survey.digests().map(|digest| digest.silenced + digest.notes).sum();
    quiet + by_kind(survey).values().sum::<u64>()
}

pub fn counts(survey: &Survey, view: &View) -> Markup {
    let by_kind = by_kind(survey);
    let problems: u64 = by_kind.values().sum();
    let silenced: u64 = survey.digests().map(|digest| digest.silenced).sum();
    let is_all_known = survey.outdated_count() == 0;
    let clusters = count(survey.clusters.len() as u64, "cluster");
    let scope = format!("{clusters} with {}", count(survey.total.joined_nodes(), "joined node"));
    html! {
        p.counts {
            @if problems + silenced == 0 && is_all_known {
                "Nothing needs attention in " (scope) "."
            } @else {
                (count(problems, "problem")) " in " (scope)
                @if silenced > 0 { ", and " (silenced) " silenced" }
                @if is_all_known { "." } @else { ", as far as they have been counted." }
            }
            @for (kind, problems) in by_kind {
                @let only = View { kind: Some(kind), ..view.scope() };
                " " a.label href=(only.link("/problems")) { (chip(kind)) ": " (problems) }
            }
        }
    }
}

/// The tiles count nodes under the same word, and one node may have many certificates, or none.
fn chip(kind: ProblemKind) -> String {
    if kind == ProblemKind::Expiring { "certificates expiring".into() } else { marks::words(kind) }
}

pub fn list(entries: &[Entry], now: Timestamp) -> Markup {
    html! { ul.problems { @for each in entries { (entry(each, now)) } } }
}

fn entry(entry: &Entry, now: Timestamp) -> Markup {
    let Entry { cause, silence, .. } = entry;
    let tone = Tone::of_problem(entry.severity, entry.health);
    html! {
        li.muted[!entry.needs_attention()] {
            p.place {
                @if tone == Tone::Unknown { (badge(tone, "unknown")) } @else { (badge(tone, entry.severity)) }
                (marks::silenced(silence.as_ref(), now))
                " " (place(entry))
            }
            div {
                p {
                    (cause.summary)
                    @if let Some(date) = entry.deadline { " " small { (marks::exact(Timestamp::from_seconds(date))) } }
                }
                @if cause.problem_count > 1 { p.quiet { (others(cause, now)) } }
                @if let Some(silence) = silence { p.quiet { "Silenced by " (silence.actor) ": " (silence.reason) } }
                p.next { "Next: " (next_step(entry)) }
            }
        }
    }
}

/// It ends in a link to the runbook, in its own words if it names a section.
fn next_step(entry: &Entry) -> Markup {
    let step = &entry.cause.next_step;
    html! {
        @if let Some((start, section)) = step.rsplit_once(runbook::MENTION) {
            code { (start) a href=(runbook::section(section)) { (runbook::MENTION) (section) } }
        } @else {
            code { (step) }
            @if entry.severity != Severity::Note { " " a href=(runbook::for_problem(entry.kind, entry.severity)) { "Runbook" } }
        }
    }
}

fn place(Entry { cause, .. }: &Entry) -> Markup {
    let unnamed = cause.node_count().saturating_sub(cause.named_nodes.len());
    let of_cluster = View { cluster: cause.cluster.parse().ok(), ..View::default() };
    html! {
        @if cause.cluster.is_empty() { "the controller" } @else { strong { (marks::cluster_link(&cause.cluster)) } }
        @for (index, node) in cause.named_nodes.iter().enumerate() {
            @if index == 0 { " / " } @else { ", " }
            (marks::node_link(&cause.cluster, node, node))
        }
        @if unnamed > 0 { " and " a href=(of_cluster.link("/nodes")) { (count(unnamed as u64, "more node")) } }
    }
}

/// What the problems after the first add to it.
fn others(cause: &Cause, now: Timestamp) -> Markup {
    html! {
        "and " (cause.problem_count - 1) " more like it"
        @if let Some(last) = cause.last_not_after { ", the last " (moment(Timestamp::from_seconds(last), now)) }
        @if cause.credentials.len() > 1 { ": " (cause.credentials[1..].join(", ")) }
    }
}
