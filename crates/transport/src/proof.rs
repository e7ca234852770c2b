//! How a caller of the Enrolment service shows that it holds a key, with no certificate.

use std::sync::Arc;

use anyhow::Context;
use notafter_model::enrolment::ids::KeyHash;
use notafter_proto::KeyProof;
use rustls::{ConnectionCommon, SignatureScheme, sign::SigningKey};
use rustls_pki_types::CertificateDer;

use crate::{identity::key_hash, tls};

/// Offered alone, it selects the Enrolment service on the fleet API's port.
pub const ENROLMENT_ALPN: &[u8] = b"notafter-enrol/1";

const EXPORTER_LABEL: &[u8] = b"EXPORTER-notafter-enrol";
const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP256_SHA256;
/// The DER of a P-256 SubjectPublicKeyInfo, up to its point.
const P256_PREFIX: &[u8] = b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
                             \x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";
const POINT_BYTES: usize = 65;

/// Known only to the two ends of one TLS connection, so a signature of it is no use on another.
#[derive(Clone, Copy)]
pub struct Challenge([u8; 32]);

/// A P-256 key that the caller holds.
pub struct ProvenKey {
    pub hash: KeyHash,
    pub point: Vec<u8>,
}

impl Challenge {
    /// After the handshake, at either end.
    pub fn of<Side>(connection: &ConnectionCommon<Side>) -> Result<Self, rustls::Error> {
        connection.export_keying_material([0; 32], EXPORTER_LABEL, None).map(Self)
    }

    pub fn prove(&self, key: &Arc<dyn SigningKey>) -> anyhow::Result<KeyProof> {
        let signer = key.choose_scheme(&[SCHEME]).context("the key is not a P-256 key")?;
        let public_key = key.public_key().context("the key has no public half")?;
        Ok(KeyProof { public_key: public_key.to_vec(), signature: signer.sign(&self.0)? })
    }

    pub fn verify(&self, proof: &KeyProof) -> Option<ProvenKey> {
        let point = proof.public_key.strip_prefix(P256_PREFIX)?;
        let algorithms = tls::provider().signature_verification_algorithms.mapping;
        let (_, for_scheme) = algorithms.iter().find(|(scheme, _)| *scheme == SCHEME)?;
        // The first is the one for the scheme's own curve.
        let signed = for_scheme.first()?.verify_signature(point, &self.0, &proof.signature);
        (point.len() == POINT_BYTES && signed.is_ok())
            .then(|| ProvenKey { hash: key_hash(&proof.public_key), point: point.to_vec() })
    }
}

/// Of a CA, this is its pin in a join token.
pub fn certificate_key_hash(certificate: &CertificateDer) -> Option<KeyHash> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(key_hash(parsed.public_key().raw))
}
