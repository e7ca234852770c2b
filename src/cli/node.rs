use clap::{ArgGroup, Subcommand, builder::BoolishValueParser};
use notafter_model::{
    credentials::{Conflict, Defect, Note, Report, Role},
    fleet::names::{Address, ClusterName, NodeName},
    health::Severity,
};
use notafter_proto as pb;
use notafter_transport::wire;
use serde_json::{Value, json};

use super::{
    Found, Result,
    client::{Connection, NodeRef, next_page, or_all},
    labels::Selection,
    output::{self, Confirmation, Output, listing::Listing, moment, or_dash, relative},
    status,
};

/// Register, change, show, list, revoke and remove nodes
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
        #[arg(long, value_name = "HOST:PORT", value_parser = Address::parse_new)]
        address: Address,
        /// control-plane, worker or etcd
        #[arg(long)]
        role: Role,
        /// Neither inspect nor export it until `node join`
        #[arg(long)]
        not_joined: bool,
    },
    /// Change a node's address or role, or whether it is joined; what is not given stays
    #[command(
        group = ArgGroup::new("change").required(true).multiple(true),
        after_help = "Example:\n  notafter node set prod/cp-1 --address 10.0.0.6"
    )]
    Set {
        #[arg(value_name = "CLUSTER/NODE")]
        node: NodeRef,
        /// Its agent; the port is 15005 unless given
        #[arg(long, group = "change", value_name = "HOST:PORT")]
        address: Option<Address>,
        /// control-plane, worker or etcd
        #[arg(long, group = "change")]
        role: Option<Role>,
        /// Whether it is inspected and exported
        #[arg(long, group = "change", value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
        joined: Option<bool>,
    },
    /// Give a node another name. It keeps its dates, its history and its enrolment
    #[command(after_help = "Example:\n  notafter node rename prod/cp-1 cp-east-1")]
    Rename {
        #[arg(value_name = "CLUSTER/NODE")]
        node: NodeRef,
        new_name: NodeName,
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
        selection: Selection,
        #[command(flatten)]
        output: Output,
    },
    /// Cut a node off. It is unknown until it enrols with a token that is made after this
    #[command(after_help = "Example:\n  notafter node revoke edge/gpu-7")]
    Revoke {
        #[arg(value_name = "CLUSTER/NODE")]
        node: NodeRef,
        #[command(flatten)]
        confirmation: Confirmation,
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
                let mut added = client
                    .add_node(pb::AddNodeRequest { cluster: cluster.to_string(), node: Some(spec) })
                    .await?
                    .into_inner();
                added.problems.retain(|problem| problem.severity == Severity::Note.as_str());
                let notes = status::notes(&added.problems);
                output::print(format_args!("Added the node {cluster}/{name}.{notes}"))?;
            }
            Self::Set { node, address, role, joined } => {
                let request = pb::SetNodeRequest {
                    node: Some(node.encode()),
                    address: address.map(|address| address.to_string()),
                    role: role.map_or(0, wire::encode_role),
                    joined,
                };
                let mut changed = client.set_node(request).await?.into_inner();
                changed.problems.retain(|problem| problem.severity == Severity::Note.as_str());
                let role = or_all(wire::decode_role(changed.role));
                let joined = if changed.joined { "joined" } else { "not joined" };
                let notes = status::notes(&changed.problems);
                output::print(format_args!(
                    "The node {}/{}: {role} at {}, {joined}.{notes}",
                    node.0, node.1, changed.address
                ))?;
            }
            Self::Rename { node, new_name } => {
                let request = pb::RenameNodeRequest {
                    node: Some(node.encode()),
                    new_name: new_name.to_string(),
                };
                let renamed = client.rename_node(request).await?.into_inner();
                output::print(format_args!(
                    "Renamed the node {}/{} to {new_name}.",
                    node.0, node.1
                ))?;
                if !renamed.enrolled {
                    output::print(format_args!(
                        "If its agent has --node-name, restart it with --node-name {new_name}."
                    ))?;
                }
            }
            Self::Join { node } => {
                client.join_node(node.encode()).await?;
                output::print(format_args!("The node {}/{} is joined.", node.0, node.1))?;
            }
            Self::Show { node, output } => {
                let node = client.get_node(node.encode()).await?.into_inner();
                output.print(|| json(&node), || describe(&node))?;
            }
            Self::List { cluster, selection, output } => {
                let request =
                    pb::ListNodesRequest { cluster: or_all(cluster), selector: selection.encode() };
                let mut pages = client.list_nodes(request).await?.into_inner();
                let mut listing = listing(output);
                while let Some(page) = next_page(&mut pages).await? {
                    listing.print(&page.nodes).await?;
                }
                listing.finish().await?;
            }
            Self::Revoke { node, confirmation } => {
                confirmation.ask(format_args!("Revoke the node {}/{}?", node.0, node.1))?;
                client.revoke_node(node.encode()).await?;
                output::print(format_args!("Revoked the node {}/{}.", node.0, node.1))?;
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

const HEADER: [&str; 6] = ["NODE", "ROLE", "ADDRESS", "HEALTH", "FIRST TO EXPIRE", "LAST ATTEMPT"];

pub fn listing(output: Output) -> Listing<pb::Node, 6> {
    output.listing(json, HEADER, row)
}

pub fn table(nodes: &[pb::Node]) -> String {
    output::table(&HEADER, nodes.iter().map(row))
}

fn row(node: &pb::Node) -> [String; 6] {
    let first = node
        .credentials
        .first()
        .filter(|first| first.not_after.is_some())
        .map_or("-".into(), |first| format!("{} {}", first.name, relative(first.not_after)));
    let role = or_all(wire::decode_role(node.role));
    [
        format!("{}/{}", node.cluster, node.name),
        role,
        node.address.clone(),
        node.health.clone(),
        first,
        last_attempt(node),
    ]
}

fn state(credential: &pb::Credential) -> String {
    credential.state().as_str_name().trim_start_matches("CREDENTIAL_STATE_").to_lowercase()
}

fn standing(node: &pb::Node) -> String {
    match node.revoked_at {
        Some(_) => format!("revoked {}", moment(node.revoked_at)),
        None if node.enrolled => "enrolled".into(),
        None => "issued by hand".into(),
    }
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
        ("Agent's identity", standing(node)),
        ("Agent's identity expires", moment(node.agent_identity_not_after)),
    ];
    let notes = node.notes.iter().map(|word| {
        ("Note", word.parse::<Note>().map_or(word.clone(), |note| note.explanation().to_owned()))
    });
    let problems = node.problems.iter().map(status::problem_line);
    let facts = output::table(
        &[],
        facts
            .into_iter()
            .chain(notes)
            .chain(node.dates_only.then(|| ("Note", Report::DATES_ONLY.to_owned())))
            .chain(problems)
            .map(|(name, value)| [format!("{name}:"), value]),
    );
    if node.credentials.is_empty() {
        return facts;
    }
    let header = ["CREDENTIAL", "STATE", "REQUIRED", "EXPIRES", "SHA-256", "PATH"];
    format!("{facts}\n\n{}", output::table(&header, node.credentials.iter().map(credential_row)))
}

fn credential_row(credential: &pb::Credential) -> [String; 6] {
    let defect = credential.reason.parse().map(Defect::explanation);
    let conflict = credential.conflict.parse().map(Conflict::explanation);
    let mut state = state(credential);
    match (defect, conflict) {
        (Ok(why), _) => state += &format!(": {why}"),
        (_, Ok(why)) => state += &format!(", but {why}"),
        _ => {}
    }
    if credential.restart_pending {
        state += ", restart pending";
    }
    [
        credential.name.clone(),
        state,
        if credential.required { "yes" } else { "no" }.into(),
        moment(credential.not_after),
        or_dash(&credential.sha256),
        or_dash(&credential.path),
    ]
}

pub fn credential_json(credential: &pb::Credential) -> Value {
    output::compact(json!({
        "name": credential.name, "state": state(credential), "required": credential.required, "reason": credential.reason,
        "notAfter": output::time(credential.not_after), "sha256": credential.sha256,
        "restartPending": credential.restart_pending.then_some(true),
        "conflict": credential.conflict,
        "path": credential.path,
        "lifetimeSeconds": (credential.short_life_seconds > 0).then_some(credential.short_life_seconds),
        "rotationOff": credential.rotation_off.then_some(true),
    }))
}

pub fn json(node: &pb::Node) -> Value {
    output::compact(json!({
        "cluster": node.cluster, "name": node.name, "address": node.address, "role": wire::decode_role(node.role),
        "joined": node.joined, "discovered": node.discovered, "health": node.health, "layout": node.layout, "notes": node.notes,
        "enrolled": node.enrolled.then_some(true), "revokedAt": output::time(node.revoked_at),
        "datesOnly": node.dates_only.then_some(true),
        "attemptedAt": output::time(node.attempted_at),
        "failure": node.failure.as_ref().map(|failure| json!({"kind": failure.kind, "detail": failure.detail})),
        "nextAttemptAt": output::time(node.next_attempt_at), "observedAt": output::time(node.observed_at),
        "agentIdentityNotAfter": output::time(node.agent_identity_not_after),
        "credentials": node.credentials.iter().map(credential_json).collect::<Value>(),
        "problems": (!node.problems.is_empty()).then(|| node.problems.iter().map(status::problem_json).collect::<Value>()),
    }))
}
