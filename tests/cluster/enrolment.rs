//! Each way to enrol that the manual teaches, under real kubelets and systemd.
//!
//! The cluster goes by `edge` here, so that `prod` is still new for the scenarios that follow.

use notafter_testbed::{wait_until, write};

use crate::{
    install::{self, copy_release_files},
    manual::{Shell, blocks},
    nodes::{Cluster, Node, eventually},
};

const DIALS_OUT: &str = "dials-out.invalid:1";
const KEY: &str = "/var/lib/notafter/agent/current/tls.key";

pub struct Edge<'a> {
    cluster: &'a Cluster,
    shell: &'a Shell,
    /// The test cluster has no load balancer, so its nodes call the Service's own address.
    controller_host: String,
}

impl<'a> Edge<'a> {
    pub fn enrol_with_a_token(cluster: &'a Cluster, shell: &'a Shell) -> Self {
        let agents = blocks("install.md", "The agents");
        shell.run(&as_edge(&blocks("install.md", "A cluster")[0])).ok();
        shell.run(&as_edge(&agents[0])).ok();
        let service = cluster.get("service -n notafter notafter-join");
        let controller_host = service["spec"]["clusterIP"].as_str().unwrap().to_owned();
        let edge = Self { cluster, shell, controller_host };

        shell.run(&edge.with_our_names(&agents[1])).ok();
        edge.wait_for_addresses(listening_address);
        edge
    }

    pub fn switch_to_relays(&self) {
        let keys = self.keys();
        let upgrade = "helm upgrade notafter chart/agent -n kube-system --wait --reuse-values";
        self.shell.run(&format!("{upgrade} --set join.reach=relay")).ok();
        self.wait_for_addresses(|node| {
            if node.is_control_plane() { DIALS_OUT.to_owned() } else { listening_address(node) }
        });
        assert_eq!(self.keys(), keys);
        // A relay that is rebuilt needs a token, so the next scenario starts from agents that listen.
        self.shell.run(&format!("{upgrade} --set join.reach=listen")).ok();
        self.wait_for_addresses(listening_address);
    }

    pub fn rebuild_with_no_secret(&self) {
        let old_keys = self.keys();
        self.shell.run("helm uninstall notafter -n kube-system --wait --cascade foreground").ok();
        self.shell.run("kubectl -n kube-system delete secret notafter-join-token").ok();
        self.forget_identities();

        let template = &blocks("enrolment.md", "With no secret")[0];
        self.shell.run(&self.with_our_names(template)).ok();
        self.shell.run("kubectl apply -f agent.yaml").ok();
        for node in &self.cluster.nodes {
            eventually(|| node.shell(&format!("test -e {KEY}")));
        }
        self.wait_for_addresses(listening_address);
        assert!(self.keys().iter().all(|key| !old_keys.contains(key)));
    }

    pub fn hand_over_to_the_unit(&self) {
        let (node, keys) = (self.cluster.first(), self.keys());
        let pods = install::agent_containers(self.cluster).len();
        let block = self.with_our_names(&blocks("install.md", "The systemd agent")[0]);
        let (at_the_desk, on_the_node) = block.split_once("\n\n").unwrap();
        self.shell.run(at_the_desk).ok();
        write(node.at("/root/token"), self.shell.run("cat token").ok());
        copy_release_files(node);
        node.shell(on_the_node).ok();

        wait_until("the pod to leave", || install::agent_containers(self.cluster).len() < pods);
        self.wait_for_addresses(listening_address);
        assert_eq!(self.keys(), keys);
    }

    pub fn remove(self) {
        let node = self.cluster.first();
        self.shell.run("kubectl delete -f agent.yaml --cascade=foreground").ok();
        node.shell("systemctl disable --now notafter-agent && rm -r /etc/notafter").ok();
        self.shell.run(&format!("kubectl label node {} notafter.io/agent-", node.name)).ok();
        self.shell.run("notafter cluster remove edge").ok();
        self.forget_identities();
    }

    fn with_our_names(&self, block: &str) -> String {
        as_edge(block).replace("notafter.example.com", &self.controller_host)
    }

    /// Until every node has been inspected at its address, and nothing needs attention.
    fn wait_for_addresses(&self, address_of: impl Fn(&Node) -> String) {
        for node in &self.cluster.nodes {
            let (name, address) = (&node.name, address_of(node));
            let is_there = format!("notafter node show edge/{name} -o json | grep -F '{address}'");
            eventually(|| self.shell.run(&format!("{is_there} && notafter inspect edge/{name}")));
        }
        eventually(|| self.shell.run("notafter inspect edge && notafter status"));
    }

    /// The digest of each node's.
    fn keys(&self) -> Vec<String> {
        let digest = |node: &Node| node.shell(&format!("sha256sum {KEY}")).ok();
        self.cluster.nodes.iter().map(digest).collect()
    }

    fn forget_identities(&self) {
        for node in &self.cluster.nodes {
            node.shell("rm -r /var/lib/notafter").ok();
        }
    }
}

fn as_edge(block: &str) -> String {
    block.replace(" prod", " edge").replace("/prod", "/edge")
}

fn listening_address(node: &Node) -> String {
    format!("{}:15005", node.address)
}
