//! The model's types as gRPC carries them, for the agent, the controller and the CLI alike.

pub mod repairs;

use notafter_model::{
    credentials::{
        Certificate, Conflict, Credential, CredentialState, Defect, Finding, Metadata, Report,
        Role, ShortLife,
    },
    fleet::RenewalMode,
    operations::EtcdMembers,
    text,
    time::rfc3339::X509_SECONDS,
};
use notafter_proto as pb;

use crate::clock;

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
        Role::Etcd => pb::Role::Etcd.into(),
    }
}

pub fn decode_role(role: i32) -> Option<Role> {
    Role::ALL.iter().copied().find(|known| encode_role(*known) == role)
}

pub fn encode_finding(finding: &Finding) -> pb::Credential {
    let state = match finding.state {
        CredentialState::Available(_) => pb::CredentialState::Available,
        CredentialState::Missing(_) => pb::CredentialState::Missing,
        CredentialState::Invalid(_) => pb::CredentialState::Invalid,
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
        conflict: finding.conflict.map(|conflict| conflict.to_string()).unwrap_or_default(),
        short_life_seconds: finding.short_life.map_or(0, ShortLife::seconds),
        rotation_off: finding.rotation_off,
        path: String::new(),
        stand_in: false,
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
    let with_path = |finding: &Finding| {
        let moved = report.paths.iter().find(|(owner, _)| *owner == finding.credential);
        let path = moved.map(|(_, path)| path.to_string()).unwrap_or_default();
        pb::Credential { path, ..encode_finding(finding) }
    };
    let stand_in = report.stand_in(clock::now());
    let stand_in =
        stand_in.map(|finding| pb::Credential { stand_in: true, ..encode_finding(&finding) });
    pb::InspectKubernetesCertificatesResponse {
        credentials: report.findings.iter().map(with_path).chain(stand_in).collect(),
        actual_role: report.actual_role.map(encode_role).unwrap_or_default(),
        cross_checked: report.cross_checked,
        layout: report.layout.map(|layout| layout.to_string()).unwrap_or_default(),
        notes: report.notes.iter().map(ToString::to_string).collect(),
        metadata: report.metadata.iter().map(|(owner, own)| encode_metadata(*owner, own)).collect(),
    }
}

pub fn encode_metadata(credential: Credential, metadata: &Metadata) -> pb::CertificateMetadata {
    let Metadata { subject, issuer, names, names_omitted, serial, key_type } = metadata.clone();
    let credential = credential.to_string();
    pb::CertificateMetadata { credential, subject, issuer, names, names_omitted, serial, key_type }
}

/// At most one for a finding, and none for one with no certificate.
fn decode_metadata(
    finding: &Finding,
    all: &[pb::CertificateMetadata],
) -> Option<(Credential, Metadata)> {
    finding.state.certificate()?;
    let given = all.iter().find(|given| given.credential == finding.credential.as_str())?;
    let pb::CertificateMetadata { subject, issuer, names, names_omitted, serial, key_type, .. } =
        given.clone();
    Some((finding.credential, Metadata { subject, issuer, names, names_omitted, serial, key_type }))
}

/// Checks an agent's reply. Nothing in it is trusted.
pub fn decode_report(reply: pb::InspectKubernetesCertificatesResponse) -> Result<Report, String> {
    let mut findings = Vec::new();
    let mut paths = Vec::new();
    let mut unknown = Vec::new();
    for given in reply.credentials.iter().filter(|given| !given.stand_in) {
        let Some(&known) = Credential::ALL.iter().find(|known| known.as_str() == given.name) else {
            unknown.push(text::quoted(&given.name));
            continue;
        };
        findings.push(decode_finding(known, given)?);
        if !given.path.is_empty() {
            paths.push((known, text::clean(&given.path).into()));
        }
    }
    if !unknown.is_empty() {
        unknown.truncate(MAX_LOGGED_NAMES);
        tracing::warn!(names = unknown.join(", "), "ignoring credentials outside the catalog");
    }
    findings.sort_by_key(|finding| finding.credential);
    if let Some(pair) = findings.windows(2).find(|pair| pair[0].credential == pair[1].credential) {
        return Err(format!("the reply repeats {}", pair[0].credential));
    }
    if findings.is_empty() {
        return Err("the reply names no credential in the catalog".into());
    }
    findings.shrink_to_fit();
    let mut notes: Vec<_> = reply.notes.iter().filter_map(|note| note.parse().ok()).collect();
    notes.sort();
    notes.dedup();
    let metadata = findings.iter().filter_map(|finding| decode_metadata(finding, &reply.metadata));
    Ok(Report {
        metadata: metadata.collect(),
        layout: reply.layout.parse().ok(),
        notes,
        findings,
        paths: paths.into(),
        actual_role: decode_role(reply.actual_role),
        cross_checked: reply.cross_checked,
    })
}

pub fn decode_finding(credential: Credential, given: &pb::Credential) -> Result<Finding, String> {
    let reason = given.reason.parse().unwrap_or(Defect::Other);
    let state = match given.state() {
        pb::CredentialState::Available => {
            let not_after = given.not_after.filter(|seconds| X509_SECONDS.contains(seconds));
            let sha256 = given.sha256.parse().ok();
            CredentialState::Available(Certificate {
                not_after: not_after.ok_or_else(|| format!("{credential} has no valid date"))?,
                sha256: sha256
                    .ok_or_else(|| format!("{credential} has a malformed fingerprint"))?,
            })
        }
        pb::CredentialState::Missing => CredentialState::Missing(reason),
        pb::CredentialState::Invalid => CredentialState::Invalid(reason),
        pb::CredentialState::Unspecified => return Err(format!("{credential} has no state")),
    };
    let has_conflict = !given.conflict.is_empty();
    Ok(Finding {
        credential,
        required: given.required,
        state,
        restart_pending: given.restart_pending,
        conflict: has_conflict.then(|| given.conflict.parse().unwrap_or(Conflict::Other)),
        short_life: ShortLife::from_seconds(given.short_life_seconds.into()),
        rotation_off: given.rotation_off,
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
    fn a_conflict_arrives_whole_and_0_1_0_is_sent_an_invalid_credential_for_it() {
        let broken = pb::Credential {
            conflict: "wrong_key".into(),
            short_life_seconds: 3600,
            path: "/opt/admin.conf".into(),
            ..good("admin")
        };
        let report = decode(vec![broken.clone()]).unwrap();
        let reply = encode_report(&report);
        let [sent, stand_in] = &reply.credentials[..] else { panic!("{reply:?}") };
        assert_eq!(sent, &broken);
        assert!(stand_in.required && stand_in.state() == pb::CredentialState::Invalid);
        assert_eq!(decode_report(reply), Ok(report));
    }

    #[test]
    fn metadata_is_cleaned_and_kept_once_for_a_certificate_that_was_reported() {
        let about = |credential: &str, subject: &str| pb::CertificateMetadata {
            credential: credential.into(),
            subject: subject.into(),
            ..Default::default()
        };
        let reply = pb::InspectKubernetesCertificatesResponse {
            credentials: vec![good("admin")],
            metadata: vec![about("scheduler", "a"), about("admin", "b\0c"), about("admin", "d")],
            ..Default::default()
        };
        assert_eq!(encode_report(&decode_report(reply).unwrap()).metadata, [about("admin", "b c")]);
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
