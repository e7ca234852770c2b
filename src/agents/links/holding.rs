//! The links that landed on this replica: taking them, lending them to other replicas, losing them.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use futures::FutureExt;
use notafter_model::enrolment::ids::EnrolmentId;
use notafter_transport::{
    serve::LinkHost,
    tunnel::{Link, Unopened, Wanted, greeting::Offer},
};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::time::{Instant, sleep, timeout};

use super::{Links, REFRESH};
use crate::store::{
    self,
    links::{Opened, Retry},
};

/// About 800 MiB of connections. A larger fleet needs relays, or more replicas.
const MAX_LINKS: u64 = 16_384;
/// By then every replica knows of a new link.
const SETTLED: Duration = REFRESH.saturating_add(Duration::from_millis(500));

/// An agent that has no link after this is inspected, so that its loss shows before its next poll.
const COMING_BACK: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Held(Mutex<HashMap<EnrolmentId, (Instant, Link)>>);

impl Held {
    pub fn link(&self, enrolment: EnrolmentId) -> Option<Link> {
        let held = self.0.lock();
        held.get(&enrolment).map(|(_, link)| link.clone()).filter(|link| !link.has_ended())
    }

    /// Spares those made after `read_at`, which that reading could not know of.
    pub fn cut_unless(&self, read_at: Instant, is_in_force: impl Fn(EnrolmentId) -> bool) {
        for (enrolment, (since, link)) in self.0.lock().iter() {
            if *since < read_at && !is_in_force(*enrolment) {
                link.cut();
            }
        }
    }

    /// Half of the open files stay for everything else.
    fn is_full(&self) -> bool {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        self.0.lock().len() as u64 >= MAX_LINKS.min(files / 2)
    }

    fn insert(&self, enrolment: EnrolmentId, link: Link) {
        if let Some((_, older)) = self.0.lock().insert(enrolment, (Instant::now(), link)) {
            older.cut();
        }
    }

    fn forget_if_ended(&self, enrolment: EnrolmentId) {
        let mut held = self.0.lock();
        if held.get(&enrolment).is_some_and(|(_, link)| link.has_ended()) {
            held.remove(&enrolment);
        }
    }
}

impl Links {
    pub fn host(self: &Arc<Self>) -> LinkHost {
        let (taking, lending) = (self.clone(), self.clone());
        LinkHost {
            take: Arc::new(move |offer| taking.clone().take(offer).boxed()),
            lend: Arc::new(move |Wanted { destination, through }| {
                let link = through.and_then(|enrolment| lending.held.link(enrolment));
                let wanted = Wanted { destination, through: None };
                async move { link.ok_or(Unopened::LinkDown)?.open(&wanted).await }.boxed()
            }),
        }
    }

    async fn take(self: Arc<Self>, offer: Offer) {
        if self.held.is_full() {
            return offer.refuse("this replica holds as many links as it can".into()).await;
        }
        let opened = match self.store.open(offer.key, offer.relays, offer.here).await {
            Ok(Some(opened)) => opened,
            Ok(None) => {
                let why = "this key is not that of an enrolled node which dials out";
                return offer.refuse(why.into()).await;
            }
            Err(error) => {
                tracing::warn!(%error, "cannot store an agent's link");
                return offer.refuse("the controller cannot use its database".into()).await;
            }
        };
        // In a task of its own, so that it gives up its place among the callers with no identity.
        tokio::spawn(async move {
            if let Ok(Ok(link)) = timeout(SETTLED, offer.accept()).await {
                self.hold(&opened, link).await;
            }
            self.let_go(opened).await;
        });
    }

    async fn hold(&self, opened: &Opened, link: Link) {
        self.held.insert(opened.enrolment, link.clone());
        self.changed.notify_one();
        if timeout(SETTLED, link.ended()).await.is_err() {
            // What failed for want of this link should not wait out its backoff.
            let _ = self.store.retry(opened, Retry::WhatItCanReach).await;
            link.ended().await;
        }
        self.held.forget_if_ended(opened.enrolment);
    }

    /// If either write fails, the row names a holder that refuses, and the next poll shows the loss.
    async fn let_go(&self, opened: Opened) {
        if let Ok(true) = self.store.close(&opened).await {
            self.changed.notify_one();
            inspect_unless_back(self.store.clone(), vec![opened]).await;
        }
    }

    /// Does for the links of replicas that have died what `let_go` does for ours.
    pub(super) async fn let_go_of_abandoned(&self) -> Infallible {
        loop {
            sleep(REFRESH).await;
            if self.table.borrow().holders.is_empty() {
                continue;
            }
            let closed = self.store.close_abandoned().await.unwrap_or_default();
            if !closed.is_empty() {
                self.changed.notify_one();
                tokio::spawn(inspect_unless_back(self.store.clone(), closed));
            }
        }
    }
}

async fn inspect_unless_back(store: store::links::Links, closed: Vec<Opened>) {
    sleep(COMING_BACK).await;
    for link in closed {
        let _ = store.retry(&link, Retry::Itself).await;
    }
}
