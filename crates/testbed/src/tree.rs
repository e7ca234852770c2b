//! A node's files, made by the real kubeadm.

use std::{collections::HashMap, path::PathBuf, sync::LazyLock};

use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;

use super::{
    checkout,
    process::{Ran, Run, command},
    shared_dir, temp_dir,
};

pub const YEAR: &str = "8760h";
/// What is left of a year. Inside the warning window and the renewal threshold, and not yet critical.
pub const TEN_DAYS: &str = "240h";

pub struct Tree(TempDir);

impl Tree {
    /// A copy, since making RSA keys is slow. Trees of one validity share their CAs.
    pub fn new(validity: &'static str) -> Self {
        static MADE: LazyLock<Mutex<HashMap<&str, PathBuf>>> = LazyLock::new(Mutex::default);
        let made = MADE
            .lock()
            .entry(validity)
            .or_insert_with(|| {
                let dir = shared_dir(validity);
                command(checkout("scripts/make-node-tree"))
                    .arg(&dir)
                    .args(["cp-1", validity, "1"])
                    .run()
                    .ok();
                dir
            })
            .clone();
        let tree = Self(temp_dir());
        command("cp").arg("-aT").arg(made).arg(tree.0.path()).run().ok();
        tree
    }

    pub fn root(&self) -> String {
        self.0.path().display().to_string()
    }

    pub fn at(&self, path: &str) -> String {
        self.root() + path
    }

    pub fn kubeadm(&self, words: &str) -> Ran {
        command("unshare")
            .words("--map-root-user kubeadm")
            .words(words)
            .args(["--rootfs", &self.root()])
            .run()
    }

    /// Makes each of kubeadm's leaves a one-year certificate with the same expiry.
    pub fn age(&self) {
        command(checkout("scripts/age-certificates")).arg(self.root()).run().ok();
    }

    /// kubeadm's own word on each date, under our names.
    pub fn dates(&self) -> HashMap<String, Value> {
        let report =
            self.kubeadm("certs check-expiration -o json --config /kubeadm.yaml").exits(0).json();
        let all = super::items(&report["certificates"])
            .iter()
            .chain(super::items(&report["certificateAuthorities"]));
        let named = |entry: &Value| {
            let name = entry["name"].as_str().unwrap().trim_end_matches(".conf");
            (
                if name == "ca" { "kubernetes-ca" } else { name }.to_owned(),
                entry["expirationDate"].clone(),
            )
        };
        all.map(named).collect()
    }

    /// openssl's word on a PEM file, or on a kubeconfig's client certificate.
    pub fn fingerprint(&self, path: &str) -> String {
        let target = std::fs::read_link(self.at(path))
            .map_or(path.to_owned(), |target| target.display().to_string());
        let mut pem = super::read(self.at(&target));
        if let Some((_, rest)) = pem.split_once("client-certificate-data: ") {
            pem = command("base64").arg("-d").feed(rest.lines().next().unwrap()).ok();
        }
        let printed = command("openssl").words("x509 -noout -fingerprint -sha256").feed(&pem).ok();
        printed.trim().split_once('=').unwrap().1.replace(':', "").to_lowercase()
    }
}
