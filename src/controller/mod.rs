//! Wires the controller together, and takes it apart in order.

mod http;
mod system;
pub mod webhooks;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::ensure;
use futures::{FutureExt, future::BoxFuture};
use notafter_actors::{
    ports::{ClusterJob, Job},
    recorder::Recorder,
    tree::{Ports, Tree},
};
use notafter_transport::{
    identity::IdentityRole,
    serve::{self, Listener},
    tls::TlsDir,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::system::System;
use crate::{
    agents::{Agents, links::Links},
    alertmanager, api,
    config::Settings,
    enrolment,
    extras::{self, apiserver_audit_logs, change_latency},
    identity::issue,
    kubernetes::{
        self,
        management::Management,
        tenant::{self, Tenants},
    },
    metrics::{self, Exporter},
    store::{Store, private::PrivateDatabase, replicas::Membership},
    web,
};

const API_CONNECTIONS: usize = 128;
const METRICS_CONNECTIONS: usize = 64;
/// For each step of a shutdown. Together they stay inside Kubernetes' default of 30 s.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);

pub async fn run(settings: Settings, audit_logs: bool) -> anyhow::Result<()> {
    let mut stop = serve::stop_signal()?.boxed();
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    ensure!(
        !audit_logs || settings.listeners.webhook.is_some(),
        "audit log persistence needs webhook.tlsDir, for its webhooks"
    );

    let (address, private) = match &settings.database {
        Some(address) => (address.clone(), None),
        None => {
            let private = PrivateDatabase::start(&settings.data_dir()?).await?;
            (private.options.clone().into(), Some(private))
        }
    };
    let store = Store::new(address, settings.policy);
    let result = tokio::select! {
        started = start(&settings, store, audit_logs, private.is_some()) => match started {
            Ok(running) => running.until(stop).await,
            Err(error) => Err(error),
        },
        () = &mut stop => Ok(()),
    };
    if let Some(private) = private {
        private.stop().await;
    }
    result
}

struct Running {
    tree: Tree,
    membership: Arc<Membership>,
}

#[derive(Default)]
struct Jobs {
    everywhere: Vec<(&'static str, Arc<dyn Job>)>,
    leader: Vec<(&'static str, Arc<dyn Job>)>,
    per_cluster: Vec<(&'static str, Arc<dyn ClusterJob>)>,
}

async fn start(
    settings: &Settings,
    store: Store,
    audit_logs: bool,
    alone: bool,
) -> anyhow::Result<Running> {
    let policy = settings.policy;
    let process_metrics = metrics::install()?;
    let recorder = Recorder::default();
    kubernetes::register_metrics();
    let tls = TlsDir::mutual(&identity_dir(settings)?)?;
    ensure!(
        tls.current().identity.is(&IdentityRole::Controller),
        "tls.dir holds no controller's identity; make one with `notafter pki issue controller`"
    );
    let links = Links::new(store.links.clone(), tls.clone());
    let agents = Arc::new(Agents::new(tls.clone(), store.enrolments.clone(), links.clone()));
    let tenants = Arc::new(Tenants::new(&settings.tenants, recorder.clone(), links.clone()));

    let mut jobs = Jobs::default();
    add_tenant_jobs(&mut jobs, settings, &tenants, &agents).await?;
    if !settings.watched_kinds.is_empty() {
        let management = Management::connect("latency.watch").await?;
        jobs.leader.push((
            "latency_watch",
            Arc::new(change_latency::watch::Watch::new(
                management.client,
                store.queries.clone(),
                recorder.clone(),
                &settings.watched_kinds,
            )),
        ));
    }
    let audit_log_caches = webhooks::caches(audit_logs).await?;
    if let Some(caches) = &audit_log_caches {
        tracing::info!("Audit log persistence is on");
        jobs.everywhere.push(("audit_log_caches", caches.clone()));
        jobs.leader.push((
            "audit_log_status",
            Arc::new(apiserver_audit_logs::status::Reporter(caches.clone())),
        ));
        jobs.leader.push((
            "audit_log_snapshots",
            Arc::new(apiserver_audit_logs::reconcile::Snapshotter(caches.clone())),
        ));
    }

    // Probes are answered from the start, and admission needs no database.
    let site = Arc::new(http::Site::default());
    let api_listener = Listener::bind("api.listen", settings.listeners.api, None, API_CONNECTIONS)?;
    tokio::spawn(
        Listener::bind("metrics.listen", settings.listeners.metrics, None, METRICS_CONNECTIONS)?
            .serve(site.router()),
    );
    if let Some(webhook) = &settings.listeners.webhook {
        tokio::spawn(webhooks::bind(webhook)?.serve(extras::webhooks(audit_log_caches.clone())));
    }

    let membership = tokio::select! {
        joined = store.join(alone) => joined?,
        ended = webhooks::keep_filled(audit_log_caches.as_deref()) => return Err(ended),
    };
    jobs.everywhere.push(("membership", membership.clone()));
    jobs.everywhere.push(("links", links.clone()));
    let open_files = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
    let tree = Tree::start(Ports {
        policy,
        clock: Arc::new(System),
        control_planes: tenants.clone(),
        tracer: Arc::new(System),
        store: Arc::new(store.results(settings.max_concurrent_renewals)),
        inspector: agents.clone(),
        agents: agents.clone(),
        csrs: tenants.clone(),
        objects: tenants.clone(),
        recorder,
        fleet_changed: store.changed(),
        leading_until: membership.leading_until(),
        open_files: open_files.unwrap_or(usize::MAX),
        jobs: jobs.everywhere,
        leader_jobs: jobs.leader,
        cluster_jobs: jobs.per_cluster,
    })
    .await?;
    tree.catch_up(0).await;
    let sources = alertmanager::Sources {
        tree: tree.clone(),
        store: store.clone(),
        tls: tls.clone(),
        policy,
    };
    alertmanager::start(&settings.alerting, sources)?;

    tokio::spawn(api_listener.serve_fleet(
        tls.clone(),
        store.enrolments.trust().revocations.clone(),
        api::router(store.clone(), agents, tenants.clone(), policy).await?,
        enrolment::router(&store, tls.clone(), tenants, &settings.enrolment),
        links.host(),
    ));
    let pages =
        settings.listeners.fleet_page.then(|| web::router(store.clone(), tls.clone(), policy));
    site.open(
        Exporter {
            tree: tree.clone(),
            tls,
            policy,
            recorder: process_metrics,
            scrapes: metrics::scrape_limit(),
        },
        pages,
    );
    #[cfg(target_env = "gnu")]
    tokio::spawn(notafter_transport::memory::keep_trimming());
    tracing::info!("ready");
    Ok(Running { tree, membership })
}

async fn add_tenant_jobs(
    jobs: &mut Jobs,
    settings: &Settings,
    tenants: &Arc<Tenants>,
    agents: &Arc<Agents>,
) -> anyhow::Result<()> {
    if let Some(discovery) = &settings.tenants.cluster_discovery {
        let client = tenants.management("tenants.discovery.clusters").await?.client.clone();
        let job = tenant::clusters::Discovery {
            client,
            recorder: tenants.recorder.clone(),
            namespaces: discovery.namespaces.clone(),
            labels: discovery.labels.clone(),
        };
        jobs.leader.push(("cluster_discovery", Arc::new(job)));
    }
    jobs.per_cluster.push((
        "node_discovery",
        Arc::new(tenant::nodes::Discovery::new(
            tenants.clone(),
            settings.tenants.node_discovery.clone(),
        )),
    ));
    if settings.tenants.publish_kubeconfigs {
        tenants.management("tenants.publishKubeconfigs").await?;
        jobs.per_cluster.push((
            "kubeconfig_publishing",
            Arc::new(tenant::publish::Publisher::new(tenants.clone(), agents.clone())),
        ));
    }
    Ok(())
}

/// `tls.dir`, else a PKI under `dataDir` that is made once and whose identities are kept fresh.
fn identity_dir(settings: &Settings) -> anyhow::Result<PathBuf> {
    if let Some(dir) = &settings.tls_dir {
        return Ok(dir.clone());
    }
    let pki = settings.data_dir()?.join("pki");
    let has_key = pki.join("ca.key").exists();
    if !has_key && !pki.join("ca.crt").exists() {
        issue::init(&pki, issue::CA_DAYS)?;
    } else if has_key {
        issue::refresh(&pki)?;
    }
    Ok(pki.join("controller"))
}

impl Running {
    async fn until(self, stop: BoxFuture<'_, ()>) -> anyhow::Result<()> {
        tokio::select! {
            () = stop => tracing::info!("stopping"),
            () = self.tree.stopped() => anyhow::bail!("the root supervisor ended; this is a bug, so please report it"),
        }
        self.tree.shut_down(STOP_TIMEOUT).await;
        if !matches!(tokio::time::timeout(STOP_TIMEOUT, self.membership.leave()).await, Ok(Ok(())))
        {
            tracing::warn!("could not hand the clusters over; the other replicas will take them");
        }
        Ok(())
    }
}
