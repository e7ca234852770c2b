//! Tells the cluster itself of its CA's new certificate.

use anyhow::ensure;
use notafter_formats::pem::X509;
use serde_json::{Value, json};

use super::copies;
use crate::steps::kubernetes::Api;

const CLUSTER_INFO: &str = "api/v1/namespaces/kube-public/configmaps/cluster-info";
const ROOT_CA: &str = "api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt";
/// kubeadm installs them, and they read the CA only when they start.
const ADDONS: [&str; 2] = [
    "apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy",
    "apis/apps/v1/namespaces/kube-system/deployments/coredns",
];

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
    let annotations = json!({"notafter.io/restarted-by": mark});
    let restart = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
    for addon in ADDONS {
        api.patch(addon, &restart).await?;
    }
    Ok(())
}
