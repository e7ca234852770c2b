//! Tenant clusters: reaching their API servers safely, reading their CSRs and finding them.

pub mod clusters;
mod csrs;
pub mod kubeconfig;
pub mod nodes;
pub mod publish;
mod settle;
mod size_limit;

use std::{collections::HashMap, fs::File, io::ErrorKind, path::PathBuf, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use notafter_actors::{
    csr::ReadError,
    model::{Cluster, ClusterId},
    names::{NodeName, SecretRef},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::OnceCell;

use self::kubeconfig::{Rejection, Source};
use crate::{
    config, input,
    ledger::{self, Event, Kind, Outcome, Reason},
    management::{self, Management},
    store::Store,
};

pub struct Tenants {
    pub store: Arc<Store>,
    kubeconfig_dir: Option<PathBuf>,
    publishing: bool,
    management: OnceCell<Management>,
    /// The rejection that the ledger last got for each, so that a repeat adds no event.
    recorded: Mutex<HashMap<(ClusterId, Source), String>>,
}

/// A kubeconfig that has not been checked yet. It has no `Debug`.
#[derive(PartialEq)]
struct Found {
    bytes: Vec<u8>,
    /// Where it came from, in words.
    origin: String,
}

fn kubeconfig_in(secret: &Secret) -> Option<&[u8]> {
    let data = secret.data.as_ref()?;
    data.get("value").or_else(|| data.get("kubeconfig")).map(|bytes| &*bytes.0)
}

impl Tenants {
    pub fn new(settings: &config::Tenants, store: Arc<Store>) -> Self {
        Self {
            store,
            kubeconfig_dir: settings.kubeconfig_dir.clone(),
            publishing: settings.publish_kubeconfigs,
            management: OnceCell::new(),
            recorded: Mutex::default(),
        }
    }

    /// Connects when first needed. `feature` names what needs it.
    pub async fn management(&self, feature: &str) -> anyhow::Result<&Management> {
        self.management.get_or_try_init(|| Management::connect(feature)).await
    }

    /// The Secret that the cluster names, else the one that we would publish.
    fn secret_of(&self, cluster: &Cluster) -> Option<SecretRef> {
        cluster.kubeconfig_secret.clone().or_else(|| {
            let management = self.management.get().filter(|_| self.publishing)?;
            format!("{}/{}-kubeconfig", management.namespace, cluster.name).parse().ok()
        })
    }

    async fn secrets(&self, name: &SecretRef) -> Result<Api<Secret>, String> {
        let management = self
            .management(&format!("the Secret {name}"))
            .await
            .map_err(|error| format!("{error:#}"))?;
        Ok(Api::namespaced(management.client.clone(), name.namespace()))
    }

    /// Read afresh for each use, so a changed one is picked up and none stays in memory.
    async fn find(&self, cluster: &Cluster) -> Result<Found, ReadError> {
        // A file stands in only where there is no Secret, never for one that can't be read now.
        let absent = |why| self.find_file(cluster)?.ok_or(why);
        let Some(name) = self.secret_of(cluster) else { return absent(ReadError::NoKubeconfig) };
        let failure = |why: &str| ReadError::Failed(format!("the Secret {name}: {why}"));
        let secret = match self.secrets(&name).await {
            Ok(secrets) => secrets.get_opt(name.name()).await,
            Err(no_management_cluster) => return absent(ReadError::Failed(no_management_cluster)),
        };
        let Some(secret) = secret.map_err(|error| failure(&management::describe(&error)))? else {
            return absent(failure("it does not exist"));
        };
        let bytes = kubeconfig_in(&secret)
            .ok_or_else(|| failure("it has no key `value` or `kubeconfig`"))?;
        Ok(Found { bytes: bytes.to_vec(), origin: format!("the Secret {name}") })
    }

    fn find_file(&self, cluster: &Cluster) -> Result<Option<Found>, ReadError> {
        let Some(path) =
            self.kubeconfig_dir.as_ref().map(|dir| dir.join(format!("{}.conf", cluster.name)))
        else {
            return Ok(None);
        };
        let read = || {
            // Opening a pipe would wait for a writer.
            if !path.metadata()?.is_file() {
                return Err(std::io::Error::other("it is not a regular file"));
            }
            // One byte over the limit is enough for it to be rejected, and counted.
            let start =
                std::io::Read::take(File::open(&path)?, crate::kubeconfig::MAX_BYTES as u64 + 1);
            input::read_bounded(start, 0, usize::MAX / 2)
        };
        match read() {
            Ok(bytes) => Ok(Some(Found { bytes, origin: path.display().to_string() })),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => {
                Err(ReadError::Failed(format!("cannot read {}: {error}", path.display())))
            }
        }
    }

    /// Checks a kubeconfig and makes a client of it. `node` is where it came from, if from one.
    async fn admit(
        &self,
        cluster: &Cluster,
        found: &Found,
        node: Option<&NodeName>,
    ) -> Result<Client, ReadError> {
        let source = if node.is_some() { Source::NodeAgent } else { Source::Secret };
        let key = (cluster.lease.cluster, source);
        let Rejection { field, why } = match kubeconfig::client(&found.bytes) {
            Ok(client) => {
                self.recorded.lock().remove(&key);
                return Ok(client);
            }
            Err(rejection) => rejection,
        };
        source.rejections().increment(1);
        tracing::error!(cluster = %cluster.name, from = found.origin, field, why, "rejected a kubeconfig");
        let message = format!("the kubeconfig from {} was rejected: {field}: {why}", found.origin);
        if self.recorded.lock().get(&key).is_none_or(|last| last != field) {
            let details = json!({"source": source, "from": found.origin, "field": field});
            let event = Event::new(
                &cluster.name,
                Kind::KubeconfigRejected,
                Reason::UnsafeKubeconfig,
                details,
            );
            let event = event.on(node.map_or("", NodeName::as_str)).with(Outcome::Failed);
            if self.store.record(ledger::AUTOMATIC, vec![event]).await.is_ok() {
                self.recorded.lock().insert(key, field.to_owned());
            }
        }
        Err(ReadError::Failed(notafter_actors::text::clean(&message)))
    }
}
