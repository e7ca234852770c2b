//! The routes of the metrics port. Until the first load is done, all but `/healthz` answer 503.

use std::sync::{Arc, OnceLock};

use axum::{
    Router,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, StatusCode};
use tower::ServiceExt;

use crate::{audit_logs::Caches, exporter::Exporter};

const LOADING: (StatusCode, &str) =
    (StatusCode::SERVICE_UNAVAILABLE, "the fleet has not been loaded from the database yet\n");

pub struct Site {
    loaded: OnceLock<(Exporter, Router)>,
    audit: Option<Arc<Caches>>,
}

impl Site {
    pub fn new(audit: Option<Arc<Caches>>) -> Self {
        Self { loaded: OnceLock::new(), audit }
    }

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

async fn ready(State(site): State<Arc<Site>>) -> (StatusCode, &'static str) {
    if site.loaded.get().is_none() {
        LOADING
    } else if site.audit.as_ref().is_some_and(|caches| !caches.is_ready()) {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "audit log persistence has not read its configuration yet; see the log\n",
        )
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn metrics(State(site): State<Arc<Site>>, headers: HeaderMap) -> Response {
    match site.loaded.get() {
        Some((exporter, _)) => exporter.scrape(&headers).await,
        None => LOADING.into_response(),
    }
}

async fn page(State(site): State<Arc<Site>>, request: Request) -> Response {
    match site.loaded.get() {
        Some((_, pages)) => pages.clone().oneshot(request).await.into_response(),
        None => LOADING.into_response(),
    }
}
