//! What the node's owner gave it to enrol with.

use std::path::{Path, PathBuf};

use anyhow::Context;
use notafter_formats::input;
use notafter_model::{
    enrolment::{
        ids::KeyHash,
        token::{JoinToken, PREFIX},
    },
    fleet::names::ClusterName,
};
use notafter_proto::{self as pb, enrol_request};

use super::state;

/// It has no `Debug`, since it holds a secret.
#[derive(Clone)]
pub struct Credential {
    pub secret: enrol_request::Credential,
    /// The keys of the controller's CAs.
    pub pins: Vec<KeyHash>,
}

/// The kubelet rotates a service account's token every hour, which makes it no new credential.
impl PartialEq for Credential {
    fn eq(&self, other: &Self) -> bool {
        use enrol_request::Credential::ServiceAccount;
        let is_rotation =
            matches!((&self.secret, &other.secret), (ServiceAccount(_), ServiceAccount(_)));
        self.pins == other.pins && (is_rotation || self.secret == other.secret)
    }
}

#[derive(Clone)]
pub struct ServiceAccount {
    /// Holds `token`, and the cluster's `ca.crt`.
    pub dir: PathBuf,
    pub controller_ca: PathBuf,
    /// Without it, the controller finds the cluster by its CA.
    pub cluster: Option<ClusterName>,
}

impl ServiceAccount {
    fn read(&self) -> anyhow::Result<Credential> {
        let mut account = pb::ServiceAccountToken {
            token: input::read(&self.dir.join("token"), input::MIB)?.trim().to_owned(),
            ..Default::default()
        };
        match &self.cluster {
            Some(cluster) => account.cluster = cluster.to_string(),
            None => {
                let keys = read_pins(&self.dir.join("ca.crt"))?;
                account.cluster_ca_hashes = keys.iter().map(|key| key.0.to_vec()).collect();
            }
        }
        let secret = enrol_request::Credential::ServiceAccount(account);
        Ok(Credential { secret, pins: read_pins(&self.controller_ca)? })
    }
}

fn read_pins(path: &Path) -> anyhow::Result<Vec<KeyHash>> {
    let pins = state::pins_of(&input::read(path, input::MIB)?);
    pins.with_context(|| format!("{} is damaged or holds no certificate", path.display()))
}

#[derive(Clone)]
pub enum Source {
    Nothing,
    TokenFile(PathBuf),
    ServiceAccount(ServiceAccount),
    /// Read from a pipe, which can be done only once.
    Kept(Credential),
}

impl Source {
    pub fn token_file(path: PathBuf) -> anyhow::Result<Self> {
        // Every later error would name the file, and so put the token in the log.
        let is_the_token = path.to_string_lossy().trim().starts_with(&format!("{PREFIX}."));
        anyhow::ensure!(
            !is_the_token || path.exists(),
            "--token-file takes the name of a file that holds the token, and not the token"
        );
        let is_pipe = path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir());
        if is_pipe || path.as_os_str() == "-" {
            return Self::TokenFile(path).read().map(Self::Kept);
        }
        Ok(Self::TokenFile(path))
    }

    /// As it is now, since the owner may replace it while we run.
    pub fn read(&self) -> anyhow::Result<Credential> {
        match self {
            Self::Nothing => anyhow::bail!("there is no --token-file"),
            Self::ServiceAccount(account) => account.read(),
            Self::Kept(credential) => Ok(credential.clone()),
            Self::TokenFile(path) => {
                let text = input::read(path, input::MIB)?;
                let token: JoinToken = text.parse().with_context(|| input::name_of(path))?;
                let secret = enrol_request::Credential::JoinToken(token.reveal());
                Ok(Credential { secret, pins: token.pins })
            }
        }
    }
}
