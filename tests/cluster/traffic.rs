//! Clients that keep using the API while an operation runs.

use std::{
    io::ErrorKind,
    net::TcpStream,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use notafter_testbed::{each, http_builder, read};
use reqwest::{Certificate, StatusCode, blocking::Client};
use serde_json::json;

use crate::nodes::{Cluster, VIRTUAL_ADDRESS};

const PACE: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Traffic {
    /// The Secrets that a server said it had stored.
    written: Vec<String>,
    /// For each write that no server took, what each one answered.
    failed: Vec<Vec<String>>,
    /// How often the virtual address led to a node whose API server was down.
    refused_at_virtual_address: usize,
}

struct Writer {
    client: Client,
    namespace: String,
    token: String,
    servers: Vec<String>,
}

/// Fails if a write was lost during the work, or with several servers, if one failed.
pub fn unharmed<T: Send>(cluster: &Cluster, work: impl FnOnce() -> T + Send) -> T {
    let writer = Writer::new(cluster);
    let (result, traffic) = during(&writer, work);
    let stored = cluster.get(&format!("secrets -n {}", writer.namespace));
    let stored = each(&stored["items"], "/metadata/name");
    let lost: Vec<_> = traffic.written.iter().filter(|name| !stored.contains(name)).collect();
    println!(
        "{} writes, {} lost, {} failed; the virtual address refused {} connections",
        traffic.written.len(),
        lost.len(),
        traffic.failed.len(),
        traffic.refused_at_virtual_address
    );
    assert!(!traffic.written.is_empty() && lost.is_empty(), "{lost:?}");
    // A lone API server is down while it restarts.
    if writer.servers.len() > 1 {
        assert!(traffic.failed.is_empty(), "{:?}", traffic.failed);
        assert_eq!(traffic.refused_at_virtual_address, 0);
    }
    result
}

fn during<T: Send>(writer: &Writer, work: impl FnOnce() -> T + Send) -> (T, Traffic) {
    let is_over = AtomicBool::new(false);
    let mut traffic = Traffic::default();
    thread::scope(|scope| {
        let work = scope.spawn(work);
        let refusals = scope.spawn(|| count_refusals(&is_over));
        while !work.is_finished() {
            let name = format!("write-{}", traffic.written.len() + traffic.failed.len());
            match writer.write(&name) {
                Ok(()) => traffic.written.push(name),
                Err(answers) => traffic.failed.push(answers),
            }
            thread::sleep(PACE);
        }
        is_over.store(true, Ordering::Relaxed);
        traffic.refused_at_virtual_address = refusals.join().unwrap();
        (work.join().unwrap(), traffic)
    })
}

fn count_refusals(is_over: &AtomicBool) -> usize {
    let address = format!("{VIRTUAL_ADDRESS}:6443").parse().unwrap();
    let mut refusals = 0;
    while !is_over.load(Ordering::Relaxed) {
        let connected = TcpStream::connect_timeout(&address, PACE);
        if connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
            refusals += 1;
        }
        thread::sleep(PACE);
    }
    refusals
}

impl Writer {
    fn new(cluster: &Cluster) -> Self {
        let namespace = format!("traffic-{}", jiff::Timestamp::now().as_second());
        let create = |words: &str| cluster.kubectl(&format!("-n {namespace} create {words}")).ok();
        create(&format!("namespace {namespace}"));
        create("serviceaccount writer");
        create("role writer --verb create --resource secrets");
        create(&format!("rolebinding writer --role writer --serviceaccount {namespace}:writer"));
        let token = create("token writer").trim().to_owned();
        let ca = read(cluster.first().at("/etc/kubernetes/pki/ca.crt"));
        let client = http_builder().tls_certs_only([Certificate::from_pem(ca.as_bytes()).unwrap()]);
        Self {
            client: client.timeout(Duration::from_secs(10)).build().unwrap(),
            namespace,
            token,
            servers: cluster.control_planes().iter().map(|node| node.address.clone()).collect(),
        }
    }

    /// Tries each server once.
    fn write(&self, name: &str) -> Result<(), Vec<String>> {
        let mut answers = Vec::new();
        for server in &self.servers {
            let url = format!("https://{server}:6443/api/v1/namespaces/{}/secrets", self.namespace);
            let request = self.client.post(url).bearer_auth(&self.token);
            let reply = request.json(&json!({"metadata": {"name": name}})).send();
            match reply.map(|reply| reply.status()) {
                // A conflict means that an earlier server stored it, and its answer was lost.
                Ok(StatusCode::CREATED | StatusCode::CONFLICT) => return Ok(()),
                answer => answers.push(format!("{answer:?}")),
            }
        }
        Err(answers)
    }
}
