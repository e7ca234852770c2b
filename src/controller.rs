//! Wires the controller together, and takes it apart in order.

mod http;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use futures::{FutureExt, future::BoxFuture};
use notafter_actors::{
    ports::{ClusterJob, Job},
    renewal::driver::Driver,
    time::{DAY, SystemClock, Timestamp},
    tree::{Ports, Tree},
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sqlx::postgres::PgConnectOptions;

use crate::{
    api, audit_logs,
    config::Settings,
    exporter::{self, Exporter},
    latency,
    management::Management,
    pki::{self, issue, tls::TlsDir},
    rpc::agents::Agents,
    serve::{self, Listener},
    store::{Cycles, Store, private::PrivateDatabase, replicas::Membership},
    telemetry,
    tenant::{self, Tenants},
    web, webhook,
};

const API_CONNECTIONS: usize = 128;
const METRICS_CONNECTIONS: usize = 64;
const WEBHOOK_CONNECTIONS: usize = 128;
/// For each step of a shutdown. Together they stay inside Kubernetes' default of 30 s.
const STOP_TIMEOUT: Duration = Duration::from_secs(8);

pub async fn run(settings: Settings, audit_logs: bool) -> anyhow::Result<()> {
    let mut stop = serve::stop_signal()?.boxed();
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    ensure!(
        !audit_logs || settings.webhook.tls_dir.is_some(),
        "audit log persistence needs webhook.tlsDir, for its webhooks"
    );

    let (options, private) = match &settings.database.url {
        Some(url) => (
            url.parse::<PgConnectOptions>()
                .ok()
                .context("database.url has a setting that can't be used")?,
            None,
        ),
        None => {
            let private = PrivateDatabase::start(&settings.data_dir()?).await?;
            (private.options.clone(), Some(private))
        }
    };
    let store = Arc::new(Store::new(options, settings.policy()));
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
    store: Arc<Store>,
    audit_logs: bool,
    alone: bool,
) -> anyhow::Result<Running> {
    let (policy, recorder) = (settings.policy(), exporter::install()?);
    let tls = TlsDir::mutual(&identity_dir(settings)?)?;
    ensure!(
        tls.current().identity.is(pki::CONTROLLER),
        "tls.dir holds no controller's identity; make one with `notafter pki issue controller`"
    );
    let agents = Arc::new(Agents { tls: tls.clone() });
    let tenants = Arc::new(Tenants::new(&settings.tenants, store.clone()));

    let mut jobs = Jobs::default();
    add_tenant_jobs(&mut jobs, settings, &tenants, &agents).await?;
    if !settings.latency.watch.is_empty() {
        let management = Management::connect("latency.watch").await?;
        jobs.leader.push((
            "latency_watch",
            Arc::new(latency::watch::Watch::new(
                management.client,
                store.clone(),
                &settings.latency.watch,
            )),
        ));
    }
    let audit = match audit_logs {
        true => Some(audit_logs::Caches::new(
            Management::connect("audit log persistence").await?.client,
        )),
        false => None,
    };
    if let Some(caches) = &audit {
        tracing::info!("Audit log persistence is on");
        jobs.everywhere.push(("audit_log_caches", caches.clone()));
        jobs.leader
            .push(("audit_log_status", Arc::new(audit_logs::status::Reporter(caches.clone()))));
        jobs.leader.push((
            "audit_log_snapshots",
            Arc::new(audit_logs::reconcile::Snapshotter(caches.clone())),
        ));
    }

    // Probes are answered from the start, and admission needs no database.
    let site = Arc::new(http::Site::new(audit.clone()));
    let api_listener =
        Listener::bind("api.listen", settings.api.listen.0, Some(tls.clone()), API_CONNECTIONS)?;
    tokio::spawn(
        Listener::bind("metrics.listen", settings.metrics.listen.0, None, METRICS_CONNECTIONS)?
            .serve(site.router()),
    );
    if let Some(dir) = &settings.webhook.tls_dir {
        let listener = Listener::bind(
            "webhook.listen",
            settings.webhook.listen.0,
            Some(TlsDir::serving(dir)?),
            WEBHOOK_CONNECTIONS,
        )?;
        tokio::spawn(listener.serve(webhook::router(audit)));
    }

    store.migrate().await?;
    let membership = Membership::join(store.clone(), alone).await;
    jobs.everywhere.push(("membership", membership.clone()));
    let (clock, tracer) = (Arc::new(SystemClock), Arc::new(telemetry::Tracer));
    let cycles = Cycles {
        store: store.clone(),
        max_concurrent: settings.cert_renewal.max_concurrent.into(),
    };
    let tree = Tree::start(Ports {
        policy,
        renewal: Driver {
            policy,
            agents: agents.clone(),
            store: Arc::new(cycles),
            clock: clock.clone(),
            tracer: tracer.clone(),
        },
        clock,
        tracer,
        store: store.clone(),
        inspector: agents.clone(),
        csrs: tenants,
        fleet_changed: store.changed.clone(),
        jobs: jobs.everywhere,
        leader_jobs: jobs.leader,
        cluster_jobs: jobs.per_cluster,
    })
    .await?;
    tree.catch_up(0).await;

    tokio::spawn(api_listener.serve(api::router(store.clone(), agents, policy).await?));
    let pages =
        settings.web.enabled.then(|| web::router(store.clone(), tree.clone(), tls.clone(), policy));
    site.open(
        Exporter {
            tree: tree.clone(),
            store,
            tls,
            policy,
            recorder,
            scrapes: exporter::scrape_limit(),
        },
        pages,
    );
    tracing::info!("ready");
    Ok(Running { tree, membership })
}

async fn add_tenant_jobs(
    jobs: &mut Jobs,
    settings: &Settings,
    tenants: &Arc<Tenants>,
    agents: &Arc<Agents>,
) -> anyhow::Result<()> {
    let discovery = &settings.tenants.discovery;
    if discovery.clusters {
        let client = tenants.management("tenants.discovery.clusters").await?.client.clone();
        let job = tenant::clusters::Discovery {
            client,
            store: tenants.store.clone(),
            namespaces: discovery.namespaces.clone(),
        };
        jobs.leader.push(("cluster_discovery", Arc::new(job)));
    }
    jobs.per_cluster.push((
        "node_discovery",
        Arc::new(tenant::nodes::Discovery::new(tenants.clone(), discovery)),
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
    if let Some(dir) = &settings.tls.dir {
        return Ok(dir.clone());
    }
    let pki = settings.data_dir()?.join("pki");
    let own = pki.join("controller");
    let has_key = pki.join("ca.key").exists();
    if !has_key && !pki.join("ca.crt").exists() {
        issue::init(&pki, issue::CA_DAYS)?;
    } else if has_key
        && !TlsDir::mutual(&own)
            .is_ok_and(|it| it.current().identity.expiry > Timestamp::now() + DAY * 90)
    {
        issue::Authority::open(&pki)?.issue_own(&pki, issue::IDENTITY_DAYS)?;
    }
    Ok(own)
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
