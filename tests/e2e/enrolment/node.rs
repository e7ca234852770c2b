//! A node whose agent enrols.

use std::{fs, process::Command};

use notafter_testbed::{
    controller::{Bed, Controller},
    free_port,
    process::{Process, Run, command, notafter_agent},
    read, temp_dir,
    tree::{Tree, YEAR},
    write,
};
use tempfile::TempDir;

pub struct Node {
    pub name: String,
    pub address: String,
    pub tree: Tree,
    dir: TempDir,
}

/// A controller with the cluster `prod`.
pub fn controller(bed: &Bed, settings: &str) -> Controller {
    let controller = bed.controller(settings);
    controller.cli("cluster add prod --csr off");
    controller
}

pub fn token(controller: &Controller, flags: &str) -> String {
    controller.cli(&format!("token create prod --control-plane {flags}")).ok()
}

impl Node {
    pub fn new(name: &str, token: &str) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let node = Self { name: name.into(), address, tree: Tree::new(YEAR), dir: temp_dir() };
        node.give(token);
        node
    }

    pub fn give(&self, token: &str) {
        write(self.at("token"), token);
    }

    pub fn at(&self, path: &str) -> String {
        self.dir.path().join(path).display().to_string()
    }

    pub fn shell(&self, script: &str) -> String {
        command("bash").current_dir(&self.dir).args(["-euo", "pipefail", "-c", script]).run().ok()
    }

    pub fn flags(&self, controller: &Controller) -> String {
        format!(
            "--join {} --token-file {} --state-dir {} --node-name {} --listen {} --root {}",
            controller.api,
            self.at("token"),
            self.at("state"),
            self.name,
            self.address,
            self.tree.root()
        )
    }

    pub fn command(&self, controller: &Controller) -> Command {
        let mut agent = notafter_agent();
        agent.words(&self.flags(controller));
        agent
    }

    /// Waits until the controller has accepted the stored key.
    pub fn start(&self, controller: &Controller) -> Process {
        let agent = self.command(controller).background();
        agent.wait_for_log("checked in");
        agent
    }

    /// Makes the next start renew.
    pub fn forget_lease(&self) {
        fs::remove_file(self.at("state/current/lease.json")).unwrap();
    }

    pub fn stored(&self, file: &str) -> String {
        read(self.at(&format!("state/current/{file}")))
    }

    /// Whether its port shows the stored certificate.
    pub fn serves_stored(&self) -> bool {
        let shown = command("openssl").args(["s_client", "-connect", &self.address]).run().stdout;
        let leaf = |pem: &str| pem.split("-----").nth(2).map(str::to_owned);
        shown.find("-----BEGIN").and_then(|at| leaf(&shown[at..])) == leaf(&self.stored("tls.crt"))
    }

    pub fn shown(&self, controller: &Controller) -> serde_json::Value {
        controller.node(&format!("prod/{}", self.name))
    }

    #[track_caller]
    pub fn inspect(&self, controller: &Controller, exit_status: i32) {
        controller.cli(&format!("inspect prod/{}", self.name)).exits(exit_status);
    }
}
