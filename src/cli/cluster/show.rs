//! All that is known of one cluster, on a screen.

use notafter_model::health::Health;
use notafter_proto as pb;
use serde_json::{Value, json};

use crate::cli::{
    client::or_all,
    labels, maintenance,
    output::{self, moment, or_dash, relative},
    silence, status,
};

pub fn json(shown: &pb::GetClusterResponse) -> Value {
    let mut fields = super::json(&shown.cluster.clone().unwrap_or_default());
    fields["nodesByHealth"] = json!(shown.nodes_by_health);
    fields["firstNodeExpiry"] = json!(output::time(shown.first_node_expiry));
    fields["maintenance"] = json!(shown.maintenance.as_ref().map(maintenance::json));
    fields["silence"] = json!(shown.silence.as_ref().map(silence::json));
    fields["silencedNodes"] = json!(shown.silenced_nodes);
    fields["problems"] = shown.problems.iter().map(status::problem_json).collect();
    output::compact(fields)
}

pub fn text(shown: &pb::GetClusterResponse) -> String {
    let cluster = shown.cluster.clone().unwrap_or_default();
    let upkeep = shown.maintenance.clone().unwrap_or_default();
    let source = if cluster.discovered { " (discovered)" } else { "" };
    let last_cycle = upkeep.cycles.first().map(|cycle| {
        let accepted = relative(Some(cycle.accepted_at));
        format!("{}, started {accepted}: {}", cycle.state, maintenance::result(cycle))
    });
    let lock = match upkeep.lock_holder.as_str() {
        "" => "free".into(),
        holder => format!("held by {holder}; see `notafter maintenance show {}`", cluster.name),
    };
    let facts = [
        ("Cluster", format!("{}{source}", cluster.name)),
        ("Labels", or_dash(&labels::text(&cluster))),
        ("Nodes", nodes(shown, &cluster)),
        ("Silenced", silenced(shown)),
        ("First expiry on a node", moment(shown.first_node_expiry)),
        ("Kubeconfig Secret", or_dash(&cluster.kubeconfig_secret)),
        ("CSRs", super::csrs(&cluster)),
        ("Certificates inside", certificates(&cluster)),
        ("TLS Secrets in", or_dash(&cluster.tls_secrets.join(", "))),
        ("Renewal", or_all(notafter_transport::wire::decode_mode(cluster.renewal))),
        ("Windows", windows(&cluster)),
        ("Next check due", moment(upkeep.due_at)),
        ("Last cycle", last_cycle.unwrap_or_else(|| "none".into())),
        ("Lock", lock),
        ("Owner", or_dash(&cluster.owner)),
    ];
    let problems = shown.problems.iter().map(status::problem_line);
    let rows = facts.into_iter().chain(problems);
    output::table(&[], rows.map(|(name, value)| [format!("{name}:"), value]))
}

/// `5: 1 critical, 3 ok, 1 not-joined`.
fn nodes(shown: &pb::GetClusterResponse, cluster: &pb::Cluster) -> String {
    let count = |health: Health| shown.nodes_by_health.get(health.as_str()).copied();
    let parts =
        Health::ALL.iter().filter_map(|health| Some(format!("{} {health}", count(*health)?)));
    let parts = parts.collect::<Vec<_>>().join(", ");
    let fine: u64 = [Health::Ok, Health::NotJoined].into_iter().filter_map(count).sum();
    match cluster.node_count {
        0 => "none".into(),
        all if all == fine => format!("{all}: {parts}"),
        all => format!("{all}: {parts}; see `notafter status {}`", cluster.name),
    }
}

fn windows(cluster: &pb::Cluster) -> String {
    let weekly = cluster.windows.join("; ");
    match cluster.next_window_at {
        _ if cluster.windows.is_empty() => "none, so scheduled work starts at any time".into(),
        _ if cluster.window_open => format!("{weekly}; open now"),
        Some(opens) => format!("{weekly}; opens {}", moment(Some(opens))),
        None => format!("{weekly}; this replica can't read them, so they never open"),
    }
}

fn silenced(shown: &pb::GetClusterResponse) -> String {
    match (&shown.silence, shown.silenced_nodes) {
        (Some(whole), _) => silence::terms(whole),
        (None, 0) => "no".into(),
        (None, nodes) => format!("{}; see `notafter silence list`", output::count(nodes, "node")),
    }
}

fn certificates(cluster: &pb::Cluster) -> String {
    match (cluster.certificates_attempted_at, cluster.certificates_error.as_str()) {
        _ if !cluster.certificates => "off".into(),
        (None, _) => "not read".into(),
        (at, "") => format!("read {}", relative(at)),
        (at, why) => format!("not all read {}: {why}", relative(at)),
    }
}
