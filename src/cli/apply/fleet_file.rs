//! The fleet file. Its clusters and nodes are counted as they are read, so that one past a limit is
//! refused there and then.

use std::{fmt, marker::PhantomData, path::Path};

use notafter_formats::input::{self, Anchors};
use notafter_model::{
    credentials::Role,
    fleet::{
        RenewalMode,
        csr::mode::Mode,
        labels::Labels,
        names::{Address, ClusterName, Namespace, NodeName, SecretRef},
        windows::Windows,
    },
};
use notafter_proto as pb;
use notafter_transport::wire;
use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};

use crate::{
    api::decode::{MAX_CLUSTERS, MAX_NODES},
    cli::labels,
};

const MAX_FILE_BYTES: usize = 64 * input::MIB;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    /// Optional only so that a key with nothing under it gets a clear message.
    clusters: Option<Counted<Cluster>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Cluster {
    pub name: ClusterName,
    pub kubeconfig_secret: Option<SecretRef>,
    pub renewal: Option<RenewalMode>,
    pub windows: Option<Windows>,
    pub csr: Option<Mode>,
    pub certificates: Option<bool>,
    pub tls_secrets: Option<Vec<Namespace>>,
    pub labels: Option<Labels>,
    nodes: Option<Counted<Node>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub name: NodeName,
    pub address: Address,
    pub role: Role,
    pub joined: Option<bool>,
}

impl Cluster {
    pub fn nodes(&self) -> &[Node] {
        self.nodes.as_ref().map_or(&[], |nodes| &nodes.0)
    }

    /// Without its nodes.
    pub fn encode(&self) -> pb::ClusterSpec {
        pb::ClusterSpec {
            name: self.name.to_string(),
            kubeconfig_secret: self.kubeconfig_secret.as_ref().map(ToString::to_string),
            renewal: self.renewal.map_or(0, wire::encode_mode),
            csr: self.csr.map(Mode::is_watched),
            // Given even if the file leaves them out, since the controller would keep what it has.
            csr_approval: Some(self.csr.is_some_and(Mode::is_approving)),
            windows: Some(pb::Windows {
                weekly: self.windows.as_ref().map(Windows::texts).unwrap_or_default(),
            }),
            certificates: self.certificates,
            tls_secrets: self.tls_secrets.as_ref().map(|names| pb::Namespaces {
                names: names.iter().map(ToString::to_string).collect(),
            }),
            labels: self.labels.as_ref().map(labels::encode).unwrap_or_default(),
        }
    }
}

impl Node {
    pub fn encode(&self) -> pb::NodeSpec {
        pb::NodeSpec {
            name: self.name.to_string(),
            address: self.address.to_string(),
            role: wire::encode_role(self.role),
            joined: self.joined,
        }
    }
}

pub fn load(path: &Path) -> Result<Vec<Cluster>, input::Error> {
    parse(&input::name_of(path), &input::read(path, MAX_FILE_BYTES)?)
}

fn parse(name: &str, text: &str) -> Result<Vec<Cluster>, input::Error> {
    let file: File = input::parse_with(name, text, Anchors::Large)?;
    // With --prune, an empty or truncated file must not be taken for an empty fleet.
    let Some(Counted(clusters)) = file.clusters else {
        let cause = "it lists no clusters; write `clusters: []` if you mean none";
        return Err(input::Error::new(name, None, cause));
    };
    Ok(clusters)
}

/// What an item of a list adds to the fleet.
trait Item {
    const CLUSTERS: usize;

    fn node_count(&self) -> usize;
}

impl Item for Cluster {
    const CLUSTERS: usize = 1;

    fn node_count(&self) -> usize {
        self.nodes().len()
    }
}

impl Item for Node {
    const CLUSTERS: usize = 0;

    fn node_count(&self) -> usize {
        1
    }
}

/// A list that is within the limits of a fleet.
struct Counted<T>(Vec<T>);

impl<'de, T: Item + Deserialize<'de>> Deserialize<'de> for Counted<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Counter(PhantomData))
    }
}

struct Counter<T>(PhantomData<T>);

impl<'de, T: Item + Deserialize<'de>> Visitor<'de> for Counter<T> {
    type Value = Counted<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Counted<T>, A::Error> {
        let too_many = |limit: usize, what: &str| {
            Err(A::Error::custom(format!("a fleet has at most {limit} {what}")))
        };
        let mut items = Vec::new();
        let mut nodes = 0;
        while let Some(item) = list.next_element::<T>()? {
            nodes += item.node_count();
            items.push(item);
            if nodes > MAX_NODES {
                return too_many(MAX_NODES, "nodes");
            }
            if items.len() * T::CLUSTERS > MAX_CLUSTERS {
                return too_many(MAX_CLUSTERS, "clusters");
            }
        }
        Ok(Counted(items))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node_counts(text: &str) -> Vec<usize> {
        parse("f.yaml", text).unwrap().iter().map(Cluster::node_count).collect()
    }

    fn refusal(text: &str) -> String {
        parse("f.yaml", text).err().unwrap().to_string()
    }

    #[test]
    fn any_part_of_a_large_fleet_may_have_an_anchor() {
        let nodes: String = (0..10_000)
            .map(|n| format!("  - &n{n} {{name: n{n}, address: a, role: worker}}\n"))
            .collect();
        let text = format!(
            "clusters: &all\n- &first\n  name: a\n  nodes: &nodes\n{nodes}\
             - {{name: b, nodes: *nodes}}\n- {{<<: *first, name: c}}\n- {{name: d, nodes: [*n7]}}\n"
        );
        assert_eq!(node_counts(&text), [10_000, 10_000, 10_000, 1]);
    }

    #[test]
    fn reading_stops_at_the_first_cluster_past_the_limit() {
        let at_limit = format!("clusters:\n{}", "- name: a\n".repeat(MAX_CLUSTERS));
        assert_eq!(node_counts(&at_limit).len(), MAX_CLUSTERS);
        let error = refusal(&format!("{at_limit}- name: a\n- name: a\n- [never read\n"));
        assert!(error.contains("a fleet has at most 20000 clusters"), "{error}");
    }

    #[test]
    fn a_bomb_of_merges_is_refused_however_it_is_padded() {
        let mut text = "# padding\n".repeat(100_000);
        text += "clusters:\n- &c0 {name: a}\n";
        for level in 1..20 {
            text += &format!("- &c{level} {{<<: [{}]}}\n", format!("*c{},", level - 1).repeat(9));
        }
        let error = refusal(&text);
        assert!(error.contains("its anchors hold more than"), "{error}");
    }
}
