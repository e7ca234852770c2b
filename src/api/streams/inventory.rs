//! Every certificate whose date is known, on nodes and inside clusters, soonest first.

mod filter;
mod merge;

use std::collections::HashMap;

use notafter_model::{
    credentials::Credential,
    fleet::{
        Cluster, ClusterId, Node, NodeId, Policy,
        objects::{ObjectKind, Section},
    },
    health::Health,
    time::Timestamp,
};
use notafter_proto as pb;
use notafter_transport::{clock, wire};
use tonic::Status;

use self::{filter::Filter, merge::Merge};
use super::{Sender, generate};
use crate::{
    api::{Api, Reply, Stream},
    store::{ClusterView, queries::FirstExpiries},
};

const NODES_PER_READ: usize = 1000;
/// With the longest paths and metadata, these stay inside a message of 4 MiB.
const ROWS_PER_MESSAGE: usize = 500;

struct Inventory {
    api: Api,
    filter: Filter,
    views: Vec<ClusterView>,
    clusters: HashMap<ClusterId, Cluster>,
    /// When the clusters were read.
    now: Timestamp,
}

/// A date inside a cluster. It is made a row only when its turn comes.
struct Inside<'a> {
    not_after: i64,
    cluster: &'a Cluster,
    kind: ObjectKind,
    name: &'a str,
    section: &'a Section,
}

impl Api {
    pub(in crate::api) async fn stream_certificates(
        &self,
        request: pb::ListCertificatesRequest,
    ) -> Reply<Stream<pb::ListCertificatesResponse>> {
        let now = clock::now();
        let filter = Filter::decode(&request, now)?;
        let views = self.selected_clusters(&request.cluster, &request.selector).await?;
        let by_id = |view: &ClusterView| (view.cluster.lease.cluster, view.cluster.clone());
        let clusters = views.iter().map(by_id).collect();
        let inventory = Inventory { api: self.clone(), filter, views, clusters, now };
        let first = inventory.first_expiries().await?;
        Ok(generate(|out| async move { inventory.send(first, out).await }))
    }
}

impl Inventory {
    async fn first_expiries(&self) -> Result<FirstExpiries, Status> {
        let Self { api, filter, clusters, .. } = self;
        if !filter.wants_nodes() {
            return Ok(FirstExpiries::default());
        }
        let ids: Vec<_> = clusters.keys().copied().collect();
        let fingerprint = filter.fingerprint.as_deref();
        Ok(api.store.queries.first_expiries(&ids, filter.credential(), fingerprint).await?)
    }

    async fn send(
        &self,
        FirstExpiries { nodes, mut undated }: FirstExpiries,
        out: Sender<pb::ListCertificatesResponse>,
    ) -> Result<(), Status> {
        let mut merge =
            Merge::new(nodes.into_iter().filter(|(date, _)| self.filter.wants_date(*date)));
        let mut inside = self.inside_clusters().into_iter().peekable();
        loop {
            let rows = self.next_page(&mut merge, &mut undated).await?;
            let is_last = rows.is_none();
            let mut on_nodes = rows.unwrap_or_default().into_iter().peekable();
            let settled = merge.settled_until();
            let mut next_row = || {
                let until = on_nodes.peek().map_or(settled, |row| row.not_after);
                let object = inside.next_if(|object| object.not_after <= until);
                object.map(|object| self.object_row(&object)).or_else(|| on_nodes.next())
            };
            loop {
                let certificates: Vec<_> =
                    std::iter::from_fn(&mut next_row).take(ROWS_PER_MESSAGE).collect();
                if certificates.is_empty() {
                    break;
                }
                out.send(pb::ListCertificatesResponse { certificates, gaps: None }).await?;
            }
            if is_last {
                let gaps = pb::InventoryGaps {
                    nodes: undated,
                    clusters: self.partly_listed(),
                    doubtful_nodes: self.count_doubtful().await?,
                };
                let last = pb::ListCertificatesResponse { gaps: Some(gaps), ..Default::default() };
                return out.send(last).await;
            }
        }
    }

    /// Whatever the filter, which can only go by the dates that are known.
    async fn count_doubtful(&self) -> Result<u64, Status> {
        let tallies = self.api.store.queries.tallies(&self.views, self.now).await?;
        Ok(tallies.values().map(|tally| tally.unseen + tally.count(Health::Incomplete)).sum())
    }

    /// In order. `None` once no node waits.
    async fn next_page(
        &self,
        merge: &mut Merge,
        undated: &mut u64,
    ) -> Result<Option<Vec<pb::ListedCertificate>>, Status> {
        let cursors = merge.next_page(NODES_PER_READ);
        if cursors.is_empty() {
            return Ok(None);
        }
        let cursors: HashMap<NodeId, _> =
            cursors.into_iter().map(|cursor| (cursor.node, cursor)).collect();
        let ids: Vec<_> = cursors.keys().copied().collect();
        let nodes = self.api.store.queries.nodes_in_any_order(&ids).await?;
        let now = clock::now();
        let mut rows = Vec::new();
        for (cluster, node) in nodes {
            let Some(cluster) = self.clusters.get(&cluster) else { continue };
            let Some(observation) = &node.observation else {
                *undated += u64::from(node.joined);
                continue;
            };
            let wanted = observation.report.certificates().filter_map(|(credential, found)| {
                self.filter.wants(credential, found).then_some((credential, found.not_after))
            });
            let row = |credential| node_row(cluster, &node, credential, &self.api.policy, now);
            let due = merge.advance(cursors[&node.id], wanted);
            rows.extend(due.into_iter().filter_map(row).map(|row| (node.id, row)));
        }
        rows.sort_by_key(|(node, row)| (row.not_after, *node));
        Ok(Some(rows.into_iter().map(|(_, row)| row).collect()))
    }

    fn sections<'a>(
        &self,
        cluster: &'a Cluster,
    ) -> impl Iterator<Item = (ObjectKind, &'a Section)> {
        let all = cluster.watched_objects().into_iter().flat_map(|state| &state.known.sections);
        all.map(|(kind, section)| (*kind, section))
            .filter(|(kind, _)| self.filter.wants_kind(*kind))
    }

    /// In order.
    fn inside_clusters(&self) -> Vec<Inside<'_>> {
        let mut all = Vec::new();
        for cluster in self.clusters.values() {
            for (kind, section) in self.sections(cluster) {
                let wanted = section.dates().filter(|(date, _)| self.filter.wants_date(*date));
                all.extend(wanted.map(|(not_after, name)| Inside {
                    not_after,
                    cluster,
                    kind,
                    name,
                    section,
                }));
            }
        }
        all.sort_by_key(|object| {
            (object.not_after, &object.cluster.name, object.kind, object.name)
        });
        all
    }

    /// How many clusters may have wanted certificates inside them that have no row.
    fn partly_listed(&self) -> u64 {
        let lacks_some = |(_, section): (ObjectKind, &Section)| {
            section.gap.is_some()
                || section.unlisted_from.is_some_and(|date| self.filter.wants_date(date))
        };
        self.clusters.values().filter(|cluster| self.sections(cluster).any(lacks_some)).count()
            as u64
    }

    fn object_row(&self, object: &Inside) -> pb::ListedCertificate {
        let read_at = object.cluster.objects.attempted_at.filter(|_| object.section.gap.is_none());
        pb::ListedCertificate {
            cluster: object.cluster.name.to_string(),
            credential: object.kind.to_string(),
            path: object.name.to_owned(),
            not_after: object.not_after,
            stale: !read_at.is_some_and(|at| self.api.policy.is_fresh(at, self.now)),
            observed_at: read_at.map(Timestamp::seconds),
            ..Default::default()
        }
    }
}

fn node_row(
    cluster: &Cluster,
    node: &Node,
    credential: Credential,
    policy: &Policy,
    now: Timestamp,
) -> Option<pb::ListedCertificate> {
    let observation = node.observation.as_ref()?;
    let report = &observation.report;
    let certificate = report.finding(credential)?.state.certificate()?;
    Some(pb::ListedCertificate {
        cluster: cluster.name.to_string(),
        node: node.name.to_string(),
        credential: credential.to_string(),
        path: report.path(credential).unwrap_or_default(),
        not_after: certificate.not_after,
        sha256: certificate.sha256.to_string(),
        stale: !node.is_inspection_available(policy, now),
        observed_at: Some(observation.at.seconds()),
        metadata: report.metadata.of(credential).map(|own| wire::encode_metadata(credential, own)),
    })
}
