//! The model's types as gRPC carries them, for the agent, the controller and the CLI alike.

use notafter_actors::{
    catalog::Role,
    inspection::{Finding, State},
};
use notafter_proto as pb;

pub fn encode_role(role: Role) -> i32 {
    match role {
        Role::ControlPlane => pb::Role::ControlPlane.into(),
        Role::Worker => pb::Role::Worker.into(),
    }
}

pub fn decode_role(role: i32) -> Option<Role> {
    Role::ALL.iter().copied().find(|known| encode_role(*known) == role)
}

pub fn encode_finding(finding: &Finding) -> pb::Credential {
    let state = match finding.state {
        State::Available(_) => pb::CredentialState::Available,
        State::Missing(_) => pb::CredentialState::Missing,
        State::Invalid(_) => pb::CredentialState::Invalid,
    };
    let certificate = finding.state.certificate();
    pb::Credential {
        name: finding.credential.to_string(),
        state: state.into(),
        required: finding.required,
        reason: finding.state.reason().map(|reason| reason.to_string()).unwrap_or_default(),
        not_after: certificate.map(|certificate| certificate.not_after),
        sha256: certificate.map(|certificate| certificate.sha256.to_string()).unwrap_or_default(),
        restart_pending: finding.restart_pending,
    }
}
