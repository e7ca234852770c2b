//! Tenant clusters: reaching their API servers safely, reading what they hold and finding them.

pub mod agent_accounts;
mod cluster_labels;
pub mod clusters;
mod connection;
mod control_plane;
pub mod csrs;
pub mod nodes;
mod objects;
mod pages;
pub mod publish;
mod route;
mod settle;
mod size_limit;
mod trust;

use std::{fs::File, io::ErrorKind, path::PathBuf, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use notafter_actors::{fact::Fact, recorder::Recorder};
use notafter_formats::{input, tenant_kubeconfig::Rejection};
use notafter_model::{
    fleet::{
        Cluster,
        csr::ReadError,
        kubeconfig::{Flaw, Rejected, Source},
        names::{NodeName, SecretRef},
    },
    ledger::{Event, EventKind, EventOutcome, EventReason},
    text,
};
use serde_json::json;
use tokio::sync::OnceCell;

use self::{connection::Connection, route::Route};
use crate::{
    agents::links::Links,
    config,
    kubernetes::management::{self, Management},
};

/// Cluster API's, HyperShift's and Kamaji's.
const SECRET_KEYS: [&str; 3] = ["value", "kubeconfig", "admin.conf"];

pub struct Tenants {
    pub recorder: Recorder,
    links: Arc<Links>,
    kubeconfig_dir: Option<PathBuf>,
    publishing: bool,
    management: OnceCell<Management>,
}

/// A kubeconfig that has not been checked yet. It has no `Debug`.
#[derive(PartialEq)]
struct Found {
    bytes: Vec<u8>,
    /// Where it came from, in words.
    origin: String,
    /// Of the Secret that holds it.
    namespace: Option<String>,
}

fn kubeconfig_in(secret: &Secret) -> Option<&[u8]> {
    let data = secret.data.as_ref()?;
    SECRET_KEYS.iter().find_map(|key| data.get(*key)).map(|bytes| &*bytes.0)
}

/// Counts the attempts to use a kubeconfig that has a forbidden field.
pub fn rejections(source: Source) -> metrics::Counter {
    metrics::counter!("nvke_controller_tenant_kubeconfig_rejected_total", "source" => source.as_str())
}

impl Tenants {
    pub fn new(settings: &config::Tenants, recorder: Recorder, links: Arc<Links>) -> Self {
        Self {
            recorder,
            links,
            kubeconfig_dir: settings.kubeconfig_dir.clone(),
            publishing: settings.publish_kubeconfigs,
            management: OnceCell::new(),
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
        let absent = async |why| match self.find_file(cluster)? {
            Some(found) => Ok(found),
            None => {
                self.judge(cluster, Source::Secret, None).await;
                Err(why)
            }
        };
        let Some(name) = self.secret_of(cluster) else {
            return absent(ReadError::NoKubeconfig).await;
        };
        let failure = |why: &str| ReadError::Failed(format!("the Secret {name}: {why}"));
        let secret = match self.secrets(&name).await {
            Ok(secrets) => secrets.get_opt(name.name()).await,
            Err(no_management_cluster) => {
                return absent(ReadError::Failed(no_management_cluster)).await;
            }
        };
        let Some(secret) = secret.map_err(|error| failure(&management::describe(&error)))? else {
            return absent(failure("it does not exist")).await;
        };
        let bytes = kubeconfig_in(&secret)
            .ok_or_else(|| failure("it has no key `value`, `kubeconfig` or `admin.conf`"))?;
        Ok(Found {
            bytes: bytes.to_vec(),
            origin: format!("the Secret {name}"),
            namespace: Some(name.namespace().to_owned()),
        })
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
            let start = std::io::Read::take(
                File::open(&path)?,
                notafter_formats::kubeconfig::MAX_BYTES as u64 + 1,
            );
            input::read_bounded(start, 0, usize::MAX / 2)
        };
        match read() {
            Ok(bytes) => {
                Ok(Some(Found { bytes, origin: path.display().to_string(), namespace: None }))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => {
                Err(ReadError::Failed(format!("cannot read {}: {error}", path.display())))
            }
        }
    }

    fn route(&self, cluster: &Cluster, found: &Found) -> Route {
        let namespace = found.namespace.clone();
        Route { links: self.links.clone(), cluster: cluster.name.clone(), namespace }
    }

    async fn connect(&self, cluster: &Cluster) -> Result<Connection, ReadError> {
        self.admit(cluster, &self.find(cluster).await?, None).await
    }

    /// Checks a kubeconfig and makes a client of it. `node` is where it came from, if from one.
    async fn admit(
        &self,
        cluster: &Cluster,
        found: &Found,
        node: Option<&NodeName>,
    ) -> Result<Connection, ReadError> {
        let source = if node.is_some() { Source::NodeAgent } else { Source::Secret };
        let Rejection { flaw, field, why } =
            match Connection::new(&found.bytes, self.route(cluster, found)) {
                Ok(connection) => {
                    // One node's good file does not answer for another's.
                    if source == Source::Secret {
                        self.judge(cluster, source, None).await;
                    }
                    return Ok(connection);
                }
                Err(rejection) => rejection,
            };
        rejections(source).increment((flaw == Flaw::ForbiddenField).into());
        tracing::error!(cluster = %cluster.name, from = found.origin, field, why, "rejected a kubeconfig");
        let message = text::clean(&format!(
            "the kubeconfig from {} was rejected: {field}: {why}",
            found.origin
        ));
        let reason = match flaw {
            Flaw::ForbiddenField => EventReason::UnsafeKubeconfig,
            Flaw::Malformed => EventReason::MalformedKubeconfig,
        };
        let details = json!({"source": source, "from": found.origin, "field": field});
        let event = Event::new(&cluster.name, EventKind::KubeconfigRejected, reason, details);
        let event = event.on(node.map_or("", NodeName::as_str)).with(EventOutcome::Failed);
        self.judge(cluster, source, Some((Rejected { flaw, message: message.clone() }, event)))
            .await;
        Err(ReadError::Failed(message))
    }

    /// Stores the verdict if it is news. If that fails, the next use of the kubeconfig tries again.
    async fn judge(&self, cluster: &Cluster, source: Source, rejection: Option<(Rejected, Event)>) {
        let is_news = match (cluster.rejections.get(&source), &rejection) {
            // Each node's would take the last one's place, at every try.
            (Some(known), Some((rejected, _))) if source == Source::NodeAgent => {
                rejected.flaw < known.flaw
            }
            (known, _) => known != rejection.as_ref().map(|(rejected, _)| rejected),
        };
        if is_news {
            let _ = self
                .recorder
                .record(Fact::KubeconfigJudged { lease: cluster.lease, source, rejection })
                .await;
        }
    }
}
