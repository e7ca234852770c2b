//! Checks a tenant's API endpoint as kubectl would, and remembers what it served.

use std::sync::Arc;

use notafter_formats::{lifetimes, tenant_kubeconfig::Certificates};
use notafter_model::fleet::objects::Condition;
use notafter_transport::tls;
use parking_lot::Mutex;
use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    server::ParsedCertificate,
};
use rustls_pki_types::{CertificateDer, ServerName, UnixTime};

#[derive(Debug)]
pub struct Trust {
    authorities: Certificates,
    verifier: Arc<dyn ServerCertVerifier>,
    served: Mutex<Option<Condition>>,
    served_leaf: Mutex<Option<Vec<u8>>>,
}

impl Trust {
    /// With no authorities, the system's are trusted. `None` if not one can be used.
    pub fn new(authorities: Option<Certificates>) -> Option<Self> {
        let provider = Arc::new(tls::provider());
        let verifier: Arc<dyn ServerCertVerifier> = match &authorities {
            None => Arc::new(rustls_platform_verifier::Verifier::new(provider).ok()?),
            Some(authorities) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(authorities.iter().cloned());
                WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().ok()?
            }
        };
        Some(Self {
            authorities: authorities.unwrap_or_default(),
            verifier,
            served: Mutex::default(),
            served_leaf: Mutex::default(),
        })
    }

    /// By the latest handshake, even one that failed.
    pub fn served(&self) -> Option<Condition> {
        *self.served.lock()
    }

    /// In DER, from the latest handshake.
    pub fn served_leaf(&self) -> Option<Vec<u8>> {
        self.served_leaf.lock().clone()
    }
}

/// For a server whose own certificate is among the authorities, which needs no issuer.
fn verify_pinned(
    certificate: &CertificateDer<'_>,
    name: &ServerName<'_>,
    now: UnixTime,
) -> Result<ServerCertVerified, Error> {
    verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
    let life = lifetimes::of_certificate(certificate).ok_or(CertificateError::BadEncoding)?;
    let now = now.as_secs() as i64;
    if now > life.not_after {
        Err(CertificateError::Expired.into())
    } else if Some(now) < life.not_before {
        Err(CertificateError::NotValidYet.into())
    } else {
        Ok(ServerCertVerified::assertion())
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verdict = if self.authorities.iter().any(|authority| authority == leaf) {
            verify_pinned(leaf, name, now)
        } else {
            self.verifier.verify_server_cert(leaf, intermediates, name, ocsp, now)
        };
        // A chain that verifies does not rest on a link that has expired, such as an old cross-signature.
        let is_needed = |link: &&CertificateDer<'_>| {
            verdict.is_err()
                || lifetimes::of_certificate(link)
                    .is_some_and(|life| life.not_after >= now.as_secs() as i64)
        };
        *self.served.lock() =
            Some(lifetimes::of_chain(intermediates.iter().filter(is_needed).chain([leaf])));
        *self.served_leaf.lock() = Some(leaf.to_vec());
        verdict
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verifier.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verifier.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.verifier.supported_verify_schemes()
    }
}
