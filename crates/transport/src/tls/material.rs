//! What the files of a TLS directory make.
//!
//! No error passes on the PEM parser's words, which can quote a line of the key.

use std::{path::Path, sync::Arc};

use anyhow::{Context, ensure};
use notafter_formats::input;
use notafter_model::{health::OwnIdentities, time::Timestamp};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    client::Resumption,
    server::WebPkiClientVerifier,
    sign::{CertifiedKey, SingleCertAndKey},
};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use x509_parser::prelude::X509Certificate;

use super::{provider, provider_without_p384};
use crate::identity::Identity;

pub struct Material {
    pub server: Arc<ServerConfig>,
    pub client: Arc<ClientConfig>,
    pub identity: Identity,
    /// Of the CA that issued the identity; of the first to expire, if that can't be told.
    pub ca_expiry: Option<Timestamp>,
    /// What `ca.crt` holds.
    pub authorities: Vec<CertificateDer<'static>>,
    certified: Arc<CertifiedKey>,
}

impl Material {
    pub fn expiries(&self) -> OwnIdentities {
        OwnIdentities { controller: self.identity.expiry, authority: self.ca_expiry }
    }

    /// For callers with no certificate. The CAs follow our chain, so that they can check their pins.
    pub(crate) fn for_strangers(
        &self,
        protocol: &[u8],
    ) -> Result<Arc<ServerConfig>, rustls::Error> {
        let mut certified = CertifiedKey::clone(&self.certified);
        certified.cert.extend(self.authorities.iter().cloned());
        let mut server = ServerConfig::builder_with_provider(self.server.crypto_provider().clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(certified)));
        server.alpn_protocols = vec![protocol.to_vec()];
        server.send_tls13_tickets = 0;
        Ok(Arc::new(server))
    }

    pub(super) fn load(dir: &Path, mutual: bool) -> anyhow::Result<Self> {
        let chain = read_certificates(dir, "tls.crt")?;
        let key = PrivateKeyDer::from_pem_slice(read(dir, "tls.key")?.as_bytes());
        let key = key.ok().context("tls.key holds no valid PEM private key")?;
        let identity = Identity::of(&chain[0]).context("tls.crt is damaged")?;
        let authorities = if mutual { read_certificates(dir, "ca.crt")? } else { Vec::new() };
        let ca_expiry = issuer_expiry(&chain, &authorities);
        let mut roots = RootCertStore::empty();
        let (_, damaged) = roots.add_parsable_certificates(authorities.iter().cloned());
        ensure!(damaged == 0, "ca.crt holds a damaged certificate");
        let roots = Arc::new(roots);
        let provider = Arc::new(provider());

        let verifier = if mutual {
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let certified = CertifiedKey::from_der(chain, key, &provider)
            .context("tls.key does not fit tls.crt")?;
        let certified = Arc::new(certified);
        let resolver = Arc::new(SingleCertAndKey::from(certified.clone()));
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(resolver.clone());
        server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        // Without resumption, every connection shows the certificate that its peer holds now.
        server.send_tls13_tickets = 0;

        let mut client = ClientConfig::builder_with_provider(provider_without_p384().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_cert_resolver(resolver);
        client.alpn_protocols = vec![b"h2".to_vec()];
        client.resumption = Resumption::disabled();
        let (server, client) = (Arc::new(server), Arc::new(client));
        Ok(Self { server, client, identity, ca_expiry, authorities, certified })
    }
}

fn read(dir: &Path, name: &str) -> anyhow::Result<String> {
    let path = dir.join(name);
    // Opening a pipe would wait for a writer.
    let is_special = path.metadata().is_ok_and(|file| !file.is_file());
    ensure!(!is_special, "{name} is not a regular file");
    Ok(input::read(&path, input::MIB)?)
}

fn read_certificates(dir: &Path, name: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let text = read(dir, name)?;
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let certificates = parsed.unwrap_or_default();
    ensure!(!certificates.is_empty(), "{name} holds no valid PEM certificate");
    Ok(certificates)
}

fn issuer_expiry(chain: &[CertificateDer], authorities: &[CertificateDer]) -> Option<Timestamp> {
    let parse = |der| x509_parser::parse_x509_certificate(der).ok().map(|(_, parsed)| parsed);
    let expiry = |authority: &X509Certificate| authority.validity().not_after.timestamp();
    let top = parse(chain.last()?)?;
    let authorities: Vec<_> = authorities.iter().filter_map(|der| parse(der)).collect();
    let issuers = authorities.iter().filter(|authority| authority.subject() == top.issuer());
    let of_issuer = issuers.map(expiry).max();
    let first_of_all = authorities.iter().map(expiry).min();
    of_issuer.or(first_of_all).map(Timestamp::from_seconds)
}
