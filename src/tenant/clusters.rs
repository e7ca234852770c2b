//! Finds Cluster API's clusters by their kubeconfig Secrets.
//!
//! Its other Secrets carry the same label and hold CA keys, so only metadata is ever requested.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, stream::select_all};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    core::PartialObjectMeta,
    runtime::watcher::{self, Event},
};
use notafter_actors::{
    names::{ClusterName, SecretRef},
    ports::{Job, JobError},
    workqueue::Queue,
};

use super::settle::Settle;
use crate::{
    management::{self, Purpose},
    store::Store,
};

const LABEL: &str = "cluster.x-k8s.io/cluster-name";
/// Brings back a discovered cluster that someone removed by hand.
const RESYNC: Duration = Duration::from_secs(60);

type Found = BTreeMap<ClusterName, SecretRef>;

pub struct Discovery {
    pub client: Client,
    pub store: Arc<Store>,
    /// Empty for all.
    pub namespaces: Vec<String>,
}

/// One watch's Secrets.
#[derive(Default, Clone)]
struct View {
    /// `None` until a list has been read to its end.
    complete: Option<Found>,
    listing: Found,
}

impl View {
    fn apply(&mut self, event: Event<PartialObjectMeta<Secret>>) {
        match (event, &mut self.complete) {
            (Event::Init, _) => self.listing.clear(),
            (Event::InitApply(secret), _) => self.listing.extend(cluster_of(&secret)),
            (Event::InitDone, complete) => *complete = Some(std::mem::take(&mut self.listing)),
            (Event::Apply(secret), Some(found)) => {
                found.retain(|_, it| !is_secret(it, &secret));
                found.extend(cluster_of(&secret));
            }
            (Event::Delete(secret), Some(found)) => found.retain(|_, it| !is_secret(it, &secret)),
            (_, None) => {}
        }
    }
}

fn is_secret(name: &SecretRef, secret: &PartialObjectMeta<Secret>) -> bool {
    (Some(name.namespace()), Some(name.name()))
        == (secret.metadata.namespace.as_deref(), secret.metadata.name.as_deref())
}

fn cluster_of(secret: &PartialObjectMeta<Secret>) -> Option<(ClusterName, SecretRef)> {
    let (namespace, name, cluster) =
        (secret.namespace()?, secret.name_any(), secret.labels().get(LABEL)?);
    if name.strip_suffix("-kubeconfig") != Some(cluster) {
        return None;
    }
    Some((
        format!("{namespace}.{cluster}").parse().ok()?,
        format!("{namespace}/{name}").parse().ok()?,
    ))
}

#[async_trait]
impl Job for Discovery {
    async fn run(&self) -> Result<(), JobError> {
        let mut apis: Vec<_> =
            self.namespaces.iter().map(|it| Api::namespaced(self.client.clone(), it)).collect();
        if apis.is_empty() {
            apis.push(Api::all(self.client.clone()));
        }
        let mut views = vec![View::default(); apis.len()];
        let watch = |(index, api)| {
            management::watch(
                Purpose::ClusterDiscovery,
                api,
                watcher::Config::default().labels(LABEL),
            )
            .map(move |it| (index, it))
        };
        let mut events = select_all(apis.into_iter().enumerate().map(watch));
        let mut settle = Settle::new(Queue::new("cluster_discovery"), RESYNC);
        loop {
            tokio::select! {
                Some((index, event)) = events.next() => if let Ok(event) = event {
                    views[index].apply(event);
                    settle.changed();
                },
                _working = settle.due() => {
                    let listed: Vec<_> = views.iter().filter_map(|view| view.complete.as_ref()).collect();
                    let found = listed.iter().copied().flatten().map(|(name, secret)| (name.clone(), secret.clone())).collect();
                    if let Err(error) = self.store.sync_clusters(&found, listed.len() == views.len()).await {
                        tracing::warn!(%error, "cannot store the discovered clusters");
                        settle.retry();
                    }
                }
            }
        }
    }
}
