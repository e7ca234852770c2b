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

use super::{Failure, Site, view::View};

const MAX_PAGES_AT_ONCE: usize = 3;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(2);
/// All who are turned away in this time share one look at the database.
const REFUSAL_HOLDS: Duration = Duration::from_secs(1);

pub struct Turns {
    free: Semaphore,
    /// One fewer, so that pages which read many nodes always leave a turn to the first page.
    free_to_others: Semaphore,
    last_refusal: Mutex<Option<(Instant, Failure)>>,
}

impl Turns {
    pub fn new() -> Self {
        Self {
            free: Semaphore::new(MAX_PAGES_AT_ONCE),
            free_to_others: Semaphore::new(MAX_PAGES_AT_ONCE - 1),
            last_refusal: Mutex::default(),
        }
    }
}

pub async fn take(
    State(site): State<Arc<Site>>,
    view: Result<View, Failure>,
    request: Request,
    next: Next,
) -> Response {
    // A page about one cluster may read all of its nodes.
    let is_first_page =
        request.uri().path() == "/" && view.is_ok_and(|view| view.cluster.is_none());
    let turn = async {
        let share =
            if is_first_page { None } else { Some(site.turns.free_to_others.acquire().await) };
        (share, site.turns.free.acquire().await)
    };
    match timeout(QUEUE_TIMEOUT, turn).await {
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
