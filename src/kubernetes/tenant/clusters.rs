//! Finds Cluster API's clusters by their kubeconfig Secrets.
//!
//! Its other Secrets carry the same label and hold CA keys, so only metadata is ever requested.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    core::PartialObjectMeta,
    runtime::watcher::{self, Event},
};
use notafter_actors::{
    fact::Fact,
    ports::{Job, JobError},
    recorder::Recorder,
    workqueue::Queue,
};
use notafter_model::fleet::{
    labels::LabelName,
    names::{ClusterName, SecretRef},
};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    cluster_labels::{self, PROVEN_AFTER, RELIST_AFTER},
    settle::Settle,
};
use crate::kubernetes::management::{self, Purpose};

const LABEL: &str = "cluster.x-k8s.io/cluster-name";
/// Brings back a discovered cluster that someone removed by hand.
const RESYNC: Duration = Duration::from_secs(60);

type Found = BTreeMap<ClusterName, Kubeconfig>;

#[derive(Clone)]
struct Kubeconfig {
    secret: SecretRef,
    /// Their UIDs.
    owners: Vec<String>,
}

/// For a managed cluster NAME, the AWS and GCP providers also write a kubeconfig for people, and
/// label it as if it were the cluster NAME-user. A real cluster of that name has another owner.
fn is_for_people(name: &ClusterName, kubeconfig: &Kubeconfig, found: &Found) -> bool {
    let stem =
        name.as_str().strip_suffix("-user").and_then(|stem| stem.parse::<ClusterName>().ok());
    stem.and_then(|stem| found.get(&stem)).is_some_and(|real| {
        kubeconfig.owners.is_empty()
            || kubeconfig.owners.iter().any(|owner| real.owners.contains(owner))
    })
}

fn real_clusters(found: &Found) -> impl Iterator<Item = (&ClusterName, &Kubeconfig)> {
    found.iter().filter(|(name, kubeconfig)| !is_for_people(name, kubeconfig, found))
}

pub struct Discovery {
    pub client: Client,
    pub recorder: Recorder,
    /// Empty for all.
    pub namespaces: Vec<String>,
    /// Those to copy from each `Cluster`.
    pub labels: Vec<LabelName>,
}

/// One watch's Secrets.
#[derive(Default)]
struct View {
    /// `None` until a list has been read to its end.
    complete: Option<Found>,
    listing: Found,
    failure: Option<String>,
}

impl View {
    fn apply(&mut self, event: Event<PartialObjectMeta<Secret>>) {
        match (event, &mut self.complete) {
            (Event::Init, _) => self.listing.clear(),
            (Event::InitApply(secret), _) => self.listing.extend(cluster_of(&secret)),
            (Event::InitDone, complete) => {
                *complete = Some(std::mem::take(&mut self.listing));
                self.failure = None;
            }
            (Event::Apply(secret), Some(found)) => {
                found.retain(|_, known| !is_secret(&known.secret, &secret));
                found.extend(cluster_of(&secret));
            }
            (Event::Delete(secret), Some(found)) => {
                // Without its cluster's own, a kubeconfig for people could no longer be told.
                *found = real_clusters(found)
                    .map(|(name, known)| (name.clone(), known.clone()))
                    .collect();
                found.retain(|_, known| !is_secret(&known.secret, &secret));
            }
            (_, None) => {}
        }
    }
}

fn is_secret(name: &SecretRef, secret: &PartialObjectMeta<Secret>) -> bool {
    (Some(name.namespace()), Some(name.name()))
        == (secret.metadata.namespace.as_deref(), secret.metadata.name.as_deref())
}

fn cluster_of(secret: &PartialObjectMeta<Secret>) -> Option<(ClusterName, Kubeconfig)> {
    let (namespace, name, cluster) =
        (secret.namespace()?, secret.name_any(), secret.labels().get(LABEL)?);
    if name.strip_suffix("-kubeconfig") != Some(cluster) {
        return None;
    }
    let kubeconfig = Kubeconfig {
        secret: format!("{namespace}/{name}").parse().ok()?,
        owners: secret.owner_references().iter().map(|owner| owner.uid.clone()).collect(),
    };
    Some((format!("{namespace}.{cluster}").parse().ok()?, kubeconfig))
}

/// Lists afresh after a watch fails, since one that resumes gives no sign that it works again.
async fn follow(api: Api<PartialObjectMeta<Secret>>, view: &Mutex<View>, changed: &Notify) {
    loop {
        let labelled = watcher::Config::default().labels(LABEL);
        let mut events = management::watch(Purpose::ClusterDiscovery, api.clone(), labelled);
        let mut listed_at: Option<Instant> = None;
        while let Some(event) = events.next().await {
            let watch_broke = event.is_err() && listed_at.is_some();
            match event {
                Ok(event) => {
                    if matches!(event, Event::InitDone) {
                        listed_at = Some(Instant::now());
                    }
                    view.lock().apply(event);
                }
                Err(_) if listed_at.is_some_and(|at| at.elapsed() > PROVEN_AFTER) => {}
                Err(cause) => view.lock().failure = Some(cause),
            }
            changed.notify_one();
            if watch_broke {
                break;
            }
        }
        sleep(RELIST_AFTER).await;
    }
}

fn combine(views: &[Mutex<View>], label_watches: &[cluster_labels::Watch]) -> Fact {
    let mut clusters = BTreeMap::new();
    let mut complete = true;
    let mut failure = None;
    for view in views {
        let view = view.lock();
        if let Some(found) = &view.complete {
            let real = real_clusters(found);
            clusters
                .extend(real.map(|(name, kubeconfig)| (name.clone(), kubeconfig.secret.clone())));
        }
        complete &= view.complete.is_some();
        failure = failure.or_else(|| view.failure.clone());
    }
    let mut labels = Some(BTreeMap::new());
    for watch in label_watches {
        let view = watch.view.lock();
        match (&mut labels, &view.complete) {
            (Some(all), Some(found)) => all.extend(found.clone()),
            _ => labels = None,
        }
        failure = failure.or_else(|| view.failure.clone());
    }
    Fact::ClustersFound { clusters, complete, labels, failure }
}

impl Discovery {
    fn label_watches(&self) -> Vec<cluster_labels::Watch<'_>> {
        if self.labels.is_empty() {
            return Vec::new();
        }
        let named = self.namespaces.iter().map(|namespace| Some(namespace.as_str()));
        let watch = |namespace| cluster_labels::Watch {
            client: &self.client,
            namespace,
            chosen: &self.labels,
            view: Mutex::default(),
        };
        named.chain(self.namespaces.is_empty().then_some(None)).map(watch).collect()
    }

    async fn keep_recording(&self, fact: impl Fn() -> Fact, changed: &Notify) {
        let mut settle = Settle::new(Queue::new("cluster_discovery"), RESYNC);
        loop {
            tokio::select! {
                () = changed.notified() => settle.changed(),
                _working = settle.due() => {
                    if let Err(error) = self.recorder.record(fact()).await {
                        tracing::warn!(%error, "cannot store the discovered clusters");
                        settle.retry();
                    }
                }
            }
        }
    }
}

#[async_trait]
impl Job for Discovery {
    async fn run(&self) -> Result<(), JobError> {
        let in_namespace = |namespace: &String| Api::namespaced(self.client.clone(), namespace);
        let mut apis: Vec<_> = self.namespaces.iter().map(in_namespace).collect();
        if apis.is_empty() {
            apis.push(Api::all(self.client.clone()));
        }
        let views: Vec<_> = apis.iter().map(|_| Mutex::default()).collect();
        let changed = Notify::new();
        let watches = apis.into_iter().zip(&views).map(|(api, view)| follow(api, view, &changed));
        let label_watches = self.label_watches();
        tokio::join!(
            join_all(watches),
            join_all(label_watches.iter().map(|watch| watch.follow(&changed))),
            self.keep_recording(|| combine(&views, &label_watches), &changed)
        );
        Ok(())
    }
}
