//! An inspection of many clusters. It watches the database, since every replica has a share of the work.

use std::{collections::HashMap, time::Duration};

use notafter_model::fleet::{Cluster, ClusterId, NodeId};
use notafter_proto as pb;
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use super::{FIRST_POLL, PAGE, Sender, generate};
use crate::{
    api::{Api, Reply, Stream, encode},
    store::fleet::Requested,
};

/// Each poll reads a row for every node.
const SLOWEST_POLL: Duration = Duration::from_secs(2);

struct Progress {
    api: Api,
    /// The clusters that have something left to tell.
    pending: HashMap<ClusterId, (Cluster, Requested)>,
    /// How many nodes were asked for.
    total: u64,
    progress_at: Instant,
    out: Sender<pb::InspectResponse>,
}

impl Api {
    pub(in crate::api) async fn inspect_clusters(
        &self,
        actor: &str,
        names: &[&str],
        wait: bool,
    ) -> Reply<Stream<pb::InspectResponse>> {
        let requests = self.store.fleet.request_inspections(actor, names).await?;
        let total = requests.iter().map(|(_, request)| request.nodes.len() as u64).sum();
        let by_id =
            requests.into_iter().map(|(cluster, request)| (request.cluster, (cluster, request)));
        let (api, pending) = (self.clone(), by_id.filter(|_| wait).collect());
        Ok(generate(|out| Progress { api, pending, total, progress_at: Instant::now(), out }.run()))
    }
}

impl Progress {
    async fn run(mut self) -> Result<(), Status> {
        self.send(pb::InspectResponse::default()).await?;
        let mut pause = FIRST_POLL;
        while !self.pending.is_empty() {
            sleep(pause).await;
            pause = SLOWEST_POLL.min(pause + pause / 2);
            self.api.ensure_results_can_come(self.progress_at)?;
            self.send_nodes().await?;
            self.send_clusters().await?;
        }
        Ok(())
    }

    async fn send(&mut self, reply: pb::InspectResponse) -> Result<(), Status> {
        self.out.send(pb::InspectResponse { total: self.total, ..reply }).await?;
        self.progress_at = Instant::now();
        Ok(())
    }

    async fn send_nodes(&mut self) -> Result<(), Status> {
        let requests = self.pending.values().map(|(_, request)| request);
        let waiting = requests.filter(|request| !request.nodes.is_empty());
        let waiting: Vec<_> = waiting.map(|request| (request.cluster, request.revision)).collect();
        let unserved = self.api.store.queries.unserved_among(&waiting).await?;
        let mut served: Vec<NodeId> = Vec::new();
        for (_, request) in self.pending.values_mut() {
            served.extend(request.nodes.extract_if(.., |id| !unserved.contains(id)));
        }
        served.sort_unstable();
        for ids in served.chunks(PAGE) {
            let mut nodes = Vec::with_capacity(ids.len());
            for (cluster, node) in self.api.store.queries.nodes_by_id(ids).await? {
                let Some((cluster, _)) = self.pending.get(&cluster) else { continue };
                nodes.push(encode::listed_node(cluster, &node, &self.api.policy));
            }
            self.send(pb::InspectResponse { nodes, ..Default::default() }).await?;
        }
        Ok(())
    }

    /// A cluster is looked at only once its nodes are done, by when its own reads mostly are.
    async fn send_clusters(&mut self) -> Result<(), Status> {
        let idle = self.pending.iter().filter(|(_, (_, request))| request.nodes.is_empty());
        let idle: Vec<_> = idle
            .map(|(id, (cluster, request))| (*id, cluster.name.clone(), request.revision))
            .collect();
        for (id, name, revision) in idle {
            match self.api.cluster_read(&name, revision).await {
                Ok(None) => continue,
                Ok(Some(read)) => self.send(read).await?,
                // It was removed meanwhile.
                Err(status) if status.code() == Code::NotFound => {}
                Err(status) => return Err(status),
            }
            self.pending.remove(&id);
        }
        Ok(())
    }
}
