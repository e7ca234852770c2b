//! etcd beside a kubelet service, or alone: as a static pod, as a service, or on other hosts.

use notafter_model::{
    credentials::{Layout, Need, Note, Program, Role},
    fleet::names::NodeName,
};

use crate::inspect::{
    arguments::{Arguments, folder_of},
    configuration::{Configuration, scalar},
    setup::{Host, HostEtcd, Setup},
};

const KUBESPRAY_FOLDER: &str = "/etc/ssl/etcd/ssl";
/// What the usual units read, for when the unit itself can't be seen. The last wins.
const ENVIRONMENT: [&str; 3] = ["/etc/default/etcd", "/etc/etcd/etcd.conf", "/etc/etcd.env"];
/// The fields of its config file that matter here, and their flags.
const FIELDS: [(&str, &str); 7] = [
    ("/listen-client-urls", "listen-client-urls"),
    ("/client-transport-security/cert-file", "cert-file"),
    ("/client-transport-security/key-file", "key-file"),
    ("/client-transport-security/trusted-ca-file", "trusted-ca-file"),
    ("/peer-transport-security/cert-file", "peer-cert-file"),
    ("/peer-transport-security/key-file", "peer-key-file"),
    ("/peer-transport-security/trusted-ca-file", "peer-trusted-ca-file"),
];

/// `setup` has the static pods and is a control plane or not. This settles the rest of its role.
/// `has_apiserver` if that has a manifest or a unit.
pub fn add(
    configuration: &mut Configuration,
    setup: &mut Setup,
    has_apiserver: bool,
    is_joined: bool,
) {
    let host = configuration.host;
    let is_static = setup.runs(Program::Etcd);
    let has_kubeadm_files = host.root.may_exist(&format!("{}/etcd/server.crt", setup.folder));
    let service = if is_static { None } else { service_flags(configuration) };
    if !is_static && (service.is_some() || !has_kubeadm_files) {
        add_kubespray(host, setup, service.as_ref(), is_joined);
    }
    let is_service = service.is_some() || (!is_static && setup.runs(Program::Etcd));
    if let Some(flags) = service {
        setup.run(Program::Etcd, flags);
    }

    if setup.role == Role::ControlPlane {
        if !is_static && setup.host_etcd.is_none() {
            add_for_control_plane(setup, is_service, is_service || has_apiserver);
        }
        return;
    }
    let has_etcd = is_static || is_service || (has_kubeadm_files && !is_joined);
    // A worker that also has a member of etcd is still a worker.
    setup.role = host.role(if has_etcd && !is_joined { Role::Etcd } else { Role::Worker });
    if setup.role == Role::Etcd {
        setup.programs.entry(Program::Etcd).or_default();
    }
    if is_service && !is_joined {
        setup.layout = Layout::Etcd;
    } else if is_service && setup.host_etcd.is_none() {
        setup.notes.push(Note::ExternalEtcd);
    }
}

/// Where etcd has no manifest, and is not kubespray's.
fn add_for_control_plane(setup: &mut Setup, is_service: bool, is_external: bool) {
    let apiserver = setup.programs.get(&Program::Apiserver);
    let servers = apiserver.and_then(|flags| flags.text("etcd-servers"));
    let may_be_here = servers.is_none_or(|urls| {
        ["//127.", "//localhost", "//[::1]"].iter().any(|own| urls.contains(own))
    });
    if is_external {
        setup.notes.push(Note::ExternalEtcd);
    }
    if !is_service && may_be_here {
        setup.run_with_defaults(&[Program::Etcd]);
        setup.doubtful.extend(is_external.then_some(Program::Etcd));
    }
}

/// `None` unless etcd is a service here, and has a certificate.
fn service_flags(configuration: &mut Configuration) -> Option<Arguments> {
    let earlier_faults = configuration.unreadable.len();
    let mut service = configuration.service("etcd");
    if !service.has_command() {
        for path in ENVIRONMENT {
            configuration.add_environment(&mut service, path, Need::IfPresent);
        }
    } else if service.variables.is_empty() {
        // kubespray's wrapper hands this file to a container.
        configuration.add_environment(&mut service, "/etc/etcd.env", Need::IfPresent);
    }
    let mut flags = Arguments::default();
    for (name, variable) in &service.variables {
        flags.set_from_etcd_variable(name, &variable.value, &variable.origin);
    }
    flags.extend(service.arguments());
    // With a config file, etcd ignores its other flags.
    if let Some(path) = flags.text("config-file").map(str::to_owned) {
        let file = configuration.yaml(&path, Need::Required).unwrap_or_default();
        flags = Arguments::default();
        for (field, flag) in FIELDS {
            if let Some(value) = file.pointer(field).and_then(scalar) {
                flags.set(flag, &value, &path);
            }
        }
    }
    let has_certificate = flags.get("cert-file").or(flags.get("peer-cert-file")).is_some();
    (has_certificate || configuration.unreadable.len() > earlier_faults).then_some(flags)
}

fn add_kubespray(host: Host, setup: &mut Setup, service: Option<&Arguments>, is_joined: bool) {
    let member_file = service.and_then(|flags| flags.text("cert-file"));
    let configured = member_file.and_then(|path| Some((folder_of(path), name_in(path)?)));
    let folder = configured.as_ref().map_or(KUBESPRAY_FOLDER, |(folder, _)| folder);
    let is_other_service = member_file.is_some() && configured.is_none();
    if is_other_service || !host.root.may_exist(folder) {
        return;
    }
    let mut present: Vec<_> =
        host.root.list(folder).iter().flatten().filter_map(|file| name_in(file)).collect();
    present.sort();
    present.dedup();
    // Every API server is given the first control plane's file, so that is the weakest clue.
    let in_flag = || name_in(setup.programs.get(&Program::Apiserver)?.text("etcd-certfile")?);
    let name = configured.as_ref().map(|(_, name)| name.clone());
    let name = name.or_else(|| own_name(host, &present)).or_else(in_flag);
    let is_unlisted = host.root.list(folder).is_none();
    let names = match name {
        Some(name) => vec![name],
        None if is_unlisted => vec!["<host>".to_owned()],
        None => present,
    };

    let has = |kind: &str| {
        names.iter().any(|name| host.root.may_exist(&format!("{folder}/{kind}-{name}.pem")))
    };
    let (is_member, is_client) = (has("member") && !is_unlisted, has("node"));
    if !is_member && !is_client && configured.is_none() {
        return;
    }
    if is_member {
        setup.run_with_defaults(&[Program::Etcd]);
    }
    if is_client && is_joined {
        setup.run_with_defaults(&[Program::NetworkPlugin]);
    }
    setup.notes.push(Note::HostEtcd);
    setup.host_etcd = Some(HostEtcd { folder: folder.to_owned(), names });
}

/// The host that a file such as `member-cp1.pem` is for.
fn name_in(path: &str) -> Option<String> {
    let stem = path.rsplit('/').next()?.strip_suffix(".pem")?;
    let name = stem.strip_prefix("node-").or_else(|| stem.strip_prefix("member-"))?;
    // Ansible allows '_' in an inventory name.
    let is_plain = name.replace('_', "-").parse::<NodeName>().is_ok() && name.trim() == name;
    (is_plain && !name.ends_with("-key")).then(|| name.to_owned())
}

/// The one of these that is the node's name or the host's, with or without its domain.
fn own_name(host: Host, present: &[String]) -> Option<String> {
    let files = ["/etc/hostname", "/proc/sys/kernel/hostname"];
    let host_names = files.map(|path| host.root.read_text(path).ok());
    let names =
        host.node_name.into_iter().chain(host_names.iter().flatten().map(|name| name.trim()));
    let names: Vec<_> = names.collect();
    let short = |name: &str| name.split('.').next().unwrap_or(name).to_lowercase();
    let find = |is_same: &dyn Fn(&str, &str) -> bool| {
        names.iter().find_map(|name| present.iter().find(|other| is_same(name, other)))
    };
    let exact = find(&|name, other| name.eq_ignore_ascii_case(other));
    exact.or_else(|| find(&|name, other| short(name) == short(other))).cloned()
}
