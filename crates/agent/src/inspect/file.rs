//! One file of a credential: where to look for it, and what was found there.

use notafter_formats::pem::X509;
use notafter_model::{
    credentials::{Credential, CredentialState, Defect, Encoding, Finding, Need, ShortLife},
    text,
};

use super::arguments::Setting;

#[derive(Clone)]
pub struct Wanted {
    pub credential: Credential,
    pub path: String,
    pub encoding: Encoding,
    pub need: Need,
    pub key: Key,
    /// The configuration that gives the path. `None` for a default.
    pub named_by: Option<String>,
    pub rotates: bool,
}

#[derive(Clone)]
pub enum Key {
    None,
    /// Where such keys usually are. It is no fault if there is none.
    Guessed(String),
    Named(String),
}

impl Wanted {
    /// At a default path, with a leaf's key beside it.
    pub fn new(credential: Credential, path: String, encoding: Encoding, need: Need) -> Self {
        let key = match credential.row().usage.is_trust() {
            true => Key::None,
            false => Key::beside(&path),
        };
        Self { credential, path, encoding, need, key, named_by: None, rotates: false }
    }

    pub fn named(credential: Credential, setting: &Setting, encoding: Encoding) -> Self {
        // A service's working folder is the root.
        let path = format!("/{}", setting.value.trim_start_matches('/'));
        let wanted = Self::new(credential, path, encoding, Need::Required);
        Self { named_by: Some(setting.origin.clone()), ..wanted }
    }

    pub fn with_key(self, key: Option<&Setting>) -> Self {
        match key {
            Some(key) => Self { key: Key::Named(key.value.clone()), ..self },
            None => self,
        }
    }
}

impl Key {
    pub fn beside(certificate: &str) -> Self {
        Self::Guessed(match certificate.rsplit_once('.') {
            Some((stem, "crt")) => format!("{stem}.key"),
            Some((stem, "pem")) if !stem.ends_with("-current") => format!("{stem}-key.pem"),
            _ => certificate.to_owned(),
        })
    }
}

/// Only its finding and its path leave the node, and its metadata if the owner allows that.
pub struct File {
    pub finding: Finding,
    /// For a certificate that is only in memory, the address that serves it.
    pub path: String,
    pub named_by: Option<String>,
    /// The key's or the CA's file that its conflict is with.
    pub compared_with: Option<String>,
    /// Where and why it can't be parsed. It quotes no value.
    pub detail: Option<String>,
    /// A leaf and its chain, or a set of CAs.
    pub(super) certificates: Vec<X509>,
    /// For a kubeconfig's CA, the server that it is to vouch for.
    pub(super) server: Option<String>,
    /// Whether it is inside a kubeconfig, which programs read only when they start.
    pub(super) is_embedded: bool,
    pub(super) is_key_unseen: bool,
}

impl File {
    pub(super) fn new(wanted: &Wanted, read: Result<Vec<X509>, Defect>) -> Self {
        let (defect, certificates) = match read {
            Ok(certificates) => (Defect::NoCertificate, certificates),
            Err(defect) => (defect, Vec::new()),
        };
        let state = match defect {
            Defect::NotFound | Defect::NotMounted => CredentialState::Missing(defect),
            _ => CredentialState::Invalid(defect),
        };
        let mut finding = Finding::new(wanted.credential, wanted.need != Need::Optional, state);
        finding.rotation_off = wanted.credential.is_self_rotating() && !wanted.rotates;
        let mut file = Self {
            finding,
            // A key may have been pasted where a path belongs.
            path: text::clean(&wanted.path),
            named_by: wanted.named_by.clone(),
            compared_with: None,
            detail: None,
            certificates,
            server: None,
            is_embedded: false,
            is_key_unseen: false,
        };
        file.date_by(&(0..file.certificates.len()).collect::<Vec<_>>());
        file
    }

    /// Takes the date of the first to expire among these of its certificates.
    pub(super) fn date_by(&mut self, indices: &[usize]) {
        let expiry = |index: &usize| self.certificates[*index].summary.not_after;
        let Some(index) = indices.iter().copied().min_by_key(expiry) else { return };
        let first = &self.certificates[index];
        let life = first.summary.not_after.saturating_sub(first.not_before);
        let is_leaf = index == 0 && !self.is_trust();
        self.finding.state = CredentialState::Available(first.summary);
        self.finding.short_life = ShortLife::from_seconds(life).filter(|_| is_leaf);
    }

    pub(super) fn is_trust(&self) -> bool {
        self.finding.credential.row().usage.is_trust()
    }

    pub(super) fn leaf(&self) -> Option<&X509> {
        self.certificates.first().filter(|_| !self.is_trust())
    }
}
