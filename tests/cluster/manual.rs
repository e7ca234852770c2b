//! The manual's own commands, and the operator's shell that they are typed into.

use std::{net::TcpStream, os::unix::fs::symlink, process::Command};

use notafter_testbed::{
    checkout,
    process::{Process, Ran, Run, command},
    read, wait_until,
};
use serde_json::Value;

use crate::nodes::{Cluster, binaries, sandbox_dir};

/// The shell blocks under one heading of a page in `docs/`.
pub fn blocks(page: &str, heading: &str) -> Vec<String> {
    let text = read(checkout(&format!("docs/{page}")));
    let (_, section) = text.split_once(&format!("# {heading}\n")).unwrap();
    let section = section.split("\n##").next().unwrap();
    let starts = section.split("```sh\n").skip(1);
    starts.map(|start| start.split_once("```").unwrap().0.to_owned()).collect()
}

pub struct Shell {
    pub dir: String,
    kubeconfig: String,
}

impl Shell {
    /// In a folder that looks like a checkout.
    pub fn new(cluster: &Cluster) -> Self {
        let dir = format!("{}/operator", sandbox_dir());
        std::fs::create_dir(&dir).unwrap();
        for folder in ["chart", "docs"] {
            symlink(checkout(folder), format!("{dir}/{folder}")).unwrap();
        }
        Self { dir, kubeconfig: cluster.kubeconfig() }
    }

    fn command(&self, commands: &str) -> Command {
        let mut bash = command("bash");
        bash.current_dir(&self.dir).env("HOME", &self.dir).env("KUBECONFIG", &self.kubeconfig);
        bash.env("NOTAFTER_TLS_DIR", format!("{}/pki/operator", self.dir));
        bash.args(["-euo", "pipefail", "-c", &format!("PATH={}:$PATH\n{commands}", binaries())]);
        bash
    }

    pub fn run(&self, commands: &str) -> Ran {
        self.command(commands).run()
    }

    /// Starts a port-forward, and again whenever a kubelet's restart ends it, as a person would.
    pub fn forward(&self, line: &str) -> Process {
        let forward = self.command(&format!("until {line}; do sleep 1; done")).background();
        wait_until("the port-forward", || TcpStream::connect("127.0.0.1:15004").is_ok());
        forward
    }

    pub fn json(&self, words: &str) -> Value {
        self.run(&format!("notafter {words} -o json")).json()
    }
}
