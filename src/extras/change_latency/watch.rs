//! Watches each kind in `latency.watch`, on the leader. A kind that fails stops no other.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use async_trait::async_trait;
use futures::{StreamExt, future::join_all};
use kube::{
    Api, Client,
    api::{DynamicObject, GroupVersionKind},
    core::GroupVersion,
    runtime::watcher::{self, Event},
};
use metrics::{Gauge, gauge};
use notafter_actors::{
    fact::Fact,
    ports::{Job, JobError},
    recorder::Recorder,
};
use notafter_model::time::rfc3339;
use notafter_transport::clock;
use serde_json::{Value, json};
use tokio::time::{interval, sleep};

use super::tracker::{Seen, Sighting, Tracker};
use crate::{
    config::WatchedKind,
    kubernetes::{management, stamp},
    metrics::change_latency,
    store::queries::Queries,
};

const TICK: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(5);
const NO_OBSERVED_GENERATION: &str =
    "it has no observedGeneration, in its status or its conditions, so there is nothing to measure";

/// Entries that wait to be stored, or to be removed if `None`. Unset until the first list has ended.
type Unsaved = parking_lot::Mutex<Option<HashMap<String, Option<Seen>>>>;

pub struct Watch {
    client: Client,
    queries: Queries,
    recorder: Recorder,
    kinds: Vec<WatchedKind>,
}

/// Back to 0 when this replica stops watching.
struct Gauges {
    up: Gauge,
    pending_age: Gauge,
}

impl Gauges {
    fn new(kind: &str) -> Self {
        Self {
            up: gauge!("nvke_controller_change_watch_up", "kind" => kind.to_owned()),
            pending_age: gauge!("nvke_controller_change_oldest_pending_age_seconds", "kind" => kind.to_owned()),
        }
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        self.up.set(0);
        self.pending_age.set(0);
    }
}

impl Watch {
    pub fn new(
        client: Client,
        queries: Queries,
        recorder: Recorder,
        kinds: &[WatchedKind],
    ) -> Self {
        for kind in kinds {
            change_latency::register(&kind.label());
            drop(Gauges::new(&kind.label()));
        }
        Self { client, queries, recorder, kinds: kinds.to_vec() }
    }

    async fn stored_tracker(&self, kind: &str) -> Result<Tracker, String> {
        let stored = self.queries.seen_objects(kind).await.map_err(|error| error.to_string())?;
        let has_listed = stored.is_some();
        let decode = |(uid, state)| Some((uid, serde_json::from_value(state).ok()?));
        let objects = stored.into_iter().flatten().filter_map(decode).collect();
        Ok(Tracker { has_listed, objects, ..Tracker::default() })
    }

    async fn keep_watching(&self, kind: &WatchedKind, unsaved: &Unsaved) {
        let (mut tracker, mut last_failure) = (None, None);
        loop {
            let Err(why) = self.watch(kind, &mut tracker, unsaved).await;
            if last_failure.replace(why.clone()).as_ref() != Some(&why) {
                tracing::warn!(
                    kind = kind.label(),
                    "latency.watch: cannot measure {} {}: {why}",
                    kind.api_version,
                    kind.kind
                );
            }
            sleep(RETRY).await;
        }
    }

    /// Ends at the first failure. A watch that resumed instead would bring events late, and our
    /// blindness would count as the controller's latency.
    async fn watch(
        &self,
        kind: &WatchedKind,
        tracker: &mut Option<Tracker>,
        unsaved: &Unsaved,
    ) -> Result<std::convert::Infallible, String> {
        let label = kind.label();
        let version =
            kind.api_version.parse::<GroupVersion>().map_err(|error| error.to_string())?;
        let gvk = version.with_kind(&kind.kind);
        let (resource, _) = kube::discovery::pinned_kind(&self.client, &gvk).await.map_err(
            |error| match error {
                kube::Error::Discovery(_) => "the API server has no such kind".into(),
                error if management::has_code(&error, 404) => {
                    "the API server has no such kind".into()
                }
                error => management::describe(&error),
            },
        )?;
        let tracker = match tracker {
            Some(tracker) => tracker,
            None => tracker.insert(self.stored_tracker(&label).await?),
        };
        let mut reports = self.declares_observed_generation(&gvk).await;
        let mut events = management::watch(
            management::Purpose::Latency,
            Api::<DynamicObject>::all_with(self.client.clone(), &resource),
            watcher::Config::default(),
        );
        let (gauges, mut ticks) = (Gauges::new(&label), interval(TICK));
        let mut listing = Some(HashSet::new());
        loop {
            let event = tokio::select! {
                Some(event) = events.next() => event,
                _ = ticks.tick(), if listing.is_none() => {
                    gauges.up.set(u8::from(reports));
                    let oldest = tracker.oldest_pending().filter(|_| reports);
                    gauges.pending_age.set(oldest.map(|at| clock::now().since(at)).unwrap_or_default());
                    let entry = |uid: String| { let seen = tracker.objects.get(&uid).cloned(); (uid, seen) };
                    unsaved.lock().get_or_insert_default().extend(tracker.dirty.drain().map(entry));
                    continue;
                }
            };
            match event? {
                Event::Init => listing = Some(HashSet::new()),
                Event::InitDone => {
                    tracker.listed(&listing.take().unwrap_or_default());
                    if !reports {
                        tracing::warn!(
                            kind = label,
                            "latency.watch: {} {}: {NO_OBSERVED_GENERATION}",
                            kind.api_version,
                            kind.kind
                        );
                    }
                }
                Event::Delete(object) => tracker.forget(&object.metadata.uid.unwrap_or_default()),
                Event::InitApply(object) | Event::Apply(object) => {
                    match sighting(&object, &label) {
                        None => tracker.forget(&object.metadata.uid.unwrap_or_default()),
                        Some(sighting) => {
                            reports |= sighting.observed.is_some();
                            if let Some(present) = &mut listing {
                                present.insert(sighting.uid.clone());
                            }
                            let now = clock::now();
                            if let Some(trigger) = tracker.see(sighting, listing.is_none(), now) {
                                change_latency::observe(&label, trigger, now);
                            }
                        }
                    }
                }
            }
        }
    }

    /// Beside the watch, so that a slow database never delays an event.
    async fn keep_saving(&self, kind: &WatchedKind, unsaved: &Unsaved) {
        let mut has_saved = false;
        loop {
            sleep(TICK).await;
            let Some(batch) = unsaved.lock().take().filter(|batch| !batch.is_empty() || !has_saved)
            else {
                continue;
            };
            let encode = |(uid, seen): (&String, &Option<Seen>)| {
                (uid.clone(), seen.as_ref().map(|seen| json!(seen)))
            };
            let fact = || Fact::ObjectsSeen {
                kind: kind.label(),
                watched: self.kinds.iter().map(WatchedKind::label).collect(),
                objects: batch.iter().map(encode).collect(),
            };
            while self.recorder.record(fact()).await.is_err() {
                sleep(RETRY).await;
            }
            has_saved = true;
        }
    }

    /// Without this, a kind whose controller has never run could not be told from one that has
    /// no such field.
    async fn declares_observed_generation(&self, gvk: &GroupVersionKind) -> bool {
        let prefix = if gvk.group.is_empty() { "api" } else { "apis" };
        let request = http::Request::get(format!("/openapi/v3/{prefix}/{}", gvk.api_version()))
            .body(Vec::new());
        let Ok(request) = request else { return false };
        let document: Value = self.client.request(request).await.unwrap_or_default();
        let schemas = document["components"]["schemas"].as_object().into_iter().flatten();
        let mut own = schemas.filter(|(_, schema)| {
            schema["x-kubernetes-group-version-kind"][0]["kind"] == *gvk.kind
        });
        own.any(|(_, schema)| {
            let status = resolve(&document, &schema["properties"]["status"]);
            let condition = resolve(&document, &status["properties"]["conditions"]["items"]);
            [status, condition]
                .iter()
                .any(|holder| holder["properties"]["observedGeneration"].is_object())
        })
    }
}

/// A built-in kind's schema refers to its parts, where a CRD's has them in place.
fn resolve<'a>(document: &'a Value, schema: &'a Value) -> &'a Value {
    let path = schema["allOf"][0]["$ref"].as_str().and_then(|path| path.strip_prefix('#'));
    path.and_then(|path| document.pointer(path)).unwrap_or(schema)
}

/// `None` for an object with no generation, or on its way out: deletion makes a generation that
/// few controllers acknowledge.
fn sighting(object: &DynamicObject, kind: &str) -> Option<Sighting> {
    let metadata =
        Some(&object.metadata).filter(|metadata| metadata.deletion_timestamp.is_none())?;
    let status = &object.data["status"];
    let generation = |holder: &Value| {
        let field = &holder["observedGeneration"];
        field.as_i64().or_else(|| field.as_str()?.parse().ok())
    };
    let in_conditions = || status["conditions"].as_array()?.iter().filter_map(generation).max();
    let spec_writers = metadata.managed_fields.iter().flatten().filter(|entry| {
        entry.fields_v1.as_ref().is_some_and(|fields| fields.0["f:spec"].is_object())
    });
    // `scale` leaves an entry with no time, and then the others' times may be of older changes.
    let times: Option<Vec<_>> =
        spec_writers.map(|entry| entry.time.as_ref().map(|at| rfc3339::from_jiff(at.0))).collect();
    Some(Sighting {
        uid: metadata.uid.clone()?,
        generation: metadata.generation?,
        observed: generation(status).or_else(in_conditions),
        stamp: stamp::current(metadata, kind).ok(),
        managed_at: times.and_then(|times| times.into_iter().max()),
    })
}

#[async_trait]
impl Job for Watch {
    async fn run(&self) -> Result<(), JobError> {
        let follow = |kind| async move {
            let unsaved = Unsaved::default();
            tokio::join!(self.keep_watching(kind, &unsaved), self.keep_saving(kind, &unsaved))
        };
        join_all(self.kinds.iter().map(follow)).await;
        Ok(())
    }
}
