//! kubeadm, what builds on it (kubespray, Cluster API), and other nodes with a kubelet service.

use std::collections::BTreeMap;

use notafter_model::credentials::{Layout, Need, Note, Program, Role};

use super::{
    etcd,
    kubelet::{Defaults, Kubelet},
};
use crate::{
    host::{processes, root::Root},
    inspect::{arguments::Arguments, configuration::Configuration, setup::Setup},
};

const KUBELET: Defaults = Defaults {
    config_files: &[
        // kubespray's kubelet reads this one, although kubeadm leaves its own.
        "/etc/kubernetes/kubelet-config.yaml",
        "/var/lib/kubelet/config.yaml",
        "/etc/kubernetes/kubelet/config.json",
        "/etc/kubernetes/kubelet/kubelet-config.json",
    ],
    kubeconfigs: &["/etc/kubernetes/kubelet.conf", "/var/lib/kubelet/kubeconfig"],
    cert_dir: "/var/lib/kubelet/pki",
};
/// What the usual units read, for when the unit itself can't be seen.
const KUBELET_ENVIRONMENT: [&str; 4] = [
    "/var/lib/kubelet/kubeadm-flags.env",
    "/etc/kubernetes/kubelet.env",
    "/etc/default/kubelet",
    "/etc/sysconfig/kubelet",
];
const MANIFESTS: &str = "/etc/kubernetes/manifests";
const CONTROL_PLANE: [Program; 3] =
    [Program::Apiserver, Program::ControllerManager, Program::Scheduler];
/// Only a control plane has these. Administrators copy admin.conf to workers, and an etcd host
/// has the API server's etcd client.
const CONTROL_PLANE_FILES: [&str; 5] = [
    "/etc/kubernetes/pki/apiserver.crt",
    "/etc/kubernetes/pki/apiserver-kubelet-client.crt",
    "/etc/kubernetes/pki/front-proxy-client.crt",
    "/etc/kubernetes/controller-manager.conf",
    "/etc/kubernetes/scheduler.conf",
];

pub fn read(configuration: &mut Configuration) -> Setup {
    let host = configuration.host;
    let flags = kubelet_flags(configuration);
    let kubelet = Kubelet::read(configuration, flags, &KUBELET);
    let manifests = kubelet.settings.text("pod-manifest-path").unwrap_or(MANIFESTS);
    let mut programs = configuration.static_pods(manifests);
    let has_static_apiserver = programs.contains_key(&Program::Apiserver);
    for program in CONTROL_PLANE.into_iter().filter(|_| !has_static_apiserver) {
        let service = configuration.service(program.as_str());
        if service.has_command() {
            programs.entry(program).or_insert_with(|| service.arguments());
        }
    }

    let mut setup = Setup::new(Layout::Kubeadm, &pki_folder(host.root, &programs), Role::Worker);
    let is_configured = CONTROL_PLANE.iter().any(|program| programs.contains_key(program));
    let files = CONTROL_PLANE_FILES.iter().filter(|path| host.root.may_exist(path)).count();
    // With no folder of manifests, nothing says that the files are not in use.
    let are_leftovers = host.root.exists(manifests)
        && (host.given_role.is_some() || files < CONTROL_PLANE_FILES.len());
    if is_configured || (files > 0 && !are_leftovers) || host.given_role == Some(Role::ControlPlane)
    {
        setup.role = Role::ControlPlane;
        setup.run_with_defaults(&CONTROL_PLANE);
        setup.run_with_defaults(&[Program::Kubectl]);
    } else if files > 0 {
        setup.notes.push(Note::ControlPlaneLeftovers);
    }
    // A control plane of plain services needs neither a kubelet nor kubeadm's admin.conf.
    let has_apiserver = programs.contains_key(&Program::Apiserver);
    let is_services = has_apiserver && !has_static_apiserver;
    if is_services {
        setup.doubtful.push(Program::Kubectl);
    }
    setup.programs.extend(programs);

    let is_joined = kubelet.is_joined(host.root);
    etcd::add(configuration, &mut setup, has_apiserver, is_joined);
    if is_joined || !(is_services || setup.role == Role::Etcd) {
        kubelet.add_to(&mut setup, host.root);
    }
    setup
}

fn kubelet_flags(configuration: &mut Configuration) -> Arguments {
    let mut service = configuration.service("kubelet");
    let from_unit = service.arguments();
    if !from_unit.is_empty() {
        return from_unit;
    }
    let root = configuration.host.root;
    let running =
        processes::services(root).into_iter().find(|process| process.program == "kubelet");
    if let Some(process) = running.filter(|process| !process.arguments.is_empty()) {
        return Arguments::of_file(&process.arguments, &format!("/proc/{}/cmdline", process.pid));
    }
    for path in KUBELET_ENVIRONMENT {
        configuration.add_environment(&mut service, path, Need::IfPresent);
    }
    let names = service.variables.keys().filter(|name| name.starts_with("KUBELET_"));
    let mut words: Vec<_> = names.map(|name| format!("${name}")).collect();
    words.sort_by_key(|word| word == "$KUBELET_EXTRA_ARGS");
    service.expand(&words, "")
}

/// kubeadm's `certificatesDir`, which the node knows only through the paths in its manifests.
fn pki_folder(root: &Root, programs: &BTreeMap<Program, Arguments>) -> String {
    let clues = [
        (Program::Etcd, "trusted-ca-file", "/etcd/ca.crt"),
        (Program::Apiserver, "client-ca-file", "/ca.crt"),
        (Program::Apiserver, "service-account-key-file", "/sa.pub"),
    ];
    let named = clues.iter().find_map(|(program, flag, ending)| {
        programs.get(program)?.text(flag)?.strip_suffix(ending)
    });
    let usual = Layout::Kubeadm.default_folder();
    let of_kubespray =
        Some("/etc/kubernetes/ssl").filter(|own| !root.may_exist(usual) && root.exists(own));
    named.or(of_kubespray).unwrap_or(usual).to_owned()
}
