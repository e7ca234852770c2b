//! A watched set of objects, by namespace and name, that tells its readers when it changes.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc};

use futures::{Stream, StreamExt};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::sync::broadcast;

use crate::kubernetes::management::{self, Purpose};

type Objects<K> = BTreeMap<(String, String), Arc<K>>;

/// Unlike kube's own store, it can be filled again after its job restarts, and read by namespace.
pub struct Cache<K> {
    purpose: Purpose,
    api: Api<K>,
    selector: String,
    /// `None` until a list has been read to its end.
    objects: RwLock<Option<Objects<K>>>,
    changes: broadcast::Sender<Option<String>>,
}

impl<K> Cache<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    pub fn new(client: &Client, label_selector: &str) -> Self {
        Self {
            purpose: Purpose::AuditLogs,
            api: Api::all(client.clone()),
            selector: label_selector.to_owned(),
            objects: RwLock::default(),
            changes: broadcast::Sender::new(1024),
        }
    }

    pub fn for_purpose(self, purpose: Purpose) -> Self {
        Self { purpose, ..self }
    }

    pub fn is_ready(&self) -> bool {
        self.objects.read().is_some()
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.objects.read().as_ref()?.get(&(namespace.to_owned(), name.to_owned())).cloned()
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.objects.read().iter().flat_map(|objects| objects.values().cloned()).collect()
    }

    pub fn within(&self, namespace: &str) -> Vec<Arc<K>> {
        let objects = self.objects.read();
        let from_first = objects
            .iter()
            .flat_map(|objects| objects.range((namespace.to_owned(), String::new())..));
        from_first
            .take_while(|(key, _)| key.0 == namespace)
            .map(|(_, object)| object.clone())
            .collect()
    }

    /// The namespace of each change, or `None` where any may be affected.
    pub fn changes(&self) -> impl Stream<Item = Option<String>> + Send + use<K> {
        futures::stream::unfold(self.changes.subscribe(), async |mut changes| {
            match changes.recv().await {
                Err(broadcast::error::RecvError::Closed) => None,
                change => Some((change.unwrap_or(None), changes)),
            }
        })
    }

    /// Never ends. `trim` drops from each object what its readers don't need.
    pub async fn fill(&self, trim: impl Fn(&mut K)) {
        let config = watcher::Config {
            label_selector: (!self.selector.is_empty()).then(|| self.selector.clone()),
            ..Default::default()
        };
        let mut events = management::watch(self.purpose, self.api.clone(), config);
        let mut listing = Objects::new();
        let entry = |mut object: K| {
            object.meta_mut().managed_fields = None;
            trim(&mut object);
            (key_of(&object), Arc::new(object))
        };
        while let Some(event) = events.next().await {
            let mut objects = self.objects.write();
            match (event, &mut *objects) {
                (Ok(Event::Init), _) => listing.clear(),
                (Ok(Event::InitApply(object)), _) => listing.extend([entry(object)]),
                (Ok(Event::InitDone), objects) => {
                    *objects = Some(std::mem::take(&mut listing));
                    let _ = self.changes.send(None);
                }
                (Ok(Event::Apply(object)), Some(objects)) => {
                    let _ = self.changes.send(object.namespace());
                    objects.extend([entry(object)]);
                }
                (Ok(Event::Delete(object)), Some(objects)) => {
                    let _ = self.changes.send(object.namespace());
                    objects.remove(&key_of(&object));
                }
                _ => {}
            }
        }
    }
}

fn key_of(object: &impl ResourceExt) -> (String, String) {
    (object.namespace().unwrap_or_default(), object.name_any())
}
