//! The fleet's gRPC API. It reads and writes the database, so every replica serves all of it.

mod csrs;
pub mod decode;
mod encode;
mod fleet_files;
mod identities;
mod ledger_names;
pub mod manual_work;
mod operations;
mod permissions;
mod silences;
mod streams;
mod verbs;

use std::sync::Arc;

use axum::Router;
use futures::stream::BoxStream;
use notafter_actors::ports::StoreError;
use notafter_model::{
    self,
    fleet::{
        Policy,
        names::{ClusterName, NodeName},
    },
    operations::OperationKind,
};
use notafter_proto::{
    self as pb,
    fleet_server::{Fleet, FleetServer},
};
use notafter_transport::{identity::Identity, rpc};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status, Streaming, service::Routes};

use crate::{
    agents::Agents,
    kubernetes::tenant::Tenants,
    store::{self, Store},
};

#[derive(Clone)]
pub struct Api {
    store: Store,
    agents: Arc<Agents>,
    tenants: Arc<Tenants>,
    policy: Policy,
    /// A whole fleet is held in memory while it is applied.
    applying: Arc<Semaphore>,
}

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = BoxStream<'static, Result<T, Status>>;

const MAX_APPLIES: usize = 2;

pub async fn router(
    store: Store,
    agents: Arc<Agents>,
    tenants: Arc<Tenants>,
    policy: Policy,
) -> anyhow::Result<Router> {
    let applying = Arc::new(Semaphore::new(MAX_APPLIES));
    let api = Api { store, agents, tenants, policy, applying };
    rpc::router::<FleetServer<Api>>(Routes::new(FleetServer::new(api)), permissions::authorize)
        .await
}

/// The caller as the ledger names them, and what they sent.
fn open<T>(request: Request<T>) -> (String, T) {
    let caller = request.extensions().get::<Arc<Identity>>();
    (
        format!("operator:{}", caller.map_or("", |identity| &identity.common_name)),
        request.into_inner(),
    )
}

impl From<store::Error> for Status {
    fn from(error: store::Error) -> Self {
        let message = error.to_string();
        match error {
            store::Error::Database(StoreError::Unavailable(_)) => {
                Self::unavailable(message + "; try again once it is back")
            }
            store::Error::Database(StoreError::BadData(_)) => Self::internal(message),
            store::Error::Database(StoreError::Contended) => Self::failed_precondition(message),
            store::Error::Database(StoreError::Fenced | StoreError::HistoryChanged) => {
                Self::unavailable(message)
            }
            store::Error::Unconfirmed(_) => {
                Self::unavailable(message + "; look before you repeat it")
            }
            store::Error::Busy(_) => Self::resource_exhausted(message),
            store::Error::NotFound(_) => Self::not_found(message),
            store::Error::Exists(_) => Self::already_exists(message),
            store::Error::Refused(_) => Self::failed_precondition(message),
        }
    }
}

impl Api {
    /// Either may be empty, for all.
    async fn selected_clusters(
        &self,
        name: &str,
        selector: &str,
    ) -> Result<Vec<store::ClusterView>, Status> {
        let (name, selector) = (decode::optional(name)?, decode::selector(selector)?);
        Ok(self.store.queries.selected_clusters(name.as_ref(), &selector).await?)
    }
}

#[tonic::async_trait]
impl Fleet for Api {
    async fn add_cluster(&self, request: Request<pb::AddClusterRequest>) -> Reply<pb::Cluster> {
        let (actor, request) = open(request);
        let spec = decode::cluster(request.cluster)?;
        let view = self.store.fleet.add_cluster(&actor, &spec).await?;
        Ok(Response::new(encode::cluster(&view)))
    }

    async fn set_cluster(&self, request: Request<pb::SetClusterRequest>) -> Reply<pb::Cluster> {
        let (actor, request) = open(request);
        let spec = decode::cluster(request.cluster)?;
        let removed = request.remove_labels.iter().map(|name| decode::word(name));
        let removed: Vec<_> = removed.collect::<Result<_, _>>()?;
        let view = self.store.fleet.set_cluster(&actor, &spec, &removed).await?;
        Ok(Response::new(encode::cluster(&view)))
    }

    async fn remove_cluster(
        &self,
        request: Request<pb::RemoveClusterRequest>,
    ) -> Reply<pb::RemoveClusterResponse> {
        let (actor, request) = open(request);
        let nodes_removed =
            self.store.fleet.remove_cluster(&actor, &decode::word(&request.name)?).await?;
        Ok(Response::new(pb::RemoveClusterResponse { nodes_removed }))
    }

    async fn get_cluster(
        &self,
        request: Request<pb::GetClusterRequest>,
    ) -> Reply<pb::GetClusterResponse> {
        self.describe_cluster(&request.get_ref().name).await.map(Response::new)
    }

    type ListClustersStream = Stream<pb::ListClustersResponse>;

    async fn list_clusters(
        &self,
        request: Request<pb::ListClustersRequest>,
    ) -> Reply<Self::ListClustersStream> {
        let selector = decode::selector(&request.get_ref().selector)?;
        let mut clusters = self.store.queries.counted_clusters(None).await?;
        clusters.retain(|view| selector.matches(&view.cluster.all_labels()));
        Ok(Self::stream_clusters(clusters))
    }

    async fn review_csrs(
        &self,
        request: Request<pb::ReviewCsrsRequest>,
    ) -> Reply<pb::ReviewCsrsResponse> {
        self.preview_csrs(&request.get_ref().cluster).await.map(Response::new)
    }

    async fn add_node(&self, request: Request<pb::AddNodeRequest>) -> Reply<pb::Node> {
        let (actor, request) = open(request);
        let cluster = decode::word(&request.cluster)?;
        let spec = decode::node(request.node.unwrap_or_default())?;
        let (cluster, node) = self.store.fleet.add_node(&actor, &cluster, &spec).await?;
        Ok(Response::new(encode::node(&cluster, &node, &self.policy)))
    }

    async fn set_node(&self, request: Request<pb::SetNodeRequest>) -> Reply<pb::Node> {
        let (actor, request) = open(request);
        self.edit_node(&actor, request).await.map(Response::new)
    }

    async fn rename_node(&self, request: Request<pb::RenameNodeRequest>) -> Reply<pb::Node> {
        let (actor, request) = open(request);
        self.give_new_name(&actor, request).await.map(Response::new)
    }

    async fn join_node(&self, request: Request<pb::NodeRef>) -> Reply<pb::Node> {
        let (actor, request) = open(request);
        let (cluster, name) = decode::node_ref(&request)?;
        let (cluster, node) = self.store.fleet.join_node(&actor, &cluster, &name).await?;
        Ok(Response::new(encode::node(&cluster, &node, &self.policy)))
    }

    async fn remove_node(&self, request: Request<pb::NodeRef>) -> Reply<pb::RemoveNodeResponse> {
        let (actor, request) = open(request);
        let (cluster, name) = decode::node_ref(&request)?;
        self.store.fleet.remove_node(&actor, &cluster, &name).await?;
        Ok(Response::new(pb::RemoveNodeResponse {}))
    }

    async fn get_node(&self, request: Request<pb::NodeRef>) -> Reply<pb::Node> {
        let (cluster, name) = decode::node_ref(request.get_ref())?;
        let (cluster, node) = self.store.queries.node(&cluster, &name).await?;
        Ok(Response::new(encode::node(&cluster, &node, &self.policy)))
    }

    type ListNodesStream = Stream<pb::ListNodesResponse>;

    async fn list_nodes(
        &self,
        request: Request<pb::ListNodesRequest>,
    ) -> Reply<Self::ListNodesStream> {
        let pb::ListNodesRequest { cluster, selector } = request.get_ref();
        let clusters = self.selected_clusters(cluster, selector).await?;
        Ok(self.stream_nodes(clusters))
    }

    async fn create_token(
        &self,
        request: Request<pb::CreateTokenRequest>,
    ) -> Reply<pb::CreateTokenResponse> {
        let (actor, request) = open(request);
        let (secret, new) = identities::new_token(&request, &*self.agents.tls.refreshed().await)?;
        let stored = self.store.enrolments.create_token(&actor, &new).await?;
        let token = Some(identities::encode_token(&stored));
        Ok(Response::new(pb::CreateTokenResponse { join_token: secret.reveal(), token }))
    }

    type ListTokensStream = Stream<pb::ListTokensResponse>;

    async fn list_tokens(
        &self,
        request: Request<pb::ListTokensRequest>,
    ) -> Reply<Self::ListTokensStream> {
        let cluster = decode::optional(&request.get_ref().cluster)?;
        Ok(Self::stream_tokens(self.store.enrolments.tokens(cluster.as_ref()).await?))
    }

    async fn revoke_token(&self, request: Request<pb::RevokeTokenRequest>) -> Reply<pb::Token> {
        let (actor, request) = open(request);
        let token = self.store.enrolments.revoke_token(&actor, decode::word(&request.id)?).await?;
        Ok(Response::new(identities::encode_token(&token)))
    }

    async fn revoke_node(&self, request: Request<pb::NodeRef>) -> Reply<pb::Node> {
        let (actor, request) = open(request);
        let (cluster, name) = decode::node_ref(&request)?;
        let (cluster, node) = self.store.enrolments.revoke_node(&actor, &cluster, &name).await?;
        Ok(Response::new(encode::node(&cluster, &node, &self.policy)))
    }

    async fn revoke_identity(
        &self,
        request: Request<pb::RevokeIdentityRequest>,
    ) -> Reply<pb::RevokeIdentityResponse> {
        let caller = request.extensions().get::<Arc<Identity>>().map(Arc::as_ref);
        let identity = identities::revocable(&request.get_ref().certificate, caller)?;
        let (actor, _) = open(request);
        let is_news = self.store.enrolments.revoke_identity(&actor, &identity).await?;
        Ok(Response::new(pb::RevokeIdentityResponse { already_revoked: !is_news }))
    }

    async fn apply(
        &self,
        request: Request<Streaming<pb::ApplyRequest>>,
    ) -> Reply<pb::ApplyResponse> {
        let (applied, _permit) = self.apply_fleet(request).await?;
        Ok(Response::new(fleet_files::summary(&applied)))
    }

    type ApplyAndListStream = Stream<pb::ApplyAndListResponse>;

    async fn apply_and_list(
        &self,
        request: Request<Streaming<pb::ApplyRequest>>,
    ) -> Reply<Self::ApplyAndListStream> {
        let (applied, permit) = self.apply_fleet(request).await?;
        Ok(Self::stream_changes(applied, permit))
    }

    type ExportStream = Stream<pb::ExportResponse>;

    async fn export(&self, _: Request<pb::ExportRequest>) -> Reply<Self::ExportStream> {
        self.stream_export().await
    }

    type InspectStream = Stream<pb::InspectResponse>;

    async fn inspect(&self, request: Request<pb::InspectRequest>) -> Reply<Self::InspectStream> {
        let (actor, request) = open(request);
        if !self.policy.monitoring {
            return Err(Status::failed_precondition(
                "monitoring is off; turn credentialMonitoring.enabled on",
            ));
        }
        if request.cluster.is_empty() && request.node.is_empty() {
            let clusters = self.selected_clusters("", &request.selector).await?;
            let names: Vec<_> = clusters.iter().map(|view| view.cluster.name.as_str()).collect();
            return self.inspect_clusters(&actor, &names, !request.no_wait).await;
        }
        if !request.selector.is_empty() {
            self.selected_clusters(&request.cluster, &request.selector).await?;
        }
        let cluster = decode::word(&request.cluster)?;
        let node = decode::optional(&request.node)?;
        let requested =
            self.store.fleet.request_inspection(&actor, &cluster, node.as_ref()).await?;
        Ok(self.stream_inspection(cluster, requested, !request.no_wait))
    }

    type ListCertificatesStream = Stream<pb::ListCertificatesResponse>;

    async fn list_certificates(
        &self,
        request: Request<pb::ListCertificatesRequest>,
    ) -> Reply<Self::ListCertificatesStream> {
        self.stream_certificates(request.into_inner()).await
    }

    type StatusStream = Stream<pb::StatusResponse>;

    async fn status(&self, request: Request<pb::StatusRequest>) -> Reply<Self::StatusStream> {
        let name = decode::optional(&request.get_ref().cluster)?;
        self.stream_status(name.as_ref(), &decode::selector(&request.get_ref().selector)?).await
    }

    async fn add_silence(&self, request: Request<pb::AddSilenceRequest>) -> Reply<pb::Silence> {
        let (actor, request) = open(request);
        self.silence(&actor, request).await.map(Response::new)
    }

    async fn remove_silence(
        &self,
        request: Request<pb::RemoveSilenceRequest>,
    ) -> Reply<pb::Silence> {
        let (actor, request) = open(request);
        self.end_silence(&actor, request).await.map(Response::new)
    }

    type ListSilencesStream = Stream<pb::ListSilencesResponse>;

    async fn list_silences(
        &self,
        request: Request<pb::ListSilencesRequest>,
    ) -> Reply<Self::ListSilencesStream> {
        self.stream_silences(request.into_inner()).await
    }

    async fn renew(&self, request: Request<pb::RenewRequest>) -> Reply<pb::Cycle> {
        let (actor, pb::RenewRequest { cluster, force, rescue }) = open(request);
        let kind = if rescue { OperationKind::Rescue } else { OperationKind::Renewal }.to_string();
        let request = pb::OperateRequest { cluster, kind, force, ..Default::default() };
        self.start_operation(&actor, request).await.map(Response::new)
    }

    async fn operate(&self, request: Request<pb::OperateRequest>) -> Reply<pb::Cycle> {
        let (actor, request) = open(request);
        self.start_operation(&actor, request).await.map(Response::new)
    }

    async fn get_maintenance(
        &self,
        request: Request<pb::GetMaintenanceRequest>,
    ) -> Reply<pb::Maintenance> {
        let cluster =
            self.store.queries.cluster(&decode::word(&request.get_ref().cluster)?).await?;
        Ok(Response::new(encode::maintenance(&cluster, &self.policy)))
    }

    async fn release_lock(
        &self,
        request: Request<pb::ReleaseLockRequest>,
    ) -> Reply<pb::Maintenance> {
        let (actor, request) = open(request);
        let cluster = self
            .store
            .operations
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
        let name = decode::word(&request.cluster)?;
        let state = decode::word(&request.state)?;
        let cluster = self.store.operations.report_rotation(&actor, &name, state, phase).await?;
        Ok(Response::new(encode::maintenance(&cluster, &self.policy)))
    }

    type ListAuditEventsStream = Stream<pb::ListAuditEventsResponse>;

    async fn list_audit_events(
        &self,
        request: Request<pb::ListAuditEventsRequest>,
    ) -> Reply<Self::ListAuditEventsStream> {
        let mut filter = request.into_inner();
        filter.cluster = decode::optional::<ClusterName>(&filter.cluster)?
            .map(|name| name.to_string())
            .unwrap_or_default();
        filter.node = decode::optional::<NodeName>(&filter.node)?
            .map(|name| name.to_string())
            .unwrap_or_default();
        self.ensure_ledger_knows(&filter).await?;
        Ok(self.stream_events(filter))
    }

    async fn verify_audit(
        &self,
        request: Request<pb::VerifyAuditRequest>,
    ) -> Reply<pb::VerifyAuditResponse> {
        Ok(Response::new(self.store.ledger.verify(request.into_inner().kept_heads).await?))
    }

    async fn record_audit(
        &self,
        request: Request<pb::RecordAuditRequest>,
    ) -> Reply<pb::RecordAuditResponse> {
        let (actor, request) = open(request);
        let events = manual_work::parse(&request.lines)
            .map_err(|why| Status::invalid_argument(format!("{why}; nothing was stored")))?;
        let stored = events.len() as u64;
        self.store.ledger.record(&actor, &events).await?;
        Ok(Response::new(pb::RecordAuditResponse { stored }))
    }
}
