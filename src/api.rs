//! The fleet's gRPC API. It reads and writes the database, so every replica serves all of it.

pub mod decode;
mod encode;
mod streams;

use std::sync::Arc;

use axum::Router;
use futures::stream::BoxStream;
use notafter_actors::{
    maintenance::Request as CycleRequest,
    model::Policy,
    names::{ClusterName, NodeName},
    ports::StoreError,
    renewal,
    time::Timestamp,
};
use notafter_proto::{
    self as pb,
    fleet_server::{Fleet, FleetServer},
};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status, Streaming, service::Routes};

use crate::{
    ledger::{WriteResult, manual},
    pki::{self, Identity},
    rpc::{self, agents::Agents},
    store::{self, Store},
};

#[derive(Clone)]
pub struct Api {
    store: Arc<Store>,
    agents: Arc<Agents>,
    policy: Policy,
    /// A whole fleet is held in memory while it is applied.
    applying: Arc<Semaphore>,
}

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = BoxStream<'static, Result<T, Status>>;

const MAX_APPLIES: usize = 2;

pub async fn router(
    store: Arc<Store>,
    agents: Arc<Agents>,
    policy: Policy,
) -> anyhow::Result<Router> {
    let api = Api { store, agents, policy, applying: Arc::new(Semaphore::new(MAX_APPLIES)) };
    rpc::router::<FleetServer<Api>>(Routes::new(FleetServer::new(api)), authorize).await
}

fn authorize(caller: &Identity, path: &str) -> Result<(), Status> {
    let method = path.strip_prefix("/notafter.v1.Fleet/");
    let only_reads = method.is_none_or(|it| {
        ["Get", "List", "Status", "Verify"].iter().any(|verb| it.starts_with(verb))
    });
    if caller.is(pki::OPERATOR) || (caller.is(pki::VIEWER) && only_reads) {
        return Ok(());
    }
    let needed = if only_reads { "a viewer's or an operator's" } else { "an operator's" };
    Err(Status::permission_denied(format!(
        "this needs {needed} identity; see `notafter pki issue`"
    )))
}

/// The caller as the ledger names them, and what they sent.
fn open<T>(request: Request<T>) -> (String, T) {
    let caller = request.extensions().get::<Arc<Identity>>();
    (format!("operator:{}", caller.map_or("", |it| &it.common_name)), request.into_inner())
}

impl From<store::Error> for Status {
    fn from(error: store::Error) -> Self {
        let message = error.to_string();
        match error {
            store::Error::Database(StoreError::Unavailable(_)) => {
                Self::unavailable(message + "; try again once it is back")
            }
            store::Error::Database(StoreError::BadData(_)) => Self::internal(message),
            store::Error::NotFound(_) => Self::not_found(message),
            store::Error::Exists(_) => Self::already_exists(message),
            store::Error::Refused(_) => Self::failed_precondition(message),
        }
    }
}

impl Api {
    async fn cluster_reply(&self, name: &ClusterName) -> Reply<pb::Cluster> {
        let views = self.store.counted_clusters(Some(name)).await?;
        Ok(Response::new(views.first().map(encode::cluster).unwrap_or_default()))
    }

    async fn node_reply(&self, cluster: &ClusterName, name: &NodeName) -> Reply<pb::Node> {
        Ok(Response::new(encode::node(
            cluster,
            &self.store.node(cluster, name).await?,
            &self.policy,
        )))
    }
}

#[tonic::async_trait]
impl Fleet for Api {
    async fn add_cluster(&self, request: Request<pb::AddClusterRequest>) -> Reply<pb::Cluster> {
        let (actor, request) = open(request);
        let spec = decode::cluster(request.cluster)?;
        self.store.add_cluster(&actor, &spec).await?;
        self.cluster_reply(&spec.name).await
    }

    async fn set_cluster(&self, request: Request<pb::SetClusterRequest>) -> Reply<pb::Cluster> {
        let (actor, request) = open(request);
        let spec = decode::cluster(request.cluster)?;
        self.store.set_cluster(&actor, &spec).await?;
        self.cluster_reply(&spec.name).await
    }

    async fn remove_cluster(
        &self,
        request: Request<pb::RemoveClusterRequest>,
    ) -> Reply<pb::RemoveClusterResponse> {
        let (actor, request) = open(request);
        let nodes_removed =
            self.store.remove_cluster(&actor, &decode::word(&request.name)?).await?;
        Ok(Response::new(pb::RemoveClusterResponse { nodes_removed }))
    }

    type ListClustersStream = Stream<pb::ListClustersResponse>;

    async fn list_clusters(
        &self,
        _: Request<pb::ListClustersRequest>,
    ) -> Reply<Self::ListClustersStream> {
        let clusters = self.store.counted_clusters(None).await?;
        Ok(streams::in_pages(clusters, |page| pb::ListClustersResponse {
            clusters: page.iter().map(encode::cluster).collect(),
        }))
    }

    async fn add_node(&self, request: Request<pb::AddNodeRequest>) -> Reply<pb::Node> {
        let (actor, request) = open(request);
        let (cluster, spec) =
            (decode::word(&request.cluster)?, decode::node(request.node.unwrap_or_default())?);
        self.store.add_node(&actor, &cluster, &spec).await?;
        self.node_reply(&cluster, &spec.name).await
    }

    async fn join_node(&self, request: Request<pb::NodeRef>) -> Reply<pb::Node> {
        let (actor, request) = open(request);
        let (cluster, name) = decode::node_ref(&request)?;
        self.store.join_node(&actor, &cluster, &name).await?;
        self.node_reply(&cluster, &name).await
    }

    async fn remove_node(&self, request: Request<pb::NodeRef>) -> Reply<pb::RemoveNodeResponse> {
        let (actor, request) = open(request);
        let (cluster, name) = decode::node_ref(&request)?;
        self.store.remove_node(&actor, &cluster, &name).await?;
        Ok(Response::new(pb::RemoveNodeResponse {}))
    }

    async fn get_node(&self, request: Request<pb::NodeRef>) -> Reply<pb::Node> {
        let (cluster, name) = decode::node_ref(request.get_ref())?;
        self.node_reply(&cluster, &name).await
    }

    type ListNodesStream = Stream<pb::ListNodesResponse>;

    async fn list_nodes(
        &self,
        request: Request<pb::ListNodesRequest>,
    ) -> Reply<Self::ListNodesStream> {
        let clusters =
            self.store.clusters(decode::optional(&request.get_ref().cluster)?.as_ref()).await?;
        Ok(self.stream_nodes(clusters))
    }

    async fn apply(
        &self,
        request: Request<Streaming<pb::ApplyRequest>>,
    ) -> Reply<pb::ApplyResponse> {
        let busy = |_| {
            Status::resource_exhausted(format!(
                "{MAX_APPLIES} fleets are being applied already; try again"
            ))
        };
        let _permit = self.applying.try_acquire().map_err(busy)?;
        let (actor, messages) = open(request);
        let fleet = decode::fleet(messages).await?;
        let (clusters, nodes) =
            self.store.apply(&actor, &fleet.clusters, fleet.prune, fleet.dry_run).await?;
        Ok(Response::new(pb::ApplyResponse { clusters: Some(clusters), nodes: Some(nodes) }))
    }

    type InspectStream = Stream<pb::InspectResponse>;

    async fn inspect(&self, request: Request<pb::InspectRequest>) -> Reply<Self::InspectStream> {
        let (actor, request) = open(request);
        let (cluster, node) = (decode::word(&request.cluster)?, decode::optional(&request.node)?);
        if !self.policy.monitoring {
            return Err(Status::failed_precondition(
                "monitoring is off; turn credentialMonitoring.enabled on",
            ));
        }
        let requested = self.store.request_inspection(&actor, &cluster, node.as_ref()).await?;
        Ok(self.stream_inspection(cluster, requested, !request.no_wait))
    }

    type StatusStream = Stream<pb::StatusResponse>;

    async fn status(&self, request: Request<pb::StatusRequest>) -> Reply<Self::StatusStream> {
        let clusters = self
            .store
            .counted_clusters(decode::optional(&request.get_ref().cluster)?.as_ref())
            .await?;
        let now = Timestamp::now();
        let mut problems = self.agents.tls.current().problems(now);
        problems.extend(self.store.problems(&clusters, now).await?);
        notafter_actors::attention::sort_worst_first(&mut problems);
        let (cluster_count, node_count) =
            (clusters.len() as u64, clusters.iter().map(|it| it.joined_nodes).sum());
        Ok(streams::in_pages(problems, move |page| pb::StatusResponse {
            cluster_count,
            node_count,
            problems: page.iter().map(encode::problem).collect(),
        }))
    }

    async fn renew(&self, request: Request<pb::RenewRequest>) -> Reply<pb::Cycle> {
        let (actor, pb::RenewRequest { cluster, force, rescue }) = open(request);
        let cluster = self.store.cluster(&decode::word(&cluster)?).await?;
        cluster.maintenance.ensure_unlocked().map_err(store::Error::from)?;
        let (nodes, request) = (
            self.store.control_plane(cluster.lease.cluster).await?,
            CycleRequest { force, rescue, ..Default::default() },
        );
        // Only to refuse before any lock is taken. The cycle's owner makes the plan that counts.
        let plan =
            renewal::plan(&*self.agents, &cluster.name, &nodes, &request, Timestamp::now()).await;
        plan.map_err(|why| {
            Status::failed_precondition(format!("{} can't be renewed: {why}", cluster.name))
        })?;
        let accepted = self.store.accept_cycle(&actor, &cluster.name, request).await?;
        Ok(Response::new(
            accepted.maintenance.cycles.first().map(encode::cycle).unwrap_or_default(),
        ))
    }

    async fn get_maintenance(
        &self,
        request: Request<pb::GetMaintenanceRequest>,
    ) -> Reply<pb::Maintenance> {
        let cluster = self.store.cluster(&decode::word(&request.get_ref().cluster)?).await?;
        Ok(Response::new(encode::maintenance(&cluster, &self.policy)))
    }

    async fn release_lock(
        &self,
        request: Request<pb::ReleaseLockRequest>,
    ) -> Reply<pb::Maintenance> {
        let (actor, request) = open(request);
        let cluster = self
            .store
            .release_lock(&actor, &decode::word(&request.cluster)?, request.holder.trim())
            .await?;
        Ok(Response::new(encode::maintenance(&cluster, &self.policy)))
    }

    async fn report_rotation(
        &self,
        request: Request<pb::ReportRotationRequest>,
    ) -> Reply<pb::Maintenance> {
        let (actor, request) = open(request);
        let phase = request.phase.as_deref().map(decode::phase).transpose()?;
        let (name, state) = (decode::word(&request.cluster)?, decode::word(&request.state)?);
        let cluster = self.store.report_rotation(&actor, &name, state, phase).await?;
        Ok(Response::new(encode::maintenance(&cluster, &self.policy)))
    }

    type ListAuditEventsStream = Stream<pb::ListAuditEventsResponse>;

    async fn list_audit_events(
        &self,
        request: Request<pb::ListAuditEventsRequest>,
    ) -> Reply<Self::ListAuditEventsStream> {
        let mut filter = request.into_inner();
        filter.cluster = decode::optional::<ClusterName>(&filter.cluster)?
            .map(|it| it.to_string())
            .unwrap_or_default();
        filter.node = decode::optional::<NodeName>(&filter.node)?
            .map(|it| it.to_string())
            .unwrap_or_default();
        Ok(self.stream_events(filter))
    }

    async fn verify_audit(
        &self,
        request: Request<pb::VerifyAuditRequest>,
    ) -> Reply<pb::VerifyAuditResponse> {
        Ok(Response::new(self.store.verify(request.into_inner().kept_heads).await?))
    }

    async fn record_audit(
        &self,
        request: Request<pb::RecordAuditRequest>,
    ) -> Reply<pb::RecordAuditResponse> {
        let (actor, request) = open(request);
        let events =
            manual::parse(&request.lines).inspect_err(|_| WriteResult::InvalidEvent.count(1));
        let events =
            events.map_err(|why| Status::invalid_argument(format!("{why}; nothing was stored")))?;
        let stored = events.len() as u64;
        self.store.record(&actor, events).await?;
        Ok(Response::new(pb::RecordAuditResponse { stored }))
    }
}
