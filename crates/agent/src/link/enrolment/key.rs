//! The node's own key.

use std::sync::Arc;

use anyhow::Context;
use notafter_transport::tls;
use rustls::sign::SigningKey;
use rustls_pki_types::{PrivateKeyDer, pem::PemObject};

#[derive(Clone)]
pub struct Key {
    pub pem: String,
    pub signer: Arc<dyn SigningKey>,
}

impl Key {
    pub fn generate() -> anyhow::Result<Self> {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
        let key = pair.ok().and_then(|pair| Self::parse(pair.serialize_pem()));
        key.context("cannot make a key")
    }

    /// It gives no reason, since the parser's words can quote the key.
    pub fn parse(pem: String) -> Option<Self> {
        let der = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()?;
        let signer = tls::provider().key_provider.load_private_key(der).ok()?;
        Some(Self { pem, signer })
    }
}
