//! The calls to agents that an operation makes.

use async_trait::async_trait;
use notafter_model::{
    fleet::names::ClusterName,
    operations::{
        Component, Consent, ControlPlaneHealth, EndReason, Member, Obstacle, Order, Peer,
        RepairSurvey, Step, StepStatus, renewal::Survey,
    },
    text,
};
use notafter_proto as pb;
use notafter_transport::wire::{self, repairs};
use tonic::{Code, Response};

use super::{Agents, Client, Trust};

#[async_trait]
impl notafter_actors::ports::Agents for Agents {
    async fn survey(
        &self,
        cluster: &ClusterName,
        (name, address): &Peer,
    ) -> Result<Survey, Obstacle> {
        let request = pb::SurveyRenewalRequest { node_name: name.to_string() };
        let call = async |mut client: Client| client.survey_renewal(request).await;
        let reply = self.call_node(cluster, (name, address), Trust::ControlPlane, call).await?;
        if !reply.refusal.is_empty() {
            return Err(repairs::decode_refusal(&reply.refusal, &reply.refusal_detail));
        }
        let report = wire::decode_report(reply.inspection.unwrap_or_default());
        let report = report.map_err(|why| Obstacle::new(EndReason::NodeNotReady, why))?;
        Ok(Survey { report, restart_owed: reply.restart_owed })
    }

    async fn survey_repair(
        &self,
        cluster: &ClusterName,
        member: &Member,
        consent: Consent,
    ) -> Result<RepairSurvey, Obstacle> {
        let (name, address) = &member.peer;
        let request =
            pb::SurveyRepairRequest { node_name: name.to_string(), consent: consent.to_string() };
        let call = async |mut client: Client| match client.survey_repair(request).await {
            // It has answered, so it must not pass for a node that is down.
            Err(status) if status.code() == Code::Unimplemented => {
                let why = format!("its agent is too old for {}; upgrade it", consent.flag());
                let refusal = Obstacle::new(EndReason::NotAllowed, why);
                Ok(Response::new(repairs::encode_survey(Err(refusal))))
            }
            reply => reply,
        };
        let trust = if member.is_control_plane { Trust::ControlPlane } else { Trust::AnyNode };
        repairs::decode_survey(self.call_node(cluster, (name, address), trust, call).await?)
    }

    async fn health(
        &self,
        cluster: &ClusterName,
        (name, address): &Peer,
    ) -> Result<ControlPlaneHealth, Obstacle> {
        let request = pb::ProbeControlPlaneRequest { node_name: name.to_string() };
        let call = async |mut client: Client| client.probe_control_plane(request).await;
        let reply = self.call_node(cluster, (name, address), Trust::ControlPlane, call).await?;
        let cause = |component: &Component| {
            let why = reply.failing.get(component.as_str())?;
            Some((*component, text::clean(why)))
        };
        let failing: Vec<_> = Component::STATIC_PODS.iter().filter_map(cause).collect();
        if failing.len() < reply.failing.len() {
            let why = "a component that we don't know is failing";
            return Err(Obstacle::new(EndReason::GateFailed, why));
        }
        let static_pods = repairs::decode_components(&reply.static_pods);
        Ok(ControlPlaneHealth { failing, etcd: reply.etcd.map(wire::decode_members), static_pods })
    }

    async fn operate(
        &self,
        cluster: &ClusterName,
        step: &Step,
        order: &Order,
        parcel: Vec<u8>,
    ) -> Result<StepStatus, String> {
        let request = pb::RunRenewalRequest { parcel, ..repairs::encode_order(order) };
        let call = async |mut client: Client| client.run_renewal(request).await;
        let trust =
            if step.action.is_for_any_node() { Trust::AnyNode } else { Trust::ControlPlane };
        let reply = self.call_node(cluster, (&step.node, &step.address), trust, call).await;
        repairs::decode_status(reply.map_err(|obstacle| obstacle.detail)?)
    }

    async fn supply(
        &self,
        cluster: &ClusterName,
        (name, address): &Peer,
        order: &Order,
        request: Vec<u8>,
    ) -> Result<Vec<u8>, String> {
        let step = Some(repairs::encode_order(order));
        let request = pb::SupplyRequest { node_name: name.to_string(), step, request };
        let call = async |mut client: Client| client.supply(request).await;
        let reply = self.call_node(cluster, (name, address), Trust::ControlPlane, call).await;
        reply.map(|reply| reply.parcel).map_err(|obstacle| obstacle.detail)
    }
}
