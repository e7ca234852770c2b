use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustls::RootCertStore;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::*;
use crate::{serve, tls::TlsDir};

const EDGE_AGENT: &str = "edge.agent.notafter.internal";

#[derive(Clone, Copy)]
enum Software {
    Agent,
    /// Knows nothing of relays, like an agent of 0.1.0.
    PlainTls,
    Echo,
}

struct Server {
    address: Address,
    connections: Arc<AtomicUsize>,
    certificate: CertificateDer<'static>,
    _dir: TempDir,
}

impl Server {
    async fn start(software: Software, name: &str) -> Self {
        let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        let dir = TempDir::new().unwrap();
        std::fs::write(dir.path().join("tls.crt"), made.cert.pem()).unwrap();
        std::fs::write(dir.path().join("tls.key"), made.signing_key.serialize_pem()).unwrap();
        let tls = TlsDir::serving(dir.path()).unwrap();

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string().parse().unwrap();
        let connections = Arc::new(AtomicUsize::new(0));
        let counted = connections.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                counted.fetch_add(1, Relaxed);
                tokio::spawn(software.answer(stream, tls.clone()));
            }
        });
        Self { address, connections, certificate: made.cert.into(), _dir: dir }
    }

    async fn through_a_relay_of_edge(&self) -> Result<BoxStream, Unopened> {
        Neighbours::of(&"edge".parse().unwrap()).unwrap().connect(&self.address).await
    }

    fn trusting_client(&self) -> TlsConnector {
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.clone()).unwrap();
        let config = ClientConfig::builder_with_provider(Arc::new(tls::provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        Arc::new(config).into()
    }
}

impl Software {
    async fn answer(self, mut stream: TcpStream, tls: Arc<TlsDir>) {
        match self {
            Self::Agent => serve::answer(Box::new(stream), None, tls, serve::Router::new()).await,
            Self::PlainTls => {
                let _ = TlsAcceptor::from(tls.current().server.clone()).accept(stream).await;
            }
            Self::Echo => {
                let (mut from, mut to) = stream.split();
                let _ = tokio::io::copy(&mut from, &mut to).await;
            }
        }
    }
}

#[tokio::test]
async fn an_agent_is_reached_on_one_connection_and_an_older_one_on_two() {
    for (software, connections) in [(Software::Agent, 1), (Software::PlainTls, 2)] {
        let server = Server::start(software, EDGE_AGENT).await;
        let carried = server.through_a_relay_of_edge().await.unwrap();
        server.trusting_client().connect(EDGE_AGENT.try_into().unwrap(), carried).await.unwrap();
        assert_eq!(server.connections.load(Relaxed), connections);
    }
}

#[tokio::test]
async fn nothing_else_is_reached() {
    let others = [
        (Software::Agent, "core.agent.notafter.internal"),
        (Software::Agent, "controller.notafter.internal"),
        (Software::PlainTls, "core.agent.notafter.internal"),
        (Software::PlainTls, "example.com"),
        (Software::Echo, EDGE_AGENT),
    ];
    for (software, name) in others {
        let server = Server::start(software, name).await;
        let refusal = server.through_a_relay_of_edge().await.err();
        assert_eq!(refusal, Some(Unopened::Refused(NO_AGENT.into())), "{name}");
        assert_eq!(server.connections.load(Relaxed), 1);
    }
}

#[test]
fn addresses_that_no_node_has_are_not_even_looked_at() {
    let could_be = |ip: &str| could_be_a_node(ip.parse().unwrap());
    assert!(["10.0.0.7", "127.0.0.1", "203.0.113.9", "fd12::7"].into_iter().all(could_be));
    let others = ["169.254.7.7", "::ffff:169.254.7.7", "fe80::1", "0.0.0.0", "::", "224.0.0.1"];
    assert!(!others.into_iter().any(could_be));
}
