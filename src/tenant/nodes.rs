//! Registers each of a tenant's Nodes, within limits, since the tenant controls them.

use std::{net::IpAddr, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::StreamExt;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Event},
};
use notafter_actors::{
    catalog::Role,
    model::{self, Cluster, Lease, LeftOut},
    names::{Address, NodeName},
    ports::{ClusterJob, JobError},
    registry::Registry,
    time::MINUTE,
    workqueue::Queue,
};
use tokio::time::{Instant, sleep, timeout};

use super::{Found, Tenants, settle::Settle};
use crate::{
    config,
    management::{self, Purpose},
    store::discovery::NodeView,
};

/// How many Nodes past `maxNodes` are remembered, so that they can take a place that comes free.
const SPARE_NODES: usize = 20_000;
const RESYNC: Duration = MINUTE.saturating_mul(5);
/// How often the kubeconfig is read again, and how soon after a failure.
const KUBECONFIG_CHECK: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(5);

pub struct Discovery {
    tenants: Arc<Tenants>,
    enabled: bool,
    rules: Rules,
    queue: Queue,
}

struct Rules {
    port: u16,
    max_nodes: usize,
    networks: Vec<IpNet>,
}

impl Rules {
    fn allows(&self, ip: IpAddr) -> bool {
        let is_link_local = match ip {
            IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        match self.networks.as_slice() {
            // Connecting to the unspecified address reaches loopback.
            [] => !(ip.is_loopback() || ip.is_unspecified() || ip.is_multicast() || is_link_local),
            networks => networks.iter().any(|network| network.contains(&ip)),
        }
    }

    fn judge(&self, node: &Node) -> (Role, Result<Address, LeftOut>) {
        let has_role =
            |role| node.labels().contains_key(&format!("node-role.kubernetes.io/{role}"));
        let role = if has_role("control-plane") || has_role("master") {
            Role::ControlPlane
        } else {
            Role::Worker
        };
        let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
        let internal = addresses
            .filter(|it| it.type_ == "InternalIP")
            .filter_map(|it| it.address.parse::<IpAddr>().ok());
        let mut internal = internal.map(|ip| ip.to_canonical()).peekable();
        let why_not =
            if internal.peek().is_some() { LeftOut::AddressNotAllowed } else { LeftOut::NoAddress };
        (
            role,
            internal
                .find(|ip| self.allows(*ip))
                .map(|ip| Address::from_ip(ip, self.port))
                .ok_or(why_not),
        )
    }

    /// Says whether the view changed.
    fn add(&self, view: &mut NodeView, node: &Node) -> bool {
        let Ok(name) = node.name_any().parse::<NodeName>() else { return false };
        if view.nodes.len() >= self.max_nodes + SPARE_NODES && !view.nodes.contains_key(&name) {
            view.overflow += 1;
            return true;
        }
        let verdict = self.judge(node);
        view.nodes.insert(name, verdict.clone()) != Some(verdict)
    }
}

impl Discovery {
    pub fn new(tenants: Arc<Tenants>, settings: &config::Discovery) -> Self {
        let rules = Rules {
            port: settings.agent_port.try_into().unwrap_or_default(),
            max_nodes: settings.max_nodes.try_into().unwrap_or_default(),
            networks: settings.allowed_networks.iter().filter_map(|it| it.parse().ok()).collect(),
        };
        Self { tenants, enabled: settings.nodes, rules, queue: Queue::new("node_discovery") }
    }

    /// Ends with why it can't go on, or with nothing when it must start afresh. `listed_at` is set
    /// once a list has been read to its end.
    async fn follow(
        &self,
        cluster: &Cluster,
        found: &Found,
        listed_at: &mut Option<Instant>,
    ) -> Result<(), String> {
        let client =
            self.tenants.admit(cluster, found, None).await.map_err(|why| why.to_string())?;
        let mut events = management::watch(
            Purpose::NodeDiscovery,
            Api::<Node>::all(client),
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
                        Event::InitApply(node) | Event::Apply(node) => self.rules.add(&mut view, &node),
                        Event::Delete(node) => node.name_any().parse().is_ok_and(|name| view.nodes.remove(&name).is_some()),
                    };
                    if changed && listed {
                        settle.changed();
                    }
                }
                _working = settle.due(), if listed => {
                    if let Err(error) = self.tenants.store.sync_nodes(cluster.lease, &view, self.rules.max_nodes).await {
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

    async fn store(&self, cluster: &Cluster, discovery: model::Discovery) {
        if cluster.discovery != discovery {
            let _ =
                timeout(MINUTE, self.tenants.store.set_discovery(cluster.lease, discovery)).await;
        }
    }
}

async fn sleep_then<T>(delay: Duration, then: impl FnOnce() -> T) -> T {
    sleep(delay).await;
    then()
}

#[async_trait]
impl ClusterJob for Discovery {
    async fn run(&self, lease: Lease, registry: Arc<Registry>) -> Result<(), JobError> {
        let mut failures = 0;
        while let Some(cluster) = registry.cluster(lease) {
            if !self.enabled {
                // What it last reported is no longer true. Its nodes stay.
                self.store(&cluster, model::Discovery::default()).await;
                break;
            }
            let mut listed_at = None;
            let attempt = async {
                let found = self.tenants.find(&cluster).await.map_err(|why| why.to_string())?;
                tokio::select! {
                    ended = self.follow(&cluster, &found, &mut listed_at) => ended,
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
                        model::Discovery { error: Some(why), ..cluster.discovery.clone() },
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
            port: 1,
            max_nodes: 1,
            networks: networks.iter().map(|it| it.parse().unwrap()).collect(),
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
