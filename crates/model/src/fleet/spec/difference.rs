//! What applying a fleet file changes, entry by entry.

use std::collections::BTreeMap;

use super::{NodeSpec, Registered};
use crate::{
    closed_set,
    fleet::{
        Cluster,
        names::{ClusterName, NodeName},
    },
};

closed_set! {
    #[strum(serialize_all = "snake_case")]
    pub enum Edit {
        Added,
        Updated,
        Removed,
    }
}

/// Who registered an entry. A file that lists it makes it an operator's.
const SOURCE: &str = "source";

/// A setting under its name in a fleet file. What is not set is empty.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub name: &'static str,
    pub from: String,
    pub to: String,
}

/// It holds no words for a node, since a fleet may have half a million new ones.
#[derive(Debug, Clone)]
pub struct Difference {
    pub edit: Edit,
    pub cluster: ClusterName,
    subject: Subject,
}

#[derive(Debug, Clone)]
enum Subject {
    Cluster(Vec<Field>),
    Node { before: Option<Box<Registered>>, after: NodeSpec },
    RemovedNode(NodeName),
}

type Settings = Vec<(&'static str, String)>;

impl Difference {
    /// A new cluster's `before` has the defaults.
    pub fn of_cluster(edit: Edit, before: &Cluster, after: &Cluster) -> Self {
        let fields = changed(cluster_settings(before), cluster_settings(after));
        let fields = fields.map(|field| match edit {
            Edit::Added => Field { from: String::new(), ..field },
            _ => field,
        });
        Self { edit, cluster: after.name.clone(), subject: Subject::Cluster(fields.collect()) }
    }

    pub fn of_node(cluster: &ClusterName, before: Option<Registered>, after: &NodeSpec) -> Self {
        Self {
            edit: if before.is_some() { Edit::Updated } else { Edit::Added },
            cluster: cluster.clone(),
            subject: Subject::Node { before: before.map(Box::new), after: after.clone() },
        }
    }

    /// Of the node, or with none, of the cluster.
    pub fn removal(cluster: &ClusterName, node: Option<NodeName>) -> Self {
        let subject = node.map_or(Subject::Cluster(Vec::new()), Subject::RemovedNode);
        Self { edit: Edit::Removed, cluster: cluster.clone(), subject }
    }

    pub fn node(&self) -> Option<&NodeName> {
        match &self.subject {
            Subject::Cluster(_) => None,
            Subject::Node { after, .. } => Some(&after.name),
            Subject::RemovedNode(name) => Some(name),
        }
    }

    /// Those that change. Of a new entry, those that have no default or differ from it.
    pub fn fields(&self) -> Vec<Field> {
        match &self.subject {
            Subject::Cluster(fields) => fields.clone(),
            Subject::RemovedNode(_) => Vec::new(),
            Subject::Node { before: None, after } => {
                let fields = changed(Vec::new(), node_settings(after));
                fields.filter(|field| field.name != "joined" || !after.joined).collect()
            }
            Subject::Node { before: Some(before), after } => {
                let mut from = before.spec.as_ref().map(node_settings).unwrap_or_default();
                from.push((SOURCE, source(before.discovered, before.self_registered)));
                let mut to = node_settings(after);
                to.push((SOURCE, source(false, false)));
                changed(from, to).collect()
            }
        }
    }
}

fn changed(before: Settings, after: Settings) -> impl Iterator<Item = Field> {
    let mut before = BTreeMap::from_iter(before);
    after.into_iter().filter_map(move |(name, to)| {
        let from = before.remove(name).unwrap_or_default();
        (from != to).then_some(Field { name, from, to })
    })
}

fn cluster_settings(cluster: &Cluster) -> Settings {
    let secret = cluster.kubeconfig_secret.as_ref().map(ToString::to_string);
    let namespaces: Vec<_> = cluster.tls_secrets.iter().map(|name| name.as_str()).collect();
    let csr = if cluster.csr_approval { "approve".into() } else { cluster.csr_enabled.to_string() };
    vec![
        ("kubeconfigSecret", secret.unwrap_or_default()),
        ("renewal", cluster.maintenance.mode().to_string()),
        ("windows", cluster.windows.to_string()),
        ("csr", csr),
        ("certificates", cluster.objects_enabled.to_string()),
        ("tlsSecrets", namespaces.join(",")),
        ("labels", cluster.labels.to_string()),
        (SOURCE, source(cluster.discovered, false)),
    ]
}

fn node_settings(node: &NodeSpec) -> Settings {
    vec![
        ("address", node.address.to_string()),
        ("role", node.role.to_string()),
        ("joined", node.joined.to_string()),
    ]
}

fn source(discovered: bool, self_registered: bool) -> String {
    match (discovered, self_registered) {
        (true, _) => "discovered",
        (_, true) => "enrolled",
        _ => "operator",
    }
    .into()
}
