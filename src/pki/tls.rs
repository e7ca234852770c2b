//! A TLS directory, reloaded when it changes.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow, ensure};
use notafter_actors::{
    attention::{self, Problem},
    time::Timestamp,
};
use parking_lot::Mutex;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, client::Resumption, server::WebPkiClientVerifier,
};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use super::Identity;
use crate::input;

const FILES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

/// Enough to notice that a file was replaced or rewritten.
type Version = [Option<(u64, u64, i64, i64)>; 3];

pub struct TlsDir {
    dir: PathBuf,
    mutual: bool,
    current: Mutex<(Version, Arc<Material>)>,
}

pub struct Material {
    pub server: Arc<ServerConfig>,
    pub client: Arc<ClientConfig>,
    pub identity: Identity,
    /// Of the CA that issued the identity; of the first to expire, if that can't be told.
    pub ca_expiry: Option<Timestamp>,
}

impl Material {
    /// The controller's own identity and CA, if they are about to expire.
    pub fn problems(&self, now: Timestamp) -> Vec<Problem> {
        let own =
            [("the controller's identity", Some(self.identity.expiry)), ("our CA", self.ca_expiry)];
        own.into_iter()
            .filter_map(|(what, expiry)| attention::of_identity(what, expiry?, now))
            .collect()
    }
}

impl TlsDir {
    /// For gRPC, where each side proves itself to the other.
    pub fn mutual(dir: &Path) -> anyhow::Result<Arc<Self>> {
        Self::open(dir, true)
    }

    /// For a webhook, whose callers show no certificate. It needs no `ca.crt`.
    pub fn serving(dir: &Path) -> anyhow::Result<Arc<Self>> {
        Self::open(dir, false)
    }

    fn open(dir: &Path, mutual: bool) -> anyhow::Result<Arc<Self>> {
        let version = version(dir);
        let material = load(dir, mutual)
            .with_context(|| format!("cannot use the TLS directory {}", dir.display()))?;
        Ok(Arc::new(Self {
            dir: dir.to_owned(),
            mutual,
            current: Mutex::new((version, Arc::new(material))),
        }))
    }

    /// Files that are half replaced or broken leave the last good material in use.
    pub fn current(&self) -> Arc<Material> {
        let latest = version(&self.dir);
        let mut current = self.current.lock();
        if std::mem::replace(&mut current.0, latest) != latest {
            let dir = self.dir.display();
            match load(&self.dir, self.mutual) {
                Ok(material) => {
                    tracing::info!(%dir, "reloaded the TLS directory");
                    current.1 = Arc::new(material);
                }
                Err(error) => {
                    tracing::warn!(%dir, error = format!("{error:#}"), "keeping the last good TLS files")
                }
            }
        }
        current.1.clone()
    }
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
)]
pub fn provider() -> rustls::crypto::CryptoProvider {
    use rustls::crypto::ring::{self, kx_group::*};
    // The default prefers P-384, which makes a handshake several times dearer.
    let kx_groups = vec![X25519, SECP256R1, SECP384R1];
    rustls::crypto::CryptoProvider { kx_groups, ..ring::default_provider() }
}

fn version(dir: &Path) -> Version {
    FILES.map(|name| {
        dir.join(name).metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
    })
}

/// No error passes on the PEM parser's words, which can quote a line of the key.
fn load(dir: &Path, mutual: bool) -> anyhow::Result<Material> {
    let read = |name| input::read(&dir.join(name), input::MIB);
    let certificates = |name| {
        let found: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(read(name)?.as_bytes()).collect();
        found
            .ok()
            .filter(|it| !it.is_empty())
            .ok_or(anyhow!("{name} holds no valid PEM certificate"))
    };
    let chain = certificates("tls.crt")?;
    let key = PrivateKeyDer::from_pem_slice(read("tls.key")?.as_bytes());
    let key = key.ok().context("tls.key holds no valid PEM private key")?;
    let identity = Identity::of(&chain[0]).context("tls.crt is damaged")?;
    let authorities = if mutual { certificates("ca.crt")? } else { Vec::new() };
    let ca_expiry = issuer_expiry(&chain, &authorities);
    let mut roots = RootCertStore::empty();
    ensure!(
        roots.add_parsable_certificates(authorities).1 == 0,
        "ca.crt holds a damaged certificate"
    );
    let (roots, provider) = (Arc::new(roots), Arc::new(provider()));

    let verifier = match mutual {
        true => {
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?
        }
        false => WebPkiClientVerifier::no_client_auth(),
    };
    let server = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier);
    let mut server = server
        .with_single_cert(chain.clone(), key.clone_key())
        .context("tls.key does not fit tls.crt")?;
    server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    // Without resumption, every connection shows the certificate that its peer holds now.
    server.send_tls13_tickets = 0;
    let client =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut client = client.with_root_certificates(roots).with_client_auth_cert(chain, key)?;
    client.alpn_protocols = vec![b"h2".to_vec()];
    client.resumption = Resumption::disabled();
    Ok(Material { server: Arc::new(server), client: Arc::new(client), identity, ca_expiry })
}

fn issuer_expiry(chain: &[CertificateDer], authorities: &[CertificateDer]) -> Option<Timestamp> {
    let parse = |der| x509_parser::parse_x509_certificate(der).ok().map(|(_, parsed)| parsed);
    let top = parse(chain.last()?)?;
    let authorities: Vec<_> = authorities.iter().filter_map(|der| parse(der)).collect();
    let expiry = |it: &x509_parser::prelude::X509Certificate| it.validity().not_after.timestamp();
    let own = authorities.iter().filter(|it| it.subject() == top.issuer()).map(expiry).max();
    own.or(authorities.iter().map(expiry).min()).map(Timestamp::from_seconds)
}
