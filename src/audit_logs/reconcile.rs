//! The snapshot controller, on the leader. It reconciles a hosted namespace at a time, so that a
//! namespace's snapshots have one writer.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim, Pod, PodSpec};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Preconditions},
    core::PartialObjectMeta,
    runtime::{
        Controller,
        controller::{self, Action},
        events::Recorder,
        reflector::ObjectRef,
        watcher,
    },
};
use metrics::{counter, gauge};
use notafter_actors::{
    ports::{Job, JobError},
    time::Timestamp,
    workqueue::{Queue, Waiting},
};
use parking_lot::Mutex;
use tracing::{Instrument, field::Empty};

use super::{
    API_SERVER, Caches, HOSTED, LOGS_VOLUME, MANAGED_BY,
    cache::Cache,
    claims,
    crashes::{self, Crash, Handler},
    resources::{Snapshots, VolumeSnapshot},
    retention,
};
use crate::{management, telemetry};

const CONCURRENCY: u16 = 8;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const GAUGES: [&str; 3] = [
    "nvke_controller_audit_log_pods_cached",
    "nvke_controller_audit_log_pods_without_claim",
    "nvke_controller_audit_log_snapshots_failed",
];

pub struct Snapshotter(pub Arc<Caches>);

struct Context {
    caches: Arc<Caches>,
    pods: Cache<Pod>,
    claims: Cache<PersistentVolumeClaim>,
    snapshots: Cache<VolumeSnapshot>,
    events: Recorder,
    queue: Queue,
    waiting: Mutex<HashMap<String, Waiting>>,
    retry_after: Mutex<HashMap<String, Duration>>,
}

pub fn register_metrics() {
    GAUGES.into_iter().for_each(|name| gauge!(name).set(0));
    for what in ["snapshots_created", "snapshots_deleted", "snapshot_errors"] {
        counter!(format!("nvke_controller_audit_log_{what}_total")).increment(0);
    }
}

impl Drop for Context {
    /// Another replica has these now.
    fn drop(&mut self) {
        register_metrics();
    }
}

#[async_trait]
impl Job for Snapshotter {
    async fn run(&self) -> Result<(), JobError> {
        let client = &self.0.client;
        let context = Arc::new(Context {
            caches: self.0.clone(),
            pods: Cache::new(client, &format!("app={API_SERVER}")),
            claims: Cache::new(client, &format!("{}={}", MANAGED_BY.0, MANAGED_BY.1)),
            // Counted apart, since their CRD may rightly be absent.
            snapshots: Cache::new(client, &crashes::selector())
                .for_purpose(management::Purpose::VolumeSnapshots),
            events: Recorder::new(client.clone(), "notafter".into()),
            queue: Queue::new("audit_log_snapshots"),
            waiting: Mutex::default(),
            retry_after: Mutex::default(),
        });
        let changes = stream::select_all([
            context.pods.changes().boxed(),
            context.claims.changes().boxed(),
            context.snapshots.changes().boxed(),
            context.caches.config.changes().boxed(),
            context.caches.storage_classes.changes().boxed(),
        ]);
        let for_changes = context.clone();
        let namespaces = Api::<PartialObjectMeta<Namespace>>::all(client.clone());
        let reconciles = Controller::new(
            namespaces,
            watcher::Config::default().labels(&format!("{HOSTED}=true")),
        )
        .with_config(controller::Config::default().concurrency(CONCURRENCY))
        .reconcile_on(
            changes.flat_map(move |namespace| stream::iter(for_changes.enqueue(namespace))),
        )
        .run(
            |namespace, context| context.reconcile(namespace.name_any()),
            never_fails,
            context.clone(),
        );
        tokio::join!(
            reconciles.count(),
            context.pods.fill(trim),
            context.claims.fill(|_| {}),
            context.snapshots.fill(|_| {}),
            context.keep_gauges()
        );
        Ok(())
    }
}

/// `reconcile` sets its own retries, since it can have both a failure and a time to come back at.
fn never_fails(
    _: Arc<PartialObjectMeta<Namespace>>,
    error: &Infallible,
    _: Arc<Context>,
) -> Action {
    match *error {}
}

/// An API server's pod is about 30 KiB, nearly all of it in its spec.
fn trim(pod: &mut Pod) {
    let mut volumes = pod.spec.take().and_then(|spec| spec.volumes);
    volumes.iter_mut().for_each(|volumes| volumes.retain(|volume| volume.name == LOGS_VOLUME));
    volumes.iter_mut().for_each(Vec::shrink_to_fit);
    pod.spec = Some(PodSpec { volumes, ..PodSpec::default() });
}

impl Context {
    fn enqueue(&self, namespace: Option<String>) -> Vec<ObjectRef<PartialObjectMeta<Namespace>>> {
        let hosted = match namespace {
            Some(name) => self.caches.hosted.get("", &name).into_iter().collect(),
            None => self.caches.hosted.all(),
        };
        let mut waiting = self.waiting.lock();
        for namespace in &hosted {
            waiting.entry(namespace.name_any()).or_insert_with(|| self.queue.add());
        }
        hosted.iter().map(|namespace| ObjectRef::from_obj(&**namespace)).collect()
    }

    async fn reconcile(self: Arc<Self>, namespace: String) -> Result<Action, Infallible> {
        let waiting = self.waiting.lock().remove(&namespace);
        let _working = waiting.unwrap_or_else(|| self.queue.add()).start();
        if !self.caches.is_ready() {
            return Ok(Action::requeue(FIRST_RETRY));
        }
        let Some(spec) = self.caches.spec() else { return Ok(Action::await_change()) };
        let span = tracing::info_span!("audit_logs", namespace, trace_id = Empty);
        telemetry::resume(&span, None);
        let results = self.work(&namespace, &spec.snapshots).instrument(span).await;

        let mut next =
            results.iter().flatten().flatten().min().map(|at| at.since(Timestamp::now()));
        let last_retry = self.retry_after.lock().remove(&namespace);
        if let Some(error) = results.into_iter().find_map(Result::err) {
            let retry = last_retry.map_or(FIRST_RETRY, |last| LONGEST_RETRY.min(last * 2));
            tracing::warn!(namespace, %error, ?retry, "audit log persistence will try again");
            self.queue.retried();
            self.retry_after.lock().insert(namespace, retry);
            next = next.into_iter().chain([retry]).min();
        }
        Ok(next.map_or(Action::await_change(), |delay| {
            Action::requeue(delay.min(notafter_actors::time::HOUR))
        }))
    }

    /// One result for each thing done, so that a failure stops none of the others.
    async fn work(
        &self,
        namespace: &str,
        settings: &Snapshots,
    ) -> Vec<anyhow::Result<Option<Timestamp>>> {
        let (pods, claims, client) =
            (self.pods.within(namespace), self.claims.within(namespace), &self.caches.client);
        // A conflict or an absence means that the cache is behind, and its next event brings us back.
        let settle = |result: kube::Result<_>| match result {
            Err(error)
                if management::has_code(&error, 404) || management::has_code(&error, 409) =>
            {
                Ok(None)
            }
            result => result.map_err(|error| anyhow::anyhow!(management::describe(&error))),
        };
        let mut results = Vec::new();
        for claim in &claims {
            let pod_is_cached =
                pods.iter().any(|pod| claims::of(pod) == claim.metadata.name.as_deref());
            results.push(settle(claims::sweep(client, claim, pod_is_cached).await));
        }
        if !settings.enabled {
            return results;
        }

        let crashed =
            pods.iter().filter_map(|pod| Some((Crash::of(pod)?, claims::of(pod)?.to_owned())));
        let noted =
            claims.iter().filter_map(|claim| Some((Crash::noted_on(&**claim)?, claim.name_any())));
        let crashes: BTreeMap<_, _> =
            crashed.chain(noted).map(|(crash, claim)| (claim, crash)).collect();
        let handler = Handler { caches: &self.caches, events: &self.events, settings, namespace };
        for (claim, crash) in crashes {
            results.push(handler.handle(crash, &claim).await);
        }

        let snapshots = self.snapshots.within(namespace);
        for snapshot in retention::excess(
            snapshots,
            settings.per_pod_retention_count,
            settings.namespace_retention_count,
        ) {
            let params = DeleteParams::default().preconditions(Preconditions {
                resource_version: snapshot.resource_version(),
                uid: snapshot.uid(),
            });
            let deleted = Api::<VolumeSnapshot>::namespaced(client.clone(), namespace)
                .delete(&snapshot.name_any(), &params)
                .await;
            counter!("nvke_controller_audit_log_snapshots_deleted_total")
                .increment(deleted.is_ok().into());
            results.push(settle(deleted.map(|_| None)));
        }
        results
    }

    async fn keep_gauges(&self) {
        loop {
            let (pods, is_on) = (self.pods.all(), self.caches.spec().is_some());
            let in_scope = |namespace: Option<String>| {
                is_on && self.caches.hosted.get("", &namespace.unwrap_or_default()).is_some()
            };
            let bare = pods.iter().filter(|pod| {
                claims::of(pod).is_none()
                    && pod.metadata.deletion_timestamp.is_none()
                    && in_scope(pod.namespace())
            });
            let failed = self.snapshots.all().into_iter().filter(|it| {
                (it.has_failed() || it.is_overdue(Timestamp::now())) && in_scope(it.namespace())
            });
            for (name, count) in GAUGES.into_iter().zip([pods.len(), bare.count(), failed.count()])
            {
                gauge!(name).set(count as f64);
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }
}
