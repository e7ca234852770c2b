//! A kubelet's client certificate: the request on its own node, and the signing on a control plane.

use std::time::Duration;

use anyhow::{Context, ensure};
use notafter_formats::pem::{self, X509};
use notafter_model::{
    names::NodeName,
    time::{DAY, MINUTE},
};
use notafter_transport::clock;
use rcgen::{
    CertificateParams, CertificateSigningRequestParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use time::OffsetDateTime;

use super::{authority::held::HeldCa, signing::to_pem};
use crate::host::root::Root;

/// What the controller manager gives by default. The kubelet rotates it from there.
const LIFE: Duration = DAY.saturating_mul(365);
const CLOCK_SKEW: Duration = MINUTE.saturating_mul(5);
const USER_PREFIX: &str = "system:node:";

/// A new key, which is only in memory until its certificate has come.
pub struct Applicant(KeyPair);

impl Applicant {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?))
    }

    pub fn request(&self) -> anyhow::Result<Vec<u8>> {
        Ok(CertificateParams::default().serialize_request(&self.0)?.der().to_vec())
    }

    /// The certificate and the key in one file, as the kubelet keeps them.
    pub fn receive(&self, der: &[u8]) -> anyhow::Result<Vec<u8>> {
        let certificate = X509::from_der(der).context("what came is not a certificate")?;
        ensure!(certificate.public_key == self.0.public_key_raw(), "it is for another key");
        Ok(format!("{}\n{}", to_pem(&certificate), self.0.serialize_pem()).into_bytes())
    }
}

/// Takes only the public key from the request, so a node can't ask to be anyone else.
pub fn sign(root: &Root, ca: &HeldCa, node: &NodeName, request: &[u8]) -> anyhow::Result<Vec<u8>> {
    let request = CertificateSigningRequestParams::from_der(&request.into())?;
    let now = clock::now();
    let not_after = (now + LIFE).seconds().min(ca.certificate.summary.not_after);
    ensure!(not_after > now.seconds(), "the CA has expired; see `notafter ca extend`");

    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("{USER_PREFIX}{node}"));
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.not_before = OffsetDateTime::from_unix_timestamp((now - CLOCK_SKEW).seconds())?;
    params.not_after = OffsetDateTime::from_unix_timestamp(not_after)?;
    let stand_in = Issuer::new(CertificateParams::default(), Applicant::new()?.0);
    let draft = params.signed_by(&request.public_key, &stand_in)?;
    Ok(ca.key(root)?.issue(draft.der(), &ca.certificate)?.der)
}

/// The Node that a client certificate is for.
pub fn node_of(file: &[u8]) -> Option<String> {
    let certificates = pem::certificates(file).ok()?;
    let (_, parsed) = x509_parser::parse_x509_certificate(&certificates.first()?.der).ok()?;
    let user = parsed.subject().iter_common_name().next()?.as_str().ok()?;
    user.strip_prefix(USER_PREFIX).map(str::to_owned)
}
