//! The routes of the metrics port. Until the first load is done, all but `/healthz` answer 503.

use std::sync::{Arc, OnceLock};

use axum::{
    Router,
    extract::{Query, Request, State},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use tower::ServiceExt;

use crate::metrics::{Detail, Exporter};

const LOADING: (StatusCode, &str) =
    (StatusCode::SERVICE_UNAVAILABLE, "the fleet has not been loaded from the database yet\n");

#[derive(Default)]
pub struct Site {
    loaded: OnceLock<(Exporter, Router)>,
}

impl Site {
    pub fn open(&self, exporter: Exporter, pages: Option<Router>) {
        let _ = self.loaded.set((exporter, pages.unwrap_or_default()));
    }

    pub fn router(self: &Arc<Self>) -> Router {
        let routes = Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics));
        routes.fallback(page).with_state(self.clone())
    }
}

/// No extra has a say in this: certificates are watched whatever becomes of those.
async fn ready(State(site): State<Arc<Site>>) -> (StatusCode, &'static str) {
    if site.loaded.get().is_some() { (StatusCode::OK, "ok\n") } else { LOADING }
}

#[derive(Deserialize)]
struct ScrapeQuery {
    #[serde(default)]
    detail: Detail,
}

async fn metrics(
    State(site): State<Arc<Site>>,
    Query(query): Query<ScrapeQuery>,
    headers: HeaderMap,
) -> Response {
    match site.loaded.get() {
        Some((exporter, _)) => exporter.scrape(query.detail, &headers).await,
        None => LOADING.into_response(),
    }
}

async fn page(State(site): State<Arc<Site>>, request: Request) -> Response {
    match site.loaded.get() {
        Some((_, pages)) => pages.clone().oneshot(request).await.into_response(),
        None => LOADING.into_response(),
    }
}
