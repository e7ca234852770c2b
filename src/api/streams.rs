//! Replies that are too long for one message, or that come as work is done.

use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use notafter_actors::{csr::ReadError, names::ClusterName};
use notafter_proto as pb;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};

use super::{Api, Stream, encode};
use crate::store::{ClusterView, edit::Requested};

const PAGE: usize = 500;
const FIRST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_millis(500);

struct Sender<T>(mpsc::Sender<Result<T, Status>>);

impl<T> Sender<T> {
    async fn send(&self, message: T) -> Result<(), Status> {
        self.0.send(Ok(message)).await.map_err(|_| Status::cancelled("the caller has gone"))
    }
}

/// The work runs only as fast as the caller reads, and stops when the caller does.
fn generate<T, F>(work: impl FnOnce(Sender<T>) -> F) -> Response<Stream<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, messages) = mpsc::channel(1);
    let work = work(Sender(sender.clone()));
    let work = async move {
        if let Err(status) = work.await {
            let _ = sender.send(Err(status)).await;
        }
    };
    Response::new(
        stream::select(
            ReceiverStream::new(messages),
            work.into_stream().filter_map(async |()| None),
        )
        .boxed(),
    )
}

/// At least one message, even for no items.
pub fn in_pages<T: Send + Sync + 'static, M: Send + 'static>(
    items: Vec<T>,
    message: impl Fn(&[T]) -> M + Send + 'static,
) -> Response<Stream<M>> {
    let starts = (0..items.len().max(1)).step_by(PAGE);
    Response::new(
        stream::iter(starts.map(move |at| Ok(message(&items[at..items.len().min(at + PAGE)]))))
            .boxed(),
    )
}

impl Api {
    pub(super) fn stream_nodes(
        &self,
        clusters: Vec<ClusterView>,
    ) -> Response<Stream<pb::ListNodesResponse>> {
        let api = self.clone();
        generate(|out| async move {
            for ClusterView { cluster, .. } in clusters {
                let mut after = Some(String::new());
                while let Some(name) = after {
                    let page =
                        api.store.nodes_after(cluster.lease.cluster, &name, PAGE as i64).await?;
                    after = page.get(PAGE - 1).map(|last| last.name.to_string());
                    let nodes = page
                        .iter()
                        .map(|node| encode::listed_node(&cluster.name, node, &api.policy));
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
        let store = self.store.clone();
        generate(|out| async move {
            let mut last = None;
            loop {
                let events = store.events(&filter, last.as_ref()).await?;
                let Some(end) = events.last() else { return Ok(()) };
                last = Some(end.clone());
                out.send(pb::ListAuditEventsResponse { events }).await?;
            }
        })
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
            let progress =
                pb::InspectResponse { total: request.nodes.len() as u64, ..Default::default() };
            out.send(progress.clone()).await?;
            let mut pause = FIRST_POLL;
            while wait && (request.csrs || !request.nodes.is_empty()) {
                tokio::time::sleep(pause).await;
                pause = SLOWEST_POLL.min(pause + pause / 4);
                let unserved = api.store.unserved(&request).await?;
                let served: Vec<_> =
                    request.nodes.extract_if(.., |id| !unserved.contains(id)).collect();
                for ids in served.chunks(PAGE) {
                    let nodes = api.store.nodes_by_id(ids).await?;
                    let nodes = nodes
                        .iter()
                        .map(|(_, node)| encode::listed_node(&cluster, node, &api.policy));
                    out.send(pb::InspectResponse { nodes: nodes.collect(), ..progress.clone() })
                        .await?;
                }
                let stored = api.store.cluster(&cluster).await?;
                if request.csrs && (stored.csr.served >= request.revision || !stored.csr_enabled) {
                    request.csrs = false;
                    let view = api.store.counted_clusters(Some(&cluster)).await?;
                    let csr_skipped = stored.csr.error == Some(ReadError::NoKubeconfig);
                    out.send(pb::InspectResponse {
                        cluster: view.first().map(encode::cluster),
                        csr_skipped,
                        ..progress.clone()
                    })
                    .await?;
                }
            }
            Ok(())
        })
    }
}
