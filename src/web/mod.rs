//! The read-only fleet page. Every replica shows the whole fleet.
//!
//! `survey` gathers the verdicts, `parts` prints them, and `pages` has a file for each address.

mod failure;
mod pages;
mod parts;
mod survey;
mod turns;
mod view;

use std::sync::Arc;

use axum::{
    Router,
    middleware::{from_fn_with_state, map_response},
    response::Response,
    routing::get,
};
use http::{HeaderValue, header};
use maud::Markup;
use notafter_model::fleet::Policy;
use notafter_transport::tls::TlsDir;

use self::{failure::Failure, parts::frame::Frame, turns::Turns};
use crate::store::Store;

/// Our own script and style, and nothing from elsewhere.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const ASSETS: [(&str, &str, &str); 3] = [
    ("/style.css", "text/css", include_str!("style.css")),
    ("/live.js", "text/javascript", include_str!("live.js")),
    ("/icon.svg", "image/svg+xml", include_str!("icon.svg")),
];

struct Site {
    store: Store,
    tls: Arc<TlsDir>,
    policy: Policy,
    turns: Turns,
}

type Page = Result<Frame, Failure>;

impl Site {
    fn page(&self, title: impl ToString, content: Markup) -> Frame {
        Frame { is_monitoring_off: !self.policy.monitoring, ..Frame::new(title, content) }
    }
}

pub fn router(store: Store, tls: Arc<TlsDir>, policy: Policy) -> Router {
    let site = Arc::new(Site { store, tls, policy, turns: Turns::new() });
    let mut router = Router::new().route("/", get(pages::fleet::page));
    for (path, page) in [
        ("/problems", get(pages::problems::page)),
        ("/nodes", get(pages::nodes::page)),
        ("/certificates", get(pages::certificates::page)),
        ("/activity", get(pages::activity::page)),
        ("/search", get(pages::search::page)),
        ("/clusters", get(pages::clusters::page)),
        ("/clusters/{cluster}", get(pages::cluster::page)),
        ("/clusters/{cluster}/nodes/{node}", get(pages::node::page)),
    ] {
        router = router.route(path, page.clone()).route(&format!("{path}/"), page);
    }
    // What follows needs no database, and so no turn.
    router = router.route_layer(from_fn_with_state(site.clone(), turns::take));
    for (path, content_type, content) in ASSETS {
        router = router.route(path, get(([(header::CONTENT_TYPE, content_type)], content)));
    }
    router
        .route("/runbook", get(pages::runbook::page))
        .fallback(async || Failure::not_found("There is no such page."))
        .layer(map_response(harden))
        .with_state(site)
}

async fn harden(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
