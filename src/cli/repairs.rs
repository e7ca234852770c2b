//! The commands that start an operation: renewal, CA extension, kubelet rescue and key rotation.

use anyhow::ensure;
use clap::{Args, Subcommand, value_parser};
use notafter_model::{
    fleet::names::ClusterName,
    operations::{OperationKind, ca_extension::MAX_DAYS},
};
use notafter_proto as pb;

use super::{Result, client::Connection, operation::Start, silence::Target};

/// Renew a cluster's control-plane certificates, one node at a time, and wait for the cycle
#[derive(Args)]
#[command(after_help = "Examples:\n  notafter renew prod\n  notafter renew prod --force")]
pub struct Renew {
    cluster: ClusterName,
    /// Renew every control-plane node, due or not
    #[arg(long)]
    force: bool,
    /// For a control plane that has already expired: renew every node, pass no health gate, and
    /// rescue the expired kubelets
    #[arg(long)]
    rescue: bool,
    #[command(flatten)]
    start: Start,
}

impl Renew {
    pub async fn run(self, connection: &Connection) -> Result {
        let Self { cluster, force, rescue, start } = self;
        let kind = if rescue { OperationKind::Rescue } else { OperationKind::Renewal };
        let question = format!("Renewing restarts the control plane of {cluster}. Go on?");
        start
            .run(connection, pb::OperateRequest { force, ..request(&cluster, kind) }, &question)
            .await
    }
}

/// Extend a cluster's certificate authorities
#[derive(Subcommand)]
#[command(after_help = "Example:\n  notafter ca extend prod --days 3650 --dry-run")]
pub enum Ca {
    /// Sign each CA again with its own key and a later date, and move every copy
    #[command(after_help = "\
Examples:
  notafter ca extend prod --days 3650 --dry-run
  notafter ca extend prod --days 3650 --yes")]
    Extend {
        cluster: ClusterName,
        /// How long from now the CAs are to last. Without it, only old copies are replaced
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_DAYS)))]
        days: Option<u32>,
        /// Pass no health gate, and accept a short outage. An expired CA needs no flag for that
        #[arg(long)]
        rescue: bool,
        #[command(flatten)]
        start: Start,
    },
}

impl Ca {
    pub async fn run(self, connection: &Connection) -> Result {
        let Self::Extend { cluster, days, rescue, start } = self;
        ensure!(
            start.is_deliberate(),
            "this restarts the control plane and every kubelet of {cluster}; give --yes, or --dry-run"
        );
        let question =
            format!("This restarts the control plane and every kubelet of {cluster}. Go on?");
        let extension = request(&cluster, OperationKind::CaExtension);
        start
            .run(connection, pb::OperateRequest { days, force: rescue, ..extension }, &question)
            .await
    }
}

/// Bring back kubelets whose client certificates have expired
#[derive(Subcommand)]
#[command(after_help = "Example:\n  notafter kubelet rescue prod")]
pub enum Kubelet {
    /// Give each expired kubelet a new key and certificate, and wait until its Node is Ready
    #[command(
        after_help = "Examples:\n  notafter kubelet rescue prod\n  notafter kubelet rescue prod/worker-7"
    )]
    Rescue {
        #[arg(value_name = "CLUSTER[/NODE]")]
        target: Target,
        #[command(flatten)]
        start: Start,
    },
}

impl Kubelet {
    pub async fn run(self, connection: &Connection) -> Result {
        let Self::Rescue { target: Target { cluster, node }, start } = self;
        let question = format!("This restarts kubelets of {cluster} that have expired. Go on?");
        let node = node.map(|node| node.to_string());
        let rescue = request(&cluster, OperationKind::KubeletRescue);
        start.run(connection, pb::OperateRequest { node, ..rescue }, &question).await
    }
}

#[derive(Args)]
pub struct RunRotation {
    cluster: ClusterName,
    #[command(flatten)]
    start: Start,
}

impl RunRotation {
    pub async fn run(self, connection: &Connection) -> Result {
        let Self { cluster, start } = self;
        let question = format!("This restarts each API server of {cluster} three times. Go on?");
        start.run(connection, request(&cluster, OperationKind::KeyRotation), &question).await
    }
}

fn request(cluster: &ClusterName, kind: OperationKind) -> pb::OperateRequest {
    pb::OperateRequest {
        cluster: cluster.to_string(),
        kind: kind.to_string(),
        ..Default::default()
    }
}
