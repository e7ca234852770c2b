//! Reads one credential's certificates, and compares the first with its key.

use notafter_formats::{
    kubeconfig::{self, Access, Material, SignIn},
    pem,
};
use notafter_model::credentials::{Conflict, Credential, Defect, Encoding, Need, Program};
use serde_json::Value;

use super::{
    arguments::resolve,
    file::{File, Key, Wanted},
    setup::Host,
    signature::{self, KeyMatch},
};

/// A kubeconfig gives its user's certificate and its copy of the CA.
pub fn read(host: Host, wanted: &Wanted) -> Vec<File> {
    let bytes = match wanted.named_by {
        Some(_) => host.read_named(&wanted.path),
        None => host.root.read(&wanted.path),
    };
    match (bytes, wanted.encoding) {
        (Err(Defect::NotFound), _) if wanted.need == Need::IfPresent => Vec::new(),
        (Err(defect), _) => vec![File::new(wanted, Err(defect))],
        (Ok(bytes), Encoding::Pem) => vec![from_pem(host, wanted, &bytes)],
        (Ok(bytes), Encoding::Secret) => vec![from_secret(wanted, &bytes)],
        (Ok(bytes), Encoding::Kubeconfig) => from_kubeconfig(host, wanted, &bytes),
    }
}

/// A CA outside the pod's mounts is no sign of a fault, as a leaf's absence is. Says if there was one.
pub fn drop_unmounted_cas(files: &mut Vec<File>) -> bool {
    let count = files.len();
    files
        .retain(|file| !file.is_trust() || file.finding.state.reason() != Some(Defect::NotMounted));
    files.len() < count
}

fn from_pem(host: Host, wanted: &Wanted, bytes: &[u8]) -> File {
    let mut file = File::new(wanted, pem::certificates(bytes));
    let (path, is_named) = match &wanted.key {
        Key::None => return file,
        Key::Guessed(path) => (path, false),
        Key::Named(path) => (path, true),
    };
    // Reading it again could give the next pair's key, since a rotation moves a link.
    let key = if *path == wanted.path { Ok(bytes.to_vec()) } else { host.read_named(path) };
    let is_alone = *path == wanted.path && !holds_key(bytes);
    match key {
        // An external CA keeps its key elsewhere.
        Err(Defect::NotFound) if file.is_trust() => {}
        Err(Defect::NotFound | Defect::NotRegularFile | Defect::Unreadable | Defect::TooLarge)
            if is_named =>
        {
            file.compare_key(&[], path)
        }
        Ok(key) if is_named || !is_alone => file.compare_key(&key, path),
        _ => file.is_key_unseen = !file.certificates.is_empty(),
    }
    file
}

pub fn holds_key(bytes: &[u8]) -> bool {
    String::from_utf8_lossy(bytes).contains("PRIVATE KEY-----")
}

fn from_secret(wanted: &Wanted, bytes: &[u8]) -> File {
    let text = notafter_formats::input::decode(&wanted.path, bytes).unwrap_or_default();
    let secret: Value = serde_json::from_str(&text).unwrap_or_default();
    let field = |name: &str| secret["data"][name].as_str().and_then(pem::decode_base64);
    let chain =
        field("tls.crt").ok_or(Defect::NoCertificate).and_then(|crt| pem::certificates(&crt));
    let mut file = File::new(wanted, chain);
    file.compare_key(&field("tls.key").unwrap_or_default(), &wanted.path);
    file
}

fn from_kubeconfig(host: Host, wanted: &Wanted, bytes: &[u8]) -> Vec<File> {
    let user = wanted.credential.row().user;
    let access = kubeconfig::access(bytes).and_then(|access| match access.server {
        None if user == Some(Program::Kubelet) => Err("its cluster has no server".to_owned()),
        _ => Ok(access),
    });
    let Access { server, authority, sign_in } = match access {
        Ok(access) => access,
        Err(why) => {
            let detail = Some(format!("{}: {why}", wanted.path));
            return vec![File { detail, ..File::new(wanted, Err(Defect::MalformedKubeconfig)) }];
        }
    };
    let leaf = match sign_in {
        _ if wanted.credential.row().usage.is_trust() => None,
        SignIn::Certificate { certificate, key } => {
            Some(from_material(host, wanted, &certificate, key.as_ref()))
        }
        // kubeadm's admin.conf always has a certificate, and renewal expects one.
        SignIn::Token
            if wanted.credential != Credential::ADMIN || wanted.need != Need::Required =>
        {
            None
        }
        SignIn::Token | SignIn::Nothing => Some(File::new(wanted, Err(Defect::NoCertificate))),
    };
    let copy = authority.map(|authority| {
        let copy =
            Wanted::new(Credential::CA_COPY, wanted.path.clone(), Encoding::Pem, Need::Required);
        File { server, ..from_material(host, &copy, &authority, None) }
    });
    leaf.into_iter().chain(copy).collect()
}

/// A certificate that a kubeconfig embeds or names.
fn from_material(
    host: Host,
    kubeconfig: &Wanted,
    certificate: &Material,
    key: Option<&Material>,
) -> File {
    let mut wanted = kubeconfig.clone();
    let bytes = match certificate {
        Material::Data(data) => pem::decode_base64(data).ok_or(Defect::MalformedCertificate),
        Material::File(path) => {
            wanted.path = resolve(path, &kubeconfig.path);
            wanted.named_by = Some(kubeconfig.path.clone());
            wanted.need = Need::Required;
            host.read_named(&wanted.path)
        }
    };
    let bytes = match bytes {
        Ok(bytes) => bytes,
        Err(defect) => return File::new(&wanted, Err(defect)),
    };
    wanted.key = match key {
        Some(Material::File(path)) => Key::Named(resolve(path, &kubeconfig.path)),
        _ => Key::None,
    };
    let mut file = from_pem(host, &wanted, &bytes);
    file.is_embedded = matches!(certificate, Material::Data(_));
    match key {
        Some(Material::Data(data)) => {
            file.compare_key(&pem::decode_base64(data).unwrap_or_default(), &kubeconfig.path);
        }
        None if !file.is_trust() => file.compare_key(&[], &kubeconfig.path),
        _ => {}
    }
    file
}

impl File {
    fn compare_key(&mut self, key: &[u8], path: &str) {
        // A CA's key may be that of any in its bundle.
        let owners = if self.is_trust() { self.certificates.len() } else { 1 };
        let Some(owners) = self.certificates.get(..owners).filter(|owners| !owners.is_empty())
        else {
            return;
        };
        let conflict = match signature::match_key(key, owners) {
            KeyMatch::Fits => return,
            KeyMatch::Unknown => return self.is_key_unseen = true,
            KeyMatch::Other => Conflict::WrongKey,
            KeyMatch::NoKey => Conflict::NoKey,
        };
        self.finding.conflict = Some(conflict);
        self.compared_with = Some(notafter_model::text::clean(path));
    }
}
