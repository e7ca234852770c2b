//! k0s, from its units. A controller has no kubelet unless it is asked to run one.

use notafter_formats::systemd;
use notafter_model::credentials::{Layout, Note, Program, Role};

use super::kubelet::{Defaults, Kubelet};
use crate::inspect::{arguments::Arguments, configuration::Configuration, setup::Setup};

const CONTROLLER: [Program; 5] = [
    Program::Apiserver,
    Program::ControllerManager,
    Program::Scheduler,
    Program::Supervisor,
    Program::Kubectl,
];

pub fn read(configuration: &mut Configuration) -> Setup {
    let host = configuration.host;
    let controller = configuration.service("k0scontroller");
    let flags = match controller.has_command() {
        true => controller.arguments(),
        false => configuration.service("k0sworker").arguments(),
    };
    let folder =
        flags.text("data-dir").unwrap_or(Layout::K0s.default_folder()).trim_end_matches('/');
    let has = |path: &str| host.root.may_exist(&format!("{folder}/{path}"));

    let is_controller = controller.has_command() || has("pki/server.crt") || has("pki/ca.key");
    let detected = if is_controller { Role::ControlPlane } else { Role::Worker };
    let mut setup = Setup::new(Layout::K0s, folder, host.role(detected));
    if setup.role == Role::ControlPlane {
        setup.run_with_defaults(&CONTROLLER);
        if has("etcd/member") || (has("pki/etcd") && !has("db/state.db")) {
            setup.run_with_defaults(&[Program::Etcd]);
        } else {
            setup.notes.push(Note::OtherDatastore);
        }
    }

    let kubelet_folder =
        flags.text("kubelet-root-dir").map_or(format!("{folder}/kubelet"), str::to_owned);
    let defaults = Defaults {
        config_files: &["/run/k0s/kubelet/config.yaml", &format!("{folder}/kubelet-config.yaml")],
        kubeconfigs: &[&format!("{folder}/kubelet.conf")],
        cert_dir: &format!("{kubelet_folder}/pki"),
    };
    let passed = flags.get("kubelet-extra-args").map(|setting| {
        Arguments::of_file(&systemd::words(&setting.value).unwrap_or_default(), &setting.origin)
    });
    let kubelet = Kubelet::read(configuration, passed.unwrap_or_default(), &defaults);
    if setup.role != Role::ControlPlane || kubelet.is_joined(host.root) {
        kubelet.add_to(&mut setup, host.root);
    }
    setup
}
