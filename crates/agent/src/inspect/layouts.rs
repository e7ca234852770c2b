//! Which distribution the node runs. Each has a file that reads its configuration.

mod etcd;
mod k0s;
mod kubeadm;
mod kubelet;
mod microk8s;
mod rancher;

use std::cell::LazyCell;

use notafter_model::{
    credentials::{CredentialState, Layout, Note},
    time::DAY,
};

use super::{
    configuration::{Configuration, Service},
    file::File,
    load, locate,
    setup::{Host, Setup},
};
use crate::host::processes;

/// What shows that a distribution is, or once was, on the node. Of equals, the first is taken.
pub const MARKS: [(Layout, &[&str]); 5] = [
    (
        Layout::K3s,
        &[
            "/var/lib/rancher/k3s/agent",
            "/var/lib/rancher/k3s/server",
            "/etc/rancher/k3s",
            "/etc/systemd/system/k3s.service",
            "/etc/systemd/system/k3s-agent.service",
        ],
    ),
    (
        Layout::Rke2,
        &["/var/lib/rancher/rke2/agent", "/var/lib/rancher/rke2/server", "/etc/rancher/rke2"],
    ),
    (Layout::Microk8s, &["/var/snap/microk8s/current"]),
    (
        Layout::K0s,
        &[
            "/var/lib/k0s/pki",
            "/var/lib/k0s/kubelet.conf",
            "/etc/systemd/system/k0scontroller.service",
            "/etc/systemd/system/k0sworker.service",
        ],
    ),
    (Layout::Kubeadm, &["/var/lib/kubelet", "/etc/kubernetes"]),
];

struct Candidate {
    setup: Setup,
    files: Vec<File>,
}

/// The setup and the files of the distribution that is in use, among any others' leftovers.
pub fn read_live_one(host: Host) -> (Setup, Vec<File>) {
    let root = host.root;
    // An ordinary user can see k3s's folder but may not be able to look inside.
    let is_there =
        |mark: &&str| root.may_exist(mark) && root.exists(super::arguments::folder_of(mark));
    let marked = MARKS.iter().filter(|(_, marks)| marks.iter().any(is_there));
    let mut candidates: Vec<_> = marked.map(|(layout, _)| Candidate::read(host, *layout)).collect();
    if candidates.is_empty() {
        let mut only = Candidate::read(host, Layout::Kubeadm);
        // etcd and its files can be anywhere, so nothing marks a host that has nothing else.
        only.setup.is_recognised = only.setup.layout == Layout::Etcd;
        return (only.setup, only.files);
    }

    let in_use = candidates.iter().filter(|candidate| candidate.has_certificates()).count();
    let running = LazyCell::new(|| processes::services(root));
    if candidates.len() > 1 {
        candidates.sort_by_cached_key(|candidate| {
            let (units, programs) = services_of(candidate.setup.layout);
            let is_running = || running.iter().any(|process| programs.contains(&&*process.program));
            std::cmp::Reverse((
                candidate.has_certificates(),
                candidate.setup.layout != Layout::Etcd,
                in_use > 1 && is_running(),
                Service::is_any_enabled(root, units),
                candidate.last_issued(),
            ))
        });
    }
    let Candidate { mut setup, files } = candidates.swap_remove(0);
    if in_use > 1 {
        setup.notes.push(Note::OtherDistribution);
    }
    (setup, files)
}

/// Its systemd units, and the programs that they start.
fn services_of(layout: Layout) -> (&'static [&'static str], &'static [&'static str]) {
    match layout {
        Layout::Kubeadm => (&["kubelet"], &["kubelet"]),
        Layout::K3s => (&["k3s", "k3s-agent"], &["k3s", "k3s-server", "k3s-agent"]),
        Layout::Rke2 => (&["rke2-server", "rke2-agent"], &["rke2"]),
        Layout::Microk8s => (&["snap.microk8s.daemon-kubelite"], &["kubelite"]),
        Layout::K0s => (&["k0scontroller", "k0sworker"], &["k0s"]),
        Layout::Etcd => (&["etcd"], &["etcd"]),
    }
}

impl Candidate {
    fn read(host: Host, layout: Layout) -> Self {
        let mut configuration = Configuration::new(host);
        let mut setup = match layout {
            Layout::Kubeadm | Layout::Etcd => kubeadm::read(&mut configuration),
            Layout::K3s | Layout::Rke2 => rancher::read(&mut configuration, layout),
            Layout::Microk8s => microk8s::read(&mut configuration),
            Layout::K0s => k0s::read(&mut configuration),
        };
        setup.notes.append(&mut configuration.notes);
        let mut files = configuration.unreadable;
        for wanted in locate::files(host.root, &setup) {
            files.extend(load::read(host, &wanted));
        }
        if load::drop_unmounted_cas(&mut files) {
            setup.notes.push(Note::FilesUnseen);
        }
        Self { setup, files }
    }

    fn has_certificates(&self) -> bool {
        self.files.iter().any(|file| !matches!(file.finding.state, CredentialState::Missing(_)))
    }

    /// When its newest leaf was issued, which is the last sign of life that a copy of a tree keeps.
    fn last_issued(&self) -> Option<i64> {
        let issued = self.files.iter().filter_map(File::leaf).map(|leaf| match self.setup.layout {
            // Their leaves last a year, and may start when their CA does.
            Layout::K3s | Layout::Rke2 => {
                leaf.not_before.max(leaf.summary.not_after - (DAY * 365).as_secs() as i64)
            }
            _ => leaf.not_before,
        });
        issued.max()
    }
}
