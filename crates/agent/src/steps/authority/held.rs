//! The cluster's CAs as this node holds them, and which new certificates it takes for them.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_formats::pem::{self, X509};
use notafter_model::credentials::Credential;

use super::copies::is_same_ca;
use crate::{
    host::root::Root,
    inspect::{Inspection, KeyMatch, match_key, signs},
    steps::{
        certificates::involved,
        files,
        signing::{SigningKey, to_pem},
    },
};

/// Certificates in PEM by their credential, as they go from one agent to another.
pub type Offer = BTreeMap<Credential, String>;

pub struct HeldCa {
    pub credential: Credential,
    pub certificate: X509,
    /// Set if the key beside it is its own.
    key_path: Option<String>,
}

impl HeldCa {
    /// Without the CA of an etcd that kubeadm does not run.
    pub fn all(root: &Root, inspection: &Inspection) -> anyhow::Result<Vec<Self>> {
        let cas = involved(inspection).filter(|(finding, _)| {
            finding.credential.is_ca()
                && (finding.required || finding.state.certificate().is_some())
        });
        let held: Vec<_> = cas
            .map(|(finding, path)| Self::read(root, finding.credential, path))
            .collect::<anyhow::Result<_>>()?;
        ensure!(held.iter().any(Self::is_the_clusters), "the cluster's CA is not on this node");
        Ok(held)
    }

    /// Of a bundle, the one whose key is here, or else the first.
    fn read(root: &Root, credential: Credential, path: &str) -> anyhow::Result<Self> {
        let bundle = pem::certificates(&root.must_read(path)?);
        let mut bundle = bundle.map_err(|why| anyhow::anyhow!("{path}: {}", why.explanation()))?;
        let key_path = files::key_of(path);
        let key = root.read(&key_path).unwrap_or_default();
        let owns_key =
            |ca: &X509| matches!(match_key(&key, std::slice::from_ref(ca)), KeyMatch::Fits);
        let owner = bundle.iter().position(owns_key);
        let certificate = bundle.swap_remove(owner.unwrap_or_default());
        Ok(Self { credential, certificate, key_path: owner.map(|_| key_path) })
    }

    pub fn is_the_clusters(&self) -> bool {
        self.credential == Credential::KUBERNETES_CA
    }

    pub fn has_key(&self) -> bool {
        self.key_path.is_some()
    }

    pub fn is_root(&self) -> bool {
        signs(&self.certificate, &self.certificate)
    }

    pub fn id(&self) -> String {
        let X509 { subject, public_key, .. } = &self.certificate;
        STANDARD.encode(digest(&SHA256, &[&subject[..], public_key].concat()))
    }

    pub fn key(&self, root: &Root) -> anyhow::Result<SigningKey> {
        let path = self.key_path.as_ref();
        let path = path.with_context(|| format!("the key of {} is not here", self.credential))?;
        SigningKey::from_pem(&root.must_read(path)?).with_context(|| format!("cannot use {path}"))
    }

    /// Only whoever has the CA's key can make a certificate that passes.
    fn accept(&self, offered: &str) -> anyhow::Result<X509> {
        let name = self.credential;
        let offered = pem::certificates(offered.as_bytes()).ok().and_then(|mut all| all.pop());
        let offered = offered.with_context(|| format!("the new {name} is not a certificate"))?;
        ensure!(
            is_same_ca(&offered, &self.certificate),
            "the new {name} has another key or subject than the one on this node"
        );
        ensure!(is_verified_root(&offered), "the new {name} does not sign itself");
        Ok(offered)
    }
}

pub fn offer(held: &[HeldCa]) -> Offer {
    held.iter().map(|ca| (ca.credential, to_pem(&ca.certificate))).collect()
}

/// The offered certificates of the CAs that this node holds, unless any of them fails the checks.
pub fn accept(held: &[HeldCa], offer: &Offer) -> anyhow::Result<Vec<X509>> {
    ensure!(offer.contains_key(&Credential::KUBERNETES_CA), "the cluster's CA was not sent");
    held.iter().filter_map(|ca| Some(ca.accept(offer.get(&ca.credential)?))).collect()
}

/// Stricter than an inspection, which gives a signature that it can't verify the benefit of doubt.
pub fn is_verified_root(certificate: &X509) -> bool {
    let parsed = x509_parser::parse_x509_certificate(&certificate.der);
    certificate.subject == certificate.issuer
        && parsed.is_ok_and(|(_, parsed)| parsed.verify_signature(None).is_ok())
}

#[cfg(test)]
mod tests {
    use notafter_testbed::certificates::dated;
    use rcgen::{DnType, Issuer, KeyPair};

    use super::*;

    #[test]
    fn a_new_ca_needs_the_same_key_and_subject_and_its_own_signature() {
        let (key, other_key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
        let lasting = || dated("ca", 1, 3650);
        let own = dated("ca", 1, 1).self_signed(&key).unwrap();
        let held = HeldCa {
            credential: Credential::KUBERNETES_CA,
            certificate: X509::from_der(own.der()).unwrap(),
            key_path: None,
        };
        assert!(held.accept(&lasting().self_signed(&key).unwrap().pem()).is_ok());

        let mut renamed = lasting();
        renamed.distinguished_name.push(DnType::OrganizationName, "another");
        let forger = Issuer::new(lasting(), &other_key);
        for (offered, why) in [
            (lasting().self_signed(&other_key).unwrap().pem(), "another key or subject"),
            (renamed.self_signed(&key).unwrap().pem(), "another key or subject"),
            (lasting().signed_by(&key, &forger).unwrap().pem(), "does not sign itself"),
            (key.serialize_pem(), "is not a certificate"),
        ] {
            let refusal = held.accept(&offered).err().unwrap().to_string();
            assert!(refusal.contains(why), "{refusal}");
        }
    }
}
