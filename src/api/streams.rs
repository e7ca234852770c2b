//! Replies that are too long for one message, or that come as work is done.

mod fleet_inspection;
mod inventory;

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use notafter_model::{
    fleet::{Revision, csr::ReadError, labels::Selector, names::ClusterName},
    health::{Problem, sort_worst_first},
};
use notafter_proto as pb;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status};
use tracing::Instrument;

use super::{Api, Reply, Stream, encode, identities};
use crate::store::{ClusterView, enrolment::Token, fleet::Requested, queries::Findings};

/// This many control-plane nodes, with every credential, stay well inside a message of 4 MiB.
pub(super) const PAGE: usize = 200;
const FIRST_POLL: Duration = Duration::from_millis(5);
/// Far longer than an attempt's deadline, or a take-over.
const RESULT_TIMEOUT: Duration = Duration::from_secs(300);
/// A caller that stops reading `status` must not keep its turn from the others.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const SLOWEST_POLL: Duration = Duration::from_millis(500);

pub(super) struct Sender<T>(mpsc::Sender<T>);

impl<T> Sender<T> {
    pub(super) async fn send(&self, message: T) -> Result<(), Status> {
        self.0.send(message).await.map_err(|_| Status::cancelled("the caller has gone"))
    }

    /// For a reply that holds a turn which others wait for.
    pub(super) async fn send_unless_stalled(&self, message: T) -> Result<(), Status> {
        timeout(STALL_TIMEOUT, self.send(message)).await.map_err(|_| {
            Status::deadline_exceeded(format!("nothing was read for {STALL_TIMEOUT:?}"))
        })?
    }
}

/// The work runs only as fast as the caller reads, and stops when the caller goes. It is a task
/// of its own, so that its deadlines pass while the caller reads nothing.
pub(super) fn generate<T, F>(work: impl FnOnce(Sender<T>) -> F) -> Response<Stream<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, messages) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tokio::spawn(work(Sender(sender)).in_current_span()));
    // Part of an answer must never pass for all of it.
    let failure = task.into_stream().filter_map(async |ended| {
        ended.unwrap_or_else(|_| Err(Status::internal("the reply was cut short"))).err().map(Err)
    });
    Response::new(ReceiverStream::new(messages).map(Ok).chain(failure).boxed())
}

/// At least one, even of no items.
pub(super) fn pages<T>(items: &[T]) -> impl Iterator<Item = &[T]> {
    items.chunks(PAGE).chain(items.is_empty().then_some(items))
}

impl Api {
    pub(super) fn stream_clusters(
        clusters: Vec<ClusterView>,
    ) -> Response<Stream<pb::ListClustersResponse>> {
        generate(|out| async move {
            for page in pages(&clusters) {
                out.send(pb::ListClustersResponse {
                    clusters: page.iter().map(encode::cluster).collect(),
                })
                .await?;
            }
            Ok(())
        })
    }

    pub(super) fn stream_tokens(tokens: Vec<Token>) -> Response<Stream<pb::ListTokensResponse>> {
        generate(|out| async move {
            for page in pages(&tokens) {
                let tokens = page.iter().map(identities::encode_token).collect();
                out.send(pb::ListTokensResponse { tokens }).await?;
            }
            Ok(())
        })
    }

    pub(super) fn stream_nodes(
        &self,
        clusters: Vec<ClusterView>,
    ) -> Response<Stream<pb::ListNodesResponse>> {
        let api = self.clone();
        generate(|out| async move {
            for ClusterView { cluster, .. } in clusters {
                let mut after = Some(String::new());
                while let Some(name) = after {
                    let page = api
                        .store
                        .queries
                        .nodes_after(cluster.lease.cluster, &name, PAGE as i64)
                        .await?;
                    after = page.get(PAGE - 1).map(|last| last.name.to_string());
                    let nodes =
                        page.iter().map(|node| encode::listed_node(&cluster, node, &api.policy));
                    out.send(pb::ListNodesResponse { nodes: nodes.collect() }).await?;
                }
            }
            Ok(())
        })
    }

    pub(super) fn stream_events(
        &self,
        filter: pb::ListAuditEventsRequest,
    ) -> Response<Stream<pb::ListAuditEventsResponse>> {
        let ledger = self.store.ledger.clone();
        generate(|out| async move {
            let mut last = None;
            loop {
                let events = ledger.events(&filter, last.as_ref()).await?;
                let Some(end) = events.last() else { return Ok(()) };
                last = Some(end.clone());
                out.send(pb::ListAuditEventsResponse { events }).await?;
            }
        })
    }

    pub(super) async fn stream_status(
        &self,
        name: Option<&ClusterName>,
        selector: &Selector,
    ) -> Reply<Stream<pb::StatusResponse>> {
        let queries = &self.store.queries;
        let Findings { clusters, mut problems, turn, now } =
            queries.problems(name, selector).await?;
        problems
            .extend(queries.controller_problems(self.agents.tls.current().expiries(), now).await?);
        sort_worst_first(&mut problems);
        let counts = pb::StatusResponse {
            cluster_count: clusters.len() as u64,
            node_count: clusters.iter().map(|view| view.joined_nodes).sum(),
            ..Default::default()
        };
        Ok(generate(|out| async move {
            let _turn = turn;
            for page in pages(&problems) {
                let (problems, notes) =
                    page.split_at(page.partition_point(Problem::needs_attention));
                let problems = encode::problems(problems, now);
                let notes = encode::problems(notes, now);
                out.send_unless_stalled(pb::StatusResponse { problems, notes, ..counts.clone() })
                    .await?;
            }
            Ok(())
        }))
    }

    /// Watches the database, since another replica may be doing the work.
    pub(super) fn stream_inspection(
        &self,
        cluster: ClusterName,
        mut request: Requested,
        wait: bool,
    ) -> Response<Stream<pb::InspectResponse>> {
        let api = self.clone();
        generate(|out| async move {
            let total = request.nodes.len() as u64;
            out.send(pb::InspectResponse { total, ..Default::default() }).await?;
            let mut pause = FIRST_POLL;
            let mut progress_at = Instant::now();
            while wait && (request.whole_cluster || !request.nodes.is_empty()) {
                sleep(pause).await;
                pause = SLOWEST_POLL.min(pause + pause / 4);
                api.ensure_results_can_come(progress_at)?;

                let unserved =
                    api.store.queries.unserved(request.cluster, request.revision).await?;
                let served: Vec<_> =
                    request.nodes.extract_if(.., |id| !unserved.contains(id)).collect();
                for ids in served.chunks(PAGE) {
                    let nodes = api.store.queries.nodes_by_id(ids).await?;
                    let cluster = api.store.queries.cluster(&cluster).await?;
                    let encode =
                        |(_, node): &(_, _)| encode::listed_node(&cluster, node, &api.policy);
                    let nodes = nodes.iter().map(encode).collect();
                    out.send(pb::InspectResponse { total, nodes, ..Default::default() }).await?;
                    progress_at = Instant::now();
                }
                if request.whole_cluster
                    && let Some(read) = api.cluster_read(&cluster, request.revision).await?
                {
                    request.whole_cluster = false;
                    out.send(pb::InspectResponse { total, ..read }).await?;
                }
            }
            Ok(())
        })
    }

    fn ensure_results_can_come(&self, progress_at: Instant) -> Result<(), Status> {
        const KEPT: &str = "the request is stored, and will be served later";
        if let Some(cause) = self.store.queries.write_failure() {
            return Err(Status::unavailable(format!(
                "the database takes no writes: {cause}; {KEPT}"
            )));
        }
        if progress_at.elapsed() > RESULT_TIMEOUT {
            let advice = "read the log of the cluster's owner, which `notafter cluster list` names";
            return Err(Status::deadline_exceeded(format!(
                "no result came in {RESULT_TIMEOUT:?}; {advice}; {KEPT}"
            )));
        }
        Ok(())
    }

    /// `None` until the reads of the cluster's CSRs and objects have served this revision.
    async fn cluster_read(
        &self,
        name: &ClusterName,
        revision: Revision,
    ) -> Result<Option<pb::InspectResponse>, Status> {
        let stored = self.store.queries.cluster(name).await?;
        if stored.csr_enabled && stored.csr.served < revision {
            return Ok(None);
        }
        if stored.watched_objects().is_some_and(|objects| objects.served < revision)
            && !self.store.queries.has_owner_that_reads_no_objects(stored.lease.cluster).await?
        {
            return Ok(None);
        }
        let views = self.store.queries.counted_clusters(Some(name)).await?;
        Ok(Some(pb::InspectResponse {
            cluster: views.first().map(encode::cluster),
            csr_skipped: stored.csr.error == Some(ReadError::NoKubeconfig),
            ..Default::default()
        }))
    }
}
