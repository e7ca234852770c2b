//! The node's container runtime, over its CRI socket. It only ever touches static pods.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use notafter_formats::input;
use notafter_proto::runtime::{self as cri, runtime_service_client::RuntimeServiceClient};
use serde_json::Value;
use tonic::transport::{Channel, Endpoint};

use super::pod::StaticPod;
use crate::host::{processes, root::Root};

const DEFAULT_SOCKET: &str = "/run/containerd/containerd.sock";
/// Kubernetes' default time for a pod to end.
const GRACE_SECONDS: i64 = 30;
const CALL_TIMEOUT: Duration = Duration::from_secs(90);
const SOURCE_ANNOTATION: &str = "kubernetes.io/config.source";

pub struct Runtime<'a> {
    root: &'a Root,
    client: RuntimeServiceClient<Channel>,
}

impl<'a> Runtime<'a> {
    /// `None` if the kubelet's socket is not under the root.
    pub async fn connect(root: &'a Root) -> anyhow::Result<Option<Self>> {
        let Some(socket) = socket(root) else { return Ok(None) };
        let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()))?;
        let channel = endpoint.connect_timeout(CALL_TIMEOUT).timeout(CALL_TIMEOUT).connect().await;
        let channel = channel.with_context(|| {
            format!("cannot reach the container runtime at {}", socket.display())
        })?;
        Ok(Some(Self { root, client: RuntimeServiceClient::new(channel) }))
    }

    /// The ids of the pod's containers that are in one of these states.
    pub async fn containers(
        &self,
        pod: &StaticPod,
        states: &[cri::ContainerState],
    ) -> anyhow::Result<Vec<String>> {
        let mut ids = Vec::new();
        for sandbox_id in self.sandboxes(pod).await? {
            let query = cri::ContainerQuery { filter: Some(cri::ContainerFilter { sandbox_id }) };
            let containers = self.client.clone().list_containers(query).await.map_err(refused)?;
            let containers = containers.into_inner().items.into_iter();
            let wanted = containers.filter(|container| states.contains(&container.state()));
            ids.extend(wanted.map(|container| container.id));
        }
        Ok(ids)
    }

    /// Stops the pod gently, and removes it: the kubelet waits up to five minutes to restart a
    /// container that it can see has crashed before.
    pub async fn remove(&self, pod: &StaticPod) -> anyhow::Result<()> {
        let mut client = self.client.clone();
        let sandboxes = self.sandboxes(pod).await?;
        for id in self.containers(pod, &[cri::ContainerState::Running]).await? {
            let stop = cri::ContainerStop { id, grace_seconds: GRACE_SECONDS };
            client.stop_container(stop).await.map_err(refused)?;
        }
        for id in sandboxes {
            client.stop_pod_sandbox(cri::SandboxId { id: id.clone() }).await.map_err(refused)?;
            client.remove_pod_sandbox(cri::SandboxId { id }).await.map_err(refused)?;
        }
        Ok(())
    }

    async fn sandboxes(&self, pod: &StaticPod) -> anyhow::Result<Vec<String>> {
        let listed = self.client.clone().list_pod_sandbox(cri::Everything {}).await;
        let mut sandboxes = listed.map_err(refused)?.into_inner().items;
        sandboxes.retain(|sandbox| {
            sandbox.annotations.get(SOURCE_ANNOTATION).is_some_and(|source| source == "file")
        });
        let pods = StaticPod::all(self.root);
        let Some(node) = node_name(&pods, &sandboxes) else { return Ok(Vec::new()) };
        let own = sandboxes.iter().filter(|sandbox| node_of(pod, sandbox) == Some(node));
        Ok(own.map(|sandbox| sandbox.id.clone()).collect())
    }
}

fn refused(status: tonic::Status) -> anyhow::Error {
    anyhow::anyhow!("the container runtime answered: {}", status.message())
}

/// The kubelet calls a static pod `<name>-<node>`. This gives `<node>`, if the sandbox fits.
fn node_of<'a>(pod: &StaticPod, sandbox: &'a cri::Sandbox) -> Option<&'a str> {
    let named = sandbox.pod.as_ref().filter(|named| named.namespace == pod.namespace)?;
    named.name.strip_prefix(&pod.name)?.strip_prefix('-')
}

/// The ending that fits most pods, so that `etcd-backup-cp-1` is not taken for `etcd`'s sandbox.
fn node_name<'a>(pods: &[StaticPod], sandboxes: &'a [cri::Sandbox]) -> Option<&'a str> {
    let endings = |pod| sandboxes.iter().filter_map(move |sandbox| node_of(pod, sandbox));
    let pods_that_fit =
        |node: &str| pods.iter().filter(|pod| endings(pod).any(|ending| ending == node)).count();
    let candidates = pods.iter().flat_map(endings);
    candidates.max_by_key(|node| (pods_that_fit(node), std::cmp::Reverse(node.len())))
}

fn socket(root: &Root) -> Option<PathBuf> {
    let from_flags = || {
        let flags = root.read_text("/var/lib/kubelet/kubeadm-flags.env").ok()?;
        let words = flags.split(['"', '\'', ' ', '\r', '\n']);
        processes::flag(words, "--container-runtime-endpoint").map(str::to_owned)
    };
    let from_config = |path: &str| {
        let config: Value = input::parse(path, &root.read_text(path).ok()?).ok()?;
        let endpoint = config["containerRuntimeEndpoint"].as_str()?;
        (!endpoint.is_empty()).then(|| endpoint.to_owned())
    };
    let endpoint = from_flags()
        .or_else(|| from_config("/var/lib/kubelet/config.yaml"))
        // Where kubespray keeps it.
        .or_else(|| from_config("/etc/kubernetes/kubelet-config.yaml"));
    let path = endpoint.as_deref().unwrap_or(DEFAULT_SOCKET).trim_start_matches("unix://");
    root.locate(path).ok()
}
