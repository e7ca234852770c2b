//! Clients that keep using the API while it is renewed.

use std::{
    io::ErrorKind,
    net::TcpStream,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use notafter_testbed::{http_builder, read};
use reqwest::{Certificate, StatusCode, blocking::Client};
use serde_json::json;

use crate::nodes::{Cluster, VIRTUAL_ADDRESS};

const PACE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Traffic {
    /// The ConfigMaps, in the namespace `traffic`, that a server said it had stored.
    pub written: Vec<String>,
    /// For each write that no server took, what each one answered.
    pub failed: Vec<Vec<String>>,
    /// How often the virtual address led to a node whose API server was down.
    pub refused_at_virtual_address: usize,
}

struct Writer {
    client: Client,
    token: String,
    servers: Vec<String>,
}

pub fn during<T: Send>(cluster: &Cluster, work: impl FnOnce() -> T + Send) -> (T, Traffic) {
    let writer = Writer::new(cluster);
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
        for words in [
            "namespace traffic",
            "serviceaccount writer",
            "role writer --verb create --resource configmaps",
            "rolebinding writer --role writer --serviceaccount traffic:writer",
        ] {
            cluster.kubectl(&format!("-n traffic create {words}")).ok();
        }
        let ca = read(cluster.first().at("/etc/kubernetes/pki/ca.crt"));
        let client = http_builder().tls_certs_only([Certificate::from_pem(ca.as_bytes()).unwrap()]);
        Self {
            client: client.timeout(Duration::from_secs(10)).build().unwrap(),
            token: cluster.kubectl("-n traffic create token writer").ok().trim().to_owned(),
            servers: cluster.control_planes().iter().map(|node| node.address.clone()).collect(),
        }
    }

    /// Tries each server once.
    fn write(&self, name: &str) -> Result<(), Vec<String>> {
        let mut answers = Vec::new();
        for server in &self.servers {
            let url = format!("https://{server}:6443/api/v1/namespaces/traffic/configmaps");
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
