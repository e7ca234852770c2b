//! Nodes by the week of their next expiry, with the warning window marked.

use std::collections::BTreeMap;

use maud::{Markup, html};
use notafter_model::health::tally::{Urgency, WEEKS, Week};

use super::marks::count;

const HEIGHT: f64 = 90.0;
const AXIS_HEIGHT: f64 = 22.0;
/// One bar for the past, then the weeks.
const BAR_PERCENT: f64 = 100.0 / (WEEKS + 1) as f64;
const TICKS: [(f64, &str, &str); 5] = [
    (0.0, "now", "start"),
    (13.0, "3 months", "middle"),
    (26.0, "6 months", "middle"),
    (39.0, "9 months", "middle"),
    (53.0, "1 year+", "end"),
];

/// Widths are percentages, so it fits any screen while its text keeps its size.
pub fn chart(weeks: &BTreeMap<i32, Week>, warning_days: u32) -> Markup {
    let weight_of = |week: &Week| week.counts().map(|(_, nodes)| weight(nodes)).sum();
    let tallest = weeks.values().map(weight_of).fold(0.0, f64::max);
    let window = (f64::from(warning_days) / 7.0).min(WEEKS.into());
    html! {
        svg.timeline role="img" width="100%" height=(HEIGHT + AXIS_HEIGHT) aria-label="Nodes by the week of their next expiry" {
            rect.window x=(left(0.0)) y="0" width=(width(window)) height=(HEIGHT) {}
            @for (number, week) in weeks { (bar(*number, week, tallest)) }
            line x1="0" x2="100%" y1=(HEIGHT) y2=(HEIGHT) {}
            @for (week, label, anchor) in TICKS {
                text x=(left(week)) y=(HEIGHT + 16.0) text-anchor=(anchor) { (label) }
            }
        }
        ul.legend {
            @for &urgency in Urgency::ALL { li { span.swatch.(urgency) {} (meaning(urgency)) } }
            li { span.swatch.window {} "warning window: " (warning_days) " days" }
            li { "A bar is a week's nodes, on a log scale." }
        }
    }
}

/// Logarithmic, so that one critical node shows beside thousands of healthy ones.
fn weight(nodes: u64) -> f64 {
    (nodes as f64).ln_1p()
}

fn bar(number: i32, week: &Week, tallest: f64) -> Markup {
    let mut top = HEIGHT;
    let parts = week.counts().map(|(urgency, nodes)| {
        let height = HEIGHT * weight(nodes) / tallest;
        top -= height;
        (urgency, nodes, top, height)
    });
    let when = match number {
        -1 => "expired".into(),
        0 => "within a week".into(),
        _ if number == WEEKS - 1 => "in a year or later".into(),
        _ => format!("in {}", count(number.unsigned_abs().into(), "week")),
    };
    html! {
        @for (urgency, nodes, top, height) in parts {
            rect class=(urgency) x=(left(number.into())) width=(width(0.8)) y=(format!("{top:.1}")) height=(format!("{height:.1}")) {
                title { (count(nodes, "node")) " " (when) ": " (meaning(urgency)) }
            }
        }
    }
}

fn left(week: f64) -> String {
    width(week + 1.0)
}

fn width(weeks: f64) -> String {
    format!("{:.2}%", weeks * BAR_PERCENT)
}

fn meaning(urgency: Urgency) -> &'static str {
    match urgency {
        Urgency::Critical => "critical",
        Urgency::Warning => "expiring",
        Urgency::Unseen => "as last seen",
        Urgency::Calm => "not due",
    }
}
