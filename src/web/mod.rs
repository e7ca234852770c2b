//! The read-only fleet page. Every replica shows the whole fleet.

mod cluster;
mod fleet;
mod node;
mod parts;
mod search;
mod timeline;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderValue, StatusCode, header};
use maud::{Markup, html};
use notafter_model::fleet::{Policy, names::InvalidName};
use notafter_transport::tls::TlsDir;
use tokio::sync::Semaphore;

use crate::store::{self, Store};

/// No scripts at all, and nothing from elsewhere.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
/// The pages need no identity, so they may use only part of the database's pool.
const MAX_PAGES_AT_ONCE: usize = 3;
const QUEUE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(2);

struct Site {
    store: Store,
    tls: Arc<TlsDir>,
    policy: Policy,
}

struct Failure(StatusCode, String);

type Page = Result<Html, Failure>;

struct Html(Markup);

pub fn router(store: Store, tls: Arc<TlsDir>, policy: Policy) -> Router {
    Router::new()
        .route("/", get(fleet::overview))
        .route("/search", get(search::page))
        .route("/clusters/{cluster}", get(cluster::page))
        .route("/clusters/{cluster}/nodes/{node}", get(node::page))
        .route_layer(middleware::from_fn_with_state(
            Arc::new(Semaphore::new(MAX_PAGES_AT_ONCE)),
            take_turns,
        ))
        .route("/style.css", get(([(header::CONTENT_TYPE, "text/css")], include_str!("style.css"))))
        .route(
            "/icon.svg",
            get(([(header::CONTENT_TYPE, "image/svg+xml")], include_str!("icon.svg"))),
        )
        .fallback(async || Failure(StatusCode::NOT_FOUND, "There is no such page.".into()))
        .layer(middleware::map_response(harden))
        .with_state(Arc::new(Site { store, tls, policy }))
}

async fn take_turns(State(turns): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    match tokio::time::timeout(QUEUE_TIMEOUT, turns.acquire()).await {
        Ok(_turn) => next.run(request).await,
        Err(_) => Failure(
            StatusCode::SERVICE_UNAVAILABLE,
            "Too many pages are being made at once. Try again.".into(),
        )
        .into_response(),
    }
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

impl IntoResponse for Html {
    fn into_response(self) -> Response {
        axum::response::Html(self.0.into_string()).into_response()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let title =
            if self.0 == StatusCode::NOT_FOUND { "Not found" } else { "The fleet can't be seen" };
        (self.0, parts::page(title, "", html! { h1 { (title) } p.notice { (self.1) } }))
            .into_response()
    }
}

impl From<store::Error> for Failure {
    fn from(error: store::Error) -> Self {
        let status = if matches!(error, store::Error::NotFound(_)) {
            StatusCode::NOT_FOUND
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        };
        Self(status, error.to_string())
    }
}

impl From<InvalidName> for Failure {
    fn from(error: InvalidName) -> Self {
        Self(StatusCode::NOT_FOUND, error.to_string())
    }
}
