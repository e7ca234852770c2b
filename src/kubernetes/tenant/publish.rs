//! Publishes a cluster's admin.conf as its Secret, unless someone else has written that Secret.

use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::Instant;

use async_trait::async_trait;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{ResourceExt, api::PostParams};
use notafter_actors::{
    fact::Fact,
    ports::{ClusterJob, JobError},
    registry::Registry,
    workqueue::Queue,
};
use notafter_model::{
    credentials::{Credential, CredentialState},
    fleet::{Cluster, Lease, Node, kubeconfig::Source},
    ledger::{Event, EventKind, EventOutcome, EventReason},
    time::{MINUTE, Timestamp},
};
use notafter_transport::clock;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Found, Tenants, kubeconfig_in};
use crate::{
    agents::Agents,
    kubernetes::{management, stamp},
};

const CLUSTER: &str = "notafter.io/cluster";
const NODE: &str = "notafter.io/source-node";
/// Of what we wrote, to tell when someone has edited it since.
const DIGEST: &str = "notafter.io/content-sha256";

/// A node's rejected kubeconfig stays a problem for this long after another node's was taken.
const REJECTION_LASTS: Duration = MINUTE.saturating_mul(10);

pub struct Publisher {
    tenants: Arc<Tenants>,
    agents: Arc<Agents>,
    queue: Queue,
}

/// What we know of admin.conf without fetching it. While this stays the same, no key is sent.
#[derive(PartialEq)]
struct Hints {
    admin: Vec<Option<CredentialState>>,
    last_operation_ended: Option<Timestamp>,
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn is_ours(secret: &Secret, cluster: &Cluster) -> bool {
    let annotation = |name| secret.annotations().get(name).cloned();
    annotation(CLUSTER) == Some(cluster.name.to_string())
        && annotation(DIGEST) == kubeconfig_in(secret).map(digest)
}

impl Publisher {
    pub fn new(tenants: Arc<Tenants>, agents: Arc<Agents>) -> Self {
        Self { tenants, agents, queue: Queue::new("kubeconfig_publishing") }
    }

    async fn reconcile(
        &self,
        cluster: &Cluster,
        mut nodes: Vec<Arc<Node>>,
        may_be_stale: bool,
        announced: &mut Option<String>,
    ) -> Result<(), String> {
        let Some(name) = self.tenants.secret_of(cluster).filter(|_| !nodes.is_empty()) else {
            return Ok(());
        };
        let secrets = self.tenants.secrets(&name).await?;
        let existing =
            secrets.get_opt(name.name()).await.map_err(|error| management::describe(&error))?;
        // A discovered cluster's Secret is Cluster API's to make, even while it is absent.
        if cluster.discovered
            || existing.as_ref().is_some_and(|secret| !may_be_stale || !is_ours(secret, cluster))
        {
            return Ok(());
        }
        // Each node has its own admin.conf, so keep to one.
        let source = existing.as_ref().and_then(|secret| secret.annotations().get(NODE));
        nodes.sort_by_key(|node| source.is_none_or(|source| source != node.name.as_str()));
        let (node, bytes) = self.fetch(cluster, &nodes).await?;
        if existing.as_ref().and_then(kubeconfig_in) == Some(&bytes) {
            return Ok(());
        }

        let reason = if existing.is_some() { EventReason::OutOfDate } else { EventReason::Absent };
        let record = async |outcome| {
            let event = Event::new(
                &cluster.name,
                EventKind::KubeconfigPublished,
                reason,
                json!({"secret": name}),
            );
            let fact =
                Fact::Event { lease: cluster.lease, event: event.on(&node.name).with(outcome) };
            self.tenants.recorder.record(fact).await.map(drop).map_err(|error| error.to_string())
        };
        // The Secret and the ledger share no transaction, so the ledger hears of it first.
        if *announced != Some(digest(&bytes)) {
            record(EventOutcome::Started).await?;
            *announced = Some(digest(&bytes));
        }
        let mut secret = existing.unwrap_or_default();
        secret.metadata.name = Some(name.name().to_owned());
        secret.labels_mut().insert("app.kubernetes.io/managed-by".into(), "notafter".into());
        let ours = [
            (CLUSTER, cluster.name.to_string()),
            (NODE, node.name.to_string()),
            (DIGEST, digest(&bytes)),
        ];
        secret.annotations_mut().extend(ours.map(|(key, value)| (key.to_owned(), value)));
        secret.annotations_mut().extend(stamp::annotations(clock::now()));
        secret.data.get_or_insert_with(BTreeMap::new).insert("value".into(), ByteString(bytes));
        // Neither can overwrite what another wrote meanwhile: one needs it absent, one its version.
        let written = match reason {
            EventReason::Absent => secrets.create(&PostParams::default(), &secret).await,
            _ => secrets.replace(name.name(), &PostParams::default(), &secret).await,
        };
        written.map_err(|error| management::describe(&error))?;
        tracing::info!(cluster = %cluster.name, node = %node.name, secret = %name, "published a kubeconfig");
        *announced = None;
        record(EventOutcome::Succeeded).await
    }

    /// From the first node that gives one which passes the checks.
    async fn fetch<'a>(
        &self,
        cluster: &Cluster,
        nodes: &'a [Arc<Node>],
    ) -> Result<(&'a Node, Vec<u8>), String> {
        let mut why_not = String::new();
        for node in nodes {
            let fetched = async {
                let bytes = self
                    .agents
                    .admin_kubeconfig(&cluster.name, node)
                    .await
                    .map_err(|failure| format!("{}: {}", node.name, failure.detail))?;
                let found =
                    Found { bytes, origin: format!("the node {}", node.name), namespace: None };
                self.tenants
                    .admit(cluster, &found, Some(&node.name))
                    .await
                    .map_err(|why| why.to_string())?;
                Ok(found.bytes)
            };
            match fetched.await {
                Ok(bytes) => return Ok((node, bytes)),
                Err(why) => why_not = why,
            }
        }
        Err(why_not)
    }
}

#[async_trait]
impl ClusterJob for Publisher {
    async fn run(&self, lease: Lease, registry: Arc<Registry>) -> Result<(), JobError> {
        let (mut published_for, mut announced, mut last_failure) = (None, None, None);
        let mut troubled_at = Instant::now();
        while let Some(cluster) = registry.cluster(lease) {
            let nodes = registry.control_plane(lease);
            let admin = |node: &Arc<Node>| {
                Some(node.observation.as_ref()?.report.finding(Credential::ADMIN)?.state)
            };
            let last_operation_ended = cluster
                .maintenance
                .operations
                .iter()
                .find_map(|operation| Some(operation.end.as_ref()?.at));
            let hints =
                Some(Hints { admin: nodes.iter().map(admin).collect(), last_operation_ended });
            let working = self.queue.add().start();
            match self.reconcile(&cluster, nodes, hints != published_for, &mut announced).await {
                Ok(()) => (published_for, last_failure) = (hints, None),
                Err(why) => {
                    self.queue.retried();
                    if last_failure.replace(why.clone()).as_ref() != Some(&why) {
                        tracing::warn!(cluster = %cluster.name, why, "cannot publish a kubeconfig");
                    }
                }
            }
            drop(working);
            if last_failure.is_some() || !cluster.rejections.contains_key(&Source::NodeAgent) {
                troubled_at = Instant::now();
            } else if troubled_at.elapsed() > REJECTION_LASTS {
                self.tenants.judge(&cluster, Source::NodeAgent, None).await;
            }
            let _ = tokio::time::timeout(MINUTE, registry.control_plane_changed(lease)).await;
        }
        std::future::pending().await
    }
}
