//! Files that no program's configuration names: the owner's own, and root's kubeconfig.

use notafter_model::{
    credentials::{Credential, Defect, Encoding, Need},
    time::Timestamp,
};

use super::{
    file::{File, Key, Wanted},
    load,
    setup::Host,
};
use crate::host::glob::Glob;

const ROOT_KUBECONFIG: &str = "/root/.kube/config";

pub fn read(host: Host, globs: &[Glob]) -> Vec<File> {
    globs.iter().flat_map(|glob| read_matches(host, glob)).collect()
}

/// It stops nothing but root's own kubectl.
pub fn has_root_kubeconfig_expired(host: Host, now: Timestamp) -> bool {
    let files = load::read(host, &wanted(ROOT_KUBECONFIG, Encoding::Kubeconfig, Need::IfPresent));
    let mut dates = files.iter().filter_map(|file| file.finding.state.certificate());
    dates.any(|certificate| certificate.not_after < now.seconds())
}

fn wanted(path: &str, encoding: Encoding, need: Need) -> Wanted {
    Wanted {
        key: Key::None,
        named_by: Some("--extra-file".to_owned()).filter(|_| need != Need::IfPresent),
        ..Wanted::new(Credential::EXTRA, path.to_owned(), encoding, need)
    }
}

fn read_matches(host: Host, glob: &Glob) -> Vec<File> {
    if !glob.has_wildcards() {
        return read_file(host, glob.as_str());
    }
    let nothing =
        |defect, need| vec![File::new(&wanted(glob.as_str(), Encoding::Pem, need), Err(defect))];
    let paths = match glob.expand(host.root) {
        Ok(paths) => paths,
        Err(defect) => return nothing(defect, Need::Required),
    };
    let mut files = Vec::new();
    for path in paths.iter().filter(|path| !host.root.is_folder(path)) {
        let is_only_a_key = |file: &File| {
            file.finding.state.reason() == Some(Defect::NoCertificate)
                && host.root.read(path).is_ok_and(|bytes| load::holds_key(&bytes))
        };
        files.extend(read_file(host, path).into_iter().filter(|file| !is_only_a_key(file)));
    }
    // One DaemonSet runs on every node, and only some may have such files.
    if files.is_empty() { nothing(Defect::NotFound, Need::Optional) } else { files }
}

fn read_file(host: Host, path: &str) -> Vec<File> {
    let is_kubeconfig =
        host.root.read_text(path).is_ok_and(|text| text.contains("current-context"));
    let encoding = if is_kubeconfig { Encoding::Kubeconfig } else { Encoding::Pem };
    let mut files = load::read(host, &wanted(path, encoding, Need::Required));
    // Its CA may be another cluster's.
    for file in &mut files {
        file.finding.credential = Credential::EXTRA;
    }
    files
}
