//! The keys that enrolled nodes' certificates are signed with. They are not under our CA, so only a
//! controller that is calling an enrolled node ever trusts one.

use std::{sync::Arc, time::Duration};

use notafter_model::time::{HOUR, Timestamp};
use notafter_transport::{
    identity::{AGENT_DOMAINS, Identity, IdentityRole},
    proof::ProvenKey,
    tls,
};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints,
    PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm,
};
use rustls::{ClientConfig, RootCertStore, client::WebPkiServerVerifier};
use rustls_pki_types::CertificateDer;
use time::OffsetDateTime;

/// A new certificate must work for a replica whose clock is a little behind.
const BACKDATE: Duration = HOUR;

/// Its key exists only here, in memory.
pub struct Signer {
    issuer: Issuer<'static, KeyPair>,
    pub certificate: CertificateDer<'static>,
    pub expires_at: Timestamp,
}

struct Subject<'a>(&'a ProvenKey);

impl PublicKeyData for Subject<'_> {
    fn der_bytes(&self) -> &[u8] {
        &self.0.point
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

fn params(
    common_name: &str,
    names: Vec<String>,
    now: Timestamp,
    expires_at: Timestamp,
) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = OffsetDateTime::from_unix_timestamp((now - BACKDATE).seconds())?;
    params.not_after = OffsetDateTime::from_unix_timestamp(expires_at.seconds())?;
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    Ok(params)
}

impl Signer {
    pub fn new(now: Timestamp, expires_at: Timestamp) -> anyhow::Result<Self> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let name = format!("notafter signer {:016x}", fastrand::u64(..));
        let mut params = params(&name, Vec::new(), now, expires_at)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: AGENT_DOMAINS
                .map(|name| GeneralSubtree::DnsName(name.into()))
                .into(),
            excluded_subtrees: Vec::new(),
        });
        let certificate = params.self_signed(&key)?.der().clone();
        Ok(Self { issuer: Issuer::new(params, key), certificate, expires_at })
    }

    pub fn sign(
        &self,
        key: &ProvenKey,
        roles: &[IdentityRole],
        now: Timestamp,
        expires_at: Timestamp,
    ) -> anyhow::Result<rcgen::Certificate> {
        let names = roles.iter().map(IdentityRole::to_string).collect();
        let mut params = params("agent", names, now, expires_at)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(&Subject(key), &self.issuer)?)
    }
}

/// Of an identity that a [`Signer`] made.
pub fn issued_at(identity: &Identity) -> Timestamp {
    identity.valid_from + BACKDATE
}

/// Every replica's signers.
#[derive(Default)]
pub struct Signers {
    pub certificates: Vec<CertificateDer<'static>>,
    /// `None` while there are none.
    verifier: Option<Arc<WebPkiServerVerifier>>,
}

impl Signers {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), tls::provider().into());
        Self { certificates, verifier: verifier.build().ok() }
    }

    /// `client`, trusting these in place of our CA.
    pub fn trusted_by(&self, client: &ClientConfig) -> Option<Arc<ClientConfig>> {
        let mut client = client.clone();
        client.dangerous().set_certificate_verifier(self.verifier.clone()?);
        Some(Arc::new(client))
    }
}

#[cfg(test)]
mod tests {
    use notafter_model::enrolment::ids::{EnrolmentId, KeyHash};
    use notafter_transport::clock;
    use rustls::client::danger::ServerCertVerifier;
    use rustls_pki_types::UnixTime;

    use super::*;

    #[test]
    fn a_signer_can_make_only_agents() {
        let now = clock::now();
        let signer = Signer::new(now, now + HOUR).unwrap();
        let verifier = Signers::new(vec![signer.certificate.clone()]).verifier.unwrap();
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap();
        let key = ProvenKey { hash: KeyHash([0; 32]), point: key.der_bytes().to_vec() };
        for (role, is_accepted) in [
            (IdentityRole::Agent("prod".parse().unwrap()), true),
            (IdentityRole::ControlPlane("prod".parse().unwrap()), true),
            (IdentityRole::Enrolled(EnrolmentId([1; 16])), true),
            (IdentityRole::Controller, false),
            (IdentityRole::Operator, false),
            (IdentityRole::Viewer, false),
        ] {
            let name = role.to_string().try_into().unwrap();
            let issued = signer.sign(&key, &[role], now, now + HOUR).unwrap();
            let verdict =
                verifier.verify_server_cert(issued.der(), &[], &name, &[], UnixTime::now());
            assert_eq!(verdict.is_ok(), is_accepted, "{name:?}: {verdict:?}");
        }
    }
}
