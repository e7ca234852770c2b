//! k3s and RKE2, from their units, `config.yaml` and its drop-ins.

use notafter_model::credentials::{Layout, Need, Note, Program, Role};
use serde_json::Value;

use crate::{
    host::root::Root,
    inspect::{
        arguments::Arguments,
        configuration::{Configuration, Service, scalar},
        setup::Setup,
    },
};

/// Each program, the setting that turns it off, and the one that passes it flags.
type Part = (Program, &'static str, &'static str);

const AGENT: [Part; 2] = [
    (Program::Kubelet, "disable-agent", "kubelet-arg"),
    (Program::KubeProxy, "disable-kube-proxy", "kube-proxy-arg"),
];
const SERVER: [Part; 4] = [
    (Program::Apiserver, "disable-apiserver", "kube-apiserver-arg"),
    (Program::ControllerManager, "disable-controller-manager", "kube-controller-manager-arg"),
    (Program::Scheduler, "disable-scheduler", "kube-scheduler-arg"),
    (Program::CloudController, "disable-cloud-controller", "kube-cloud-controller-manager-arg"),
];
/// The API server's flags, the settings that give them for an outside datastore, and the files
/// that it uses to reach the cluster's own etcd.
const ETCD_CLIENT: [(&str, &str, &str); 3] = [
    ("etcd-cafile", "datastore-cafile", "server-ca.crt"),
    ("etcd-certfile", "datastore-certfile", "client.crt"),
    ("etcd-keyfile", "datastore-keyfile", "client.key"),
];

pub fn read(configuration: &mut Configuration, layout: Layout) -> Setup {
    let host = configuration.host;
    let (service, is_agent_only) = service(configuration, layout);
    let settings = settings(configuration, layout, &service);
    let folder =
        settings.text("data-dir").or(settings.text("d")).unwrap_or(layout.default_folder());

    let server_files = host.root.visible_names(&format!("{folder}/server/tls"));
    let has_server_files = match server_files {
        Ok(names) => !names.is_empty(),
        Err(_) => host.root.may_exist(&format!("{folder}/server/tls")),
    };
    let detected = match has_server_files && !is_agent_only {
        true if settings.is_on("disable-apiserver") => Role::Etcd,
        true => Role::ControlPlane,
        false => Role::Worker,
    };
    let mut setup = Setup::new(layout, folder, host.role(detected));
    if has_server_files && setup.role == Role::Worker {
        setup.notes.push(Note::ControlPlaneLeftovers);
    }
    let is_server = setup.role != Role::Worker;
    let agent = AGENT.iter().filter(|_| !settings.is_on("disable-agent"));
    for (program, off, passed) in agent.chain(SERVER.iter().filter(|_| is_server)) {
        if !settings.is_on(off) {
            setup.run(*program, passed_flags(&settings, passed));
        }
    }
    if is_server {
        add_server(host.root, &mut setup, &settings);
    }
    setup
}

/// The unit that starts it, and whether that is known to be an agent's.
fn service(configuration: &mut Configuration, layout: Layout) -> (Service, bool) {
    let root = configuration.host.root;
    let (server, agent) = match layout {
        Layout::K3s => ("k3s", "k3s-agent"),
        _ => ("rke2-server", "rke2-agent"),
    };
    if Service::is_any_enabled(root, &[agent]) && !Service::is_any_enabled(root, &[server]) {
        return (configuration.service(agent), true);
    }
    let service = configuration.service(server);
    match service.has_command() || !service.variables.is_empty() {
        true => {
            let is_agent = service.has_word("agent");
            (service, is_agent)
        }
        false => (configuration.service(agent), false),
    }
}

/// Flags win over variables, and those over the config files.
fn settings(configuration: &mut Configuration, layout: Layout, service: &Service) -> Arguments {
    let variable =
        |name| service.variables.get(&format!("{}_{name}", layout.as_str().to_uppercase()));
    let flags = service.arguments();
    let named = flags.get("config").or(flags.get("c")).or(variable("CONFIG_FILE"));
    let (main_file, need) = match named {
        Some(setting) => (setting.value.clone(), Need::Required),
        None => (format!("/etc/rancher/{layout}/config.yaml"), Need::IfPresent),
    };
    let drop_ins = configuration.files_in(&format!("{main_file}.d"), &[".yaml", ".yml"]);

    let mut settings = Arguments::default();
    for path in [&main_file].into_iter().chain(&drop_ins) {
        let Some(Value::Object(file)) = configuration.yaml(path, need) else { continue };
        for (key, value) in &file {
            // A key replaces what earlier files gave, unless it ends in a plus.
            let name = key.strip_suffix('+').unwrap_or(key);
            if name == key {
                settings.remove(name);
            }
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            for value in values.iter().filter_map(scalar) {
                settings.set(name, &value, path);
            }
        }
    }
    for (name, flag) in [("DATA_DIR", "data-dir"), ("DATASTORE_ENDPOINT", "datastore-endpoint")] {
        if let Some(setting) = variable(name) {
            settings.set(flag, &setting.value, &setting.origin);
        }
    }
    settings.extend(flags);
    settings
}

fn passed_flags(settings: &Arguments, name: &str) -> Arguments {
    let mut flags = Arguments::default();
    for setting in settings.all(name) {
        let (flag, value) = setting.value.split_once('=').unwrap_or((&setting.value, "true"));
        flags.set(flag, value, &setting.origin);
    }
    flags
}

fn add_server(root: &Root, setup: &mut Setup, settings: &Arguments) {
    let is_k3s = setup.layout == Layout::K3s;
    let port = settings.text("https-listen-port").and_then(|port| port.parse::<u16>().ok());
    let (supervisor_port, apiserver_port) = match port.unwrap_or(6443) {
        port if is_k3s => (port, port.saturating_add(1)),
        _ => (9345, 6443),
    };
    let mut supervisor = Arguments::default();
    supervisor.set("secure-port", &supervisor_port.to_string(), "");
    if let Some(address) = settings.get("bind-address") {
        supervisor.set("bind-address", &address.value, &address.origin);
    }
    setup.run(Program::Supervisor, supervisor);

    let has = |path: &str| root.may_exist(&format!("{}/server/{path}", setup.folder));
    let is_member = has("db/etcd/member") || setup.role == Role::Etcd;
    let is_elsewhere = settings.is_on("disable-etcd");
    let has_other_store = settings.get("datastore-endpoint").is_some() || has("db/state.db");

    let mut apiserver = Arguments::default();
    apiserver.set("secure-port", &apiserver_port.to_string(), "");
    for (flag, setting, file) in ETCD_CLIENT {
        if let Some(setting) = settings.get(setting) {
            apiserver.set(flag, &setting.value, &setting.origin);
        } else if is_elsewhere && has("tls/etcd") {
            let origin = settings.get("disable-etcd").map_or("", |setting| &setting.origin);
            apiserver.set(flag, &format!("{}/server/tls/etcd/{file}", setup.folder), origin);
        }
    }
    if let Some(passed) = setup.programs.remove(&Program::Apiserver) {
        apiserver.extend(passed);
        setup.run(Program::Apiserver, apiserver);
        setup.run_with_defaults(&[Program::Kubectl]);
    }

    if is_elsewhere || !is_member {
        setup.notes.push(Note::OtherDatastore);
    }
    if !is_elsewhere && (is_member || !has_other_store) {
        setup.run(Program::Etcd, passed_flags(settings, "etcd-arg"));
        setup.doubtful.extend((!is_member).then_some(Program::Etcd));
    }
}
