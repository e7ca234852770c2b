//! Whose each name and address in a cluster is. A kubelet can put anything in its own Node's
//! addresses, so being listed there is needed, and is never enough.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use ipnet::IpNet;

use super::{
    name::Name,
    request::Claim,
    review::{Hold, Reason},
};
use crate::{
    credentials::Role,
    enrolment::Standing,
    fleet::{Node, names::NodeName},
};

/// From lists that were each read to their end.
#[derive(Debug, Clone, Default)]
pub struct Surroundings {
    pub nodes: Vec<ListedNode>,
    pub services: Vec<Service>,
    pub service_ranges: Vec<IpNet>,
    /// The addresses behind the Service `kubernetes`.
    pub api_endpoints: Vec<String>,
    /// The kubeconfig's server, and the names in the certificate that it served.
    pub api_names: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct ListedNode {
    pub name: String,
    pub addresses: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub cluster_addresses: Vec<String>,
    /// Its external addresses, and its load balancer's.
    pub outer_addresses: Vec<String>,
}

enum Holder<'a> {
    /// Among its Node's addresses.
    Listed(&'a str),
    /// As its name, or as the address at which it is registered.
    Node(&'a str),
    ApiEndpoint,
    ApiServer,
    Service(&'a Service),
    /// As the name that it has inside its namespace.
    ServiceShortName(&'a Service),
    ServiceFromOutside {
        service: &'a Service,
        is_on_nodes: bool,
    },
}

pub struct Holders<'a> {
    registered: HashMap<&'a NodeName, &'a Node>,
    present: HashSet<&'a str>,
    by_name: HashMap<Name, Vec<Holder<'a>>>,
    service_ranges: &'a [IpNet],
    api_endpoints: HashSet<Name>,
    control_plane_nodes: usize,
}

impl<'a> Holders<'a> {
    /// `registered` are the cluster's joined nodes.
    pub fn new(surroundings: &'a Surroundings, registered: &'a [Arc<Node>]) -> Self {
        let mut holders = Self {
            registered: registered.iter().map(|node| (&node.name, &**node)).collect(),
            present: surroundings.nodes.iter().map(|node| node.name.as_str()).collect(),
            by_name: HashMap::new(),
            service_ranges: &surroundings.service_ranges,
            api_endpoints: surroundings.api_endpoints.iter().map(|each| Name::held(each)).collect(),
            control_plane_nodes: registered
                .iter()
                .filter(|node| node.role == Role::ControlPlane)
                .count(),
        };
        for node in &surroundings.nodes {
            holders.add(&node.name, Holder::Node(&node.name));
            node.addresses.iter().for_each(|each| holders.add(each, Holder::Listed(&node.name)));
        }
        for node in registered {
            holders.add(node.name.as_str(), Holder::Node(node.name.as_str()));
            if let Some(host) = operators_address(node) {
                holders.add(host, Holder::Node(node.name.as_str()));
            }
        }
        surroundings.api_endpoints.iter().for_each(|each| holders.add(each, Holder::ApiEndpoint));
        surroundings.api_names.iter().for_each(|each| holders.add(each, Holder::ApiServer));
        surroundings.services.iter().for_each(|service| holders.add_service(service));
        holders
    }

    fn add(&mut self, text: &str, holder: Holder<'a>) {
        self.by_name.entry(Name::held(text)).or_default().push(holder);
    }

    fn add_service(&mut self, service: &'a Service) {
        self.add(&service.name, Holder::ServiceShortName(service));
        self.add(&format!("{}.{}", service.name, service.namespace), Holder::Service(service));
        service.cluster_addresses.iter().for_each(|each| self.add(each, Holder::Service(service)));
        let is_on_nodes = self.is_on_several_nodes(service);
        for address in &service.outer_addresses {
            self.add(address, Holder::ServiceFromOutside { service, is_on_nodes });
        }
    }

    /// Some load balancers, such as k3s's, give the nodes' own addresses as a Service's: one of each
    /// family for a node. A kubelet that claims a real balancer's can't supply the second Node.
    fn is_on_several_nodes(&self, service: &Service) -> bool {
        let addresses: HashSet<_> =
            service.outer_addresses.iter().map(|address| Name::held(address)).collect();
        let (mut nodes, mut places) = (HashSet::new(), HashSet::new());
        for address in &addresses {
            let listed_by = self.of(address).iter().find_map(|holder| match holder {
                Holder::Listed(node) => Some(*node),
                _ => None,
            });
            let Some(node) = listed_by else { return false };
            nodes.insert(node);
            places.insert((node, matches!(address, Name::Ip(address) if address.is_ipv6())));
        }
        nodes.len() > 1 && places.len() == addresses.len()
    }

    fn of(&self, name: &Name) -> &[Holder<'a>] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn judge(&self, claim: &Claim) -> Result<(), Hold> {
        let is_trusted = |node: &&&Node| {
            node.undecodable.is_none() && !matches!(node.standing, Standing::Revoked { .. })
        };
        let node = self.registered.get(&claim.node).filter(is_trusted);
        let node = node.ok_or_else(|| Reason::NodeNotRegistered.about(&claim.node))?;
        if !self.present.contains(node.name.as_str()) {
            return Err(Reason::NodeAbsent.about(&node.name));
        }
        claim.names.iter().try_for_each(|name| self.judge_name(name, node))
    }

    /// Among several servers, a lone endpoint is an address that they share, and a node that lists
    /// two has another's.
    fn has_own_endpoint(&self, own: &str) -> bool {
        let lists = |endpoint: &&Name| {
            self.of(endpoint)
                .iter()
                .any(|holder| matches!(holder, Holder::Listed(node) if *node == own))
        };
        self.control_plane_nodes == 1
            || (self.api_endpoints.len() > 1
                && self.api_endpoints.iter().filter(lists).count() == 1)
    }

    /// A headless Service has a name for each of its pods, one label below its own.
    fn service_above(&self, name: &Name) -> Option<&'a Service> {
        let text = name.to_string();
        let (_, above) = text.split_once('.')?;
        self.of(&Name::held(above)).iter().find_map(|holder| match holder {
            Holder::Service(service) | Holder::ServiceShortName(service) => Some(*service),
            _ => None,
        })
    }

    fn judge_name(&self, name: &Name, node: &Node) -> Result<(), Hold> {
        let (holders, own) = (self.of(name), node.name.as_str());
        let has = |wanted: &dyn Fn(&Holder) -> bool| holders.iter().any(wanted);
        let is_control_plane = node.role == Role::ControlPlane;
        // On the word of someone other than its kubelet.
        let is_surely_its_own = has(&|holder| matches!(holder, Holder::Node(node) if *node == own))
            || (is_control_plane
                && self.api_endpoints.contains(name)
                && self.has_own_endpoint(own));

        let held_by = |service: &Service| {
            Reason::HeldByService
                .about(format!("{name} is {}/{}'s", service.namespace, service.name))
        };
        for holder in holders {
            return Err(match holder {
                Holder::Listed(other) | Holder::Node(other) if *other != own => {
                    Reason::HeldByNode.about(format!("{name} is also {other}'s"))
                }
                Holder::ApiEndpoint | Holder::ApiServer
                    if !(is_control_plane && is_surely_its_own) =>
                {
                    Reason::HeldByApiServer.about(name)
                }
                Holder::Service(service) => held_by(service),
                Holder::ServiceShortName(service)
                | Holder::ServiceFromOutside { service, is_on_nodes: false }
                    if !is_surely_its_own =>
                {
                    held_by(service)
                }
                _ => continue,
            });
        }
        if let Some(service) = self.service_above(name).filter(|_| !is_surely_its_own) {
            return Err(held_by(service));
        }
        if let Name::Ip(address) = name
            && let Some(range) = self.service_ranges.iter().find(|range| range.contains(address))
        {
            return Err(Reason::HeldByService.about(format!("{name} is in their range {range}")));
        }
        let is_listed = has(&|holder| matches!(holder, Holder::Listed(node) if *node == own));
        if !is_listed && *name != Name::held(own) {
            return Err(Reason::NotTheNodes.about(name));
        }
        Ok(())
    }
}

/// Discovery and enrolment take a node's address from the node itself.
fn operators_address(node: &Node) -> Option<&str> {
    let (host, _port) = node.address.as_str().rsplit_once(':')?;
    (!node.discovered && node.standing == Standing::HandIssued).then_some(host)
}
