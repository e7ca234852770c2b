//! The model's types as gRPC carries them, for the agent, the controller and the CLI alike.

use notafter_actors::{
    catalog::{Credential, Reason, Role},
    inspection::{Certificate, Finding, Report, State},
    model::RenewalMode,
    renewal::EtcdMembers,
    text,
};
use notafter_proto as pb;

use crate::rfc3339::X509_SECONDS;

/// Of the names outside the catalog in one reply, so that an agent can't flood the log.
const MAX_LOGGED_NAMES: usize = 8;

pub fn decode_members(members: pb::EtcdMembers) -> EtcdMembers {
    let pb::EtcdMembers { voters, healthy_voters, learners } = members;
    EtcdMembers { voters, healthy_voters, learners }
}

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

pub fn encode_mode(mode: RenewalMode) -> i32 {
    match mode {
        RenewalMode::Manual => pb::RenewalMode::Manual.into(),
        RenewalMode::Automatic => pb::RenewalMode::Automatic.into(),
    }
}

pub fn decode_mode(mode: i32) -> Option<RenewalMode> {
    RenewalMode::ALL.iter().copied().find(|known| encode_mode(*known) == mode)
}

pub fn encode_report(report: &Report) -> pb::InspectKubernetesCertificatesResponse {
    pb::InspectKubernetesCertificatesResponse {
        credentials: report.findings.iter().map(encode_finding).collect(),
        layout: report.layout.map(|layout| layout.to_string()).unwrap_or_default(),
        notes: report.notes.iter().map(ToString::to_string).collect(),
    }
}

/// Checks an agent's reply. Nothing in it is trusted.
pub fn decode_report(reply: pb::InspectKubernetesCertificatesResponse) -> Result<Report, String> {
    let (mut findings, mut unknown) = (Vec::new(), Vec::new());
    for given in &reply.credentials {
        match Credential::ALL.iter().find(|known| known.as_str() == given.name) {
            Some(known) => findings.push(decode_finding(*known, given)?),
            None => unknown.push(text::quoted(&given.name)),
        }
    }
    if !unknown.is_empty() {
        unknown.truncate(MAX_LOGGED_NAMES);
        tracing::warn!(names = unknown.join(", "), "ignoring credentials outside the catalog");
    }
    findings.sort_by_key(|finding| finding.credential);
    if let Some(pair) = findings.windows(2).find(|it| it[0].credential == it[1].credential) {
        return Err(format!("the reply repeats {}", pair[0].credential));
    }
    if findings.is_empty() {
        return Err("the reply names no credential in the catalog".into());
    }
    findings.shrink_to_fit();
    let mut notes: Vec<_> = reply.notes.iter().filter_map(|note| note.parse().ok()).collect();
    notes.sort();
    notes.dedup();
    Ok(Report { layout: reply.layout.parse().ok(), notes, findings })
}

fn decode_finding(credential: Credential, given: &pb::Credential) -> Result<Finding, String> {
    let reason = given.reason.parse().unwrap_or(Reason::Other);
    let state = match given.state() {
        pb::CredentialState::Available => {
            let not_after = given.not_after.filter(|seconds| X509_SECONDS.contains(seconds));
            let sha256 = given.sha256.parse().ok();
            State::Available(Certificate {
                not_after: not_after.ok_or_else(|| format!("{credential} has no valid date"))?,
                sha256: sha256
                    .ok_or_else(|| format!("{credential} has a malformed fingerprint"))?,
            })
        }
        pb::CredentialState::Missing => State::Missing(reason),
        pb::CredentialState::Invalid => State::Invalid(reason),
        pb::CredentialState::Unspecified => return Err(format!("{credential} has no state")),
    };
    Ok(Finding {
        credential,
        required: given.required,
        state,
        restart_pending: given.restart_pending,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn good(name: &str) -> pb::Credential {
        pb::Credential {
            name: name.into(),
            state: pb::CredentialState::Available.into(),
            not_after: Some(1),
            sha256: "ab".repeat(32),
            ..Default::default()
        }
    }

    fn decode(credentials: Vec<pb::Credential>) -> Result<Report, String> {
        decode_report(pb::InspectKubernetesCertificatesResponse {
            credentials,
            ..Default::default()
        })
    }

    #[test]
    fn a_name_outside_the_catalog_is_ignored() {
        let report = decode(vec![good("admin"), good("from-the-future"), good("Admin")]).unwrap();
        assert_eq!(encode_report(&report).credentials, [good("admin")]);
    }

    #[test]
    fn a_reply_that_cannot_be_right_is_refused() {
        for (reply, cause) in [
            (vec![], "no credential"),
            (vec![good("from-the-future")], "no credential"),
            (vec![good("admin"), good("scheduler"), good("admin")], "repeats admin"),
            (vec![pb::Credential { sha256: "ab".into(), ..good("admin") }], "fingerprint"),
            (vec![pb::Credential { not_after: None, ..good("admin") }], "date"),
            (vec![pb::Credential { not_after: Some(i64::MAX), ..good("admin") }], "date"),
            (vec![pb::Credential { state: 9, ..good("admin") }], "state"),
        ] {
            assert!(decode(reply).unwrap_err().contains(cause), "{cause}");
        }
    }
}
