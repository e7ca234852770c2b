use clap::Subcommand;
use notafter_actors::{
    catalog::{Note, Reason, Role},
    names::{Address, ClusterName},
};
use notafter_proto as pb;
use serde_json::{Value, json};

use super::{
    Found, Result,
    client::{Connection, NodeRef, or_all},
    output::{self, Confirmation, Output, moment, or_dash, relative},
};
use crate::wire;

/// Register, show, list and remove nodes
#[derive(Subcommand)]
#[command(after_help = "Example:\n  notafter node show prod/cp-1")]
pub enum Node {
    /// Register a node, and inspect it at once
    #[command(
        after_help = "Example:\n  notafter node add prod/cp-1 --address 10.0.0.5:15005 --role control-plane"
    )]
    Add {
        #[arg(value_name = "CLUSTER/NODE")]
        node: NodeRef,
        /// Its agent; the port is 15005 unless given
        #[arg(long, value_name = "HOST:PORT")]
        address: Address,
        /// control-plane or worker
        #[arg(long)]
        role: Role,
        /// Neither inspect nor export it until `node join`
        #[arg(long)]
        not_joined: bool,
    },
    /// Start inspecting a node that was added with --not-joined
    #[command(after_help = "Example:\n  notafter node join prod/gpu-7")]
    Join {
        #[arg(value_name = "CLUSTER/NODE")]
        node: NodeRef,
    },
    /// Show all that is known of a node
    #[command(after_help = "Example:\n  notafter node show prod/cp-1")]
    Show {
        #[arg(value_name = "CLUSTER/NODE")]
        node: NodeRef,
        #[command(flatten)]
        output: Output,
    },
    /// List the nodes of the fleet or of a cluster
    #[command(after_help = "Example:\n  notafter node list prod")]
    List {
        cluster: Option<ClusterName>,
        #[command(flatten)]
        output: Output,
    },
    /// Remove a node. Its ledger stays
    #[command(after_help = "Example:\n  notafter node remove prod/gpu-7")]
    Remove {
        #[arg(value_name = "CLUSTER/NODE")]
        node: NodeRef,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl Node {
    pub async fn run(self, connection: &Connection) -> Result {
        let mut client = connection.open().await?;
        match self {
            Self::Add { node: NodeRef(cluster, name), address, role, not_joined } => {
                let spec = pb::NodeSpec {
                    name: name.to_string(),
                    address: address.to_string(),
                    role: wire::encode_role(role),
                    joined: Some(!not_joined),
                };
                client
                    .add_node(pb::AddNodeRequest { cluster: cluster.to_string(), node: Some(spec) })
                    .await?;
                output::print(format_args!("Added the node {cluster}/{name}."))?;
            }
            Self::Join { node } => {
                client.join_node(node.encode()).await?;
                output::print(format_args!("The node {}/{} is joined.", node.0, node.1))?;
            }
            Self::Show { node, output } => {
                let node = client.get_node(node.encode()).await?.into_inner();
                output.print(|| json(&node), || describe(&node))?;
            }
            Self::List { cluster, output } => {
                let (mut pages, mut nodes) = (
                    client
                        .list_nodes(pb::ListNodesRequest { cluster: or_all(cluster) })
                        .await?
                        .into_inner(),
                    Vec::new(),
                );
                while let Some(page) = pages.message().await? {
                    nodes.extend(page.nodes);
                }
                output.print(|| nodes.iter().map(json).collect(), || table(&nodes))?;
            }
            Self::Remove { node, confirmation } => {
                confirmation.ask(format_args!("Remove the node {}/{}?", node.0, node.1))?;
                client.remove_node(node.encode()).await?;
                output::print(format_args!("Removed the node {}/{}.", node.0, node.1))?;
            }
        }
        Ok(Found::Fine)
    }
}

fn last_attempt(node: &pb::Node) -> String {
    match (&node.failure, node.attempted_at) {
        (_, None) => "none yet".into(),
        (None, at) => format!("succeeded {}", relative(at)),
        (Some(failure), at) => {
            format!("failed {} ({}): {}", relative(at), failure.kind, failure.detail)
        }
    }
}

pub fn table(nodes: &[pb::Node]) -> String {
    let rows = nodes.iter().map(|node| {
        let first = node
            .credentials
            .first()
            .map_or("-".into(), |it| format!("{} {}", it.name, relative(it.not_after)));
        let role = or_all(wire::decode_role(node.role));
        [
            format!("{}/{}", node.cluster, node.name),
            role,
            node.address.clone(),
            node.health.clone(),
            first,
            last_attempt(node),
        ]
    });
    output::table(&["NODE", "ROLE", "ADDRESS", "HEALTH", "FIRST TO EXPIRE", "LAST ATTEMPT"], rows)
}

fn state(credential: &pb::Credential) -> String {
    credential.state().as_str_name().trim_start_matches("CREDENTIAL_STATE_").to_lowercase()
}

fn describe(node: &pb::Node) -> String {
    let no_next = if node.joined { "none: monitoring is off" } else { "none: it is not joined" };
    let facts = [
        (
            "Node",
            format!(
                "{}/{}{}",
                node.cluster,
                node.name,
                if node.discovered { " (discovered)" } else { "" }
            ),
        ),
        ("Health", node.health.clone()),
        ("Role", or_all(wire::decode_role(node.role))),
        ("Address", node.address.clone()),
        ("Layout", or_dash(&node.layout)),
        ("Last attempt", last_attempt(node)),
        ("Last success", moment(node.observed_at)),
        ("Next attempt", node.next_attempt_at.map_or(no_next.into(), |at| moment(Some(at)))),
        ("Agent's identity expires", moment(node.agent_identity_not_after)),
    ];
    let notes = node
        .notes
        .iter()
        .map(|note| ("Note", note.parse().map_or(&**note, |it: Note| it.explanation()).to_owned()));
    let facts = output::table(
        &[],
        facts.into_iter().chain(notes).map(|(name, value)| [format!("{name}:"), value]),
    );
    let rows = node.credentials.iter().map(|it| {
        let why = it
            .reason
            .parse()
            .map(|reason: Reason| format!(": {}", reason.explanation()))
            .unwrap_or_default();
        let restart = if it.restart_pending { ", restart pending" } else { "" };
        let required = if it.required { "yes" } else { "no" };
        [
            it.name.clone(),
            format!("{}{why}{restart}", state(it)),
            required.into(),
            moment(it.not_after),
            or_dash(&it.sha256),
        ]
    });
    match node.credentials.is_empty() {
        true => facts,
        false => format!(
            "{facts}\n\n{}",
            output::table(&["CREDENTIAL", "STATE", "REQUIRED", "EXPIRES", "SHA-256"], rows)
        ),
    }
}

pub fn credential_json(credential: &pb::Credential) -> Value {
    output::compact(json!({
        "name": credential.name, "state": state(credential), "required": credential.required, "reason": credential.reason,
        "notAfter": output::time(credential.not_after), "sha256": credential.sha256,
        "restartPending": credential.restart_pending.then_some(true),
    }))
}

pub fn json(node: &pb::Node) -> Value {
    output::compact(json!({
        "cluster": node.cluster, "name": node.name, "address": node.address, "role": wire::decode_role(node.role),
        "joined": node.joined, "discovered": node.discovered, "health": node.health, "layout": node.layout, "notes": node.notes,
        "attemptedAt": output::time(node.attempted_at),
        "failure": node.failure.as_ref().map(|it| json!({"kind": it.kind, "detail": it.detail})),
        "nextAttemptAt": output::time(node.next_attempt_at), "observedAt": output::time(node.observed_at),
        "agentIdentityNotAfter": output::time(node.agent_identity_not_after),
        "credentials": node.credentials.iter().map(credential_json).collect::<Value>(),
    }))
}
