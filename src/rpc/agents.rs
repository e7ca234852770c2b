//! The controller's calls to agents. Each has a connection of its own: a node is called once an
//! hour, and 100,000 idle connections would cost more than the handshakes do.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use notafter_actors::{
    inspection::{Failure, FailureKind, Outcome},
    model::Node,
    names::{Address, ClusterName},
    ports::Inspector,
    renewal::{self, Component, Health, Obstacle, Operation, Peer, Reason, Step, Survey},
    text,
    time::Timestamp,
};
use notafter_proto::{self as pb, node_agent_client::NodeAgentClient};
use tonic::{Response, Status};

use super::channel::Channel;
use crate::{
    kubeconfig,
    pki::{self, Identity, tls::TlsDir},
    wire,
};

/// For connecting and answering together.
const DEADLINE: Duration = Duration::from_secs(30);
/// A full catalog is under 4 KiB.
const MAX_REPLY_BYTES: usize = 64 << 10;

pub struct Agents {
    pub tls: Arc<TlsDir>,
}

type Client = NodeAgentClient<Channel>;

impl Agents {
    /// `peer` is set once the agent has proved its identity, whatever happens next.
    async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        address: &Address,
        role: &str,
        peer: &mut Option<Arc<Identity>>,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, Failure> {
        let exchange = async {
            let channel = Channel::connect(&self.tls, address, role).await?;
            *peer = Some(channel.peer.clone());
            let client = Client::new(channel.clone()).max_decoding_message_size(MAX_REPLY_BYTES);
            call(client).await.map(Response::into_inner).map_err(|status| channel.explain(&status))
        };
        let late = || {
            Failure::new(FailureKind::Timeout, &format!("{address} gave no answer in {DEADLINE:?}"))
        };
        tokio::time::timeout(DEADLINE, exchange).await.unwrap_or_else(|_| Err(late()))
    }

    /// A call that only an agent with the cluster's control-plane identity is trusted with.
    async fn call_control_plane<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        cluster: &ClusterName,
        address: &Address,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, Obstacle> {
        let reply = self.call(address, &pki::control_plane_name(cluster), &mut None, call).await;
        reply.map_err(|failure| match failure.kind {
            FailureKind::Identity if failure.detail().contains("not valid for name") => Obstacle::new(
                Reason::NoControlPlaneIdentity,
                "its agent lacks the control-plane identity; issue one with `pki issue agent --control-plane`",
            ),
            _ => Obstacle::new(Reason::AgentUnreachable, failure.detail()),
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
        Ok(self.call_control_plane(cluster, &node.address, call).await?.kubeconfig)
    }
}

#[async_trait]
impl Inspector for Agents {
    async fn inspect(&self, cluster: &ClusterName, node: &Node) -> Outcome {
        let request = pb::InspectKubernetesCertificatesRequest {
            role: wire::encode_role(node.role),
            node_name: node.name.to_string(),
        };
        let mut peer = None;
        let call = async |mut client: Client| client.inspect_kubernetes_certificates(request).await;
        let reply = self.call(&node.address, &pki::agent_name(cluster), &mut peer, call).await;
        let check = |reply| {
            wire::decode_report(reply).map_err(|why| Failure::new(FailureKind::BadReply, &why))
        };
        Outcome {
            result: reply.and_then(check),
            agent_identity_expiry: peer.map(|peer| peer.expiry),
        }
    }
}

#[async_trait]
impl renewal::Agents for Agents {
    async fn survey(
        &self,
        cluster: &ClusterName,
        (name, address): &Peer,
    ) -> Result<Survey, Obstacle> {
        let request = pb::SurveyRenewalRequest { node_name: name.to_string() };
        let call = async |mut client: Client| client.survey_renewal(request).await;
        let reply = self.call_control_plane(cluster, address, call).await?;
        if !reply.refusal.is_empty() {
            // An agent may only refuse: it can't end a cycle as a success or keep the lock.
            let known = [Reason::RenewalNotAllowed, Reason::CaWithoutKey, Reason::NotKubeadm];
            let reason = known.into_iter().find(|it| it.as_str() == reply.refusal);
            return Err(Obstacle::new(
                reason.unwrap_or(Reason::NodeNotReady),
                text::clean(&reply.refusal_detail),
            ));
        }
        let report = wire::decode_report(reply.inspection.unwrap_or_default());
        let report = report.map_err(|why| Obstacle::new(Reason::NodeNotReady, why))?;
        Ok(Survey { report, restart_owed: reply.restart_owed })
    }

    async fn health(
        &self,
        cluster: &ClusterName,
        (name, address): &Peer,
    ) -> Result<Health, Obstacle> {
        let request = pb::ProbeControlPlaneRequest { node_name: name.to_string() };
        let call = async |mut client: Client| client.probe_control_plane(request).await;
        let reply = self.call_control_plane(cluster, address, call).await?;
        let cause = |it: &Component| Some((*it, text::clean(reply.failing.get(it.as_str())?)));
        let failing: Vec<_> = Component::ALL.iter().filter_map(cause).collect();
        if failing.len() < reply.failing.len() {
            return Err(Obstacle::new(
                Reason::GateFailed,
                "a component that we don't know is failing",
            ));
        }
        Ok(Health { failing, etcd: reply.etcd.map(wire::decode_members) })
    }

    async fn operate(
        &self,
        cluster: &ClusterName,
        step: &Step,
        id: &str,
        expires_at: Timestamp,
    ) -> Result<Operation, String> {
        let request = pb::RunRenewalRequest {
            node_name: step.node.to_string(),
            operation_id: id.to_owned(),
            expires_at: expires_at.seconds(),
            action: step.action.to_string(),
        };
        let call = async |mut client: Client| client.run_renewal(request).await;
        let reply =
            self.call_control_plane(cluster, &step.address, call).await.map_err(|it| it.detail)?;
        match reply.state() {
            pb::OperationState::Running => Ok(Operation::Running),
            pb::OperationState::Failed => Ok(Operation::Failed(text::clean(&reply.error))),
            pb::OperationState::Succeeded => {
                let skipped =
                    Component::ALL.iter().filter(|it| reply.skipped.contains(&it.to_string()));
                Ok(Operation::Succeeded { skipped: skipped.copied().collect() })
            }
            pb::OperationState::Unspecified => Err("its reply has no state that we know".into()),
        }
    }
}
