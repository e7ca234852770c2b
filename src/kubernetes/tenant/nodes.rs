//! Registers each of a tenant's Nodes, within limits, since the tenant controls them.

use std::{net::IpAddr, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Event},
};
use notafter_actors::{
    fact::Fact,
    ports::{ClusterJob, JobError},
    registry::Registry,
    workqueue::Queue,
};
use notafter_model::{
    credentials::Role,
    fleet::{
        self, Cluster, Lease, LeftOut,
        discovery::NodeView,
        names::{Address, NodeName},
    },
    time::MINUTE,
};
use tokio::time::{Instant, sleep};

use super::{Found, Tenants, settle::Settle};
use crate::{
    config::NodeDiscovery as Rules,
    kubernetes::management::{self, Purpose},
};

/// How many Nodes past `maxNodes` are remembered, so that they can take a place that comes free.
const SPARE_NODES: usize = 20_000;
const RESYNC: Duration = MINUTE.saturating_mul(5);
/// How often the kubeconfig is read again, and how soon after a failure.
const KUBECONFIG_CHECK: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(5);

/// What the cluster autoscaler and Karpenter put on a Node whose machine they are about to delete.
const LEAVING_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];

/// A Node can outlast its machine by many minutes. One whose drain is blocked is still Ready.
fn is_leaving(node: &Node) -> bool {
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let is_doomed = node.metadata.deletion_timestamp.is_some()
        || taints.any(|taint| LEAVING_TAINTS.contains(&taint.key.as_str()));
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    is_doomed
        && !conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub(super) fn role_of(node: &impl ResourceExt) -> Role {
    let has_role = |role| node.labels().contains_key(&format!("node-role.kubernetes.io/{role}"));
    if has_role("control-plane") || has_role("master") {
        Role::ControlPlane
    } else if has_role("etcd") {
        Role::Etcd
    } else {
        Role::Worker
    }
}

pub struct Discovery {
    tenants: Arc<Tenants>,
    /// `None` while node discovery is off.
    rules: Option<Rules>,
    queue: Queue,
}

impl Rules {
    fn allows(&self, ip: IpAddr) -> bool {
        let is_link_local = match ip {
            IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        match self.allowed_networks.as_slice() {
            // Connecting to the unspecified address reaches loopback.
            [] => !(ip.is_loopback() || ip.is_unspecified() || ip.is_multicast() || is_link_local),
            networks => networks.iter().any(|network| network.contains(&ip)),
        }
    }

    fn judge(&self, node: &Node) -> (Role, Result<Address, LeftOut>) {
        let role = role_of(node);
        let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
        let internal = addresses
            .filter(|address| address.type_ == "InternalIP")
            .filter_map(|internal| internal.address.parse::<IpAddr>().ok());
        let mut internal = internal.map(|ip| ip.to_canonical()).peekable();
        let why_not =
            if internal.peek().is_some() { LeftOut::AddressNotAllowed } else { LeftOut::NoAddress };
        (
            role,
            internal
                .find(|ip| self.allows(*ip))
                .map(|ip| Address::from_ip(ip, self.agent_port))
                .ok_or(why_not),
        )
    }

    /// Says whether the view changed.
    fn add(&self, view: &mut NodeView, node: &Node) -> bool {
        let Ok(name) = node.name_any().parse::<NodeName>() else { return false };
        let verdict = self.judge(node);
        if verdict.0 == Role::Worker && is_leaving(node) {
            return view.nodes.remove(&name).is_some();
        }
        if view.nodes.len() >= self.max_nodes + SPARE_NODES && !view.nodes.contains_key(&name) {
            view.overflow += 1;
            return true;
        }
        view.nodes.insert(name, verdict.clone()) != Some(verdict)
    }
}

impl Discovery {
    pub fn new(tenants: Arc<Tenants>, rules: Option<Rules>) -> Self {
        Self { tenants, rules, queue: Queue::new("node_discovery") }
    }

    /// Ends with why it can't go on, or with nothing when it must start afresh. `listed_at` is set
    /// once a list has been read to its end.
    async fn follow(
        &self,
        rules: &Rules,
        cluster: &Cluster,
        found: &Found,
        listed_at: &mut Option<Instant>,
    ) -> Result<(), String> {
        let connection =
            self.tenants.admit(cluster, found, None).await.map_err(|why| why.to_string())?;
        let mut events = management::watch(
            Purpose::NodeDiscovery,
            Api::<Node>::all(connection.client),
            watcher::Config::default(),
        );
        let (mut view, mut listed) = (NodeView::default(), false);
        let mut settle = Settle::new(self.queue.clone(), RESYNC);
        loop {
            tokio::select! {
                Some(event) = events.next() => {
                    let changed = match event? {
                        Event::Init => { (view, listed) = (NodeView::default(), false); false }
                        Event::InitDone => { (listed, *listed_at) = (true, Some(Instant::now())); true }
                        Event::InitApply(node) | Event::Apply(node) => rules.add(&mut view, &node),
                        Event::Delete(node) => node.name_any().parse().is_ok_and(|name| view.nodes.remove(&name).is_some()),
                    };
                    if changed && listed {
                        settle.changed();
                    }
                }
                _working = settle.due(), if listed => {
                    let found = Fact::NodesFound { lease: cluster.lease, view: view.clone(), max_nodes: rules.max_nodes };
                    if let Err(error) = self.tenants.recorder.record(found).await {
                        tracing::warn!(cluster = %cluster.name, %error, "cannot store the discovered nodes");
                        settle.retry();
                    } else if view.overflow > 0 {
                        // Only a new list can tell what became of the Nodes that we forgot.
                        sleep(RESYNC).await;
                        return Ok(());
                    }
                }
            }
        }
    }

    async fn kubeconfig_changed(&self, lease: Lease, registry: &Registry, found: &Found) {
        while let Some(cluster) = sleep_then(KUBECONFIG_CHECK, || registry.cluster(lease)).await {
            if self.tenants.find(&cluster).await.is_ok_and(|now| now != *found) {
                return;
            }
        }
    }

    async fn store(&self, cluster: &Cluster, discovery: fleet::Discovery) {
        if cluster.discovery != discovery {
            let went =
                || Fact::NodeDiscoveryWent { lease: cluster.lease, discovery: discovery.clone() };
            while self.tenants.recorder.record(went()).await.is_err() {
                sleep(RETRY).await;
            }
        }
    }
}

async fn sleep_then<T>(delay: Duration, then: impl FnOnce() -> T) -> T {
    sleep(delay).await;
    then()
}

#[async_trait]
impl ClusterJob for Discovery {
    fn is_needed(&self, cluster: &Cluster) -> bool {
        self.rules.is_some() || cluster.discovery != fleet::Discovery::default()
    }

    async fn run(&self, lease: Lease, registry: Arc<Registry>) -> Result<(), JobError> {
        let mut failures = 0;
        while let Some(cluster) = registry.cluster(lease) {
            let Some(rules) = &self.rules else {
                // What it last reported is no longer true. Its nodes stay.
                self.store(&cluster, fleet::Discovery::default()).await;
                break;
            };
            let mut listed_at = None;
            let attempt = async {
                let found = self.tenants.find(&cluster).await.map_err(|why| why.to_string())?;
                tokio::select! {
                    ended = self.follow(rules, &cluster, &found, &mut listed_at) => ended,
                    () = self.kubeconfig_changed(lease, &registry, &found) => Ok(()),
                }
            };
            if let Err(why) = Box::pin(attempt).await {
                failures = if listed_at.is_some_and(|at| at.elapsed() > MINUTE) {
                    0
                } else {
                    failures + 1
                };
                // A watch that has worked for a while is often just cut off by a load balancer.
                if let Some(cluster) = registry.cluster(lease).filter(|_| failures > 0) {
                    self.store(
                        &cluster,
                        fleet::Discovery { error: Some(why), ..cluster.discovery.clone() },
                    )
                    .await;
                }
                sleep(KUBECONFIG_CHECK.min(RETRY * failures / 2)).await;
            }
        }
        std::future::pending().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(networks: &[&str], ips: &[&str]) -> Result<String, LeftOut> {
        let rules = Rules {
            agent_port: 1,
            max_nodes: 1,
            allowed_networks: networks.iter().map(|network| network.parse().unwrap()).collect(),
        };
        let addresses: Vec<_> =
            ips.iter().map(|ip| serde_json::json!({"type": "InternalIP", "address": ip})).collect();
        let node = serde_json::from_value(serde_json::json!({"status": {"addresses": addresses}}))
            .unwrap();
        rules.judge(&node).1.map(|address| address.to_string())
    }

    #[test]
    fn a_tenant_cannot_point_us_at_ourselves_or_a_link_local_service() {
        for ip in [
            "127.0.0.1",
            "::1",
            "0.0.0.0",
            "::",
            "169.254.0.1",
            "fe80::1",
            "224.0.0.1",
            "::ffff:127.0.0.1",
        ] {
            assert_eq!(address(&[], &[ip]), Err(LeftOut::AddressNotAllowed), "{ip}");
        }
        assert_eq!(address(&[], &["not-an-ip"]), Err(LeftOut::NoAddress));
        assert_eq!(address(&["fd00::/8"], &["10.0.0.1", "fd00::1"]), Ok("[fd00::1]:1".into()));
        assert_eq!(address(&["127.0.0.0/8"], &["127.0.0.2"]), Ok("127.0.0.2:1".into()));
    }
}
