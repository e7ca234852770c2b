//! Checks what callers send, and turns it into the model's types.

use std::{collections::HashSet, fmt::Display, str::FromStr, time::Duration};

use notafter_actors::{
    names::{ClusterName, NodeName},
    text,
};
use notafter_proto as pb;
use tonic::{Status, Streaming};

use crate::{
    store::edit::{ClusterSpec, NodeSpec},
    wire,
};

pub const MAX_NODES: usize = 500_000;
pub const MAX_CLUSTERS: usize = 20_000;
/// A caller that goes quiet must not hold its place among those applying.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PHASE_CHARS: usize = 40;

pub fn word<T: FromStr<Err: Display>>(text: &str) -> Result<T, Status> {
    text.parse().map_err(|error: T::Err| Status::invalid_argument(error.to_string()))
}

pub fn optional<T: FromStr<Err: Display>>(text: &str) -> Result<Option<T>, Status> {
    Some(text).filter(|text| !text.is_empty()).map(word).transpose()
}

pub fn node_ref(given: &pb::NodeRef) -> Result<(ClusterName, NodeName), Status> {
    Ok((word(&given.cluster)?, word(&given.name)?))
}

pub fn phase(text: &str) -> Result<&str, Status> {
    let is_plain = text.len() <= MAX_PHASE_CHARS
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_. ".contains(c));
    let rule = || {
        Status::invalid_argument(format!(
            "a phase is up to {MAX_PHASE_CHARS} letters, digits, spaces, '-', '_' and '.'"
        ))
    };
    is_plain.then_some(text.trim()).ok_or_else(rule)
}

pub fn cluster(given: Option<pb::ClusterSpec>) -> Result<ClusterSpec, Status> {
    let given = given.unwrap_or_default();
    let renewal = wire::decode_mode(given.renewal);
    if renewal.is_none() && given.renewal != 0 {
        return Err(Status::invalid_argument("renewal is manual or automatic"));
    }
    let kubeconfig_secret = given.kubeconfig_secret.as_deref().map(optional).transpose()?;
    Ok(ClusterSpec { name: word(&given.name)?, kubeconfig_secret, renewal, csr: given.csr })
}

pub fn node(given: pb::NodeSpec) -> Result<NodeSpec, Status> {
    Ok(NodeSpec {
        name: word(&given.name)?,
        address: word(&given.address)?,
        role: wire::decode_role(given.role)
            .ok_or_else(|| Status::invalid_argument("the role is control-plane or worker"))?,
        joined: given.joined.unwrap_or(true),
    })
}

#[derive(Default)]
pub struct Fleet {
    pub clusters: Vec<(ClusterSpec, Vec<NodeSpec>)>,
    pub prune: bool,
    pub dry_run: bool,
    node_count: usize,
    cluster_names: HashSet<ClusterName>,
    /// Of the last cluster.
    node_names: HashSet<NodeName>,
}

pub async fn fleet(mut messages: Streaming<pb::ApplyRequest>) -> Result<Fleet, Status> {
    let mut fleet = Fleet::default();
    loop {
        let message =
            tokio::time::timeout(MESSAGE_TIMEOUT, messages.message()).await.unwrap_or(Ok(None))?;
        let message = message.ok_or_else(|| {
            Status::invalid_argument("the fleet was cut short; nothing was changed")
        })?;
        let refusal = |why: Status| {
            Status::invalid_argument(format!("{}; nothing was changed", why.message()))
        };
        fleet.add_nodes(message.more_nodes).map_err(refusal)?;
        for pb::ApplyCluster { cluster, nodes } in message.clusters {
            fleet.add_cluster(cluster).and_then(|()| fleet.add_nodes(nodes)).map_err(refusal)?;
        }
        if message.last {
            return Ok(Fleet { prune: message.prune, dry_run: message.dry_run, ..fleet });
        }
    }
}

impl Fleet {
    fn add_cluster(&mut self, given: Option<pb::ClusterSpec>) -> Result<(), Status> {
        let spec = cluster(given)?;
        if !self.cluster_names.insert(spec.name.clone()) {
            return Err(Status::invalid_argument(format!(
                "the cluster {} is given twice",
                spec.name
            )));
        }
        if self.clusters.len() == MAX_CLUSTERS {
            return Err(Status::invalid_argument(format!(
                "a fleet has at most {MAX_CLUSTERS} clusters"
            )));
        }
        self.node_names.clear();
        self.clusters.push((spec, Vec::new()));
        Ok(())
    }

    fn add_nodes(&mut self, given: Vec<pb::NodeSpec>) -> Result<(), Status> {
        self.node_count += given.len();
        if self.node_count > MAX_NODES {
            return Err(Status::invalid_argument(format!("a fleet has at most {MAX_NODES} nodes")));
        }
        for given in given {
            let (cluster, nodes) = self
                .clusters
                .last_mut()
                .ok_or_else(|| Status::invalid_argument("nodes came before any cluster"))?;
            let name = text::quoted(&given.name);
            let bad = |why: &str| {
                Status::invalid_argument(format!("the node {name} of {}: {why}", cluster.name))
            };
            let spec = node(given).map_err(|why| bad(why.message()))?;
            if !self.node_names.insert(spec.name.clone()) {
                return Err(bad("it is given twice"));
            }
            nodes.push(spec);
        }
        Ok(())
    }
}
