use std::str::FromStr;

use clap::Subcommand;
use notafter_model::fleet::names::{ClusterName, InvalidName, NodeName};
use notafter_proto as pb;
use serde_json::{Value, json};

use super::{
    Found, Result,
    client::{Connection, next_page, or_all},
    labels::Selection,
    output::{self, Output, moment},
};
use crate::config::duration::GoDuration;

const HEADER: [&str; 4] = ["SILENCED", "UNTIL", "BY", "REASON"];

/// Keep a cluster's or a node's problems from alerting for a time
#[derive(Subcommand)]
#[command(after_help = "Example:\n  notafter silence list")]
pub enum Silence {
    /// Silence a node, or a cluster and all its nodes. It replaces an earlier silence of the same
    #[command(
        after_help = "Example:\n  notafter silence add prod/cp-1 --for 4h --reason \"new disks\""
    )]
    Add {
        #[arg(value_name = "CLUSTER[/NODE]")]
        target: Target,
        /// How long it lasts, such as 90m, 4h, 3d or 2w
        #[arg(long = "for", value_name = "DURATION", allow_hyphen_values = true)]
        length: GoDuration,
        /// Why, for whoever reads `status` or the ledger
        #[arg(long, value_name = "TEXT")]
        reason: String,
        #[command(flatten)]
        output: Output,
    },
    /// List the silences that have not ended
    #[command(after_help = "Example:\n  notafter silence list prod")]
    List {
        cluster: Option<ClusterName>,
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        output: Output,
    },
    /// End a silence now. A cluster's and its nodes' are each removed by themselves
    #[command(after_help = "Example:\n  notafter silence remove prod/cp-1")]
    Remove {
        #[arg(value_name = "CLUSTER[/NODE]")]
        target: Target,
    },
}

#[derive(Clone)]
pub struct Target {
    pub cluster: ClusterName,
    pub node: Option<NodeName>,
}

impl FromStr for Target {
    type Err = InvalidName;

    fn from_str(text: &str) -> std::result::Result<Self, InvalidName> {
        Ok(match text.split_once('/') {
            Some((cluster, node)) => Self { cluster: cluster.parse()?, node: Some(node.parse()?) },
            None => Self { cluster: text.parse()?, node: None },
        })
    }
}

impl Silence {
    pub async fn run(self, connection: &Connection) -> Result {
        let mut client = connection.open().await?;
        match self {
            Self::Add { target: Target { cluster, node }, length, reason, output } => {
                let length = length.or_zero();
                let request = pb::AddSilenceRequest {
                    cluster: cluster.to_string(),
                    node: or_all(node),
                    seconds: length.as_secs() + u64::from(length.subsec_nanos() > 0),
                    reason,
                };
                let added = client.add_silence(request).await?.into_inner();
                let until = moment(Some(added.until));
                output.print(
                    || json(&added),
                    || format!("Silenced {} until {until}.", place(&added)),
                )?;
            }
            Self::List { cluster, selection, output } => {
                let request = pb::ListSilencesRequest {
                    cluster: or_all(cluster),
                    selector: selection.encode(),
                };
                let mut pages = client.list_silences(request).await?.into_inner();
                let mut listing = output.listing(json, HEADER, row);
                while let Some(page) = next_page(&mut pages).await? {
                    listing.print(&page.silences).await?;
                }
                listing.finish().await?;
            }
            Self::Remove { target: Target { cluster, node } } => {
                let request =
                    pb::RemoveSilenceRequest { cluster: cluster.to_string(), node: or_all(node) };
                let removed = client.remove_silence(request).await?.into_inner();
                output::print(format_args!("Removed the silence of {}.", place(&removed)))?;
            }
        }
        Ok(Found::Fine)
    }
}

fn place(silence: &pb::Silence) -> String {
    format!("{}/{}", silence.cluster, silence.node).trim_end_matches('/').into()
}

fn row(silence: &pb::Silence) -> [String; 4] {
    [place(silence), moment(Some(silence.until)), silence.actor.clone(), silence.reason.clone()]
}

pub fn terms(silence: &pb::Silence) -> String {
    format!("until {}, as {} asked: {}", moment(Some(silence.until)), silence.actor, silence.reason)
}

pub fn json(silence: &pb::Silence) -> Value {
    output::compact(json!({
        "cluster": silence.cluster,
        "node": silence.node,
        "since": output::time(Some(silence.since)),
        "until": output::time(Some(silence.until)),
        "actor": silence.actor,
        "reason": silence.reason,
    }))
}
