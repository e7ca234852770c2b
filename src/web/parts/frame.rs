//! What is around every page's content.

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use notafter_transport::clock;

use super::marks::exact;
use crate::web::view::View;

const PLACES: [(&str, &str); 5] = [
    ("/", "Fleet"),
    ("/problems", "Problems"),
    ("/nodes", "Nodes"),
    ("/certificates", "Certificates"),
    ("/activity", "Activity"),
];
/// Without the script, the browser loads the whole page again.
const RELOAD_SECONDS: u32 = 30;

pub struct Frame {
    pub title: String,
    pub content: Markup,
    /// Its labels and its search are kept in the header.
    pub view: View,
    pub is_monitoring_off: bool,
    /// False for a page that shows nothing of the fleet.
    pub is_live: bool,
}

impl Frame {
    pub fn new(title: impl ToString, content: Markup) -> Self {
        let (title, view) = (title.to_string(), View::default());
        Self { title, content, view, is_monitoring_off: false, is_live: true }
    }

    pub fn of(self, view: &View) -> Self {
        Self { view: view.clone(), ..self }
    }

    fn head(&self) -> Markup {
        html! {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (self.title) " · notafter" }
            link rel="stylesheet" href="/style.css";
            link rel="icon" href="/icon.svg";
            @if self.is_live {
                script src="/live.js" defer {}
                noscript { meta http-equiv="refresh" content=(RELOAD_SECONDS); }
            }
        }
    }

    fn header(&self) -> Markup {
        const HINT: &str = "Cluster, node or address";
        let labelled = View { cluster: None, ..self.view.scope() };
        html! {
            a.brand href="/" { "notafter" }
            nav aria-label="Pages" {
                @for (path, name) in PLACES { a href=(labelled.link(path)) { (name) } }
                a href="/runbook" { "Runbook" }
            }
            form role="search" action="/search" {
                input type="search" name="q" value=[&self.view.search] aria-label=(HINT) placeholder=(HINT);
                button { "Search" }
            }
        }
    }
}

impl IntoResponse for Frame {
    fn into_response(self) -> Response {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head { (self.head()) }
                body {
                    a.skip href="#content" { "Skip to the content" }
                    header { (self.header()) }
                    @if self.is_live {
                        p #lost role="alert" hidden {}
                        p #age {
                            "As of " (exact(clock::now())) ". It reloads every " (RELOAD_SECONDS) " seconds."
                        }
                    }
                    main #content {
                        @if self.is_monitoring_off {
                            p.notice { "Monitoring is off: nothing is polled, and what is shown goes stale." }
                        }
                        (self.content)
                    }
                }
            }
        };
        Html(page.into_string()).into_response()
    }
}
