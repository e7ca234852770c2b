//! Events of the ledger.

use maud::{Markup, html};
use notafter_model::{
    ledger, text,
    time::{Timestamp, rfc3339},
};
use notafter_proto::AuditEvent;

use super::{
    lists::table,
    marks::{self, moment},
};

/// `rest` is the command that lists them all.
pub fn section(events: &[AuditEvent], rest: &str, now: Timestamp) -> Markup {
    let row = |event: &AuditEvent| {
        [
            moment(rfc3339::parse(&event.time), now),
            html! { span.word { (event.kind) } " " small { (event.outcome) } },
            html! { @if !event.node.is_empty() { (marks::node_link(&event.cluster, &event.node, &event.node)) } },
            html! { span.word { (event.actor) } },
            html! { (text::clean(&ledger::summary(&event.details))) },
        ]
    };
    html! {
        section #events {
            h2 { "Recent events" }
            (table("Events", ["When", "Event", "Node", "Actor", "Details"], events.iter().map(row)))
            p.quiet { "The whole ledger: " code { (rest) } }
        }
    }
}
