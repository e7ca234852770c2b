//! Nodes in numbers and in tables.

use maud::{Markup, html};
use notafter_model::{
    fleet::{Cluster, Node},
    health::tally::State,
};

use super::{
    lists::table,
    marks::{self, Tone, badge, count, expiry, moment},
};
use crate::web::{survey::Survey, view::View};

/// Each node is in exactly one, and each leads to its nodes.
pub fn tiles(survey: &Survey, view: &View) -> Markup {
    let is_rare = |state| matches!(state, State::IdentityExpiring | State::NotJoined);
    html! {
        ul.tiles aria-label="Nodes by state" {
            @for &state in State::ALL {
                @let nodes = survey.total.in_state(state);
                @if nodes > 0 || !is_rare(state) {
                    li.zero[nodes == 0] {
                        a href=(View { state: Some(state), ..view.scope() }.link("/nodes")) {
                            strong { (nodes) small { @if nodes == 1 { " node" } @else { " nodes" } } }
                            " "
                            @if state == State::Unknown { (badge(Tone::Unknown, "can't be seen")) } @else { (marks::state(state)) }
                        }
                    }
                }
            }
        }
    }
}

pub fn outdated(survey: &Survey) -> Markup {
    let clusters = survey.outdated_count() as u64;
    html! {
        @if clusters > 0 {
            p.notice {
                "Still being counted: " (count(clusters, "cluster")) ". There are too many nodes to read here, so those that "
                "were ok or have never been counted are unknown, and problems may be old or missing. "
                "Each cluster's own page and " code { "notafter status" } " are up to date."
            }
        }
    }
}

pub fn nodes(survey: &Survey, nodes: &[(&Cluster, Node)]) -> Markup {
    let now = survey.now;
    let row = |(cluster, node): &(&Cluster, Node)| {
        let verdict = survey.assess(cluster, node);
        let silence = cluster.silences.covering(Some(&node.name), now);
        [
            marks::full_node_link(&cluster.name, &node.name),
            html! { (marks::state(survey.listed_state(cluster, &verdict))) (marks::silenced(silence, now)) },
            html! {
                @if let Some(worst) = verdict.problems.first() { (worst.cause(now)) }
                @if verdict.problems.len() > 1 { " " small { "and " (verdict.problems.len() - 1) " more" } }
            },
            html! {
                @if let Some((_, credential, certificate)) = verdict.next_to_expire(node) {
                    (credential) " " (expiry(certificate.not_after, now))
                }
            },
            moment(node.observation.as_ref().map(|observation| observation.at), now),
            html! { span.word { (node.role) } },
        ]
    };
    let header = ["Node", "State", "Worst problem", "Next to expire", "Last seen", "Role"];
    table("Nodes", header, nodes.iter().map(row))
}
