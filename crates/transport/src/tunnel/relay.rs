//! Keeps a relay from being a way into its network, whatever the controller asks.
//!
//! The controller names an address, so the relay first looks at what answers there. Only if that
//! says that it is one of the cluster's agents, or shows the certificate of one, does it get a byte
//! of the controller's.

#[cfg(test)]
mod tests;

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use notafter_model::names::{Address, ClusterName};
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, Error,
    SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
};
use rustls_pki_types::{CertificateDer, ServerName, UnixTime};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, lookup_host},
    time::timeout,
};

use super::{
    BoxStream, Unopened,
    neighbour::{IS_AGENT, NEIGHBOUR},
};
use crate::{
    identity::{Identity, IdentityRole},
    tls,
};

/// Short enough for the controller to try three relays within a call's deadline.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// One answer for every cause, so that asking teaches nothing about what else listens.
const NO_AGENT: &str = "no agent of this cluster answers there";
/// How a look at a certificate with the right name ends. Its issuer is the controller's to judge.
const RIGHT_NAME: Error = Error::InvalidCertificate(CertificateError::UnknownIssuer);

pub struct Neighbours {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Neighbours {
    pub fn of(cluster: &ClusterName) -> anyhow::Result<Self> {
        let role = IdentityRole::Agent(cluster.clone());
        let name = ServerName::try_from(role.to_string())?;
        let provider = Arc::new(tls::provider_without_p384());
        let schemes = provider.signature_verification_algorithms.supported_schemes();
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(NameReader { role, schemes }))
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        config.alpn_protocols = vec![NEIGHBOUR.to_vec(), b"h2".to_vec()];
        Ok(Self { config: Arc::new(config), name })
    }

    pub async fn connect(&self, address: &Address) -> Result<BoxStream, Unopened> {
        match timeout(CONNECT_TIMEOUT, self.find_agent(address)).await {
            Ok(Ok(stream)) => Ok(Box::new(stream)),
            Ok(Err(_)) | Err(_) => Err(Unopened::Refused(NO_AGENT.into())),
        }
    }

    async fn find_agent(&self, address: &Address) -> io::Result<TcpStream> {
        let candidates = lookup_host(address.as_str()).await?;
        let candidates: Vec<SocketAddr> =
            candidates.filter(|candidate| could_be_a_node(candidate.ip())).collect();
        let mut stream = TcpStream::connect(&candidates[..]).await?;
        let session = ClientConnection::new(self.config.clone(), self.name.clone());
        let mut session = session.map_err(io::Error::other)?;
        send_pending(&mut session, &mut stream).await?;
        let mut answer = [0; IS_AGENT.len()];
        let length = stream.read(&mut answer).await?;
        if IS_AGENT.starts_with(&answer[..length]) {
            stream.read_exact(&mut answer[length..]).await?;
        }

        if answer != IS_AGENT {
            // Not the name again, which could by then stand for something else.
            let found = stream.peer_addr()?;
            session.read_tls(&mut &answer[..length])?;
            expect_certificate(session, stream).await?;
            stream = TcpStream::connect(found).await?;
        }
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}

/// For an agent of 0.1.0. Hangs up with no alert, which it would log as a failed handshake.
async fn expect_certificate(
    mut session: ClientConnection,
    mut stream: TcpStream,
) -> io::Result<()> {
    let mut buffer = vec![0; 2048];
    loop {
        match session.process_new_packets() {
            Ok(_) => send_pending(&mut session, &mut stream).await?,
            Err(error) if error == RIGHT_NAME => return Ok(()),
            Err(error) => return Err(io::Error::other(error)),
        }
        let length = stream.read(&mut buffer).await?;
        if session.read_tls(&mut &buffer[..length])? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

async fn send_pending(session: &mut ClientConnection, stream: &mut TcpStream) -> io::Result<()> {
    let mut outgoing = Vec::new();
    session.write_tls(&mut outgoing)?;
    stream.write_all(&outgoing).await
}

/// Link-local addresses are where clouds keep their metadata services.
fn could_be_a_node(ip: IpAddr) -> bool {
    let ip = ip.to_canonical();
    let is_link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(is_link_local || ip.is_unspecified() || ip.is_multicast())
}

/// Ends every handshake at the certificate, with an error that says whether it has the role.
#[derive(Debug)]
struct NameReader {
    role: IdentityRole,
    schemes: Vec<SignatureScheme>,
}

impl ServerCertVerifier for NameReader {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match Identity::of(leaf) {
            Some(identity) if identity.is(&self.role) => Err(RIGHT_NAME),
            _ => Err(CertificateError::NotValidForName.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(CertificateError::BadSignature.into())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }
}
