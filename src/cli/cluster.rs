use anyhow::ensure;
mod show;

use clap::{Args, Subcommand};
use notafter_model::fleet::{RenewalMode, names::ClusterName};
use notafter_proto as pb;
use notafter_transport::wire;
use serde_json::{Value, json};

use super::{
    Found, Result,
    client::{Connection, next_page, or_all},
    labels,
    output::{self, Confirmation, Output, count, or_dash},
};

const HEADER: [&str; 8] =
    ["CLUSTER", "NODES", "RENEWAL", "CSRS", "KUBECONFIG SECRET", "SOURCE", "OWNER", "LABELS"];

/// Register, change, show, list and remove tenant clusters
#[derive(Subcommand)]
#[command(after_help = "Example:\n  notafter cluster list")]
pub enum Cluster {
    /// Register a cluster
    #[command(
        after_help = "Example:\n  notafter cluster add prod --kubeconfig-secret fleet/prod-kubeconfig"
    )]
    Add(Spec),
    /// Change a cluster's settings; those not given stay
    #[command(
        after_help = "Examples:\n  notafter cluster set prod --renewal automatic\n  notafter cluster set prod --label env=live,team=storage --label trial-"
    )]
    Set(Spec),
    /// Show a cluster's settings, its nodes' health, its maintenance and its own problems
    #[command(after_help = "Example:\n  notafter cluster show prod")]
    Show {
        name: ClusterName,
        #[command(flatten)]
        output: Output,
    },
    /// List the clusters
    #[command(after_help = "Example:\n  notafter cluster list -o json")]
    List {
        #[command(flatten)]
        selection: labels::Selection,
        #[command(flatten)]
        output: Output,
    },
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
    /// Whether to watch the certificates inside it, if it has a kubeconfig; on by default
    #[arg(long, value_name = "on|off", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    certificates: Option<bool>,
    /// Watch the kubernetes.io/tls Secrets in these namespaces; "" for none, the default
    #[arg(long, value_name = "NS,...", value_delimiter = ',')]
    tls_secrets: Option<Vec<String>>,
    #[command(flatten)]
    labels: labels::Edits,
}

impl Spec {
    fn encode(self) -> Result<pb::ClusterSpec> {
        let Self { name, kubeconfig_secret, renewal, csr, certificates, tls_secrets, labels } =
            self;
        let is_given = |name: &String| !name.trim().is_empty();
        Ok(pb::ClusterSpec {
            name: name.to_string(),
            kubeconfig_secret,
            renewal: renewal.map_or(0, wire::encode_mode),
            csr,
            certificates,
            labels: labels::encode(&labels.added()?),
            tls_secrets: tls_secrets.map(|names| pb::Namespaces {
                names: names.into_iter().filter(is_given).collect(),
            }),
        })
    }
}

impl Cluster {
    pub async fn run(self, connection: &Connection) -> Result {
        let mut client = connection.open().await?;
        match self {
            Self::Add(spec) => {
                ensure!(spec.labels.removed().is_empty(), "a new cluster has no label to remove");
                let request = pb::AddClusterRequest { cluster: Some(spec.encode()?) };
                let added = client.add_cluster(request).await?;
                output::print(format_args!("Added the cluster {}.", added.get_ref().name))?;
            }
            Self::Set(spec) => {
                let remove_labels = spec.labels.removed();
                let request =
                    pb::SetClusterRequest { cluster: Some(spec.encode()?), remove_labels };
                let changed = client.set_cluster(request).await?;
                output::print(output::table(&HEADER, [row(changed.get_ref())]))?;
            }
            Self::Show { name, output } => {
                let request = pb::GetClusterRequest { name: name.to_string() };
                let shown = client.get_cluster(request).await?.into_inner();
                output.print(|| show::json(&shown), || show::text(&shown))?;
            }
            Self::List { selection, output } => {
                let request = pb::ListClustersRequest { selector: selection.encode() };
                let mut pages = client.list_clusters(request).await?.into_inner();
                let mut listing = output.listing(json, HEADER, row);
                while let Some(page) = next_page(&mut pages).await? {
                    listing.print(&page.clusters).await?;
                }
                listing.finish().await?;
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
        Some(pb::CsrSnapshot { pending, failed, denied, .. }) if cluster.csr_error.is_empty() => {
            format!("{pending} pending, {failed} failed, {denied} denied")
        }
        _ => "unknown".into(),
    }
}

fn row(cluster: &pb::Cluster) -> [String; 8] {
    let source = if cluster.discovered { "discovered" } else { "operator" };
    [
        cluster.name.clone(),
        cluster.node_count.to_string(),
        or_all(wire::decode_mode(cluster.renewal)),
        csrs(cluster),
        or_dash(&cluster.kubeconfig_secret),
        source.into(),
        or_dash(&cluster.owner),
        or_dash(&labels::text(cluster)),
    ]
}

pub fn json(cluster: &pb::Cluster) -> Value {
    let snapshot = cluster.csr_snapshot.map(|snapshot| {
        output::compact(json!({
            "pending": snapshot.pending,
            "failed": snapshot.failed,
            "denied": snapshot.denied,
            "oldestPendingAt": output::time(snapshot.oldest_pending_at),
            "observedAt": output::time(Some(snapshot.observed_at)),
        }))
    });
    output::compact(json!({
        "name": cluster.name,
        "kubeconfigSecret": cluster.kubeconfig_secret,
        "renewal": wire::decode_mode(cluster.renewal),
        "csr": cluster.csr,
        "discovered": cluster.discovered,
        "labels": Some(labels::in_order(cluster)).filter(|labels| !labels.is_empty()),
        "copiedLabels": Some(&cluster.copied_labels).filter(|names| !names.is_empty()),
        "nodes": cluster.node_count,
        "owner": cluster.owner,
        "csrSnapshot": snapshot,
        "csrError": cluster.csr_error,
        "certificates": cluster.certificates,
        "tlsSecrets": Some(&cluster.tls_secrets).filter(|namespaces| !namespaces.is_empty()),
        "certificatesAttemptedAt": output::time(cluster.certificates_attempted_at),
        "certificatesError": cluster.certificates_error,
    }))
}
