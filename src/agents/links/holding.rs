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
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use super::{Links, REFRESH};
use crate::store::{
    self,
    links::{Claim, Opened, Retry},
};

/// About 800 MiB of connections. A larger fleet needs relays, or more replicas.
const MAX_LINKS: u64 = 16_384;
/// After a restart every agent links at once, while inspections keep the replica busy. Stored one at
/// a time, thousands of links would take minutes.
const OFFERS_AT_ONCE: usize = 128;
/// An agent waits twice this for its answer. One that gave up may have linked to another replica,
/// and storing its old offer would cut that link.
const STALE_OFFER: Duration = Duration::from_secs(5);
/// By then every replica knows of a new link.
const SETTLED: Duration = REFRESH.saturating_add(Duration::from_millis(500));

/// An agent that has no link after this is inspected, so that its loss shows before its next poll.
const COMING_BACK: Duration = Duration::from_secs(10);

const NOT_ENROLLED: &str =
    "this key is not that of an enrolled node which dials out, or the node is being changed";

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
    fn room(&self) -> usize {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        (MAX_LINKS.min(files / 2) as usize).saturating_sub(self.0.lock().len())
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
        let (offers, waiting) = mpsc::channel(OFFERS_AT_ONCE);
        tokio::spawn(self.clone().keep_taking(waiting));
        let lending = self.clone();
        LinkHost {
            take: Arc::new(move |offer| {
                let offers = offers.clone();
                async move { drop(offers.send((Instant::now(), offer)).await) }.boxed()
            }),
            lend: Arc::new(move |Wanted { destination, through }| {
                let link = through.and_then(|enrolment| lending.held.link(enrolment));
                let wanted = Wanted { destination, through: None };
                async move { link.ok_or(Unopened::LinkDown)?.open(&wanted).await }.boxed()
            }),
        }
    }

    async fn keep_taking(self: Arc<Self>, mut waiting: mpsc::Receiver<(Instant, Offer)>) {
        let mut arrived = Vec::new();
        while waiting.recv_many(&mut arrived, OFFERS_AT_ONCE).await > 0 {
            let (mut offers, room) = (Vec::new(), self.held.room());
            for (offered_at, offer) in arrived.drain(..) {
                if offered_at.elapsed() > STALE_OFFER {
                    refuse(offer, "the controller's database is slow");
                } else if offers.len() == room {
                    refuse(offer, "this replica holds as many links as it can");
                } else {
                    offers.push(offer);
                }
            }
            if !offers.is_empty() {
                self.take(offers).await;
            }
        }
    }

    async fn take(self: &Arc<Self>, offers: Vec<Offer>) {
        let claim_of =
            |offer: &Offer| Claim { key: offer.key, relays: offer.relays, holder: offer.here };
        let claims: Vec<_> = offers.iter().map(claim_of).collect();
        let stored = match self.store.open(&claims).await {
            Ok(stored) => stored,
            Err(error) => {
                tracing::warn!(%error, count = offers.len(), "cannot store agents' links");
                for offer in offers {
                    refuse(offer, "the controller cannot use its database");
                }
                return;
            }
        };
        let mut taken = Vec::new();
        for (offer, opened) in offers.into_iter().zip(stored) {
            let Some(opened) = opened else {
                refuse(offer, NOT_ENROLLED);
                continue;
            };
            taken.push(opened.clone());
            tokio::spawn(self.clone().hold(offer, opened));
        }
        tokio::spawn(self.clone().retry_once_settled(taken));
    }

    async fn hold(self: Arc<Self>, offer: Offer, opened: Opened) {
        if let Ok(Ok(link)) = timeout(SETTLED, offer.accept()).await {
            self.held.insert(opened.enrolment, link.clone());
            self.changed.notify_one();
            link.ended().await;
            self.held.forget_if_ended(opened.enrolment);
        }
        self.let_go(opened).await;
    }

    /// What failed for want of these links should not wait out its backoff.
    async fn retry_once_settled(self: Arc<Self>, mut taken: Vec<Opened>) {
        sleep(SETTLED).await;
        taken.retain(|opened| self.held.link(opened.enrolment).is_some());
        if !taken.is_empty() {
            let _ = self.store.retry(&taken, Retry::WhatItCanReach).await;
        }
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
    let _ = store.retry(&closed, Retry::Itself).await;
}

fn refuse(offer: Offer, why: &str) {
    tokio::spawn(timeout(SETTLED, offer.refuse(why.to_owned())));
}
