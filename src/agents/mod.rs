//! The controller's calls to agents. Each has a connection of its own: a node is called once an
//! hour, and 100,000 idle connections would cost more than the handshakes do.

mod dial;
pub mod links;
mod operations;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use notafter_actors::ports::Inspector;
use notafter_formats::kubeconfig;
use notafter_model::{
    credentials::{Failure, FailureKind, Outcome, Role},
    enrolment::{Standing, is_overdue},
    fleet::{
        Node,
        names::{Address, ClusterName, NodeName},
    },
    operations::{Consent, EndReason, Obstacle},
};
use notafter_proto::{self as pb, node_agent_client::NodeAgentClient};
use notafter_transport::{
    channel::{CallError, Channel},
    clock,
    identity::{Identity, IdentityRole},
    tls::TlsDir,
    wire,
};
use tonic::{Code, Response, Status};

use self::{dial::Dialler, links::Links};
use crate::{identity::signer, store::enrolment::Enrolments};

/// For connecting and answering together.
const DEADLINE: Duration = Duration::from_secs(30);
/// A full catalog is under 4 KiB.
const MAX_REPLY_BYTES: usize = 64 << 10;

pub struct Agents {
    pub tls: Arc<TlsDir>,
    dialler: Dialler,
}

type Client = NodeAgentClient<Channel>;

/// Which of the cluster's identities an agent must have for a call.
#[derive(Clone, Copy)]
enum Trust {
    AnyNode,
    ControlPlane,
}

impl Agents {
    pub fn new(tls: Arc<TlsDir>, store: Enrolments, links: Arc<Links>) -> Self {
        Self { dialler: Dialler::new(tls.clone(), store, links), tls }
    }

    /// `peer` is set once the agent has proved its identity, whatever happens next.
    async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        (cluster, address): (&ClusterName, &Address),
        standing: Standing,
        role: IdentityRole,
        peer: &mut Option<Arc<Identity>>,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, CallError> {
        let exchange = async {
            let channel = self.dialler.connect(cluster, address, standing, &role).await?;
            *peer = Some(channel.peer.clone());
            let client = Client::new(channel.clone()).max_decoding_message_size(MAX_REPLY_BYTES);
            let answer = tokio::select! {
                biased;
                revoked = self.dialler.key_revoked(&channel.peer) => Err(revoked),
                reply = call(client) => match reply {
                    Ok(reply) => Ok(reply.into_inner()),
                    Err(status) => Err(CallError::Other(channel.explain(&status))),
                },
            };
            channel.hang_up();
            answer
        };
        let late = || {
            let detail = format!("{address} gave no answer in {DEADLINE:?}");
            CallError::Other(Failure::new(FailureKind::Timeout, &detail))
        };
        tokio::time::timeout(DEADLINE, exchange).await.unwrap_or_else(|_| Err(late()))
    }

    /// A call that ends if the node is revoked meanwhile.
    async fn call_node<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        cluster: &ClusterName,
        (name, address): (&NodeName, &Address),
        trust: Trust,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, Obstacle> {
        let role = match trust {
            Trust::AnyNode => IdentityRole::Agent(cluster.clone()),
            Trust::ControlPlane => IdentityRole::ControlPlane(cluster.clone()),
        };
        let exchange = async {
            let standing = self.dialler.standing(cluster, name).await?;
            self.call((cluster, address), standing, role, &mut None, call).await
        };
        let result = tokio::select! {
            result = exchange => result,
            revoked = self.dialler.revocation(cluster, name) => Err(revoked),
        };
        result.map_err(|error| match error {
            CallError::WrongRole(_) if matches!(trust, Trust::ControlPlane) => Obstacle::new(
                EndReason::NoControlPlaneIdentity,
                "its agent lacks the control-plane identity; issue one with \
                 `pki issue agent --control-plane`, or if it enrolled, revoke the node and \
                 give it a token from `token create --control-plane`",
            ),
            other => Obstacle::new(EndReason::AgentUnreachable, Failure::from(other).detail()),
        })
    }

    pub async fn admin_kubeconfig(
        &self,
        cluster: &ClusterName,
        node: &Node,
    ) -> Result<Vec<u8>, Obstacle> {
        let request = pb::ExportAdminKubeconfigRequest { node_name: node.name.to_string() };
        let call = async |client: Client| {
            // Twice the limit, so that one just over it is rejected by name.
            client
                .max_decoding_message_size(2 * kubeconfig::MAX_BYTES)
                .export_admin_kubeconfig(request)
                .await
        };
        Ok(self
            .call_node(cluster, (&node.name, &node.address), Trust::ControlPlane, call)
            .await?
            .kubeconfig)
    }
}

#[async_trait]
impl Inspector for Agents {
    async fn inspect(&self, cluster: &ClusterName, node: &Node) -> Outcome {
        let request = |role| pb::InspectKubernetesCertificatesRequest {
            role: wire::encode_role(role),
            node_name: node.name.to_string(),
        };
        let mut peer = None;
        let call = async |mut client: Client| {
            match client.inspect_kubernetes_certificates(request(node.role)).await {
                // A 0.1.0 agent does not know this role, and was asked as a worker's.
                Err(status)
                    if node.role == Role::Etcd && status.code() == Code::InvalidArgument =>
                {
                    client.inspect_kubernetes_certificates(request(Role::Worker)).await
                }
                reply => reply,
            }
        };
        let role = IdentityRole::Agent(cluster.clone());
        let reply = self.call((cluster, &node.address), node.standing, role, &mut peer, call).await;
        let control_plane = IdentityRole::ControlPlane(cluster.clone());
        let is_trusted_to_renew = peer.as_ref().is_some_and(|peer| peer.is(&control_plane));
        let check = |reply| {
            let mut report = wire::decode_report(reply)
                .map_err(|why| Failure::new(FailureKind::BadReply, &why))?;
            if node.role == Role::ControlPlane && !is_trusted_to_renew {
                let is_a_consent = |note| Consent::ALL.iter().any(|consent| consent.note() == note);
                report.notes.retain(|note| !is_a_consent(*note));
            }
            Ok(report)
        };
        let is_a_concern = |peer: &Arc<Identity>| {
            node.standing == Standing::HandIssued
                || is_overdue(signer::issued_at(peer), peer.expiry, clock::now())
        };
        Outcome {
            result: reply.map_err(Failure::from).and_then(check),
            agent_identity_expiry: peer.filter(is_a_concern).map(|peer| peer.expiry),
        }
    }
}
