use clap::{Args, Subcommand};
use notafter_actors::{model::RenewalMode, names::ClusterName};
use notafter_proto as pb;
use serde_json::{Value, json};

use super::{
    Found, Result,
    client::Connection,
    output::{self, Confirmation, Output, count, or_dash},
};
use crate::wire;

/// Register, change, list and remove tenant clusters
#[derive(Subcommand)]
#[command(after_help = "Example:\n  notafter cluster list")]
pub enum Cluster {
    /// Register a cluster
    #[command(
        after_help = "Example:\n  notafter cluster add prod --kubeconfig-secret fleet/prod-kubeconfig"
    )]
    Add(Spec),
    /// Change a cluster's settings; those not given stay
    #[command(after_help = "Example:\n  notafter cluster set prod --renewal automatic")]
    Set(Spec),
    /// List the clusters
    #[command(after_help = "Example:\n  notafter cluster list -o json")]
    List(Output),
    /// Remove a cluster and its nodes. Its ledger stays
    #[command(after_help = "Example:\n  notafter cluster remove prod")]
    Remove {
        name: ClusterName,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(Args)]
pub struct Spec {
    name: ClusterName,
    /// The Secret in the management cluster that holds its kubeconfig; "" for none
    #[arg(long, value_name = "NS/NAME")]
    kubeconfig_secret: Option<String>,
    /// manual (the default) or automatic
    #[arg(long, value_name = "MODE")]
    renewal: Option<RenewalMode>,
    /// Whether to watch its kubelet-serving CSRs; on by default
    #[arg(long, value_name = "on|off", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    csr: Option<bool>,
}

impl Spec {
    fn encode(self) -> Option<pb::ClusterSpec> {
        let Self { name, kubeconfig_secret, renewal, csr } = self;
        Some(pb::ClusterSpec {
            name: name.to_string(),
            kubeconfig_secret,
            renewal: renewal.map_or(0, wire::encode_mode),
            csr,
        })
    }
}

impl Cluster {
    pub async fn run(self, connection: &Connection) -> Result {
        let mut client = connection.open().await?;
        match self {
            Self::Add(spec) => {
                let added =
                    client.add_cluster(pb::AddClusterRequest { cluster: spec.encode() }).await?;
                output::print(format_args!("Added the cluster {}.", added.get_ref().name))?;
            }
            Self::Set(spec) => {
                let changed =
                    client.set_cluster(pb::SetClusterRequest { cluster: spec.encode() }).await?;
                output::print(table(&[changed.into_inner()]))?;
            }
            Self::List(output) => {
                let (mut pages, mut clusters) = (
                    client.list_clusters(pb::ListClustersRequest {}).await?.into_inner(),
                    Vec::new(),
                );
                while let Some(page) = pages.message().await? {
                    clusters.extend(page.clusters);
                }
                output.print(|| clusters.iter().map(json).collect(), || table(&clusters))?;
            }
            Self::Remove { name, confirmation } => {
                confirmation.ask(format_args!("Remove the cluster {name} and all its nodes?"))?;
                let removed = client
                    .remove_cluster(pb::RemoveClusterRequest { name: name.to_string() })
                    .await?;
                output::print(format_args!(
                    "Removed the cluster {name} and its {}.",
                    count(removed.get_ref().nodes_removed, "node")
                ))?;
            }
        }
        Ok(Found::Fine)
    }
}

pub fn csrs(cluster: &pb::Cluster) -> String {
    match &cluster.csr_snapshot {
        _ if !cluster.csr => "off".into(),
        Some(it) if cluster.csr_error.is_empty() => {
            format!("{} pending, {} failed, {} denied", it.pending, it.failed, it.denied)
        }
        _ => "unknown".into(),
    }
}

fn table(clusters: &[pb::Cluster]) -> String {
    let rows = clusters.iter().map(|it| {
        let renewal = super::client::or_all(wire::decode_mode(it.renewal));
        let source = if it.discovered { "discovered" } else { "operator" };
        [
            it.name.clone(),
            it.node_count.to_string(),
            renewal,
            csrs(it),
            or_dash(&it.kubeconfig_secret),
            source.into(),
            or_dash(&it.owner),
        ]
    });
    output::table(
        &["CLUSTER", "NODES", "RENEWAL", "CSRS", "KUBECONFIG SECRET", "SOURCE", "OWNER"],
        rows,
    )
}

pub fn json(cluster: &pb::Cluster) -> Value {
    let snapshot = cluster.csr_snapshot.map(|it| {
        output::compact(json!({
            "pending": it.pending, "failed": it.failed, "denied": it.denied,
            "oldestPendingAt": output::time(it.oldest_pending_at), "observedAt": output::time(Some(it.observed_at)),
        }))
    });
    output::compact(json!({
        "name": cluster.name, "kubeconfigSecret": cluster.kubeconfig_secret, "renewal": wire::decode_mode(cluster.renewal),
        "csr": cluster.csr, "discovered": cluster.discovered, "nodes": cluster.node_count, "owner": cluster.owner,
        "csrSnapshot": snapshot, "csrError": cluster.csr_error,
    }))
}
