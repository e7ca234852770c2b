//! The kubelet's files, which follow from its flags, its config file and its kubeconfig together.

use notafter_formats::kubeconfig::{self, Material, SignIn};
use notafter_model::credentials::{Credential, Encoding, Layout, Need, Note, Program};

use crate::{
    host::root::Root,
    inspect::{
        arguments::{Arguments, Setting, resolve},
        configuration::{Configuration, scalar},
        file::{Key, Wanted},
        setup::Setup,
    },
};

const KUBEADM_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
const KUBEADM_KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
/// The fields of its config file that matter here, and the flags that override them.
const PATH_FIELDS: [(&str, &str); 4] = [
    ("/tlsCertFile", "tls-cert-file"),
    ("/tlsPrivateKeyFile", "tls-private-key-file"),
    ("/authentication/x509/clientCAFile", "client-ca-file"),
    ("/staticPodPath", "pod-manifest-path"),
];
const OTHER_FIELDS: [(&str, &str); 4] = [
    ("/rotateCertificates", "rotate-certificates"),
    ("/serverTLSBootstrap", "rotate-server-certificates"),
    ("/address", "address"),
    ("/port", "port"),
];

/// Where a layout keeps what the flags don't name. Of each list, the first that exists is taken.
pub struct Defaults<'a> {
    pub config_files: &'a [&'a str],
    pub kubeconfigs: &'a [&'a str],
    pub cert_dir: &'a str,
}

pub struct Kubelet {
    pub settings: Arguments,
    /// If not, nothing is known of rotation, and it is judged from the files that it leaves.
    has_config_file: bool,
    kubeconfig: Option<Setting>,
    cert_dir: String,
}

impl Kubelet {
    pub fn read(configuration: &mut Configuration, flags: Arguments, defaults: &Defaults) -> Self {
        let root = configuration.host.root;
        let first_of = |paths: &[&str]| {
            paths.iter().find(|path| root.may_exist(path)).map(|path| path.to_string())
        };
        let main_file = flags.text("config").map(str::to_owned);
        let main_file = main_file.or_else(|| first_of(defaults.config_files));
        let drop_ins =
            flags.text("config-dir").map(|folder| configuration.files_in(folder, &[".conf"]));

        let mut settings = Arguments::default();
        let mut has_config_file = false;
        for path in main_file.iter().chain(drop_ins.iter().flatten()) {
            let Some(file) = configuration.yaml(path, Need::Required) else { continue };
            if file.is_null() {
                configuration.malformed(path, &format!("{path}: it is empty"));
                continue;
            }
            has_config_file = true;
            let value_of = |field| file.pointer(field).and_then(scalar);
            for (field, flag) in PATH_FIELDS {
                match value_of(field) {
                    Some(value) if value.is_empty() => settings.set(flag, "", path),
                    Some(value) => settings.set(flag, &resolve(&value, path), path),
                    None => {}
                }
            }
            for (field, flag) in OTHER_FIELDS {
                if let Some(value) = value_of(field) {
                    settings.set(flag, &value, path);
                }
            }
        }
        settings.extend(flags);

        let by_default =
            || first_of(defaults.kubeconfigs).map(|value| Setting { value, origin: String::new() });
        let kubeconfig = settings.get("kubeconfig").cloned().or_else(by_default);
        let cert_dir = settings.text("cert-dir").unwrap_or(defaults.cert_dir);
        let cert_dir = cert_dir.trim_end_matches('/').to_owned();
        Self { settings, has_config_file, kubeconfig, cert_dir }
    }

    /// Whether it is a Node of some cluster, as opposed to absent or running only static pods.
    pub fn is_joined(&self, root: &Root) -> bool {
        self.kubeconfig.is_some() || root.may_exist(&self.current("client"))
    }

    pub fn add_to(self, setup: &mut Setup, root: &Root) {
        let mut files = self.client_files(setup, root);
        files.extend(self.serving_files(setup, root));
        setup.kubelet_files = Some(files);
        setup.kubelet_kubeconfig = self.kubeconfig.map(|setting| setting.value);
        setup.run(Program::Kubelet, self.settings);
    }

    fn current(&self, kind: &str) -> String {
        format!("{}/kubelet-{kind}-current.pem", self.cert_dir)
    }

    /// `None` if we can't tell. Each is off unless it is turned on.
    fn switch(&self, flag: &str) -> Option<bool> {
        self.settings.switch(flag).or(self.has_config_file.then_some(false))
    }

    fn client_files(&self, setup: &mut Setup, root: &Root) -> Vec<Wanted> {
        let rotates = self.switch("rotate-certificates") != Some(false);
        let current_path = self.current("client");
        let current = |need| Wanted {
            rotates,
            ..Wanted::new(Credential::KUBELET_CLIENT, current_path.clone(), Encoding::Pem, need)
        };
        let Some(setting) = &self.kubeconfig else {
            let is_microk8s = setup.layout == Layout::Microk8s;
            let mut files =
                vec![current(if is_microk8s { Need::IfPresent } else { Need::Required })];
            // kubeadm's unit names it, though that may be out of sight.
            if setup.layout == Layout::Kubeadm
                && root.exists(KUBEADM_FLAGS)
                && root.exists(&current_path)
            {
                files.push(Wanted::new(
                    Credential::KUBELET_KUBECONFIG,
                    KUBEADM_KUBECONFIG.into(),
                    Encoding::Kubeconfig,
                    Need::Required,
                ));
            }
            return files;
        };
        let through_kubeconfig = |credential| Wanted {
            named_by: Some(setting.origin.clone()).filter(|origin| !origin.is_empty()),
            ..Wanted::named(credential, setting, Encoding::Kubeconfig)
        };
        let access = root.read(&setting.value).ok().and_then(|file| kubeconfig::access(&file).ok());
        match access.map(|access| access.sign_in) {
            Some(SignIn::Token) => {
                setup.notes.push(Note::KubeletUsesToken);
                vec![through_kubeconfig(Credential::KUBELET_KUBECONFIG)]
            }
            Some(SignIn::Certificate { certificate: Material::File(path), .. }) => {
                // Any other file, even the dated one behind this link, is left behind by a rotation.
                let rotates = rotates && path.ends_with("kubelet-client-current.pem");
                vec![Wanted { rotates, ..through_kubeconfig(Credential::KUBELET_CLIENT) }]
            }
            Some(SignIn::Certificate { .. }) if setup.layout == Layout::Microk8s => {
                vec![through_kubeconfig(Credential::KUBELET_CLIENT)]
            }
            Some(SignIn::Certificate { .. }) => {
                setup.notes.push(Note::KubeletEmbedsCertificate);
                let embedded = through_kubeconfig(Credential::KUBELET_KUBECONFIG);
                let mut files = vec![Wanted { need: Need::Optional, ..embedded }];
                files.extend(rotates.then(|| current(Need::IfPresent)));
                files
            }
            Some(SignIn::Nothing) | None => {
                vec![through_kubeconfig(Credential::KUBELET_KUBECONFIG), current(Need::IfPresent)]
            }
        }
    }

    fn serving_files(&self, setup: &mut Setup, root: &Root) -> Vec<Wanted> {
        let bootstraps = self.switch("rotate-server-certificates");
        let current_path = self.current("server");
        let current = |need| Wanted {
            rotates: bootstraps != Some(false),
            ..Wanted::new(Credential::KUBELET_SERVING, current_path.clone(), Encoding::Pem, need)
        };
        if let Some(setting) = self.settings.get("tls-cert-file") {
            let own = Wanted::named(Credential::KUBELET_SERVING, setting, Encoding::Pem);
            let mut files = vec![own.with_key(self.settings.get("tls-private-key-file"))];
            // It then serves the file to clients that ask for an address, and this to the rest.
            files.extend((bootstraps == Some(true)).then(|| current(Need::IfPresent)));
            return files;
        }

        let generated = format!("{}/kubelet.crt", self.cert_dir);
        let (has_current, has_generated) =
            (root.may_exist(&current_path), root.may_exist(&generated));
        let serves_current = match bootstraps {
            Some(true) => true,
            Some(false) => has_current && !has_generated,
            None => has_current || !has_generated,
        };
        if setup.layout == Layout::Microk8s && bootstraps != Some(true) {
            // MicroK8s puts one from its CA in the place of the kubelet's own.
            vec![Wanted::new(Credential::KUBELET_SERVING, generated, Encoding::Pem, Need::Required)]
        } else if serves_current {
            if bootstraps == Some(true) && !has_current {
                setup.notes.push(Note::ServingCsrAwaited);
            }
            vec![Wanted { key: Key::Named(current_path.clone()), ..current(Need::Required) }]
        } else {
            setup.notes.push(Note::KubeletSelfSigned);
            let label = Credential::KUBELET_SELF_SIGNED;
            vec![Wanted::new(label, generated, Encoding::Pem, Need::Optional)]
        }
    }
}
