mod csr_preview;
mod show;

use anyhow::{bail, ensure};
use clap::{Args, Subcommand};
use notafter_model::fleet::{RenewalMode, csr::mode::Mode, names::ClusterName, windows::Windows};
use notafter_proto as pb;
use notafter_transport::wire;
use serde_json::{Value, json};
use tonic::Code;

use super::{
    Found, Result,
    client::{Client, Connection, next_page, or_all},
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
        after_help = "Examples:\n  notafter cluster set prod --renewal automatic\n  notafter cluster set prod --label env=live,team=storage --label trial-\n  notafter cluster set prod --window \"Sat,Sun 02:00-06:00 Europe/Berlin\"\n  notafter cluster set prod --csr approve --dry-run"
    )]
    Set {
        #[command(flatten)]
        spec: Spec,
        /// With --csr approve alone: list what would be approved and why the rest would not, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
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
    /// Start scheduled work only in this weekly window. May be repeated; "" for any time, the default
    #[arg(long = "window", value_name = "DAYS HH:MM-HH:MM ZONE")]
    windows: Option<Vec<String>>,
    /// Whether to watch its kubelet-serving CSRs, or to approve them too; on by default
    #[arg(long, value_name = "on|off|approve")]
    csr: Option<Mode>,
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
        let Self {
            name,
            kubeconfig_secret,
            renewal,
            windows,
            csr,
            certificates,
            tls_secrets,
            labels,
        } = self;
        let is_given = |text: &String| !text.trim().is_empty();
        let windows = windows.map(|texts| texts.into_iter().filter(is_given).collect::<Vec<_>>());
        let windows = windows.as_deref().map(Windows::parse).transpose()?;
        Ok(pb::ClusterSpec {
            name: name.to_string(),
            kubeconfig_secret,
            renewal: renewal.map_or(0, wire::encode_mode),
            windows: windows.map(|windows| pb::Windows { weekly: windows.texts() }),
            csr: csr.map(Mode::is_watched),
            csr_approval: csr.map(Mode::is_approving),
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
                let wanted = spec.encode()?;
                let request = pb::AddClusterRequest { cluster: Some(wanted.clone()) };
                let added = client.add_cluster(request).await?;
                ensure_understood(&wanted, added.get_ref())?;
                output::print(format_args!("Added the cluster {}.", added.get_ref().name))?;
            }
            Self::Set { spec, dry_run: true } => preview_approval(&mut client, spec).await?,
            Self::Set { spec, dry_run: false } => {
                let remove_labels = spec.labels.removed();
                let wanted = spec.encode()?;
                let request =
                    pb::SetClusterRequest { cluster: Some(wanted.clone()), remove_labels };
                let changed = client.set_cluster(request).await?;
                ensure_understood(&wanted, changed.get_ref())?;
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

/// A 0.1.0 replica passes over the settings that it does not know, and its answer lacks them.
fn ensure_understood(wanted: &pb::ClusterSpec, stored: &pb::Cluster) -> Result<()> {
    let is_of_0_1_0 = stored.windows.is_empty() && !stored.window_open;
    if is_of_0_1_0 && wanted.csr == Some(true) && wanted.csr_approval == Some(false) {
        output::note("This replica is of 0.1.0: if CSR approval was on, it still is.");
    }
    let needs_a_newer_one = wanted.windows.is_some() || wanted.csr_approval == Some(true);
    ensure!(
        !(is_of_0_1_0 && needs_a_newer_one),
        "this replica is of 0.1.0, and stored neither windows nor CSR approval; finish upgrading the replicas"
    );
    Ok(())
}

async fn preview_approval(client: &mut Client, spec: Spec) -> Result<()> {
    let removes_a_label = !spec.labels.removed().is_empty();
    let wanted = spec.encode()?;
    let approval_alone = pb::ClusterSpec {
        name: wanted.name.clone(),
        csr: Some(true),
        csr_approval: Some(true),
        ..Default::default()
    };
    ensure!(
        wanted == approval_alone && !removes_a_label,
        "--dry-run goes with --csr approve alone; for other settings use `notafter diff`"
    );
    match client.review_csrs(pb::ReviewCsrsRequest { cluster: wanted.name }).await {
        Err(status) if status.code() == Code::Unimplemented => {
            bail!("this replica is of 0.1.0, which approves no CSRs; finish upgrading the replicas")
        }
        reply => output::print(csr_preview::text(reply?.get_ref())),
    }
}

pub fn csrs(cluster: &pb::Cluster) -> String {
    let counts = csr_counts(cluster);
    if cluster.csr_approval { format!("approving; {counts}") } else { counts }
}

fn csr_counts(cluster: &pb::Cluster) -> String {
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
        "windows": Some(&cluster.windows).filter(|windows| !windows.is_empty()),
        "windowOpen": (!cluster.windows.is_empty()).then_some(cluster.window_open),
        "nextWindowAt": output::time(cluster.next_window_at),
        "csr": cluster.csr,
        "csrApproval": cluster.csr_approval,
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
