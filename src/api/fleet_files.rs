//! The whole fleet at once: making it match a file, and giving it back as one.

use notafter_model::fleet::{
    Cluster, RenewalMode,
    spec::{NodeSpec, Registered, difference::Difference},
};
use notafter_proto as pb;
use notafter_transport::{clock, wire};
use tokio::sync::OwnedSemaphorePermit;
use tonic::{Request, Response, Status, Streaming};

use super::{
    Api, MAX_APPLIES, Reply, Stream, decode, encode, open,
    streams::{generate, pages},
};
use crate::store::{ClusterView, fleet::Applied};

impl Api {
    /// The permit bounds memory, so it is to be dropped with the differences.
    pub(super) async fn apply_fleet(
        &self,
        request: Request<Streaming<pb::ApplyRequest>>,
    ) -> Result<(Applied, OwnedSemaphorePermit), Status> {
        let busy = |_| {
            Status::resource_exhausted(format!(
                "{MAX_APPLIES} fleets are being applied already; try again"
            ))
        };
        let permit = self.applying.clone().try_acquire_owned().map_err(busy)?;
        let (actor, messages) = open(request);
        let fleet = decode::fleet(messages).await?;
        Ok((self.store.fleet.apply(&actor, &fleet).await?, permit))
    }

    pub(super) fn stream_changes(
        applied: Applied,
        permit: OwnedSemaphorePermit,
    ) -> Response<Stream<pb::ApplyAndListResponse>> {
        generate(|out| async move {
            let _permit = permit;
            let mut summary = Some(summary(&applied));
            for page in pages(&applied.differences) {
                let changes = page.iter().map(encode_change).collect();
                out.send_unless_stalled(pb::ApplyAndListResponse {
                    summary: summary.take(),
                    changes,
                })
                .await?;
            }
            Ok(())
        })
    }

    /// Leaves out what discovery and enrolment registered: `apply` prunes none of that, and would
    /// take over whatever it was given.
    pub(super) async fn stream_export(&self) -> Reply<Stream<pb::ExportResponse>> {
        let queries = self.store.queries.clone();
        let clusters = queries.clusters(None).await?;
        Ok(generate(|out| async move {
            for ClusterView { cluster, .. } in clusters {
                let registered = queries.registered(cluster.lease.cluster).await?;
                let mut nodes = Vec::new();
                for (name, node) in registered.iter().filter(|(_, node)| node.is_an_operators()) {
                    let Registered { spec: Some(spec), .. } = node else {
                        return Err(Status::failed_precondition(format!(
                            "the stored row of {}/{name} is damaged or from a newer release; \
                             set it with `notafter apply`, or remove it",
                            cluster.name
                        )));
                    };
                    nodes.push(encode_node(spec));
                }
                let spec = encode_cluster(&cluster);
                let bare = pb::ClusterSpec { name: spec.name.clone(), ..Default::default() };
                if cluster.discovered && spec == bare && nodes.is_empty() {
                    continue;
                }
                let mut cluster = Some(spec);
                for page in pages(&nodes) {
                    out.send(pb::ExportResponse { cluster: cluster.take(), nodes: page.to_vec() })
                        .await?;
                }
            }
            Ok(())
        }))
    }
}

pub(super) fn summary(applied: &Applied) -> pb::ApplyResponse {
    pb::ApplyResponse {
        clusters: Some(applied.clusters),
        nodes: Some(applied.nodes),
        notes: encode::problems(&applied.notes, clock::now()),
    }
}

fn encode_change(difference: &Difference) -> pb::Change {
    let fields = difference.fields().into_iter().map(|field| pb::ChangedField {
        name: field.name.into(),
        from: field.from,
        to: field.to,
    });
    pb::Change {
        action: difference.edit.to_string(),
        cluster: difference.cluster.to_string(),
        node: difference.node().map(ToString::to_string).unwrap_or_default(),
        fields: fields.collect(),
    }
}

/// Only what differs from the defaults.
fn encode_cluster(cluster: &Cluster) -> pb::ClusterSpec {
    let secret = cluster.kubeconfig_secret.as_ref().filter(|_| !cluster.discovered);
    let renewal = Some(cluster.maintenance.mode()).filter(|mode| *mode != RenewalMode::Manual);
    let names: Vec<_> = cluster.tls_secrets.iter().map(ToString::to_string).collect();
    let weekly = cluster.windows.texts();
    pb::ClusterSpec {
        name: cluster.name.to_string(),
        kubeconfig_secret: secret.map(ToString::to_string),
        renewal: renewal.map_or(0, wire::encode_mode),
        csr: (!cluster.csr_enabled).then_some(false),
        csr_approval: cluster.csr_approval.then_some(true),
        windows: (!weekly.is_empty()).then_some(pb::Windows { weekly }),
        certificates: (!cluster.objects_enabled).then_some(false),
        tls_secrets: (!names.is_empty()).then_some(pb::Namespaces { names }),
        labels: cluster.labels.iter().map(|(name, value)| (name.into(), value.into())).collect(),
    }
}

fn encode_node(node: &NodeSpec) -> pb::NodeSpec {
    pb::NodeSpec {
        name: node.name.to_string(),
        address: node.address.to_string(),
        role: wire::encode_role(node.role),
        joined: (!node.joined).then_some(false),
    }
}
