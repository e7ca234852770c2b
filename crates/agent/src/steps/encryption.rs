//! The steps of an etcd key rotation on one node.

mod configuration;
mod rewrite;
pub mod sealed;
mod stored;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::bail;
use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_model::{
    credentials::Role,
    operations::{Action, Component, Encryption, EndReason, Obstacle, key_rotation::key_name},
    time::{MINUTE, rfc3339},
};
use notafter_transport::clock;
use serde_json::Value;

use self::{configuration::Configuration, stored::Etcd};
use super::{Runner, files, journal::Record, kubernetes::Api, not_ready, pod::StaticPod};
use crate::inspect::{ADMIN_CONF, Places};

/// kubespray writes this file again at every run, with the first secret under a name of its own.
const KUBESPRAYS_FILE: &str = "/secrets_encryption.yaml";
const KEY_BYTES: usize = 32;
const SERVER_LEASES: &str = "apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
/// A server renews its Lease every ten seconds, and a removed one's stays for an hour.
const LEASE_IS_LIVE: Duration = MINUTE.saturating_mul(2);

impl Runner {
    fn api_server_places(&self) -> Places {
        Places::of(&self.root, Some(Role::ControlPlane))
    }

    /// With its path.
    pub(super) fn encryption(&self) -> Result<(String, Configuration), Obstacle> {
        let places = self.api_server_places();
        let Some(path) = places.api_server_flag("encryption-provider-config") else {
            let why = "its API server has no --encryption-provider-config";
            return Err(Obstacle::new(EndReason::NotEncrypted, why));
        };
        let text = self.root.read_text(path);
        let text = text.map_err(|why| not_ready(format!("{path}: {}", why.explanation())))?;
        Ok((path.to_owned(), Configuration::parse(path, &text)?))
    }

    pub(super) async fn survey_encryption(&self) -> Result<Encryption, Obstacle> {
        let (path, configuration) = self.encryption()?;
        if StaticPod::of(&self.root, Component::Apiserver).map_err(not_ready)?.is_none() {
            return Err(not_ready("its API server is not kubeadm's static pod".into()));
        }
        if path.ends_with(KUBESPRAYS_FILE) {
            return Err(not_ready(format!(
                "{path} is kubespray's, whose next run would rename the new key, \
                 and so leave every Secret unreadable"
            )));
        }
        let look = async {
            files::check_writable(&self.root, &path)?;
            let etcd = Etcd::of(&self.root, &self.api_server_places())?;
            etcd.check_readable().await?;
            // The server may run on a key that has since gone from its file.
            etcd.check_some_secrets_begin_with(&configuration.prefixes()).await?;
            count_api_servers(&Api::new(&self.root, ADMIN_CONF)?).await
        };
        let api_servers = look.await.map_err(|error| not_ready(format!("{error:#}")))?;
        let groups = configuration.groups.iter().map(|group| group.describe()).collect();
        Ok(Encryption { groups, api_servers })
    }

    /// Each edit gives the same file however often it is made.
    pub(super) async fn rotate(&self, record: &Record) -> anyhow::Result<()> {
        let name = &key_name(&record.cycle);
        let (path, mut configuration) = self.encryption()?;
        match record.action {
            Action::MakeKey if configuration.has(name) => {}
            Action::MakeKey => {
                let secrets = configuration.groups.iter().map(|_| new_secret());
                let secrets = secrets.collect::<anyhow::Result<_>>()?;
                configuration.add_second(name, secrets)?;
            }
            Action::AddKey => {
                let secrets = serde_json::from_slice(&self.journal.payload(&record.id)?);
                let Ok(secrets) = secrets else { bail!("the stored key is damaged") };
                configuration.add_second(name, secrets)?;
            }
            Action::PromoteKey => configuration.make_first(name)?,
            Action::RewriteResources => {
                let api = Api::new(&self.root, ADMIN_CONF)?;
                return rewrite::all(&api, &configuration, record).await;
            }
            Action::CheckStoredKeys => return self.check_stored(&configuration, record).await,
            // It takes no one's word, so no request can make it remove a key that is in use.
            _ => {
                self.check_stored(&configuration, record).await?;
                record.ensure_unexpired()?;
                configuration.keep_only(name)?;
            }
        }
        self.back_up_once(record, std::slice::from_ref(&path))?;
        files::rewrite(&self.root, &path, &configuration.to_yaml()?)
    }

    async fn check_stored(
        &self,
        configuration: &Configuration,
        record: &Record,
    ) -> anyhow::Result<()> {
        let old = configuration.prefixes_of_others(&key_name(&record.cycle))?;
        Etcd::of(&self.root, &self.api_server_places())?.check_none_begins_with(&old, record).await
    }
}

fn new_secret() -> anyhow::Result<String> {
    let mut key = [0; KEY_BYTES];
    aws_lc_rs::rand::fill(&mut key)?;
    Ok(STANDARD.encode(key))
}

/// Nodes count a server that is down, and Leases one that has no Node.
async fn count_api_servers(api: &Api) -> anyhow::Result<u32> {
    let nodes = api.select("api/v1/nodes", "node-role.kubernetes.io/control-plane").await?;
    let leases =
        api.select(SERVER_LEASES, "apiserver.kubernetes.io/identity=kube-apiserver").await?;
    let is_live = |lease: &&Value| {
        let renewed_at = lease["spec"]["renewTime"].as_str().and_then(rfc3339::parse);
        renewed_at.is_some_and(|at| clock::now().since(at) < LEASE_IS_LIVE)
    };
    Ok(nodes.len().max(leases.iter().filter(is_live).count()) as u32)
}
