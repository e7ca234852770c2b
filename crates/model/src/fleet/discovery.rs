//! What a tenant's Nodes mean for its registered nodes. What an operator registered is never changed.
//! A node that enrolled becomes discovery's once it is listed, and keeps the address that it gave.

use std::collections::BTreeMap;

use super::{
    Discovery, LeftOut,
    names::{Address, NodeName},
    spec::{NodeSpec, Registered},
};
use crate::credentials::Role;

/// A tenant's Nodes, from a list that was read to its end.
#[derive(Debug, Clone, Default)]
pub struct NodeView {
    pub nodes: BTreeMap<NodeName, (Role, Result<Address, LeftOut>)>,
    /// Nodes that there was no room to remember. With any, the view is not complete.
    pub overflow: u64,
}

#[derive(Debug, Default)]
pub struct Reconciliation {
    /// New or changed.
    pub put: Vec<NodeSpec>,
    pub remove: Vec<NodeName>,
    pub discovery: Discovery,
}

pub fn reconcile(
    view: &NodeView,
    registered: &BTreeMap<NodeName, Registered>,
    max_nodes: usize,
) -> Reconciliation {
    let mut discovery = Discovery::default();
    let mut leave_out =
        |reason, count: u64| *discovery.left_out.entry(reason).or_default() += count;

    let mut wanted = Vec::new();
    for (name, (role, address)) in &view.nodes {
        let known = registered.get(name);
        if known.is_some_and(Registered::is_an_operators) {
            continue;
        }
        let address = match (address, known.and_then(|known| known.spec.as_ref())) {
            (_, Some(spec)) if known.is_some_and(|known| known.enrolled) => &spec.address,
            (Ok(address), _) => address,
            // A Node can be without an address for a moment.
            (Err(LeftOut::NoAddress), Some(known)) => &known.address,
            (Err(reason), _) => {
                leave_out(*reason, 1);
                continue;
            }
        };
        wanted.push(NodeSpec {
            name: name.clone(),
            address: address.clone(),
            role: *role,
            joined: true,
        });
    }

    let is_complete = view.overflow == 0;
    let discovered = || registered.iter().filter(|(_, node)| node.discovered).map(|(name, _)| name);
    // A node that an incomplete view lacks may still be there, so it keeps its place.
    let unseen = discovered().filter(|name| !is_complete && !view.nodes.contains_key(name)).count();
    let places = max_nodes.saturating_sub(unseen);
    // New Nodes must not push out those that are already watched.
    wanted.sort_by_key(|node| (!registered.contains_key(&node.name), node.role));
    let excess = wanted.len().saturating_sub(places) as u64 + view.overflow;
    wanted.truncate(places);
    if excess > 0 {
        leave_out(LeftOut::MaxNodes, excess);
    }

    let kept: std::collections::HashSet<_> = wanted.iter().map(|node| &node.name).collect();
    let remove = discovered().filter(|name| is_complete && !kept.contains(name)).cloned().collect();
    wanted.retain(|node| {
        !registered.get(&node.name).is_some_and(|known| known.discovered && known.matches(node))
    });
    Reconciliation { put: wanted, remove, discovery }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(name: &str) -> NodeSpec {
        NodeSpec {
            name: name.parse().unwrap(),
            address: "10.0.0.1".parse().unwrap(),
            role: Role::Worker,
            joined: true,
        }
    }

    /// The names to put and to remove, and how many were left out. A name that starts with `op` is an
    /// operator's, and one that starts with `self` registered itself.
    fn outcome(listed: &[&str], stored: &[&str], overflow: u64) -> (Vec<String>, Vec<String>, u64) {
        let nodes =
            listed.iter().map(|name| (spec(name).name, (Role::Worker, Ok(spec(name).address))));
        let registered = stored.iter().map(|name| {
            let self_registered = name.starts_with("self");
            let discovered = !self_registered && !name.starts_with("op");
            let known = Registered {
                id: 1,
                spec: Some(spec(name)),
                discovered,
                self_registered,
                enrolled: self_registered,
            };
            (spec(name).name, known)
        });
        let view = NodeView { nodes: nodes.collect(), overflow };
        let Reconciliation { put, remove, discovery } = reconcile(&view, &registered.collect(), 2);
        let put = put.iter().map(|node| node.name.to_string()).collect();
        (put, remove.iter().map(NodeName::to_string).collect(), discovery.left_out.values().sum())
    }

    #[test]
    fn new_nodes_take_only_the_places_that_are_free() {
        assert_eq!(outcome(&["a", "b", "z"], &["z"], 0), (vec!["a".into()], vec![], 1));
    }

    #[test]
    fn a_node_that_registered_itself_is_taken_over_if_it_is_listed_and_left_alone_if_not() {
        assert_eq!(outcome(&["self1"], &["self1", "self2"], 0), (vec!["self1".into()], vec![], 0));
    }

    #[test]
    fn only_a_complete_view_removes_and_never_an_operators_node() {
        assert_eq!(outcome(&[], &["gone", "op"], 0), (vec![], vec!["gone".into()], 0));
        assert_eq!(outcome(&[], &["gone", "op"], 5), (vec![], vec![], 5));
    }
}
