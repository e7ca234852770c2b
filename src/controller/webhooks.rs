//! Wires up the admission webhooks, beside a controller or in a process of their own.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use axum::{Router, middleware, response::Response, routing::get};
use http::{HeaderValue, StatusCode, header};
use notafter_actors::ports::Job;
use notafter_transport::{
    serve::{self, Listener},
    tls::TlsDir,
};
use tokio_util::sync::CancellationToken;

use super::METRICS_CONNECTIONS;
use crate::{
    config::{Listeners, Webhook},
    extras::{self, apiserver_audit_logs::Caches},
    kubernetes::{self, management::Management},
    metrics,
};

const CONNECTIONS: usize = 128;
/// Calls go on arriving until every API server has heard that a pod is ending.
const DRAIN: Duration = Duration::from_secs(10);

pub fn bind(webhook: &Webhook) -> anyhow::Result<Listener> {
    let tls = TlsDir::serving(&webhook.tls_dir)?;
    Listener::bind("webhook.listen", webhook.listen, Some(tls), CONNECTIONS)
}

pub async fn caches(audit_logs: bool) -> anyhow::Result<Option<Arc<Caches>>> {
    if !audit_logs {
        return Ok(None);
    }
    Ok(Some(Caches::new(Management::connect("audit log persistence").await?.client)))
}

/// Never ends, but by a bug.
pub async fn keep_filled(caches: Option<&Caches>) -> anyhow::Error {
    match caches {
        Some(caches) => drop(caches.run().await),
        None => std::future::pending().await,
    }
    anyhow::anyhow!("the watches ended; this is a bug, so please report it")
}

pub async fn run(listeners: &Listeners, audit_logs: bool) -> anyhow::Result<()> {
    let stop = serve::stop_signal()?;
    let webhook = listeners.webhook.as_ref().context("the webhooks need webhook.tlsDir")?;
    let recorder = metrics::install()?;
    kubernetes::register_metrics();
    let caches = caches(audit_logs).await?;
    let draining = CancellationToken::new();

    let admission = closing_when(draining.clone(), extras::webhooks(caches.clone()));
    tokio::spawn(bind(webhook)?.serve(admission));
    let scrape = move || std::future::ready(metrics::of_process(&recorder));
    let probes = probes(caches.clone(), draining.clone()).route("/metrics", get(scrape));
    let listener = Listener::bind("metrics.listen", listeners.metrics, None, METRICS_CONNECTIONS)?;
    tokio::spawn(listener.serve(probes));

    let drain = async {
        stop.await;
        draining.cancel();
        tracing::info!(after = ?DRAIN, "stopping");
        tokio::time::sleep(DRAIN).await;
    };
    tokio::select! {
        () = drain => Ok(()),
        ended = keep_filled(caches.as_deref()) => Err(ended),
    }
}

fn probes(caches: Option<Arc<Caches>>, draining: CancellationToken) -> Router {
    let ready = move || async move {
        if draining.is_cancelled() {
            (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
        } else if caches.is_some_and(|caches| !caches.is_ready()) {
            (StatusCode::SERVICE_UNAVAILABLE, "the configuration has not been read; see the log\n")
        } else {
            (StatusCode::OK, "ok\n")
        }
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready))
}

/// An API server keeps using a connection that it has, whatever the Service says.
fn closing_when(draining: CancellationToken, routes: Router) -> Router {
    routes.layer(middleware::map_response(move |mut response: Response| {
        if draining.is_cancelled() {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        std::future::ready(response)
    }))
}
