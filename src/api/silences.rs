//! The calls that set, list and end silences.

use std::time::Duration;

use notafter_model::fleet::silence::Request;
use notafter_proto as pb;
use notafter_transport::clock;
use tonic::Status;

use super::{
    Api, Reply, Stream, decode, encode,
    streams::{PAGE, generate},
};
use crate::store::{ClusterView, silences::Target};

impl Api {
    pub(super) async fn silence(
        &self,
        actor: &str,
        given: pb::AddSilenceRequest,
    ) -> Result<pb::Silence, Status> {
        let target = target(&given.cluster, &given.node)?;
        let request = Request::new(Duration::from_secs(given.seconds), &given.reason)
            .map_err(|why| Status::invalid_argument(why.to_string()))?;
        let added = self.store.silences.add(actor, &target, &request).await?;
        Ok(encode::silence(&target.cluster, target.node.as_ref(), &added))
    }

    pub(super) async fn end_silence(
        &self,
        actor: &str,
        given: pb::RemoveSilenceRequest,
    ) -> Result<pb::Silence, Status> {
        let target = target(&given.cluster, &given.node)?;
        let removed = self.store.silences.remove(actor, &target).await?;
        Ok(encode::silence(&target.cluster, target.node.as_ref(), &removed))
    }

    pub(super) async fn stream_silences(
        &self,
        given: pb::ListSilencesRequest,
    ) -> Reply<Stream<pb::ListSilencesResponse>> {
        let clusters = self.selected_clusters(&given.cluster, &given.selector).await?;
        let now = clock::now();
        Ok(generate(|out| async move {
            for ClusterView { cluster, .. } in clusters {
                let current: Vec<_> = cluster.silences.current(now).collect();
                for page in current.chunks(PAGE) {
                    let silences = page
                        .iter()
                        .map(|(node, silence)| encode::silence(&cluster.name, *node, silence));
                    out.send(pb::ListSilencesResponse { silences: silences.collect() }).await?;
                }
            }
            Ok(())
        }))
    }
}

fn target(cluster: &str, node: &str) -> Result<Target, Status> {
    Ok(Target { cluster: decode::word(cluster)?, node: decode::optional(node)? })
}
