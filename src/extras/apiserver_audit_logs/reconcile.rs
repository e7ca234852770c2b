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
    workqueue::{Queue, Waiting},
};
use notafter_model::time::{HOUR, Timestamp};
use notafter_transport::{clock, telemetry};
use parking_lot::Mutex;
use tracing::{Instrument, field::Empty};

use super::{
    API_SERVER, Caches, HOSTED, LOGS_VOLUME, MANAGED_BY,
    cache::Cache,
    claims::{self, settle},
    crashes::Crash,
    final_snapshots,
    resources::AuditLogPersistenceConfig,
    retention,
    snapshots::{self, Taker, VolumeSnapshot},
};
use crate::kubernetes::management;

const CONCURRENCY: u16 = 8;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const GAUGES: [&str; 3] = [
    "nvke_controller_audit_log_pods_cached",
    "nvke_controller_audit_log_pods_without_claim",
    "nvke_controller_audit_log_snapshots_failed",
];

/// When to look again, or why a piece of work failed.
type Outcome = anyhow::Result<Option<Timestamp>>;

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
            snapshots: Cache::new(client, &snapshots::selector())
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
        let hosted = watcher::Config::default().labels(&format!("{HOSTED}=true"));
        let affected =
            changes.flat_map(move |namespace| stream::iter(for_changes.enqueue(namespace)));
        let reconciles = Controller::new(namespaces, hosted)
            .with_config(controller::Config::default().concurrency(CONCURRENCY))
            .reconcile_on(affected)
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
    if let Some(volumes) = &mut volumes {
        volumes.retain(|volume| volume.name == LOGS_VOLUME);
        volumes.shrink_to_fit();
    }
    pod.spec = Some(PodSpec { volumes, ..PodSpec::default() });
}

/// By claim. One that is noted on the claim comes before what the pod shows.
fn crashes_among(
    pods: &[Arc<Pod>],
    claims: &[Arc<PersistentVolumeClaim>],
) -> BTreeMap<String, Crash> {
    let crashed =
        pods.iter().filter_map(|pod| Some((claims::of(pod)?.to_owned(), Crash::of(pod)?)));
    let noted =
        claims.iter().filter_map(|claim| Some((claim.name_any(), Crash::noted_on(&**claim)?)));
    crashed.chain(noted).collect()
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
        // A namespace that is being deleted takes no new snapshot, and loses those that it has.
        let hosted = self.caches.hosted.get("", &namespace);
        let is_ending = hosted.is_some_and(|hosted| hosted.metadata.deletion_timestamp.is_some());
        let Some(config) = self.caches.config().filter(|_| !is_ending) else {
            self.retry_after.lock().remove(&namespace);
            return Ok(Action::await_change());
        };
        let span = tracing::info_span!("audit_logs", namespace, trace_id = Empty);
        telemetry::resume(&span, None);
        let results = self.work(&namespace, &config).instrument(span).await;

        let asked_times = results.iter().filter_map(|result| *result.as_ref().ok()?);
        let mut next = asked_times.min().map(|at| at.since(clock::now()));
        let last_retry = self.retry_after.lock().remove(&namespace);
        if let Some(error) = results.into_iter().find_map(Result::err) {
            let retry = last_retry.map_or(FIRST_RETRY, |last| LONGEST_RETRY.min(last * 2));
            tracing::warn!(namespace, %error, ?retry, "audit log persistence will try again");
            self.queue.retried();
            self.retry_after.lock().insert(namespace, retry);
            next = Some(next.map_or(retry, |delay| delay.min(retry)));
        }
        Ok(next.map_or(Action::await_change(), |delay| Action::requeue(delay.min(HOUR))))
    }

    /// One outcome for each thing done, so that a failure stops none of the others.
    async fn work(&self, namespace: &str, config: &AuditLogPersistenceConfig) -> Vec<Outcome> {
        let pods = self.pods.within(namespace);
        let claims = self.claims.within(namespace);
        let settings = &config.spec.snapshots;
        let taker = Taker { caches: &self.caches, events: &self.events, settings, namespace };
        let mut outcomes = Vec::new();
        if settings.enabled {
            for (claim, crash) in crashes_among(&pods, &claims) {
                outcomes.push(taker.handle_crash(crash, &claim).await);
            }
        }
        let hold = config.hold();
        for claim in &claims {
            let name = claim.name_any();
            let pod_is_cached = pods.iter().any(|pod| claims::of(pod) == Some(&name));
            outcomes.push(settle(claims::sweep(&self.caches.client, claim, pod_is_cached).await));
            let last = self.snapshots.get(namespace, &final_snapshots::name(&name));
            outcomes
                .push(taker.see_off(claim, hold.as_ref(), pod_is_cached, last.as_deref()).await);
        }
        if config.takes_snapshots() {
            outcomes.extend(self.retain(namespace, config, &claims).await);
        }
        outcomes
    }

    async fn retain(
        &self,
        namespace: &str,
        config: &AuditLogPersistenceConfig,
        claims: &[Arc<PersistentVolumeClaim>],
    ) -> Vec<Outcome> {
        // A final snapshot that went before its claim was released would only be taken again.
        let held = claims.iter().filter(|claim| final_snapshots::is_held(claim));
        let awaited: Vec<_> = held.map(|claim| final_snapshots::name(&claim.name_any())).collect();
        let mut snapshots = self.snapshots.within(namespace);
        snapshots.retain(|snapshot| !awaited.contains(&snapshot.name_any()));

        let now = clock::now();
        let failing = snapshots.iter().filter_map(|snapshot| snapshot.fails_at());
        let mut outcomes = vec![Ok(failing.filter(|at| *at > now).min())];
        let per_claim = config.spec.snapshots.per_pod_retention_count;
        let per_namespace = config.spec.snapshots.namespace_retention_count;
        for snapshot in retention::excess(snapshots, per_claim, per_namespace, now) {
            let deleted = management::delete_as_seen(&self.caches.client, &*snapshot).await;
            counter!("nvke_controller_audit_log_snapshots_deleted_total")
                .increment(deleted.is_ok().into());
            outcomes.push(settle(deleted.map(|()| None)));
        }
        outcomes
    }

    async fn keep_gauges(&self) {
        loop {
            let pods = self.pods.all();
            let is_on = self.caches.config().is_some();
            let in_scope = |namespace: Option<String>| {
                is_on && self.caches.hosted.get("", &namespace.unwrap_or_default()).is_some()
            };
            let bare = pods.iter().filter(|pod| {
                claims::of(pod).is_none()
                    && pod.metadata.deletion_timestamp.is_none()
                    && in_scope(pod.namespace())
            });
            let failed = self.snapshots.all().into_iter().filter(|snapshot| {
                let is_bad = snapshot.error().is_some() || snapshot.is_overdue(clock::now());
                is_bad && in_scope(snapshot.namespace())
            });
            let counts = [pods.len(), bare.count(), failed.count()];
            for (name, count) in GAUGES.into_iter().zip(counts) {
                gauge!(name).set(count as f64);
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }
}
