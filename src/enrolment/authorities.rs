//! Finds a cluster by its CA, so that one manifest serves a whole fleet.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream};
use notafter_model::{
    enrolment::ids::KeyHash,
    fleet::{Cluster, names::ClusterName},
    time::MINUTE,
};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    kubernetes::tenant::Tenants,
    store::{self, queries::Queries},
};

/// Anyone can ask for a CA that we don't know, so these bound the reading that it sets off.
const SCAN_SPACING: Duration = Duration::from_secs(5);
const KNOWN_FOR: Duration = MINUTE.saturating_mul(10);
const UNREADABLE_FOR: Duration = Duration::from_secs(30);
const READS_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Authorities {
    known: parking_lot::Mutex<HashMap<ClusterName, Known>>,
    /// Held while one caller scans.
    next_scan: Mutex<Option<Instant>>,
}

struct Known {
    keys: Vec<KeyHash>,
    until: Instant,
}

impl Authorities {
    /// The clusters whose kubeconfigs trust any of these CAs.
    pub async fn clusters_under(
        &self,
        keys: &[KeyHash],
        queries: &Queries,
        tenants: &Tenants,
    ) -> Result<Vec<ClusterName>, store::Error> {
        if let found @ [_] = &self.look_up(keys)[..] {
            return Ok(found.to_vec());
        }
        let mut next_scan = self.next_scan.lock().await;
        if next_scan.is_none_or(|due| due <= Instant::now()) {
            // First, since the caller may leave. What was read by then is kept.
            *next_scan = Some(Instant::now() + SCAN_SPACING);
            let clusters = queries.clusters(None).await?.into_iter().map(|view| view.cluster);
            self.scan(clusters.collect(), tenants).await;
        }
        Ok(self.look_up(keys))
    }

    /// For a cluster that has gone, or no longer has that CA.
    pub fn forget(&self, cluster: &ClusterName) {
        self.known.lock().remove(cluster);
    }

    fn look_up(&self, keys: &[KeyHash]) -> Vec<ClusterName> {
        let known = self.known.lock();
        let under =
            known.iter().filter(|(_, known)| known.keys.iter().any(|key| keys.contains(key)));
        under.map(|(name, _)| name.clone()).collect()
    }

    async fn scan(&self, mut clusters: Vec<Cluster>, tenants: &Tenants) {
        {
            let (mut known, now) = (self.known.lock(), Instant::now());
            let is_registered =
                |name: &ClusterName| clusters.binary_search_by(|each| each.name.cmp(name)).is_ok();
            known.retain(|name, _| is_registered(name));
            clusters
                .retain(|cluster| known.get(&cluster.name).is_none_or(|known| known.until <= now));
            // A new cluster is the likeliest to be the one that is sought.
            clusters.sort_by_key(|cluster| known.contains_key(&cluster.name));
        }
        let read = async |cluster: Cluster| {
            let keys = tenants.authority_keys(&cluster).await;
            let until = Instant::now() + if keys.is_some() { KNOWN_FOR } else { UNREADABLE_FOR };
            self.known.lock().insert(cluster.name, Known { keys: keys.unwrap_or_default(), until });
        };
        let reads: Vec<_> = clusters.into_iter().map(read).collect();
        stream::iter(reads).buffer_unordered(READS_AT_ONCE).count().await;
    }
}
