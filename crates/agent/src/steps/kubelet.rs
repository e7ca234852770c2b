//! The steps that give the kubelet a new certificate, and restart it.

use std::{fs, os::unix::fs::symlink, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, bail, ensure};
use notafter_formats::{
    input,
    kubeconfig::{self, Material, SignIn},
};
use notafter_model::{
    operations::{Action, Component, Consent},
    text,
    time::{Timestamp, rfc3339},
};
use notafter_transport::clock;
use serde_json::{Value, json};

use super::{
    Runner, files,
    journal::Record,
    kubelet_certificate,
    kubernetes::{self, Api},
    restart::wait,
};
use crate::inspect::Places;

const CURRENT: &str = "kubelet-client-current.pem";
/// Longer than systemd waits for a service to stop.
const SYSTEMCTL_TIMEOUT: Duration = Duration::from_secs(120);

impl Runner {
    /// The Node that the kubelet signs in as, if it does so with a certificate.
    pub(super) fn kubelet_name(&self, places: &Places) -> Option<String> {
        let path = places.kubelet_kubeconfig.as_ref()?;
        let access = kubeconfig::access(&self.root.read(path).ok()?).ok()?;
        let SignIn::Certificate { certificate, .. } = access.sign_in else { return None };
        kubelet_certificate::node_of(&kubernetes::material(&self.root, path, &certificate).ok()?)
    }

    /// Does as the kubelet's own rotation does, so that it goes on rotating from there.
    pub(super) fn install_kubelet_certificate(&self, record: &Record) -> anyhow::Result<()> {
        let places = Places::of(&self.root, None);
        let kubeconfig = places.kubelet_kubeconfig.context("the kubelet has no kubeconfig")?;
        let current = format!("{}/{CURRENT}", places.kubelet_cert_dir);
        let mut old_files = vec![kubeconfig.clone(), current.clone()];
        old_files.retain(|path| self.root.exists(path));
        self.back_up_once(record, &old_files)?;
        self.journal.owe(&[Component::Kubelet])?;

        let folder = self.root.locate(&places.kubelet_cert_dir);
        let folder = folder.with_context(|| format!("cannot open {}", places.kubelet_cert_dir))?;
        let name = format!("kubelet-client-{}.pem", record.id);
        let scratch = folder.join(".notafter");
        files::replace(&folder.join(&name), &scratch, &self.journal.payload(&record.id)?, None)?;
        symlink(&name, &scratch)?;
        fs::rename(&scratch, folder.join(CURRENT))?;
        fs::File::open(&folder)?.sync_all()?;

        match pointed_at(&self.root.must_read(&kubeconfig)?, &current)? {
            Some(edited) => files::rewrite(&self.root, &kubeconfig, &edited),
            None => Ok(()),
        }
    }

    /// Gives the components that it skipped.
    pub(super) async fn restart_kubelet(&self, record: &Record) -> anyhow::Result<Vec<Component>> {
        record.ensure_unexpired()?;
        let places = Places::of(&self.root, None);
        let Some((systemctl, kubeconfig)) =
            self.permits.systemctl.as_ref().zip(places.kubelet_kubeconfig.as_ref())
        else {
            self.journal.paid(Component::Kubelet)?;
            return Ok(vec![Component::Kubelet]);
        };
        run_systemctl(systemctl).await?;
        let restarted_at = clock::now();
        // There is no API yet to see a revived one through.
        let node = self.kubelet_name(&places).filter(|_| record.action != Action::ReviveKubelet);
        let is_back = async || {
            let Some(node) = &node else {
                return self.is_kubelet_running().then_some(()).context("it is not running");
            };
            let api = Api::new(&self.root, kubeconfig)?;
            check_lease(&api, node, restarted_at).await?;
            match record.consent {
                Consent::KubeletRescue => check_ready(&api, node).await,
                _ => Ok(()),
            }
        };
        let is_back = async || is_back().await.map_err(|error| format!("{error:#}"));
        wait(record, "the kubelet has not come back; read its log", is_back).await?;
        self.journal.paid(Component::Kubelet)?;
        Ok(Vec::new())
    }
}

/// The kubeconfig with its user's certificate and key in `current`. `None` if they are already.
fn pointed_at(file: &[u8], current: &str) -> anyhow::Result<Option<String>> {
    let access = kubeconfig::access(file).map_err(anyhow::Error::msg)?;
    let is_current = |given: &Material| matches!(given, Material::File(path) if path == current);
    if let SignIn::Certificate { certificate, key: Some(key) } = &access.sign_in
        && is_current(certificate)
        && is_current(key)
    {
        return Ok(None);
    }
    const NAME: &str = "the kubelet's kubeconfig";
    let in_use = kubeconfig::current(file).map_err(anyhow::Error::msg)?.user;
    let mut document: Value = input::parse(NAME, &input::decode(NAME, file)?)?;
    let users = document["users"].as_array_mut().into_iter().flatten();
    for entry in users.filter(|entry| entry["user"] == json!(in_use)) {
        entry["user"] = json!({"client-certificate": current, "client-key": current});
    }
    Ok(Some(serde_saphyr::to_string(&document)?))
}

async fn run_systemctl(program: &Path) -> anyhow::Result<()> {
    let mut command = tokio::process::Command::new(program);
    command.args(["restart", "kubelet"]).stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(SYSTEMCTL_TIMEOUT, command.output()).await;
    let output = output.context("systemctl did not finish")?;
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    let said = text::clean(String::from_utf8_lossy(&output.stderr).trim());
    ensure!(output.status.success(), "systemctl could not restart the kubelet: {said}");
    Ok(())
}

/// The kubelet dates its Lease by this node's clock, as we do.
async fn check_lease(api: &Api, node: &str, restarted_at: Timestamp) -> anyhow::Result<()> {
    let path = format!("apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{node}");
    let lease = api.get(&path).await?.unwrap_or_default();
    match lease["spec"]["renewTime"].as_str().and_then(rfc3339::parse) {
        Some(renewed_at) if renewed_at >= restarted_at => Ok(()),
        _ => bail!("it has not renewed its Lease"),
    }
}

async fn check_ready(api: &Api, node: &str) -> anyhow::Result<()> {
    let node = api.get(&format!("api/v1/nodes/{node}")).await?.unwrap_or_default();
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    let is_ready =
        |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    ensure!(conditions.any(is_ready), "its Node is not Ready");
    Ok(())
}
