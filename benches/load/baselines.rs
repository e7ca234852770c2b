//! The least that each job could cost.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use hyper_util::rt::{TokioExecutor, TokioIo};
use metrics::{Key, Label, Level, Metadata, Recorder};
use notafter_proto::{self as pb, node_agent_client::NodeAgentClient};
use notafter_testbed::{
    controller::Bed,
    crypto,
    process::{Run, command, memory},
    simulator,
};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use sqlx::Connection;
use tokio::{net::TcpStream, runtime::Runtime};
use tokio_rustls::TlsConnector;

use crate::report::{median_milliseconds, milliseconds};

pub const IDLE_ACTORS: &str = "idle-actors";

#[derive(Clone)]
pub struct Call {
    pub cluster: String,
    pub node: String,
    pub address: String,
    pub role: pb::Role,
}

/// A connection and a call for each. Gives milliseconds.
pub fn bare_loop(bed: &Bed, calls: &[Call], at_once: usize) -> f64 {
    let certificate = CertificateDer::from_pem_file(bed.at("pki/controller/tls.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(bed.at("pki/controller/tls.key")).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(crypto().into())
        .with_safe_default_protocol_versions()
        .unwrap();
    let mut config = config
        .with_root_certificates(simulator::roots(bed))
        .with_client_auth_cert(vec![certificate], key)
        .unwrap();
    (config.alpn_protocols, config.resumption) =
        (vec![b"h2".to_vec()], rustls::client::Resumption::disabled());
    let (runtime, tls) = (Runtime::new().unwrap(), TlsConnector::from(Arc::new(config)));
    let all = stream::iter(calls).for_each_concurrent(at_once, async |call| {
        tokio::spawn(inspect(tls.clone(), call.clone())).await.unwrap();
    });
    milliseconds(|| runtime.block_on(all))
}

async fn inspect(tls: TlsConnector, call: Call) {
    let stream = TcpStream::connect(&call.address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let name = format!("{}.agent.notafter.internal", call.cluster).try_into().unwrap();
    let stream = TokioIo::new(tls.connect(name, stream).await.unwrap());
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    let connection = tokio::spawn(connection);
    let service = tower::service_fn(move |request| sender.send_request(request));
    let request =
        pb::InspectKubernetesCertificatesRequest { role: call.role.into(), node_name: call.node };
    let mut client = NodeAgentClient::with_origin(service, "https://agent".parse().unwrap());
    assert!(
        client.inspect_kubernetes_certificates(request).await.unwrap().get_ref().credentials.len()
            >= 2
    );
    connection.abort();
}

/// Serves the file to every request, from the page cache, with one read and one write per 256 KiB.
pub fn static_file(path: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let mut file = File::open(&path).unwrap();
            while let length @ 1.. = file.read(&mut buffer).unwrap() {
                stream.write_all(&buffer[..length]).unwrap();
            }
        }
    });
    address
}

/// Milliseconds to render the same series, leaving out sending them.
pub fn stock_registry(text: &str) -> f64 {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    for line in text.lines().filter(|line| line.starts_with("nvke")) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let (name, labels) = series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
        let labels = labels.split(',').filter_map(|label| label.split_once('='));
        let labels = labels
            .map(|(name, value)| Label::new(name.to_owned(), value.trim_matches('"').to_owned()));
        let key = Key::from_parts(name.to_owned(), labels.collect::<Vec<_>>());
        recorder
            .register_gauge(&key, &Metadata::new("", Level::INFO, None))
            .set(value.parse::<f64>().unwrap());
    }
    median_milliseconds(3, || recorder.handle().render())
}

struct Idle;

impl Actor for Idle {
    type Msg = ();
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<()>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }
}

/// Milliseconds to read every node's row and spawn an actor for each, and bytes for each actor.
pub fn idle_actors(bed: &Bed) -> (f64, f64) {
    // In a new process, which has no freed memory to reuse.
    let printed = command(std::env::current_exe().unwrap())
        .args([IDLE_ACTORS, &bed.postgres.url()])
        .run()
        .json();
    serde_json::from_value(printed).unwrap()
}

pub fn be_idle_actors(url: &str) {
    let (runtime, mut actors) = (Runtime::new().unwrap(), Vec::new());
    let before = memory(std::process::id(), "VmRSS");
    let took = milliseconds(|| {
        runtime.block_on(async {
            let mut db = sqlx::PgConnection::connect(url).await.unwrap();
            let mut rows = sqlx::query(
                "SELECT id, cluster_id, name, address, role, joined, discovered, revision, target_revision,
                        traceparent, attempted_at, served_revision, failure_kind, failure_detail, next_attempt_at,
                        backoff_step, agent_identity_expiry, observed_at, report::text FROM nodes",
            )
            .fetch(&mut db);
            while rows.try_next().await.unwrap().is_some() {
                actors.push(Actor::spawn(None, Idle, ()).await.unwrap().0);
            }
        });
    });
    println!("[{took}, {}]", (memory(std::process::id(), "VmRSS") - before) / actors.len() as f64);
    std::process::exit(0);
}
