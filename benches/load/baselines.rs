//! The least that each job could cost.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use metrics::{Key, Label, Level, Metadata, Recorder};
use notafter_proto::{self as pb, node_agent_client::NodeAgentClient};
use notafter_testbed::{
    controller::Bed,
    process::{Run, command, memory},
};
use notafter_transport::{
    channel::{self, Channel},
    identity::IdentityRole,
    tls::TlsDir,
};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use rustls::ClientConfig;
use sqlx::Connection;
use tokio::runtime::Runtime;

use crate::report::{median_milliseconds, milliseconds};

pub const IDLE_ACTORS: &str = "idle-actors";

#[derive(Clone)]
pub struct Call {
    pub cluster: String,
    pub node: String,
    pub address: String,
    pub role: pb::Role,
}

/// A connection and a call for each, made as the controller makes them. Gives milliseconds.
pub fn bare_loop(bed: &Bed, calls: &[Call], at_once: usize) -> f64 {
    let runtime = Runtime::new().unwrap();
    let tls = TlsDir::mutual(bed.at("pki/controller").as_ref()).unwrap();
    let config = runtime.block_on(tls.refreshed()).client.clone();
    let all = stream::iter(calls).for_each_concurrent(at_once, async |call| {
        tokio::spawn(inspect(config.clone(), call.clone())).await.unwrap();
    });
    milliseconds(|| runtime.block_on(all))
}

async fn inspect(config: Arc<ClientConfig>, call: Call) {
    let address = call.address.parse().unwrap();
    let role = IdentityRole::Agent(call.cluster.parse().unwrap());
    let stream = channel::dial(&address).await.unwrap();
    let channel = Channel::over(stream, config, &address, &role).await.unwrap();
    let request =
        pb::InspectKubernetesCertificatesRequest { role: call.role.into(), node_name: call.node };
    let mut client = NodeAgentClient::new(channel.clone());
    let reply = client.inspect_kubernetes_certificates(request).await.unwrap();
    assert!(reply.get_ref().credentials.len() >= 2);
    channel.hang_up();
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
