//! MicroK8s, which keeps each program's flags in a file of its own.

use notafter_formats::systemd;
use notafter_model::credentials::{Layout, Need, Program, Role};

use super::kubelet::{Defaults, Kubelet};
use crate::inspect::{
    arguments::Arguments,
    configuration::{Configuration, Service},
    setup::Setup,
};

const FOLDER: &str = Layout::Microk8s.default_folder();
const KUBELET: Defaults = Defaults {
    config_files: &[],
    kubeconfigs: &["/var/snap/microk8s/current/credentials/kubelet.config"],
    cert_dir: "/var/snap/microk8s/current/certs",
};

pub fn read(configuration: &mut Configuration) -> Setup {
    let host = configuration.host;
    // A node that joins as a worker keeps the certificates of the control plane that it was.
    let is_worker = host.root.exists(&format!("{FOLDER}/var/lock/clustered.lock"))
        || !host.root.may_exist(&format!("{FOLDER}/certs/server.crt"))
            && !host.root.may_exist(&format!("{FOLDER}/certs/front-proxy-client.crt"));
    let detected = if is_worker { Role::Worker } else { Role::ControlPlane };
    let mut setup = Setup::new(Layout::Microk8s, FOLDER, host.role(detected));

    let kubelet_flags = flags(configuration, Program::Kubelet);
    let kubelet = Kubelet::read(configuration, kubelet_flags, &KUBELET);
    kubelet.add_to(&mut setup, host.root);
    setup.run(Program::KubeProxy, flags(configuration, Program::KubeProxy));
    if setup.role == Role::ControlPlane {
        let mut apiserver = Arguments::default();
        apiserver.set("secure-port", "16443", "");
        apiserver.extend(flags(configuration, Program::Apiserver));
        setup.run(Program::Apiserver, apiserver);
        for program in [Program::ControllerManager, Program::Scheduler] {
            setup.run(program, flags(configuration, program));
        }
        setup.run_with_defaults(&[Program::Kubectl]);
    }
    setup
}

fn flags(configuration: &mut Configuration, program: Program) -> Arguments {
    let path = format!("{FOLDER}/args/{program}");
    let text = configuration.text(&path, Need::IfPresent).unwrap_or_default();
    let lines: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
    let script = lines.join("\n").replace("$SNAP_DATA", "${SNAP_DATA}");
    let words = systemd::words(&script).unwrap_or_else(|_| {
        configuration.malformed(&path, &format!("{path}: a quote is not closed"));
        Vec::new()
    });
    let variables = [
        ("SNAP", "/snap/microk8s/current"),
        ("SNAP_DATA", FOLDER),
        ("SNAP_COMMON", "/var/snap/microk8s/common"),
    ];
    let mut snap = Service::default();
    snap.assign(variables.map(|(name, value)| (name.into(), value.into())).into(), &path);
    snap.expand(&words, &path)
}
