//! Lets a cluster vouch for one of its nodes, by the agent's service account token.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use notafter_model::{
    credentials::Role,
    enrolment::{ids::KeyHash, token::MAX_PINS},
    fleet::{
        Cluster,
        names::{ClusterName, NodeName},
    },
};
use notafter_proto as pb;
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Interval, MissedTickBehavior, interval, timeout},
};
use tonic::Status;

use super::{authorities::Authorities, desk};
use crate::{
    kubernetes::tenant::{Tenants, agent_accounts::ReviewError},
    store::{self, queries::Queries},
};

/// Each review is a read of the database and of a Secret, and two calls to a tenant, for a caller
/// who may be anyone.
const REVIEW_SPACING: Duration = Duration::from_millis(20);
/// So that a silent cluster holds up only its own nodes.
const REVIEWS_PER_CLUSTER: usize = 4;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Accounts {
    queries: Queries,
    tenants: Arc<Tenants>,
    authorities: Authorities,
    pace: tokio::sync::Mutex<Interval>,
    turns: Mutex<HashMap<ClusterName, Weak<Semaphore>>>,
}

/// It does not say which, since the caller may be anyone.
fn cannot_ask() -> Status {
    Status::failed_precondition(
        "the controller does not know this cluster, or can't ask it about the token; it needs a \
         kubeconfig that may create TokenReviews and list Nodes. See the controller's log",
    )
}

impl Accounts {
    pub fn new(queries: Queries, tenants: Arc<Tenants>) -> Self {
        let mut pace = interval(REVIEW_SPACING);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (authorities, turns) = Default::default();
        Self { queries, tenants, authorities, pace: pace.into(), turns }
    }

    /// Gives the cluster that vouches for the node, and the role that it has there.
    pub async fn vouch(
        &self,
        account: &pb::ServiceAccountToken,
        node: &NodeName,
    ) -> Result<(ClusterName, Role), Status> {
        let keys = account.cluster.is_empty().then(|| authority_keys(account)).transpose()?;
        let name = match &keys {
            Some(keys) => self.cluster_under(keys).await?,
            None => account.cluster.parse().map_err(super::invalid)?,
        };
        let turns = self.turns_of(&name);
        let _turn = turns.acquire().await;
        let cluster = self.cluster(&name).await?;
        let review =
            self.tenants.review_agent(&cluster, keys.as_deref(), account.token.trim(), node);
        let late = || ReviewError::CannotAsk(format!("no answer in {REVIEW_TIMEOUT:?}"));
        match timeout(REVIEW_TIMEOUT, review).await.unwrap_or_else(|_| Err(late())) {
            Ok(role) => Ok((name, role)),
            Err(ReviewError::CannotAsk(why)) => {
                tracing::warn!(cluster = %name, why, "cannot review an agent's token");
                self.authorities.forget(&name);
                Err(cannot_ask())
            }
            Err(ReviewError::NotValid) => Err(Status::unauthenticated(
                "the cluster does not accept the token; it must be its own, with the audience `notafter`",
            )),
            Err(ReviewError::OtherAccount) => Err(Status::permission_denied(
                "only the service account kube-system/notafter-agent may enrol a node",
            )),
            Err(ReviewError::OtherNode) => Err(Status::permission_denied(format!(
                "the token is not bound to a pod on {node}; that takes Kubernetes 1.30 or later"
            ))),
            Err(ReviewError::NoSuchNode) => {
                Err(Status::failed_precondition(format!("the cluster has no Node {node}")))
            }
        }
    }

    async fn cluster_under(&self, keys: &[KeyHash]) -> Result<ClusterName, Status> {
        let found = self.authorities.clusters_under(keys, &self.queries, &self.tenants).await;
        match &found.map_err(|_| desk::unavailable())?[..] {
            [] => Err(cannot_ask()),
            [only] => Ok(only.clone()),
            _ => Err(Status::failed_precondition(
                "several clusters have this CA; give the cluster's name",
            )),
        }
    }

    async fn cluster(&self, name: &ClusterName) -> Result<Cluster, Status> {
        // Held through the read, so that these take at most one of the readers' connections.
        let mut pace = self.pace.lock().await;
        pace.tick().await;
        match self.queries.cluster(name).await {
            Ok(cluster) => Ok(cluster),
            Err(store::Error::NotFound(_)) => {
                self.authorities.forget(name);
                Err(cannot_ask())
            }
            Err(_) => Err(desk::unavailable()),
        }
    }

    fn turns_of(&self, cluster: &ClusterName) -> Arc<Semaphore> {
        let mut turns = self.turns.lock();
        turns.retain(|_, in_use| in_use.strong_count() > 0);
        turns.get(cluster).and_then(Weak::upgrade).unwrap_or_else(|| {
            let fresh = Arc::new(Semaphore::new(REVIEWS_PER_CLUSTER));
            turns.insert(cluster.clone(), Arc::downgrade(&fresh));
            fresh
        })
    }
}

fn authority_keys(account: &pb::ServiceAccountToken) -> Result<Vec<KeyHash>, Status> {
    let hashes = account.cluster_ca_hashes.iter();
    let keys: Option<Vec<_>> = hashes.map(|hash| hash[..].try_into().ok().map(KeyHash)).collect();
    keys.filter(|keys| (1..=MAX_PINS).contains(&keys.len())).ok_or_else(|| {
        super::invalid(format!(
            "give the cluster's name, or the SHA-256 of 1 to {MAX_PINS} of its CAs' keys"
        ))
    })
}
