//! Keeps one Alertmanager equal to the latest survey.

use std::{collections::HashSet, sync::Arc, time::Duration};

use notafter_model::{
    fleet::Lease,
    health::alerts::{
        standing::{self, Notice, Standing},
        survey::Survey,
    },
    text,
    time::MINUTE,
};
use notafter_transport::clock;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::client::Client;
use crate::store::Store;

const ALERTS_PER_REQUEST: usize = 500;
/// An older survey may be of clusters that have a new owner.
const SURVEY_LIFE: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_secs(5);
const LIST_EVERY: Duration = MINUTE.saturating_mul(5);
/// After a take-over, the last owner has stopped sending by then.
const LIST_AGAIN_AFTER: Duration = Duration::from_secs(45);
/// A listing of many alerts is hard work for Alertmanager, so it then gets this much more rest.
const REST_PER_LISTING: u32 = 10;

pub struct Courier {
    client: Client,
    store: Store,
    standing: Standing,
    /// Those whose clusters' alerts have been read back.
    adopted: HashSet<Lease>,
    list_at: Instant,
    rest_until: Instant,
    /// The last failure of each kind of request that was logged.
    listing_failure: Option<String>,
    sending_failure: Option<String>,
}

impl Courier {
    pub fn new(client: Client, store: Store) -> Self {
        Self {
            client,
            store,
            standing: Standing::default(),
            adopted: HashSet::new(),
            list_at: Instant::now(),
            rest_until: Instant::now(),
            listing_failure: None,
            sending_failure: None,
        }
    }

    pub async fn run(mut self, mut surveys: watch::Receiver<Option<Arc<Survey>>>) {
        while surveys.changed().await.is_ok() {
            let Some(survey) = surveys.borrow_and_update().clone() else { continue };
            // Sending does not depend on it, or an Alertmanager that can't list would hear nothing.
            let others = self.read_back(&survey).await;
            if let Err(error) = self.send(&survey, others).await {
                report(&self.client, "send alerts", &mut self.sending_failure, Some(&error));
                // What timed out may have arrived all the same.
                self.list_at = Instant::now();
                sleep(RETRY_AFTER).await;
            }
        }
    }

    /// Lists the alerts when it is time, and gives those of clusters that we don't own.
    async fn read_back(&mut self, survey: &Survey) -> Vec<Notice> {
        let leases = || survey.owned.iter().flat_map(|owned| owned.values().copied());
        let has_new_lease = leases().any(|lease| !self.adopted.contains(&lease));
        let began = Instant::now();
        if began < self.rest_until || (began < self.list_at && !has_new_lease) {
            return Vec::new();
        }
        let listed = self.client.list().await;
        self.rest_until = Instant::now() + (began.elapsed() * REST_PER_LISTING).min(LIST_EVERY);
        report(&self.client, "list alerts", &mut self.listing_failure, listed.as_ref().err());
        let Ok(listed) = listed else {
            self.rest_until += RETRY_AFTER;
            return Vec::new();
        };
        self.list_at = began + if has_new_lease { LIST_AGAIN_AFTER } else { LIST_EVERY };
        self.adopted = leases().collect();
        self.standing.adopt(listed, survey)
    }

    async fn send(&mut self, survey: &Survey, others: Vec<Notice>) -> anyhow::Result<()> {
        let is_recent = |_: &&[Notice]| clock::now().since(survey.at) < SURVEY_LIFE;
        for batch in self.standing.due(survey).chunks(ALERTS_PER_REQUEST).take_while(is_recent) {
            self.client.post(batch).await?;
            self.standing.delivered(batch, survey);
            report(&self.client, "send alerts", &mut self.sending_failure, None);
        }
        let ownerless = match survey.owned {
            None => standing::kept_alive(others, survey.at),
            Some(_) => {
                let mut strays = standing::neglected(others, survey.at);
                strays.extend(self.standing.release(survey));
                self.of_removed_clusters(strays).await
            }
        };
        for batch in ownerless.chunks(ALERTS_PER_REQUEST) {
            self.client.post(batch).await?;
        }
        Ok(())
    }

    /// Resolved. If the database can't tell, a later listing finds them again.
    async fn of_removed_clusters(&self, mut strays: Vec<Notice>) -> Vec<Notice> {
        if strays.is_empty() {
            return strays;
        }
        let Ok(clusters) = self.store.queries.clusters(None).await else { return Vec::new() };
        let existing: HashSet<_> = clusters.into_iter().map(|view| view.cluster.name).collect();
        strays.retain(|notice| notice.cluster().is_some_and(|name| !existing.contains(name)));
        strays.into_iter().map(|notice| notice.resolved(clock::now())).collect()
    }
}

/// Logs only a change, since the same failure comes again every few seconds.
fn report(client: &Client, action: &str, last: &mut Option<String>, error: Option<&anyhow::Error>) {
    let failure = error.map(|error| text::error_chain(error.as_ref()));
    let alertmanager = client.address();
    match &failure {
        _ if failure == *last => {}
        Some(cause) => tracing::warn!(alertmanager, cause, "cannot {action}"),
        None => tracing::info!(alertmanager, "can {action} again"),
    }
    *last = failure;
}
