//! The controller's calls to agents. Each has a connection of its own: a node is called once an
//! hour, and 100,000 idle connections would cost more than the handshakes do.

mod dial;
pub mod links;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use notafter_actors::ports::Inspector;
use notafter_formats::kubeconfig;
use notafter_model::{
    credentials::{Failure, FailureKind, Note, Outcome, Role},
    enrolment::{Standing, is_overdue},
    fleet::{
        Node,
        names::{Address, ClusterName, NodeName},
    },
    operations::{
        Component, ControlPlaneHealth, EndReason, Obstacle, Peer, Step, StepStatus, renewal::Survey,
    },
    text,
    time::Timestamp,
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
            tokio::select! {
                biased;
                revoked = self.dialler.key_revoked(&channel.peer) => Err(revoked),
                reply = call(client) => match reply {
                    Ok(reply) => Ok(reply.into_inner()),
                    Err(status) => Err(CallError::Other(channel.explain(&status))),
                },
            }
        };
        let late = || {
            let detail = format!("{address} gave no answer in {DEADLINE:?}");
            CallError::Other(Failure::new(FailureKind::Timeout, &detail))
        };
        tokio::time::timeout(DEADLINE, exchange).await.unwrap_or_else(|_| Err(late()))
    }

    /// A call that only an agent with the cluster's control-plane identity is trusted with.
    async fn call_control_plane<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        cluster: &ClusterName,
        (name, address): (&NodeName, &Address),
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, Obstacle> {
        let role = IdentityRole::ControlPlane(cluster.clone());
        let exchange = async {
            let standing = self.dialler.standing(cluster, name).await?;
            self.call((cluster, address), standing, role, &mut None, call).await
        };
        let result = tokio::select! {
            result = exchange => result,
            revoked = self.dialler.revocation(cluster, name) => Err(revoked),
        };
        result.map_err(|error| match error {
            CallError::WrongRole(_) => Obstacle::new(
                EndReason::NoControlPlaneIdentity,
                "its agent lacks the control-plane identity; issue one with \
                 `pki issue agent --control-plane`, or if it enrolled, revoke the node and \
                 give it a token from `token create --control-plane`",
            ),
            CallError::UnknownIssuer(failure) | CallError::Other(failure) => {
                Obstacle::new(EndReason::AgentUnreachable, failure.detail())
            }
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
        Ok(self.call_control_plane(cluster, (&node.name, &node.address), call).await?.kubeconfig)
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
            report.notes.retain(|note| *note != Note::RenewalAllowed || is_trusted_to_renew);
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

#[async_trait]
impl notafter_actors::ports::Agents for Agents {
    async fn survey(
        &self,
        cluster: &ClusterName,
        (name, address): &Peer,
    ) -> Result<Survey, Obstacle> {
        let request = pb::SurveyRenewalRequest { node_name: name.to_string() };
        let call = async |mut client: Client| client.survey_renewal(request).await;
        let reply = self.call_control_plane(cluster, (name, address), call).await?;
        if !reply.refusal.is_empty() {
            // An agent may only refuse: it can't end a cycle as a success or keep the lock.
            let known =
                [EndReason::RenewalNotAllowed, EndReason::CaWithoutKey, EndReason::NotKubeadm];
            let reason = known.into_iter().find(|reason| reason.as_str() == reply.refusal);
            return Err(Obstacle::new(
                reason.unwrap_or(EndReason::NodeNotReady),
                text::clean(&reply.refusal_detail),
            ));
        }
        let report = wire::decode_report(reply.inspection.unwrap_or_default());
        let report = report.map_err(|why| Obstacle::new(EndReason::NodeNotReady, why))?;
        Ok(Survey { report, restart_owed: reply.restart_owed })
    }

    async fn health(
        &self,
        cluster: &ClusterName,
        (name, address): &Peer,
    ) -> Result<ControlPlaneHealth, Obstacle> {
        let request = pb::ProbeControlPlaneRequest { node_name: name.to_string() };
        let call = async |mut client: Client| client.probe_control_plane(request).await;
        let reply = self.call_control_plane(cluster, (name, address), call).await?;
        let cause = |component: &Component| {
            let why = reply.failing.get(component.as_str())?;
            Some((*component, text::clean(why)))
        };
        let failing: Vec<_> = Component::ALL.iter().filter_map(cause).collect();
        if failing.len() < reply.failing.len() {
            return Err(Obstacle::new(
                EndReason::GateFailed,
                "a component that we don't know is failing",
            ));
        }
        let mut static_pods = Component::ALL.to_vec();
        static_pods.retain(|component| reply.static_pods.contains(&component.to_string()));
        Ok(ControlPlaneHealth { failing, etcd: reply.etcd.map(wire::decode_members), static_pods })
    }

    async fn operate(
        &self,
        cluster: &ClusterName,
        step: &Step,
        id: &str,
        expires_at: Timestamp,
    ) -> Result<StepStatus, String> {
        let request = pb::RunRenewalRequest {
            node_name: step.node.to_string(),
            operation_id: id.to_owned(),
            expires_at: expires_at.seconds(),
            action: step.action.to_string(),
        };
        let call = async |mut client: Client| client.run_renewal(request).await;
        let reply = self.call_control_plane(cluster, (&step.node, &step.address), call).await;
        let reply = reply.map_err(|obstacle| obstacle.detail)?;
        match reply.state() {
            pb::OperationState::Running => Ok(StepStatus::Running),
            pb::OperationState::Failed => Ok(StepStatus::Failed(text::clean(&reply.error))),
            pb::OperationState::Succeeded => {
                let was_skipped =
                    |component: &&Component| reply.skipped.contains(&component.to_string());
                let skipped = Component::ALL.iter().filter(was_skipped);
                Ok(StepStatus::Succeeded { skipped: skipped.copied().collect() })
            }
            pb::OperationState::Unspecified => Err("its reply has no state that we know".into()),
        }
    }
}
