//! What a node's configuration says: which programs run on it, and with which flags.

use std::collections::BTreeMap;

use notafter_model::credentials::{Defect, Layout, Note, Program, Role};

use super::{
    arguments::{Arguments, folder_of},
    file::Wanted,
};
use crate::host::root::Root;

/// A pod that has one of these has all of it.
const ALWAYS_MOUNTED: [&str; 2] = ["/etc/kubernetes/", "/var/lib/kubelet/"];

/// What is known before anything is read.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub root: &'a Root,
    /// The root has only some of the node's folders, as in the agent's pod.
    pub is_partial: bool,
    pub given_role: Option<Role>,
    pub node_name: Option<&'a str>,
}

impl Host<'_> {
    /// Reads a file that the configuration names, and which may therefore be anywhere.
    pub fn read_named(&self, path: &str) -> Result<Vec<u8>, Defect> {
        self.root.read(path).map_err(|defect| {
            let folder = folder_of(path);
            let is_in_a_mount = ALWAYS_MOUNTED
                .iter()
                .any(|mount| path.starts_with(mount) && self.root.exists(mount));
            // These exist only to hold the mounts.
            let is_outside = || {
                !is_in_a_mount
                    && (["", "/etc", "/var/lib"].contains(&folder) || !self.root.exists(folder))
            };
            match defect {
                Defect::NotFound if self.is_partial && is_outside() => Defect::NotMounted,
                other => other,
            }
        })
    }

    /// The role to inspect it as: the given one, unless the node is more than that.
    pub fn role(&self, detected: Role) -> Role {
        match (self.given_role, detected) {
            (None, _) | (_, Role::ControlPlane) | (Some(Role::Worker), Role::Etcd) => detected,
            (Some(given), _) => given,
        }
    }
}

pub struct Setup {
    pub layout: Layout,
    /// If not, it is set up as kubeadm's, so that its files show as missing.
    pub is_recognised: bool,
    /// What `{data}` stands for in the catalog.
    pub folder: String,
    pub role: Role,
    pub programs: BTreeMap<Program, Arguments>,
    /// Programs that may not be here at all, so that their files are optional.
    pub doubtful: Vec<Program>,
    /// The kubelet's own files, where they follow from its settings.
    pub kubelet_files: Option<Vec<Wanted>>,
    pub kubelet_kubeconfig: Option<String>,
    pub host_etcd: Option<HostEtcd>,
    pub notes: Vec<Note>,
}

/// kubespray's folder of etcd certificates, which often holds other hosts' too.
pub struct HostEtcd {
    pub folder: String,
    /// This host's name there. Several if it can't be told which is this host's.
    pub names: Vec<String>,
}

impl Setup {
    pub fn new(layout: Layout, folder: &str, role: Role) -> Self {
        Self {
            layout,
            is_recognised: true,
            folder: folder.trim_end_matches('/').to_owned(),
            role,
            programs: BTreeMap::new(),
            doubtful: Vec::new(),
            kubelet_files: None,
            kubelet_kubeconfig: None,
            host_etcd: None,
            notes: Vec::new(),
        }
    }

    pub fn run(&mut self, program: Program, arguments: Arguments) {
        self.programs.insert(program, arguments);
    }

    pub fn run_with_defaults(&mut self, programs: &[Program]) {
        self.programs.extend(programs.iter().map(|program| (*program, Arguments::default())));
    }

    pub fn runs(&self, program: Program) -> bool {
        self.programs.contains_key(&program)
    }
}
