//! Connects to a node's agent, and accepts only whom the node's standing allows.

use std::{collections::HashMap, sync::Arc, time::Duration};

use notafter_model::{
    credentials::{Failure, FailureKind},
    enrolment::{Standing, ids::EnrolmentId},
    fleet::names::{Address, ClusterName, NodeName},
};
use notafter_transport::{
    channel::{self, CallError, Channel},
    identity::{Identity, IdentityRole},
    tls::TlsDir,
    tunnel::BoxStream,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::links::Links;
use crate::store::enrolment::Enrolments;

/// However many nodes show an issuer that we don't know, the database is asked only this often.
const REFRESH_SPACING: Duration = Duration::from_secs(1);
const STANDING_POLL: Duration = Duration::from_secs(2);

pub struct Dialler {
    tls: Arc<TlsDir>,
    store: Enrolments,
    links: Arc<Links>,
    refreshed_at: tokio::sync::Mutex<Option<Instant>>,
    /// Of the nodes that operations have called, which must go on while the database is away.
    last_known: Mutex<HashMap<(ClusterName, NodeName), Standing>>,
}

fn refused(detail: &str) -> CallError {
    CallError::Other(Failure::new(FailureKind::Identity, detail))
}

fn node_revoked() -> CallError {
    refused("this node was revoked")
}

impl Dialler {
    pub fn new(tls: Arc<TlsDir>, store: Enrolments, links: Arc<Links>) -> Self {
        Self { tls, store, links, refreshed_at: Default::default(), last_known: Mutex::default() }
    }

    pub async fn connect(
        &self,
        cluster: &ClusterName,
        address: &Address,
        standing: Standing,
        role: &IdentityRole,
    ) -> Result<Channel, CallError> {
        let enrolment = match standing {
            Standing::Revoked { .. } => return Err(node_revoked()),
            Standing::HandIssued => {
                let config = self.tls.refreshed().await.client.clone();
                let stream = self.stream_to(cluster, address, None).await?;
                return Channel::over(stream, config, address, role).await;
            }
            Standing::Enrolled { id, .. } => id,
        };
        let attempt = || self.connect_to_enrolled(cluster, address, enrolment, role);
        let channel = match attempt().await {
            // Another replica may have made its signer a moment ago.
            Err(CallError::UnknownIssuer(_)) if self.refresh_signers().await => attempt().await,
            first => first,
        }?;
        if !channel.peer.is(&IdentityRole::Enrolled(enrolment)) {
            let detail = format!("the agent at {address} enrolled as another node");
            return Err(CallError::Other(Failure::new(FailureKind::WrongNode, &detail)));
        }
        Ok(channel)
    }

    /// Whichever way it goes, TLS then runs from here to the node.
    async fn stream_to(
        &self,
        cluster: &ClusterName,
        address: &Address,
        enrolment: Option<EnrolmentId>,
    ) -> Result<BoxStream, CallError> {
        match self.links.to_agent(cluster, address, enrolment).await {
            Some(linked) => linked.map_err(CallError::Other),
            None => channel::dial(address).await,
        }
    }

    async fn connect_to_enrolled(
        &self,
        cluster: &ClusterName,
        address: &Address,
        enrolment: EnrolmentId,
        role: &IdentityRole,
    ) -> Result<Channel, CallError> {
        let material = self.tls.refreshed().await;
        let config =
            self.store.trust().signers().trusted_by(&material.client).ok_or_else(|| {
                let detail = "no enrolled identity is valid any longer; see the agent's log";
                CallError::UnknownIssuer(Failure::new(FailureKind::Identity, detail))
            })?;
        let stream = self.stream_to(cluster, address, Some(enrolment)).await?;
        Channel::over(stream, config, address, role).await
    }

    /// Says whether a second try is worth making.
    async fn refresh_signers(&self) -> bool {
        let mut refreshed_at = self.refreshed_at.lock().await;
        if refreshed_at.is_some_and(|at| at.elapsed() < REFRESH_SPACING) {
            return true;
        }
        let refreshed = self.store.refresh_trust().await;
        *refreshed_at = Some(Instant::now());
        refreshed.is_ok()
    }

    /// Ends once the peer's key is revoked, which may be at once.
    pub async fn key_revoked(&self, peer: &Identity) -> CallError {
        self.store.trust().revocations.of(peer.key).await;
        refused("its agent's identity was revoked")
    }

    /// As the database has it now.
    pub async fn standing(
        &self,
        cluster: &ClusterName,
        node: &NodeName,
    ) -> Result<Standing, CallError> {
        let place = (cluster.clone(), node.clone());
        match self.store.standing(cluster, node).await {
            Ok(standing) => {
                self.last_known.lock().insert(place, standing);
                Ok(standing)
            }
            Err(error) => {
                let known = self.last_known.lock().get(&place).copied();
                known.ok_or_else(|| refused(&format!("can't tell whether it is revoked: {error}")))
            }
        }
    }

    /// Ends once the node is revoked.
    pub async fn revocation(&self, cluster: &ClusterName, node: &NodeName) -> CallError {
        loop {
            sleep(STANDING_POLL).await;
            if let Ok(Standing::Revoked { .. }) = self.standing(cluster, node).await {
                return node_revoked();
            }
        }
    }
}
