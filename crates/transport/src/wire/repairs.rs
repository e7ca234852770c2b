//! Surveys and steps of repairs, between the model and the agent's messages.

use notafter_model::{
    operations::{
        Authority, Component, Encryption, EndReason, KeyGroup, Obstacle, Order, RepairSurvey,
        StepStatus,
    },
    text,
    time::Timestamp,
};
use notafter_proto as pb;

const MAX_ID_BYTES: usize = 64;

/// An agent may only refuse: it can't end a cycle as a success, keep the lock, or pass for silent.
pub fn decode_refusal(reason: &str, detail: &str) -> Obstacle {
    use EndReason::*;
    let allowed = [
        RenewalNotAllowed,
        NotAllowed,
        CaWithoutKey,
        IntermediateCa,
        NotKubeadm,
        NotEncrypted,
        KmsProvider,
    ];
    let known = allowed.into_iter().find(|allowed| allowed.as_str() == reason);
    Obstacle::new(known.unwrap_or(NodeNotReady), text::clean(detail))
}

pub fn encode_survey(survey: Result<RepairSurvey, Obstacle>) -> pb::SurveyRepairResponse {
    let survey = match survey {
        Ok(survey) => survey,
        Err(Obstacle { reason, detail }) => {
            let refusal = reason.to_string();
            return pb::SurveyRepairResponse { refusal, refusal_detail: detail, ..<_>::default() };
        }
    };
    let authority = |ca: Authority| pb::Authority {
        credential: ca.credential.to_string(),
        id: ca.id,
        not_after: ca.not_after,
        copies_until: ca.copies_until,
        has_key: ca.has_key,
    };
    let group = |KeyGroup { scope, key_names }| pb::KeyGroup { scope, key_names };
    pb::SurveyRepairResponse {
        authorities: survey.authorities.into_iter().map(authority).collect(),
        leaves: survey.leaves.to_string(),
        kubelet: survey.kubelet.to_string(),
        signs_kubelets: survey.signs_kubelets,
        has_expired: survey.has_expired,
        runs_etcd: survey.runs_etcd,
        owed: encode_components(&survey.owed),
        is_unpublished: survey.is_unpublished,
        key_groups: survey.encryption.groups.into_iter().map(group).collect(),
        api_servers: survey.encryption.api_servers,
        ..Default::default()
    }
}

pub fn decode_survey(reply: pb::SurveyRepairResponse) -> Result<RepairSurvey, Obstacle> {
    if !reply.refusal.is_empty() {
        return Err(decode_refusal(&reply.refusal, &reply.refusal_detail));
    }
    let unknown = || Obstacle::new(EndReason::NodeNotReady, "its reply has a word we don't know");
    let authority = |ca: pb::Authority| {
        Ok(Authority {
            credential: ca.credential.parse().map_err(|_| unknown())?,
            id: ca.id,
            not_after: ca.not_after,
            copies_until: ca.copies_until,
            has_key: ca.has_key,
        })
    };
    let group = |pb::KeyGroup { scope, key_names }| KeyGroup { scope, key_names };
    Ok(RepairSurvey {
        authorities: reply.authorities.into_iter().map(authority).collect::<Result<_, _>>()?,
        leaves: reply.leaves.parse().map_err(|_| unknown())?,
        kubelet: reply.kubelet.parse().map_err(|_| unknown())?,
        signs_kubelets: reply.signs_kubelets,
        has_expired: reply.has_expired,
        runs_etcd: reply.runs_etcd,
        owed: decode_components(&reply.owed),
        is_unpublished: reply.is_unpublished,
        encryption: Encryption {
            groups: reply.key_groups.into_iter().map(group).collect(),
            api_servers: reply.api_servers,
        },
    })
}

pub fn encode_order(order: &Order) -> pb::RunRenewalRequest {
    pb::RunRenewalRequest {
        node_name: order.node.clone(),
        operation_id: order.id.clone(),
        expires_at: order.expires_at.seconds(),
        action: order.action.to_string(),
        consent: order.consent.to_string(),
        cycle_id: order.cycle.clone(),
        ca_not_after: order.ca_not_after,
        parcel: Vec::new(),
    }
}

pub fn decode_order(request: &pb::RunRenewalRequest) -> Result<Order, &'static str> {
    // One becomes the name of a directory, and the other that of a key.
    let is_plain = |id: &str| {
        let is_allowed =
            |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        id.len() <= MAX_ID_BYTES && id.bytes().all(is_allowed)
    };
    let id = &request.operation_id;
    if id.is_empty() || !is_plain(id) || !is_plain(&request.cycle_id) {
        return Err("an operation id is 1 to 64 of a-z, 0-9 and '-'");
    }
    Ok(Order {
        node: request.node_name.clone(),
        id: id.clone(),
        cycle: request.cycle_id.clone(),
        action: request.action.parse().map_err(|_| "unknown action")?,
        consent: match request.consent.as_str() {
            "" => Default::default(),
            word => word.parse().map_err(|_| "unknown consent")?,
        },
        expires_at: Timestamp::from_seconds(request.expires_at),
        ca_not_after: request.ca_not_after,
    })
}

pub fn encode_status(status: StepStatus) -> pb::RunRenewalResponse {
    let mut reply = pb::RunRenewalResponse::default();
    let state = match status {
        StepStatus::Running => pb::OperationState::Running,
        StepStatus::Waiting { request } => {
            reply.request = request;
            pb::OperationState::Waiting
        }
        StepStatus::Succeeded { skipped } => {
            reply.skipped = encode_components(&skipped);
            pb::OperationState::Succeeded
        }
        StepStatus::Failed(why) => {
            reply.error = why;
            pb::OperationState::Failed
        }
    };
    pb::RunRenewalResponse { state: state.into(), ..reply }
}

pub fn decode_status(reply: pb::RunRenewalResponse) -> Result<StepStatus, String> {
    Ok(match reply.state() {
        pb::OperationState::Running => StepStatus::Running,
        pb::OperationState::Waiting => StepStatus::Waiting { request: reply.request },
        pb::OperationState::Failed => StepStatus::Failed(text::clean(&reply.error)),
        pb::OperationState::Succeeded => {
            StepStatus::Succeeded { skipped: decode_components(&reply.skipped) }
        }
        pb::OperationState::Unspecified => return Err("its reply has no state that we know".into()),
    })
}

fn encode_components(components: &[Component]) -> Vec<String> {
    components.iter().map(Component::to_string).collect()
}

pub fn decode_components(names: &[String]) -> Vec<Component> {
    let is_named = |component: &Component| names.iter().any(|name| name == component.as_str());
    Component::ALL.iter().copied().filter(is_named).collect()
}
