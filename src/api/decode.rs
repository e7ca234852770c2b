//! Checks what callers send, and turns it into the model's types.

use std::{
    collections::{BTreeSet, HashSet},
    fmt::Display,
    str::FromStr,
    time::Duration,
};

use notafter_model::{
    fleet::{
        labels::{Labels, Selector},
        names::{Address, ClusterName, Namespace, NodeName},
        spec::{ClusterSpec, NodeSpec},
        windows::Windows,
    },
    text,
};
use notafter_proto as pb;
use notafter_transport::wire;
use tonic::{Status, Streaming};

use crate::store::fleet::WantedFleet;

pub const MAX_NODES: usize = 500_000;
pub const MAX_CLUSTERS: usize = 20_000;
/// A caller that goes quiet must not hold its place among those applying.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_NAMESPACES: usize = 100;
const MAX_PHASE_CHARS: usize = 40;

pub fn word<T: FromStr<Err: Display>>(text: &str) -> Result<T, Status> {
    text.parse().map_err(|error: T::Err| Status::invalid_argument(error.to_string()))
}

pub fn optional<T: FromStr<Err: Display>>(text: &str) -> Result<Option<T>, Status> {
    Some(text).filter(|text| !text.is_empty()).map(word).transpose()
}

pub fn selector(text: &str) -> Result<Selector, Status> {
    Ok(optional(text)?.unwrap_or_default())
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
    let tls_secrets = given.tls_secrets.map(namespaces).transpose()?;
    let labels = Labels::from_pairs(given.labels.iter().map(|(name, value)| (&**name, &**value)))
        .map_err(|why| Status::invalid_argument(why.to_string()))?;
    if given.csr == Some(false) && given.csr_approval == Some(true) {
        return Err(Status::invalid_argument("CSRs that are not watched can't be approved"));
    }
    let windows = given.windows.map(|windows| Windows::parse(&windows.weekly)).transpose();
    Ok(ClusterSpec {
        name: word(&given.name)?,
        kubeconfig_secret,
        renewal,
        csr: given.csr,
        csr_approval: given.csr_approval,
        windows: windows.map_err(|why| Status::invalid_argument(why.to_string()))?,
        certificates: given.certificates,
        tls_secrets,
        labels: Some(labels),
    })
}

/// In order, each once.
fn namespaces(given: pb::Namespaces) -> Result<Vec<Namespace>, Status> {
    if given.names.len() > MAX_NAMESPACES {
        return Err(Status::invalid_argument(format!(
            "TLS Secrets are watched in at most {MAX_NAMESPACES} namespaces"
        )));
    }
    let names: Result<BTreeSet<_>, _> = given.names.iter().map(|name| word(name)).collect();
    Ok(names?.into_iter().collect())
}

pub fn node(given: pb::NodeSpec) -> Result<NodeSpec, Status> {
    Ok(NodeSpec { address: new_address(&given.address)?, ..listed_node(given)? })
}

pub fn new_address(text: &str) -> Result<Address, Status> {
    Address::parse_new(text).map_err(|why| Status::invalid_argument(why.to_string()))
}

/// A fleet may repeat an impossible address that is already stored, so the store judges those.
fn listed_node(given: pb::NodeSpec) -> Result<NodeSpec, Status> {
    Ok(NodeSpec {
        name: word(&given.name)?,
        address: word(&given.address)?,
        role: wire::decode_role(given.role)
            .ok_or_else(|| Status::invalid_argument("the role is control-plane, worker or etcd"))?,
        joined: given.joined.unwrap_or(true),
    })
}

/// A fleet as it arrives.
#[derive(Default)]
struct Fleet {
    clusters: Vec<(ClusterSpec, Vec<NodeSpec>)>,
    node_count: usize,
    cluster_names: HashSet<ClusterName>,
    /// Of the last cluster.
    node_names: HashSet<NodeName>,
}

pub async fn fleet(mut messages: Streaming<pb::ApplyRequest>) -> Result<WantedFleet, Status> {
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
            return Ok(WantedFleet {
                clusters: fleet.clusters,
                prune: message.prune,
                dry_run: message.dry_run,
                max_removals: message.max_removals,
            });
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
            let spec = listed_node(given).map_err(|why| bad(why.message()))?;
            if !self.node_names.insert(spec.name.clone()) {
                return Err(bad("it is given twice"));
            }
            nodes.push(spec);
        }
        Ok(())
    }
}
