//! Tells the cluster itself of its CA's new certificate.

use std::time::Duration;

use anyhow::ensure;
use notafter_formats::pem::X509;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::copies;
use crate::steps::{
    journal::Record,
    kubernetes::{Api, Metadata},
};

const CLUSTER_INFO: &str = "api/v1/namespaces/kube-public/configmaps/cluster-info";
const ROOT_CA: &str = "api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt";
/// kubeadm installs them, and they read the CA only when they start.
const ADDONS: [&str; 2] = [
    "apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy",
    "apis/apps/v1/namespaces/kube-system/deployments/coredns",
];

const PODS: &str = "api/v1/namespaces/kube-system/pods";
const MARK: &str = "notafter.io/restarted-by";
/// A pod that takes longer to end than Kubernetes' default grace is on a node that is down.
const STUCK_AFTER: Duration = Duration::from_secs(40);
/// A large cluster's rollout takes longer, and goes on by itself.
const WATCHED_FOR: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_secs(2);
const PACE: Duration = Duration::from_millis(100);

/// A node that joins takes its CA from there. The controller manager signs it again by itself.
pub async fn update_cluster_info(api: &Api, cas: &[X509]) -> anyhow::Result<()> {
    let info = api.get(CLUSTER_INFO).await?.unwrap_or_default();
    let Some(old) = info["data"]["kubeconfig"].as_str() else { return Ok(()) };
    let new = copies::replace(old, cas)?;
    if new == old {
        return Ok(());
    }
    let unless_changed = json!({"resourceVersion": info["metadata"]["resourceVersion"]});
    api.patch(CLUSTER_INFO, &json!({"metadata": unless_changed, "data": {"kubeconfig": new}})).await
}

/// Each rolls by its own strategy. The same `mark` a second time restarts nothing.
pub async fn restart_addons(api: &Api, cas: &[X509], mark: &str) -> anyhow::Result<()> {
    let given_to_pods = api.get(ROOT_CA).await?.unwrap_or(Value::Null);
    let given_to_pods = given_to_pods["data"]["ca.crt"].as_str().unwrap_or_default();
    ensure!(
        copies::replace(given_to_pods, cas)? == given_to_pods,
        "the controller manager has not put the new CA in kube-root-ca.crt"
    );
    let annotations = json!({MARK: mark});
    let restart = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
    for addon in ADDONS {
        api.patch(addon, &restart).await?;
    }
    Ok(())
}

/// One node that is down stops a DaemonSet's rollout for good, so then the other old pods are
/// deleted. A node's Services keep working while its kube-proxy starts again.
pub async fn see_kube_proxy_roll(api: &Api, record: &Record) -> anyhow::Result<()> {
    let began = Instant::now();
    let (mut last_count, mut progressed_at) = (0, began);
    while began.elapsed() < WATCHED_FOR {
        let mut old = api.list_metadata(PODS, "k8s-app=kube-proxy").await?;
        old.retain(|pod| pod.annotations.restarted_by.as_ref() != Some(&record.id));
        let (ending, running): (Vec<Metadata>, _) = old.into_iter().partition(Metadata::is_ending);
        if running.is_empty() {
            break;
        }
        if running.len() != last_count {
            (last_count, progressed_at) = (running.len(), Instant::now());
        } else if !ending.is_empty() && progressed_at.elapsed() > STUCK_AFTER {
            for pod in running {
                record.ensure_unexpired()?;
                api.delete(&format!("{PODS}/{}", pod.name)).await?;
                sleep(PACE).await;
            }
            break;
        }
        sleep(POLL).await;
    }
    Ok(())
}
