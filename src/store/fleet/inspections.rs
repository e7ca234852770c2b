//! A request to inspect many clusters.

use futures::FutureExt;
use notafter_model::fleet::Cluster;

use super::{Fleet, Requested};
use crate::store::{
    change::{Author, Change},
    database::Call,
    error::Result,
};

/// Few enough that no cluster's edits or results wait long.
const CLUSTERS_PER_CHANGE: usize = 50;

impl Fleet {
    /// A cluster that is gone is passed over. If it fails, some may have been asked for.
    pub async fn request_inspections(
        &self,
        actor: &str,
        clusters: &[&str],
    ) -> Result<Vec<(Cluster, Requested)>> {
        let mut requests = Vec::with_capacity(clusters.len());
        for names in clusters.chunks(CLUSTERS_PER_CHANGE) {
            let made = Change::make(&self.0, Author::Operator(actor), Call::Bulk, |change| {
                request(change, names).boxed()
            });
            requests.extend(made.await?);
        }
        Ok(requests)
    }
}

async fn request(change: &mut Change<'_>, names: &[&str]) -> Result<Vec<(Cluster, Requested)>> {
    let mut requests = Vec::new();
    for mut cluster in change.lock_clusters(Some(names)).await?.into_values() {
        cluster.csr_requested = cluster.revision;
        let nodes = change.request_inspection(&cluster, None).await?;
        let (id, revision) = (cluster.lease.cluster, cluster.revision);
        requests.push((cluster, Requested { cluster: id, revision, nodes, whole_cluster: true }));
    }
    Ok(requests)
}
