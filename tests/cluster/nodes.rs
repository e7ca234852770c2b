//! The cluster that `scripts/cluster/up` makes, and its nodes.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use notafter_testbed::{
    checkout,
    process::{Ran, Run, command, notafter},
    read, temp_dir,
};
use serde_json::Value;

pub const VIRTUAL_ADDRESS: &str = "192.0.2.100";
/// Four nodes on two cores take their time.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Cluster {
    pub nodes: Vec<Node>,
}

pub struct Node {
    pub name: String,
    pub address: String,
}

/// A folder that lasts as long as the sandbox.
pub fn sandbox_dir() -> String {
    std::env::var("CLUSTER_DIR").expect("run this with `make test-cluster`")
}

fn script(name: &str) -> Command {
    let mut script = command(checkout(&format!("scripts/cluster/{name}")));
    script.envs(
        std::env::vars().filter(|(name, _)| {
            ["CLUSTER_DIR", "MACHINE_NETWORK", "TMPDIR"].contains(&name.as_str())
        }),
    );
    script
}

/// Repeats a command until it succeeds, and gives its output.
#[track_caller]
pub fn eventually(mut attempt: impl FnMut() -> Ran) -> String {
    let began = Instant::now();
    loop {
        let ran = attempt();
        if ran.code == 0 || began.elapsed() > PATIENCE {
            return ran.ok();
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

impl Cluster {
    pub fn start(names: &[String]) -> Self {
        let node =
            |name: &String, host| Node { name: name.clone(), address: format!("192.0.2.{host}") };
        let nodes = names.iter().zip(11..).map(|(name, host)| node(name, host)).collect();
        let cluster = Self { nodes };
        script("up").arg(binaries()).args(names).run().ok();
        cluster
    }

    pub fn first(&self) -> &Node {
        &self.nodes[0]
    }

    pub fn last(&self) -> &Node {
        self.nodes.last().unwrap()
    }

    pub fn control_planes(&self) -> Vec<&Node> {
        self.nodes.iter().filter(|node| node.is_control_plane()).collect()
    }

    /// Not `admin.conf`, which the drill lets expire.
    pub fn kubeconfig(&self) -> String {
        self.first().at("/etc/kubernetes/super-admin.conf")
    }

    pub fn kubectl(&self, words: &str) -> Ran {
        let mut kubectl = command("kubectl");
        kubectl.env("KUBECONFIG", self.kubeconfig()).arg("--request-timeout=20s");
        kubectl.words(words).run()
    }

    /// The start of a command line.
    pub fn etcdctl(&self) -> String {
        let (address, pki) = (&self.first().address, self.first().at("/etc/kubernetes/pki/etcd"));
        format!(
            "etcdctl --endpoints {address}:2379 --cacert {pki}/ca.crt --cert {pki}/peer.crt --key {pki}/peer.key"
        )
    }

    pub fn get(&self, words: &str) -> Value {
        eventually(|| self.kubectl(&format!("get -o json {words}"))).parse().unwrap()
    }
}

/// Runs commands outside the nodes, and gives their output.
pub fn in_scratch_folder(commands: &str) -> String {
    let folder = temp_dir();
    command("sh").args(["-ec", commands]).current_dir(folder.path()).run().ok()
}

/// The folder of the `notafter` and `notafter-agent` under test.
pub fn binaries() -> String {
    let program = notafter();
    std::path::Path::new(program.get_program()).parent().unwrap().display().to_string()
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        eprintln!("{}", self.kubectl("get pods --all-namespaces -o wide").stdout);
        for node in &self.nodes {
            let logs = node.shell(
                "journalctl -q -o cat -n 12 -u notafter-agent; journalctl -q -o cat -n 6 -u kubelet",
            );
            eprintln!("--- the end of the logs of {}", node.name);
            logs.stdout.lines().for_each(|line| eprintln!("{line:.400}"));
        }
    }
}

impl Node {
    pub fn is_control_plane(&self) -> bool {
        self.name.starts_with("cp-")
    }

    /// Where one of its files is, seen from outside.
    pub fn at(&self, path: &str) -> String {
        format!("{}/{}/root{path}", sandbox_dir(), self.name)
    }

    /// Runs commands as root, in /root.
    pub fn shell(&self, commands: &str) -> Ran {
        script("node").args(["exec", &self.name, "bash", "-euo", "pipefail", "-c", commands]).run()
    }

    pub fn halt(&self) {
        script("node").args(["halt", &self.name]).run().ok();
    }

    pub fn boot(&self) {
        script("node").args(["boot", &self.name]).run().ok();
    }

    /// Has kubeadm give one certificate, or `all`, a life of this length.
    pub fn reissue(&self, certificate: &str, validity: &str) {
        let config = read(self.at("/root/kubeadm.yaml"));
        let kind = "kind: ClusterConfiguration\n";
        let config =
            config.replace(kind, &format!("{kind}certificateValidityPeriod: {validity}\n"));
        std::fs::write(self.at("/root/validity.yaml"), config).unwrap();
        self.shell(&format!("kubeadm certs renew {certificate} --config validity.yaml")).ok();
    }

    /// openssl's word on a PEM file, or on a kubeconfig's client certificate.
    pub fn fingerprint(&self, path: &str) -> String {
        let mut pem = self.shell(&format!("cat {path}")).ok();
        if let Some((_, rest)) = pem.split_once("client-certificate-data: ") {
            pem = command("base64").arg("-d").feed(rest.lines().next().unwrap()).ok();
        }
        fingerprint(&pem)
    }

    /// Of the certificate that it serves on this port.
    pub fn served_fingerprint(&self, port: u16) -> String {
        let connect = format!("s_client -connect {}:{port}", self.address);
        fingerprint(&command("openssl").words(&connect).run().stdout)
    }
}

fn fingerprint(pem: &str) -> String {
    let printed = command("openssl").words("x509 -noout -fingerprint -sha256").feed(pem).ok();
    printed.trim().split_once('=').unwrap().1.replace(':', "").to_lowercase()
}
