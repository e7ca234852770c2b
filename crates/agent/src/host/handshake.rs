//! Asks a program on this machine which certificate it serves. No credential or request is sent.

use std::{
    io::{self, Read, Write},
    net::{IpAddr, SocketAddr, TcpStream, UdpSocket},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use notafter_transport::tls;
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
};
use rustls_pki_types::{CertificateDer, ServerName, UnixTime};

/// A control plane has seven to ask, and the controller waits 30 seconds for the whole inspection.
const TIMEOUT: Duration = Duration::from_secs(2);

/// The DER of its certificate. `None` if it does not answer, or the address is another machine's.
pub fn served_certificate(address: SocketAddr, name: Option<&'static str>) -> Option<Vec<u8>> {
    if !is_own(address.ip()) {
        return None;
    }
    let witness = Arc::new(Witness::default());
    // etcd ends the handshake for want of a client certificate, but has shown its own by then.
    if let Err(error) = shake_hands(address, name, witness.clone()) {
        tracing::debug!(%address, %error, "a handshake did not finish");
    }
    witness.0.get().cloned()
}

/// Neither step sends a packet. Binding alone is not enough: hosts that share a virtual address
/// often let anyone bind to any address.
fn is_own(ip: IpAddr) -> bool {
    let is_its_own_source = || -> io::Result<bool> {
        UdpSocket::bind((ip, 0))?;
        let anywhere = if ip.is_ipv4() { IpAddr::from([0u8; 4]) } else { IpAddr::from([0u8; 16]) };
        let socket = UdpSocket::bind((anywhere, 0))?;
        socket.connect((ip, 1))?;
        Ok(socket.local_addr()?.ip() == ip)
    };
    ip.is_loopback() || is_its_own_source().unwrap_or(false)
}

fn shake_hands(
    address: SocketAddr,
    name: Option<&'static str>,
    witness: Arc<Witness>,
) -> anyhow::Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    let mut socket = Bounded { stream: TcpStream::connect_timeout(&address, TIMEOUT)?, deadline };
    let mut config = ClientConfig::builder_with_provider(Arc::new(tls::provider()))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(witness)
        .with_no_client_auth();
    config.resumption = rustls::client::Resumption::disabled();
    let name = name.map_or(Ok(address.ip().into()), ServerName::try_from)?;
    let mut connection = ClientConnection::new(Arc::new(config), name)?;
    connection.complete_io(&mut socket)?;
    connection.send_close_notify();
    connection.write_tls(&mut socket)?;
    Ok(())
}

/// A socket with one deadline for everything, so that a trickle of bytes can't hold us.
struct Bounded {
    stream: TcpStream,
    deadline: Instant,
}

impl Bounded {
    fn time_left(&self) -> io::Result<Duration> {
        let left = self.deadline.checked_duration_since(Instant::now());
        left.ok_or_else(|| io::ErrorKind::TimedOut.into())
    }
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(Some(self.time_left()?))?;
        self.stream.read(buffer)
    }
}

impl Write for Bounded {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(Some(self.time_left()?))?;
        self.stream.write(buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

/// Keeps the certificate and judges nothing, since an expired one is what we look for.
#[derive(Debug, Default)]
struct Witness(OnceLock<Vec<u8>>);

impl ServerCertVerifier for Witness {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.0.get_or_init(|| leaf.to_vec());
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        tls::provider().signature_verification_algorithms.supported_schemes()
    }
}
