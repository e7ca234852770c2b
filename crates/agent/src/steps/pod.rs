//! A static pod, as far as restarting it goes: its name, its probe and the node's files it uses.

use std::{net::IpAddr, path::Path};

use notafter_formats::input;
use notafter_model::{credentials::Defect, operations::Component};
use serde::Deserialize;
use serde_json::Value;

use crate::host::{processes, root::Root};

const MANIFESTS: &str = "/etc/kubernetes/manifests";

pub struct StaticPod {
    pub path: String,
    pub text: String,
    pub name: String,
    pub namespace: String,
    /// The one that is named as the pod is, else the first.
    container: Container,
    host_paths: Vec<String>,
}

/// How the kubelet learns whether a pod is ready, or failing that, alive.
#[derive(Debug, PartialEq)]
pub enum Probe {
    Http(String),
    Tcp(String),
    /// It has no probe that can be tried from outside its container.
    None,
}

#[derive(Deserialize)]
struct Manifest {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    namespace: Option<String>,
}

#[derive(Deserialize)]
struct Spec {
    containers: Vec<Container>,
    volumes: Option<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    name: String,
    command: Option<Vec<String>>,
    args: Option<Vec<String>>,
    env: Option<Vec<Value>>,
    ports: Option<Vec<Value>>,
    readiness_probe: Option<Handlers>,
    liveness_probe: Option<Handlers>,
    startup_probe: Option<Handlers>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Handlers {
    http_get: Option<Target>,
    tcp_socket: Option<Target>,
    grpc: Option<Target>,
}

#[derive(Deserialize)]
struct Target {
    scheme: Option<String>,
    host: Option<String>,
    /// A number, or the name of one of the container's ports.
    port: Value,
    path: Option<String>,
}

impl StaticPod {
    /// `None` if the component has no manifest.
    pub fn of(root: &Root, component: Component) -> Result<Option<Self>, String> {
        let path = format!("{MANIFESTS}/{component}.yaml");
        match root.read_text(&path) {
            Ok(text) => Self::parse(path, text).map(Some),
            Err(Defect::NotFound) => Ok(None),
            Err(defect) => Err(format!("{path}: {}", defect.explanation())),
        }
    }

    /// Each pod once. As the kubelet does, it passes over hidden files and those that are no pod.
    pub fn all(root: &Root) -> Vec<Self> {
        let mut names = root.list(MANIFESTS).unwrap_or_default();
        names.retain(|name| !name.starts_with('.'));
        names.sort();
        let read = |name: &String| {
            let path = format!("{MANIFESTS}/{name}");
            let text = root.read_text(&path).ok()?;
            Self::parse(path, text).ok()
        };
        let mut pods: Vec<_> = names.iter().filter_map(read).collect();
        pods.sort_by_key(|pod| (pod.name.clone(), pod.namespace.clone()));
        pods.dedup_by_key(|pod| (pod.name.clone(), pod.namespace.clone()));
        pods
    }

    fn parse(path: String, text: String) -> Result<Self, String> {
        let value: Value = input::parse(&path, &text).map_err(|error| error.to_string())?;
        let Manifest { metadata, spec } =
            serde_json::from_value(value).map_err(|_| format!("{path} is not a Pod"))?;
        let mut containers = spec.containers;
        containers.sort_by_key(|container| container.name != metadata.name);
        let container = containers.into_iter().next().ok_or(format!("{path} has no container"))?;
        let volumes = spec.volumes.unwrap_or_default();
        let host_paths = volumes.iter().filter_map(|volume| volume["hostPath"]["path"].as_str());
        Ok(Self {
            path,
            text,
            name: metadata.name,
            namespace: metadata.namespace.unwrap_or_else(|| "default".to_owned()),
            container,
            host_paths: host_paths.map(str::to_owned).collect(),
        })
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        let words = self.container.command.iter().chain(&self.container.args).flatten();
        processes::flag(words.map(String::as_str), name)
    }

    fn variable(&self, name: &str) -> Option<&str> {
        let mut variables = self.container.env.iter().flatten();
        variables.find(|variable| variable["name"] == name)?["value"].as_str()
    }

    /// Whether it mounts this file, or mounts a folder above it and names the file.
    pub fn uses(&self, file: &str) -> bool {
        let name = file.rsplit('/').next().unwrap_or(file);
        // kube-vip reads admin.conf without being told to.
        let is_named =
            self.text.contains(&format!("/{name}")) || (self.is_kube_vip() && name == "admin.conf");
        is_named && self.host_paths.iter().any(|mounted| Path::new(file).starts_with(mounted))
    }

    fn is_kube_vip(&self) -> bool {
        self.container.name == "kube-vip" || self.variable("vip_arp").is_some()
    }

    /// The address that kube-vip holds on one node at a time. With BGP, every node holds it.
    pub fn virtual_address(&self) -> Option<IpAddr> {
        self.variable("vip_arp").filter(|is_on| is_on.eq_ignore_ascii_case("true"))?;
        self.variable("address").or_else(|| self.variable("vip_address"))?.parse().ok()
    }

    pub fn probe(&self) -> Probe {
        let Container { readiness_probe, liveness_probe, startup_probe, .. } = &self.container;
        let probes = || [readiness_probe, liveness_probe, startup_probe].into_iter().flatten();
        let http = probes().find_map(|probe| {
            let target = probe.http_get.as_ref()?;
            let scheme = target.scheme.as_deref().unwrap_or("HTTP").to_ascii_lowercase();
            let path = target.path.as_deref().unwrap_or_default().trim_start_matches('/');
            Some(Probe::Http(format!("{scheme}://{}/{path}", self.address_of(target)?)))
        });
        let tcp = probes().find_map(|probe| {
            let target = probe.tcp_socket.as_ref().or(probe.grpc.as_ref())?;
            Some(Probe::Tcp(self.address_of(target)?))
        });
        http.or(tcp).unwrap_or(Probe::None)
    }

    fn address_of(&self, target: &Target) -> Option<String> {
        let mut ports = self.container.ports.iter().flatten();
        let port = match &target.port {
            Value::String(name) => &ports.find(|port| port["name"] == **name)?["containerPort"],
            number => number,
        };
        let is_specific = |host: &&str| host.parse().is_ok_and(|ip: IpAddr| !ip.is_unspecified());
        let bound = self.flag("--bind-address").filter(is_specific);
        Some(match target.host.as_deref().or(bound).unwrap_or("127.0.0.1") {
            v6 if v6.contains(':') => format!("[{v6}]:{port}"),
            host => format!("{host}:{port}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(container: &str, mounted: &str) -> StaticPod {
        let text = format!(
            "metadata: {{name: a}}\nspec:\n  containers: [{{{container}}}]\n  \
             volumes: [{{hostPath: {{path: {mounted}}}}}]"
        );
        StaticPod::parse(String::new(), text).unwrap()
    }

    #[test]
    fn every_kind_of_probe_is_understood() {
        let probe = |fields: &str| pod(&format!("name: a, {fields}"), "/").probe();
        let tcp = |address: &str| Probe::Tcp(address.to_owned());
        assert_eq!(probe("livenessProbe: {tcpSocket: {port: 1}}"), tcp("127.0.0.1:1"));
        assert_eq!(probe("startupProbe: {tcpSocket: {port: 1, host: '::1'}}"), tcp("[::1]:1"));
        assert_eq!(
            probe("args: [--bind-address=192.0.2.1], readinessProbe: {grpc: {port: 1}}"),
            tcp("192.0.2.1:1")
        );
        assert_eq!(
            probe(
                "ports: [{name: p, containerPort: 2}], readinessProbe: {tcpSocket: {port: 1}}, \
                 livenessProbe: {httpGet: {port: p, path: /livez, scheme: HTTPS}}"
            ),
            Probe::Http("https://127.0.0.1:2/livez".into())
        );
        assert_eq!(probe("livenessProbe: {exec: {command: [etcdctl]}}"), Probe::None);
    }

    #[test]
    fn a_pod_uses_a_file_that_it_mounts_or_names_in_a_mounted_folder() {
        let uses = |container, mounted| pod(container, mounted).uses("/etc/kubernetes/admin.conf");
        assert!(uses("name: a", "/etc/kubernetes/admin.conf"));
        assert!(uses("name: a, args: [--kubeconfig=/host/admin.conf]", "/etc/kubernetes/"));
        assert!(uses("name: kube-vip", "/etc/kubernetes"));
        assert!(!uses("name: haproxy", "/etc/kubernetes"));
        assert!(!uses("name: a", "/etc/kubernetes/super-admin.conf"));
        assert!(!uses("name: a, args: [/etc/kube/admin.conf]", "/etc/kube"));
    }
}
