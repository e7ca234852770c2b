//! Nodes by the week of their first expiry, with the warning window marked.

use std::collections::BTreeMap;

use maud::{Markup, html};
use notafter_model::health::tally::{WEEKS, Week};

const HEIGHT: f64 = 96.0;
const TOP: f64 = 22.0;
/// One bar for the past, then the weeks.
const BAR: f64 = 100.0 / (WEEKS + 1) as f64;

/// Widths are percentages, so it fits any screen while its text keeps its size.
pub fn chart(weeks: &BTreeMap<i32, Week>, warning_days: u32) -> Markup {
    let tallest = weeks.values().map(|week| week.seen + week.unseen).max().unwrap_or(1) as f64;
    // Logarithmic, so that one node next week shows beside thousands next year.
    let height = |nodes: u64| HEIGHT * (nodes as f64).ln_1p() / tallest.ln_1p();
    let x = |week: f64| format!("{:.2}%", (week + 1.0) * BAR);
    let window = (f64::from(warning_days) / 7.0).min(WEEKS.into());
    html! {
        svg.timeline role="img" width="100%" height=(TOP + HEIGHT + 22.0) aria-label="Nodes by the week of their first expiry" {
            rect.window x=(x(0.0)) y="0" width=(x(window - 1.0)) height=(TOP + HEIGHT) {}
            text x=(x(0.2)) y="14" { "warning window: " (warning_days) " days" }
            @for (&number, week) in weeks {
                @let (total, class) = (week.seen + week.unseen, if number < 0 { "critical" } else if f64::from(number) < window { "warning" } else { "later" });
                @let (all, unseen) = (height(total), height(total) * week.unseen as f64 / total as f64);
                g {
                    title {
                        (total) " " @match number { -1 => "expired", 0 => "within a week", _ => { "in " (number) " weeks" @if number == WEEKS - 1 { " or later" } } }
                        @if week.unseen > 0 { ", " (week.unseen) " of them not seen now" }
                    }
                    @for (class, top, height) in [(class, all, all - unseen), ("unseen", unseen, unseen)] {
                        @if height > 0.0 {
                            rect class=(class) x=(x(number.into())) width=(x(-0.2)) y=(format!("{:.1}", TOP + HEIGHT - top)) height=(format!("{height:.1}")) {}
                        }
                    }
                }
            }
            line x1="0" x2="100%" y1=(TOP + HEIGHT) y2=(TOP + HEIGHT) {}
            @for (week, label, anchor) in [(0.0, "now", "start"), (13.0, "3 months", "middle"), (26.0, "6 months", "middle"), (39.0, "9 months", "middle"), (53.0, "1 year+", "end")] {
                text x=(x(week)) y=(TOP + HEIGHT + 16.0) text-anchor=(anchor) { (label) }
            }
        }
        p.quiet { "Each bar is a week, on a log scale; the one left of “now” has expired. A hollow bar is nodes that can't be seen now, at their last known date." }
    }
}
