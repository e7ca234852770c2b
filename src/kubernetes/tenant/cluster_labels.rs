//! Follows the labels of Cluster API's `Cluster` objects. Only their metadata is requested.

use std::{collections::BTreeMap, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    core::{ApiResource, DynamicObject, GroupVersionKind, PartialObjectMeta},
    runtime::watcher::{self, Event},
};
use notafter_model::fleet::{
    labels::{LabelName, Labels},
    names::ClusterName,
};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use crate::kubernetes::management::{self, Purpose};

const GROUP: &str = "cluster.x-k8s.io";
/// A watch that has worked for this long is often just cut off by a load balancer.
pub(super) const PROVEN_AFTER: Duration = Duration::from_secs(60);
pub(super) const RELIST_AFTER: Duration = Duration::from_secs(5);

type Object = PartialObjectMeta<DynamicObject>;

/// One watch's clusters.
#[derive(Default)]
pub(super) struct View {
    /// `None` until a list has been read to its end.
    pub complete: Option<BTreeMap<ClusterName, Labels>>,
    listing: BTreeMap<ClusterName, Labels>,
    pub failure: Option<String>,
}

pub(super) struct Watch<'a> {
    pub client: &'a Client,
    /// `None` for all.
    pub namespace: Option<&'a str>,
    pub chosen: &'a [LabelName],
    pub view: Mutex<View>,
}

impl Watch<'_> {
    pub async fn follow(&self, changed: &Notify) {
        loop {
            if let Err(cause) = self.watch_until_broken(changed).await {
                self.view.lock().failure =
                    Some(format!("the labels of Cluster API's clusters can't be read: {cause}"));
                changed.notify_one();
            }
            sleep(RELIST_AFTER).await;
        }
    }

    /// The version is asked for each time, since an upgrade of Cluster API retires the old one.
    async fn api(&self) -> Result<Api<Object>, String> {
        let groups = self.client.list_api_groups().await;
        let groups = groups.map_err(|error| management::describe(&error))?.groups;
        let group = groups.into_iter().find(|group| group.name == GROUP);
        let version = group.and_then(|group| group.preferred_version);
        let version = version.ok_or_else(|| format!("{GROUP} is not installed"))?.version;
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, &version, "Cluster"));
        Ok(match self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        })
    }

    async fn watch_until_broken(&self, changed: &Notify) -> Result<(), String> {
        let purpose = Purpose::ClusterDiscovery;
        let api = self.api().await.inspect_err(|_| purpose.errors().increment(1))?;
        let mut events = management::watch(purpose, api, watcher::Config::default());
        let began = Instant::now();
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    if self.apply(event) {
                        changed.notify_one();
                    }
                }
                Err(_) if began.elapsed() > PROVEN_AFTER => break,
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    /// Says whether it is news. Most events are only about a cluster's status.
    fn apply(&self, event: Event<Object>) -> bool {
        let View { complete, listing, failure } = &mut *self.view.lock();
        match (event, complete) {
            (Event::Init, _) => listing.clear(),
            (Event::InitApply(object), _) => listing.extend(self.entry(&object)),
            (Event::InitDone, complete) => {
                *complete = Some(std::mem::take(listing));
                *failure = None;
                return true;
            }
            (Event::Apply(object), Some(found)) => {
                let Some((name, labels)) = self.entry(&object) else { return false };
                return found.insert(name, labels.clone()) != Some(labels);
            }
            (Event::Delete(object), Some(found)) => {
                return self.entry(&object).is_some_and(|(name, _)| found.remove(&name).is_some());
            }
            (_, None) => {}
        }
        false
    }

    fn entry(&self, object: &Object) -> Option<(ClusterName, Labels)> {
        let name = format!("{}.{}", object.namespace()?, object.name_any()).parse().ok()?;
        Some((name, Labels::copied(self.chosen, object.labels())))
    }
}
