//! Sends this replica's problems straight to Alertmanager, for an installation with no Prometheus.
//!
//! One loop surveys the registry. Each Alertmanager has a courier of its own that works from the
//! latest survey, so a slow one delays no other and builds no queue.

mod client;
mod courier;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use notafter_actors::tree::Tree;
use notafter_model::{
    fleet::Policy,
    health::{
        ControllerFacts, Fault,
        alerts::survey::{Survey, Surveyor},
    },
};
use notafter_transport::{clock, tls::TlsDir};
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};

use self::{client::Client, courier::Courier};
use crate::{config::alertmanager::Alerting, store::Store};

const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// A pause is this many times the survey before it, so a larger fleet is surveyed less often.
const PAUSE_PER_WORK: u32 = 200;
const DATABASE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Sources {
    pub tree: Tree,
    pub store: Store,
    pub tls: Arc<TlsDir>,
    pub policy: Policy,
}

pub fn start(alerting: &Alerting, sources: Sources) -> anyhow::Result<()> {
    if alerting.urls.is_empty() {
        return Ok(());
    }
    let surveys = watch::Sender::new(None);
    for (index, url) in alerting.urls.iter().enumerate() {
        let client = Client::new(index, url, alerting)
            .with_context(|| format!("alertmanager.urls[{index}] can't be used"))?;
        tokio::spawn(Courier::new(client, sources.store.clone()).run(surveys.subscribe()));
    }
    tokio::spawn(sources.keep_surveying(surveys));
    Ok(())
}

impl Sources {
    async fn keep_surveying(self, surveys: watch::Sender<Option<Arc<Survey>>>) {
        let mut surveyor = Surveyor::new(self.policy);
        let mut cluster_discovery_failure = None;
        loop {
            // Taken first, so that a pause of the process makes the survey too old to be sent.
            let now = clock::now();
            let facts = self.controller_facts(cluster_discovery_failure).await;
            cluster_discovery_failure = facts.cluster_discovery_failure.clone();
            let tree = self.tree.clone();
            let pass = spawn_blocking(move || {
                let began = Instant::now();
                let clusters = tree.registry().snapshot().map(|snapshot| snapshot.clusters);
                let survey = surveyor.survey(&facts, &clusters.unwrap_or_default(), now);
                (surveyor, survey, began.elapsed())
            });
            let Ok((kept, survey, took)) = pass.await else {
                tracing::error!("looking for alerts failed, and starts afresh; this is a bug");
                surveyor = Surveyor::new(self.policy);
                sleep(LONGEST_PAUSE).await;
                continue;
            };
            surveyor = kept;
            surveys.send_replace(Some(Arc::new(survey)));
            sleep((took * PAUSE_PER_WORK).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    /// With no write failure, the lease is good and the registry has caught up with the database.
    async fn controller_facts(&self, known_discovery_failure: Option<String>) -> ControllerFacts {
        let mut facts = ControllerFacts {
            identities: self.tls.refreshed().await.expiries(),
            cluster_discovery_failure: known_discovery_failure,
            write_failure: None,
        };
        let stored = self.store.queries.controller_problems(facts.identities, clock::now());
        let (stored, is_up_to_date) = tokio::join!(
            timeout(DATABASE_TIMEOUT, stored),
            timeout(DATABASE_TIMEOUT, self.tree.is_up_to_date())
        );
        if let Ok(Ok(problems)) = stored {
            facts.cluster_discovery_failure =
                problems.into_iter().find_map(|problem| match problem.fault {
                    Fault::ClusterDiscoveryFailed { cause } => Some(cause.into()),
                    _ => None,
                });
        }
        if is_up_to_date != Ok(true) {
            let cause = self.store.queries.write_failure();
            facts.write_failure = cause.or(Some("this replica can't catch up with it".into()));
        }
        facts
    }
}
