//! Reaches agents that dial out, and the clusters behind relays.
//!
//! A link is held by the replica that it landed on, which stores its own address beside it. Every
//! replica keeps a copy of those rows, and asks the holder for the links that it lacks.

mod holding;
mod replicas;
mod table;

use std::{convert::Infallible, sync::Arc, time::Duration};

use async_trait::async_trait;
use notafter_actors::ports::{Job, JobError};
use notafter_model::{
    credentials::{Failure, FailureKind},
    enrolment::ids::EnrolmentId,
    names::{Address, ClusterName},
};
use notafter_transport::{
    tls::TlsDir,
    tunnel::{BoxStream, Destination, Unopened, Wanted},
};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use self::{holding::Held, replicas::Replicas, table::Table};
use crate::store;

/// How long a call waits for an agent that is on its way back, as after a restart of ours.
const WAIT_FOR_A_LINK: Duration = Duration::from_secs(20);
const LOOK_AGAIN: Duration = Duration::from_millis(250);
/// A refusal may be the relay's own fault, so others are asked, up to this many in all.
const RELAYS_ASKED: usize = 3;
/// A cluster's relays take turns of this long, so that calls made together share packets.
const RELAY_TURN: Duration = Duration::from_millis(250);
/// A revocation must reach the holder within five seconds.
const REFRESH: Duration = Duration::from_secs(2);

pub struct Links {
    store: store::links::Links,
    table: watch::Sender<Arc<Table>>,
    held: Held,
    replicas: Replicas,
    started: Instant,
    changed: Notify,
}

/// Which links can carry a connection.
#[derive(Clone, Copy)]
enum Carriers<'a> {
    Own(EnrolmentId),
    RelaysOf(&'a ClusterName),
}

impl Links {
    pub fn new(store: store::links::Links, tls: Arc<TlsDir>) -> Arc<Self> {
        Arc::new(Self {
            store,
            table: watch::Sender::default(),
            held: Held::default(),
            replicas: Replicas::new(tls),
            started: Instant::now(),
            changed: Notify::new(),
        })
    }

    /// `None` if the node is to be dialled.
    pub async fn to_agent(
        &self,
        cluster: &ClusterName,
        address: &Address,
        enrolment: Option<EnrolmentId>,
    ) -> Option<Result<BoxStream, Failure>> {
        let table = self.loaded_table().await;
        if let Some(own) = enrolment.filter(|id| address.is_dial_out() || table.has(*id)) {
            let opened = self.open(Carriers::Own(own), Destination::Itself).await;
            return Some(opened.map_err(|why| self.explain_own(cluster, own, why)));
        }
        self.through_relays(cluster, Destination::Agent(address.clone())).await
    }

    /// `None` if the cluster has no relays, and so is to be dialled.
    pub async fn through_relays(
        &self,
        cluster: &ClusterName,
        destination: Destination,
    ) -> Option<Result<BoxStream, Failure>> {
        if self.loaded_table().await.relays_of(cluster).is_empty() {
            return None;
        }
        let place = match &destination {
            Destination::Agent(address) => address.to_string(),
            Destination::ApiServer | Destination::Itself => "the API server".to_owned(),
        };
        let opened = self.open(Carriers::RelaysOf(cluster), destination).await;
        Some(opened.map_err(|why| match why {
            Unopened::LinkDown => no_relay(),
            Unopened::Refused(why) => {
                Failure::new(FailureKind::Unreachable, &format!("{place}, through a relay: {why}"))
            }
        }))
    }

    /// Until it is loaded, a cluster behind relays would be dialled.
    async fn loaded_table(&self) -> Arc<Table> {
        let _ = self.table.subscribe().wait_for(|table| table.digest.is_some()).await;
        self.table.borrow().clone()
    }

    fn explain_own(&self, cluster: &ClusterName, own: EnrolmentId, why: Unopened) -> Failure {
        let table = self.table.borrow();
        let relays = table.relays_of(cluster);
        let is_another_linked = relays.iter().any(|id| *id != own && table.holder(*id).is_some());
        match why {
            Unopened::Refused(why) => Failure::new(FailureKind::AgentError, &why),
            Unopened::LinkDown if relays.contains(&own) && !is_another_linked => no_relay(),
            Unopened::LinkDown => {
                Failure::new(FailureKind::NotLinked, "its agent dials out, and has no link to us")
            }
        }
    }

    async fn open(
        &self,
        carriers: Carriers<'_>,
        destination: Destination,
    ) -> Result<BoxStream, Unopened> {
        let give_up = Instant::now() + WAIT_FOR_A_LINK;
        let mut changes = self.table.subscribe();
        loop {
            let table = changes.borrow_and_update().clone();
            let mut refusals = Vec::new();
            for carrier in self.in_order(carriers, &table) {
                match self.open_on(carrier, &destination, &table).await {
                    Ok(stream) => return Ok(stream),
                    Err(Unopened::LinkDown) => {}
                    Err(refusal) => refusals.push(refusal),
                }
                if refusals.len() == RELAYS_ASKED || Instant::now() > give_up {
                    break;
                }
            }
            if !refusals.is_empty() || Instant::now() > give_up {
                return Err(refusals.pop().unwrap_or(Unopened::LinkDown));
            }
            let _ = timeout(LOOK_AGAIN * 4, changes.changed()).await;
        }
    }

    fn in_order(&self, carriers: Carriers<'_>, table: &Table) -> Vec<EnrolmentId> {
        match carriers {
            Carriers::Own(own) => vec![own],
            Carriers::RelaysOf(cluster) => {
                in_turn(table.relays_of(cluster), self.started.elapsed())
            }
        }
    }

    async fn open_on(
        &self,
        carrier: EnrolmentId,
        destination: &Destination,
        table: &Table,
    ) -> Result<BoxStream, Unopened> {
        let destination = destination.clone();
        if let Some(link) = self.held.link(carrier) {
            return link.open(&Wanted { destination, through: None }).await;
        }
        let holder = table.holder(carrier).ok_or(Unopened::LinkDown)?;
        let link = self.replicas.link(holder).await.ok_or(Unopened::LinkDown)?;
        link.open(&Wanted { destination, through: Some(carrier) }).await
    }

    async fn refresh(&self) -> Result<(), store::Error> {
        let (began, known) = (Instant::now(), self.table.borrow().digest);
        if let Some((digest, rows)) = self.store.read_unless(known).await? {
            self.table.send_replace(Arc::new(Table::new(digest, rows)));
        }
        let table = self.table.borrow().clone();
        // One that was closed while this replica was taken for dead is cut too, and so made again.
        self.held.cut_unless(began, |enrolment| table.holder(enrolment).is_some());
        self.replicas.keep_only(|address| table.holders.contains(&address));
        Ok(())
    }

    async fn keep_refreshing(&self) -> Infallible {
        loop {
            let began = Instant::now();
            // While the database is away, which others report, the last table goes on serving.
            let _ = self.refresh().await;
            // However many links come and go, reading them takes a small share of the time.
            sleep((began.elapsed() * 4).clamp(LOOK_AGAIN, REFRESH)).await;
            let _ = timeout(REFRESH - LOOK_AGAIN, self.changed.notified()).await;
        }
    }
}

/// Each turn's order is drawn by lot, with no regard to which replica holds a link. Otherwise retries,
/// which come after whole minutes, could all fall to one relay that takes calls and then stalls.
fn in_turn(relays: &[EnrolmentId], uptime: Duration) -> Vec<EnrolmentId> {
    let turn = uptime.div_duration_f64(RELAY_TURN) as u64;
    let mut order = relays.to_vec();
    fastrand::Rng::with_seed(turn).shuffle(&mut order);
    order
}

fn no_relay() -> Failure {
    Failure::new(FailureKind::NoRelay, "none of the cluster's relays has a link to us")
}

#[async_trait]
impl Job for Links {
    async fn run(&self) -> Result<(), JobError> {
        let (never, _) = tokio::join!(self.keep_refreshing(), self.let_go_of_abandoned());
        match never {}
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn calls_made_together_share_a_relay_and_retries_reach_every_one() {
        for count in 2..=4 {
            let relays: Vec<_> = (0..count).map(|number| EnrolmentId([number; 16])).collect();
            let mut chosen = HashSet::new();
            for minute in 0..30 {
                let uptime = Duration::from_mins(minute);
                let order = in_turn(&relays, uptime);
                assert_eq!(order, in_turn(&relays, uptime + RELAY_TURN / 2));
                chosen.insert(order[0]);
            }
            assert_eq!(chosen.len(), relays.len());
        }
    }
}
