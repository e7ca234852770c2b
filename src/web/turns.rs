//! The pages need no identity, so they may use only part of the database's pool.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use tokio::{
    sync::{Mutex, Semaphore},
    time::{Instant, timeout},
};

use super::{Failure, Site};

const MAX_PAGES_AT_ONCE: usize = 3;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(2);
/// All who are turned away in this time share one look at the database.
const REFUSAL_HOLDS: Duration = Duration::from_secs(1);

pub struct Turns {
    free: Semaphore,
    last_refusal: Mutex<Option<(Instant, Failure)>>,
}

impl Turns {
    pub fn new() -> Self {
        Self { free: Semaphore::new(MAX_PAGES_AT_ONCE), last_refusal: Mutex::default() }
    }
}

pub async fn take(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    match timeout(QUEUE_TIMEOUT, site.turns.free.acquire()).await {
        Ok(_turn) => next.run(request).await,
        Err(_) => refusal(&site).await.into_response(),
    }
}

/// The turns are all taken, too, when those who hold them wait for a database that is gone.
async fn refusal(site: &Site) -> Failure {
    let mut last = site.turns.last_refusal.lock().await;
    if let Some((_, failure)) = last.as_ref().filter(|(at, _)| at.elapsed() < REFUSAL_HOLDS) {
        return failure.clone();
    }
    let failure = match site.store.queries.probe().await {
        Ok(()) => Failure::unavailable("Too many pages are being made at once. Try again."),
        Err(error) => error.into(),
    };
    *last = Some((Instant::now(), failure.clone()));
    failure
}
