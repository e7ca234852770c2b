//! Looks each row of the catalog up in a node's setup, to find its files.

use notafter_model::credentials::{
    Credential, Encoding, Layout, Need, Place, Program, Source, Usage,
};

use super::{
    arguments::{Arguments, Setting, folder_of},
    file::{Key, Wanted},
    setup::Setup,
};
use crate::host::root::Root;

pub fn files(root: &Root, setup: &Setup) -> Vec<Wanted> {
    let mut files: Vec<Wanted> = Vec::new();
    for &credential in Credential::ALL {
        let mut found = of_row(root, setup, credential);
        found.retain(|wanted| !files.iter().any(|earlier| stands_for(earlier, wanted)));
        files.append(&mut found);
    }
    files
}

/// Some rows exist for nodes that have a file of their own for them, and others share an earlier one.
fn stands_for(earlier: &Wanted, later: &Wanted) -> bool {
    let shares = match later.credential.row().usage {
        Usage::Ca(own) => own.shared_with().map(Usage::Ca) == Some(earlier.credential.row().usage),
        _ => later.credential.row().user == Some(Program::NetworkPlugin),
    };
    shares && earlier.path == later.path
}

fn of_row(root: &Root, setup: &Setup, credential: Credential) -> Vec<Wanted> {
    let row = credential.row();
    let answers = row.sources.iter().filter_map(|source| {
        let flags = setup.programs.get(&source.program)?;
        Some((source, Lookup { root, setup, credential, flags }.at(source)?))
    });
    if row.usage == Usage::CaCopy {
        return answers.flat_map(|(_, files)| files).collect();
    }
    // A default file that is absent gives way to another of the same program's that is there.
    let mut absent: Option<(Program, Vec<Wanted>)> = None;
    for (source, files) in answers {
        let is_default = matches!(source.place, Place::File { .. });
        if absent.as_ref().is_some_and(|(program, _)| *program != source.program) {
            break;
        }
        if !is_default || files.iter().any(|file| root.may_exist(&file.path)) {
            return files;
        }
        if absent.is_none() && files.iter().any(|file| file.need != Need::IfPresent) {
            absent = Some((source.program, files));
        }
    }
    absent.map(|(_, files)| files).unwrap_or_default()
}

struct Lookup<'a> {
    root: &'a Root,
    setup: &'a Setup,
    credential: Credential,
    flags: &'a Arguments,
}

impl Lookup<'_> {
    /// `None` if this source has nothing to say on this node.
    fn at(&self, source: &Source) -> Option<Vec<Wanted>> {
        let Self { setup, credential, flags, .. } = *self;
        match &source.place {
            Place::Flag { certificate, key } => {
                let setting = flags
                    .get(certificate)
                    .filter(|setting| !self.is_for_clients_only(source, setting))?;
                let wanted = Wanted::named(credential, setting, Encoding::Pem);
                Some(vec![wanted.with_key(key.and_then(|key| flags.get(key)))])
            }
            Place::KubeconfigFlag(flag) => {
                Some(vec![Wanted::named(credential, flags.get(flag)?, Encoding::Kubeconfig)])
            }
            Place::PairsFlag(flag) => {
                Some(flags.all(flag).filter_map(|pair| self.pair(pair)).collect())
            }
            Place::KubeletSettings => {
                let files = setup.kubelet_files.as_ref()?.iter();
                Some(files.filter(|file| file.credential == credential).cloned().collect())
            }
            Place::HostEtcd(file) => self.in_host_etcd(source.program, file),
            Place::File { encoding, need, .. } => {
                let path = source.place.default_path(setup.layout, &setup.folder)?;
                let need = (*need).max(self.strictest_need(source.program, &path));
                let mut wanted = Wanted::new(credential, path, *encoding, need);
                // Their supervisor signs with its CAs, so those keys are in use too.
                if source.program == Program::Supervisor {
                    wanted.key = Key::beside(&wanted.path);
                }
                Some(vec![wanted])
            }
        }
    }

    /// `--client-ca-file` is the cluster's CA only where the cluster has no other.
    fn is_for_clients_only(&self, source: &Source, setting: &Setting) -> bool {
        let has_own = || self.root.exists(&format!("{}/ca.crt", self.setup.folder));
        self.credential == Credential::KUBERNETES_CA
            && (matches!(self.setup.layout, Layout::K3s | Layout::Rke2)
                || source.program == Program::Apiserver
                    && !setting.value.ends_with("/ca.crt")
                    && has_own())
    }

    /// From `certificate,key` or `certificate,key:names`.
    fn pair(&self, setting: &Setting) -> Option<Wanted> {
        let (certificate, key) = setting.value.split(':').next()?.split_once(',')?;
        let part =
            |value: &str| Setting { value: value.trim().into(), origin: setting.origin.clone() };
        Some(
            Wanted::named(self.credential, &part(certificate), Encoding::Pem)
                .with_key(Some(&part(key))),
        )
    }

    fn in_host_etcd(&self, program: Program, file: &str) -> Option<Vec<Wanted>> {
        let etcd = self.setup.host_etcd.as_ref()?;
        let need = match program {
            _ if etcd.names.len() > 1 => Need::IfPresent,
            Program::NetworkPlugin if self.credential.is_ca() => Need::IfPresent,
            // Only people use it.
            _ if file.starts_with("admin") => Need::Optional,
            _ => Need::Required,
        };
        let mut paths: Vec<_> =
            etcd.names.iter().map(|name| file.replace("{host}", name)).collect();
        paths.dedup();
        let wanted = |name| {
            Wanted::new(self.credential, format!("{}/{name}", etcd.folder), Encoding::Pem, need)
        };
        Some(paths.into_iter().map(wanted).collect())
    }

    /// A default path says less the more that is known of the program.
    fn strictest_need(&self, program: Program, path: &str) -> Need {
        let doubts = |program| self.setup.doubtful.contains(&program);
        if doubts(program) || (self.credential.is_for_etcd() && doubts(Program::Etcd)) {
            return Need::Optional;
        }
        let has_all_its_flags = !matches!(self.setup.layout, Layout::K3s | Layout::Rke2)
            && self.flags.get("tls-cert-file").or(self.flags.get("cert-file")).is_some();
        let would_be_named = || {
            let mut sources = self.credential.row().sources.iter();
            sources.any(|source| {
                source.program == program && matches!(source.place, Place::Flag { .. })
            })
        };
        if has_all_its_flags && (would_be_named() || !self.root.exists(folder_of(path))) {
            Need::IfPresent
        } else {
            Need::Required
        }
    }
}
