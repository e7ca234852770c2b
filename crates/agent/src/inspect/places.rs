//! Where a node keeps the files that a repair changes, by its own configuration.

use std::collections::BTreeSet;

use notafter_model::credentials::{Program, Role};

use super::{arguments::Arguments, layouts, setup::Host};
use crate::host::root::Root;

const KUBELET_CERT_DIR: &str = "/var/lib/kubelet/pki";

pub struct Places {
    /// Every certificate and kubeconfig, with the copies that an inspection leaves out as repeats.
    pub files: BTreeSet<String>,
    /// `None` unless a kubelet has joined a cluster from here.
    pub kubelet_kubeconfig: Option<String>,
    pub kubelet_cert_dir: String,
    api_server: Arguments,
}

impl Places {
    pub fn of(root: &Root, role: Option<Role>) -> Self {
        let host = Host { root, is_partial: false, given_role: role, node_name: None };
        let (mut setup, files) = layouts::read_live_one(host);
        let kubelet = setup.programs.get(&Program::Kubelet);
        let cert_dir = kubelet.and_then(|flags| flags.text("cert-dir"));
        Self {
            files: files.into_iter().map(|file| file.path).collect(),
            kubelet_cert_dir: cert_dir.unwrap_or(KUBELET_CERT_DIR).trim_end_matches('/').to_owned(),
            kubelet_kubeconfig: setup.kubelet_kubeconfig.filter(|path| root.exists(path)),
            api_server: setup.programs.remove(&Program::Apiserver).unwrap_or_default(),
        }
    }

    /// A path is given as the node sees it, and not as the container does.
    pub fn api_server_flag(&self, name: &str) -> Option<&str> {
        self.api_server.text(name)
    }
}
