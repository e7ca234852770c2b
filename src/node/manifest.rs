//! The static pod manifests of the control plane.

use k8s_openapi::{
    api::core::v1::{Container, Pod},
    apimachinery::pkg::util::intstr::IntOrString,
};
use notafter_actors::{catalog::Reason, renewal::Component};

use super::root::Root;
use crate::input;

pub struct Manifest {
    pub text: String,
    container: Container,
}

impl Manifest {
    pub fn path(component: Component) -> String {
        format!("/etc/kubernetes/manifests/{component}.yaml")
    }

    /// `None` if the component has no manifest.
    pub fn read(root: &Root, component: Component) -> Result<Option<Self>, String> {
        let path = Self::path(component);
        let text = match root.read_text(&path) {
            Err(Reason::NotFound) => return Ok(None),
            text => text.map_err(|reason| format!("{path}: {}", reason.explanation()))?,
        };
        let value = input::parse(&path, &text).map_err(|error| error.to_string())?;
        let pod: Pod = serde_json::from_value(value).map_err(|_| format!("{path} is not a Pod"))?;
        let mut containers = pod.spec.map(|spec| spec.containers).unwrap_or_default();
        containers.sort_by_key(|container| container.name != component.as_str());
        let container = containers.into_iter().next().ok_or(format!("{path} has no container"))?;
        Ok(Some(Self { text, container }))
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        let words = self.container.command.iter().chain(&self.container.args).flatten();
        super::processes::flag(words.map(String::as_str), name)
    }

    /// What the kubelet asks to learn whether the component is ready, or failing that, alive.
    pub fn probe_url(&self) -> Option<String> {
        let probes = [&self.container.readiness_probe, &self.container.liveness_probe];
        let get = probes.into_iter().find_map(|probe| probe.as_ref()?.http_get.as_ref())?;
        let port = match &get.port {
            IntOrString::Int(port) => *port,
            IntOrString::String(name) => {
                let mut ports = self.container.ports.iter().flatten();
                ports.find(|port| port.name.as_ref() == Some(name))?.container_port
            }
        };
        let scheme = get.scheme.as_deref().unwrap_or("HTTP").to_ascii_lowercase();
        let host = match get.host.as_deref().unwrap_or("127.0.0.1") {
            v6 if v6.contains(':') => format!("[{v6}]"),
            host => host.to_owned(),
        };
        let path = get.path.as_deref().unwrap_or_default().trim_start_matches('/');
        Some(format!("{scheme}://{host}:{port}/{path}"))
    }
}
