//! Which certificates a caller of the inventory wants.

use std::time::Duration;

use notafter_model::{
    credentials::{Certificate, Credential},
    fleet::objects::ObjectKind,
    text,
    time::Timestamp,
};
use notafter_proto as pb;
use tonic::Status;

/// Fewer would match other certificates in a large fleet.
const FINGERPRINT_DIGITS: std::ops::RangeInclusive<usize> = 8..=64;

#[derive(Clone, Copy, PartialEq)]
enum Label {
    OnNodes(Credential),
    Inside(ObjectKind),
}

pub struct Filter {
    /// The latest date that is wanted, in Unix seconds.
    horizon: i64,
    label: Option<Label>,
    /// The start of one, in lowercase hex.
    pub fingerprint: Option<String>,
}

impl Filter {
    pub fn decode(request: &pb::ListCertificatesRequest, now: Timestamp) -> Result<Self, Status> {
        let horizon = |seconds| (now + Duration::from_secs(seconds)).seconds();
        Ok(Self {
            horizon: request.within_seconds.map_or(i64::MAX, horizon),
            label: request.credential.as_deref().map(label).transpose()?,
            fingerprint: request.fingerprint.as_deref().map(fingerprint).transpose()?,
        })
    }

    pub fn credential(&self) -> Option<Credential> {
        match self.label? {
            Label::OnNodes(credential) => Some(credential),
            Label::Inside(_) => None,
        }
    }

    pub fn wants_date(&self, not_after: i64) -> bool {
        not_after <= self.horizon
    }

    pub fn wants_nodes(&self) -> bool {
        !matches!(self.label, Some(Label::Inside(_)))
    }

    pub fn wants(&self, credential: Credential, certificate: &Certificate) -> bool {
        let starts_so = |start: &String| certificate.sha256.to_string().starts_with(start);
        self.wants_date(certificate.not_after)
            && self.label.is_none_or(|label| label == Label::OnNodes(credential))
            && self.fingerprint.as_ref().is_none_or(starts_so)
    }

    /// No fingerprint is kept of an object.
    pub fn wants_kind(&self, kind: ObjectKind) -> bool {
        self.fingerprint.is_none() && self.label.is_none_or(|label| label == Label::Inside(kind))
    }
}

fn label(given: &str) -> Result<Label, Status> {
    let on_nodes = given.parse().map(Label::OnNodes);
    on_nodes.or_else(|_| given.parse().map(Label::Inside)).map_err(|_| {
        let credentials = Credential::ALL.iter().map(|credential| credential.as_str());
        let kinds = ObjectKind::ALL.iter().map(|kind| kind.as_str());
        let all = credentials.chain(kinds).collect::<Vec<_>>().join(", ");
        Status::invalid_argument(format!(
            "{} is no credential; use one of {all}",
            text::quoted(given)
        ))
    })
}

/// Takes what `openssl x509 -fingerprint -sha256` prints after its `=`, too.
fn fingerprint(given: &str) -> Result<String, Status> {
    let digits = given.trim().replace(':', "").to_ascii_lowercase();
    let is_hex = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    if is_hex && FINGERPRINT_DIGITS.contains(&digits.len()) {
        return Ok(digits);
    }
    Err(Status::invalid_argument("a fingerprint is the first 8 to 64 hex digits of a SHA-256"))
}
