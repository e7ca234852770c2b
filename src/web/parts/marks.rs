//! The smallest parts: badges, times and names.

use std::{fmt::Display, sync::Arc};

use maud::{Markup, html};
use notafter_model::{
    fleet::{Cluster, silence::Silence},
    health::{Health, Severity, tally::State},
    time::{Timestamp, relative, rfc3339, roughly},
};

use crate::web::view::View;

/// The most pressing first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Critical,
    Warning,
    Unknown,
    Busy,
    Ok,
    Idle,
}

impl Tone {
    pub fn of_state(state: State) -> Self {
        match state {
            State::Critical => Self::Critical,
            State::Unknown => Self::Unknown,
            State::Expiring | State::Incomplete | State::IdentityExpiring => Self::Warning,
            State::Ok => Self::Ok,
            State::NotJoined => Self::Idle,
        }
    }

    pub fn of_problem(severity: Severity, health: Health) -> Self {
        match (severity, health) {
            (Severity::Critical, _) => Self::Critical,
            (Severity::Note, _) => Self::Idle,
            (_, Health::Unknown) => Self::Unknown,
            _ => Self::Warning,
        }
    }
}

/// A word and a shape as well as a colour.
pub fn badge(tone: Tone, text: impl Display) -> Markup {
    let (class, shape) = match tone {
        Tone::Critical => ("critical", "✖"),
        Tone::Unknown => ("unknown", "?"),
        Tone::Warning => ("warning", "▲"),
        Tone::Busy => ("busy", "▶"),
        Tone::Ok => ("ok", "✔"),
        Tone::Idle => ("idle", "–"),
    };
    html! { span.badge.(class) { span aria-hidden="true" { (shape) " " } (text.to_string()) } }
}

pub fn state(state: State) -> Markup {
    badge(Tone::of_state(state), words(state))
}

/// A word of a closed set, with spaces.
pub fn words(word: impl Display) -> String {
    word.to_string().replace(['_', '-'], " ")
}

/// `1 node`, `2 nodes`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// To follow the badge of what it silences, which stays as it is.
pub fn silenced(silence: Option<&Arc<Silence>>, now: Timestamp) -> Markup {
    html! {
        @if let Some(silence) = silence {
            " " (badge(Tone::Idle, format!("silenced for {}", roughly(silence.until.since(now)))))
        }
    }
}

/// `3h ago`.
pub fn moment(at: impl Into<Option<Timestamp>>, now: Timestamp) -> Markup {
    let Some(at) = at.into() else { return html! { "–" } };
    let stamp = rfc3339::from_seconds(at.seconds());
    html! { time datetime=(stamp) title=(stamp) { (relative(at, now)) } }
}

pub fn exact(at: Timestamp) -> Markup {
    html! { time { (rfc3339::from_seconds(at.seconds())) } }
}

/// Both how far off it is and its date, since a phone can't hover.
pub fn expiry(not_after: i64, now: Timestamp) -> Markup {
    let at = Timestamp::from_seconds(not_after);
    html! { @if at <= now { "expired " } (relative(at, now)) " " small.date { (exact(at)) } }
}

pub fn cluster_link(name: impl Display) -> Markup {
    html! { a href=(format!("/clusters/{name}")) { (name.to_string()) } }
}

pub fn node_link(cluster: impl Display, node: impl Display, text: impl Display) -> Markup {
    html! { a href=(format!("/clusters/{cluster}/nodes/{node}")) { (text.to_string()) } }
}

/// As the command line names it.
pub fn full_node_link(cluster: impl Display, node: impl Display) -> Markup {
    node_link(&cluster, &node, format!("{cluster}/{node}"))
}

/// The first few, each a link to the clusters that share it.
pub fn labels(cluster: &Cluster, limit: usize) -> Markup {
    let labels = cluster.all_labels();
    let left_out = labels.iter().skip(limit).count();
    html! {
        @for (name, value) in labels.iter().take(limit) {
            @let label = format!("{name}={value}");
            @let alike = View { labels: label.parse().unwrap_or_default(), ..View::default() };
            a.label href=(alike.link("/")) { (label) } " "
        }
        @if left_out > 0 { small { "and " (left_out) " more" } }
    }
}

/// Of an agent that dials out.
pub fn link_state(is_connected: bool) -> Markup {
    if is_connected {
        badge(Tone::Busy, "connected")
    } else {
        badge(Tone::Unknown, "not connected")
    }
}
