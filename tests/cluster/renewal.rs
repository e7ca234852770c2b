//! Renewal and rescue, by a controller outside the cluster and the systemd agents inside it.

use notafter_testbed::{
    controller::{Bed, Controller},
    read, wait_eq, wait_until,
};
use serde_json::Value;

use crate::{
    manual::Shell,
    nodes::{Cluster, Node, eventually},
    repairs, traffic,
};

const PKI: &str = "/etc/kubernetes/pki";
const STATIC_PODS: &str = "etcd kube-apiserver kube-controller kube-scheduler kube-vip";

pub struct Management {
    pub controller: Controller,
    _bed: Bed,
}

impl Management {
    /// A controller inside the cluster would go down with it.
    pub fn take_over(cluster: &Cluster, shell: &Shell) -> Self {
        shell.run("helm uninstall notafter -n notafter").ok();
        let bed = Bed::new();
        let dir = &shell.dir;
        let settings = format!(
            "tls.dir={dir}/pki/controller tenants.kubeconfigDir={dir} tenants.discovery.nodes=true"
        );
        let operator = format!("{dir}/pki/operator");
        let controller = Controller::launch(&mut bed.command(&settings), &operator).ready();
        controller.cli("cluster add prod").ok();
        let management = Self { controller, _bed: bed };
        management.wait_until_healthy(cluster);
        management
    }

    pub fn wait_until_healthy(&self, cluster: &Cluster) {
        for node in &cluster.nodes {
            eventually(|| self.controller.cli(&format!("inspect prod/{}", node.name)));
        }
        eventually(|| self.controller.cli("inspect prod"));
        eventually(|| self.controller.cli("status"));
    }
}

pub fn renew(cluster: &Cluster, management: &Management) {
    let control_planes = cluster.control_planes();
    let lasting = format!("{PKI}/front-proxy-client.crt");
    cluster.first().reissue("front-proxy-client", "80000h");
    let lasting_before = cluster.first().fingerprint(&lasting);
    let before: Vec<_> = control_planes.iter().map(|node| in_use(node)).collect();
    let processes_before: Vec<_> = control_planes.iter().map(|node| processes(node)).collect();

    // Nothing is near its end, so only the restarts that these leave pending make the nodes due.
    for node in &control_planes {
        node.shell("kubeadm certs renew scheduler.conf").ok();
    }
    let renewed = traffic::unharmed(cluster, || management.controller.cli("renew prod"));
    renewed.exits(0).says("succeeded: renewed");

    assert_eq!(cluster.first().fingerprint(&lasting), lasting_before);
    for (index, node) in control_planes.iter().enumerate() {
        let on_disk = on_disk(node);
        wait_eq(|| in_use(node), on_disk.clone());
        assert!(on_disk.iter().all(|new| !before[index].contains(new)), "{}", node.name);
        assert!(processes(node).iter().all(|new| !processes_before[index].contains(new)));
        let keys = node.shell("find /var/lib/notafter -name '*.key'").ok();
        assert!(keys.contains("apiserver.key") && !keys.contains("ca.key"), "{keys}");
    }
    management.wait_until_healthy(cluster);
    let resident = "grep VmRSS /proc/$(systemctl show -P MainPID notafter-agent)/status";
    print!("the agent, after renewing: {}", cluster.first().shell(resident).ok());
}

/// The kubelets of `lost` have expired too.
pub fn rescue(cluster: &Cluster, management: &Management, lost: &[&Node]) {
    let control_planes = cluster.control_planes();
    cluster.kubectl("create configmap precious").ok();
    control_planes.iter().for_each(|node| node.reissue("all", "1s"));
    lost.iter().for_each(|node| repairs::kubelet::expire(cluster, node));
    cluster.nodes.iter().for_each(Node::halt);
    cluster.nodes.iter().for_each(Node::boot);
    for node in lost {
        eventually(|| node.shell("systemctl is-active notafter-agent"));
    }
    for node in control_planes.iter().filter(|node| lost.iter().all(|lost| lost.name != node.name))
    {
        // The API server says so of a lone etcd, and etcd of its peers.
        let refusal = "grep -rqs 'certificate has expired' /var/log/pods";
        eventually(|| node.shell(&format!("systemctl is-active notafter-agent && {refusal}")));
    }
    assert_ne!(cluster.kubectl("get configmap precious").code, 0);
    wait_until("status to see it", || {
        management.controller.cli("inspect prod");
        management.controller.cli("status").stdout.contains("--rescue")
    });

    management.controller.cli("renew prod --rescue").exits(0).says("succeeded: renewed");

    cluster.get("configmap precious");
    for node in &control_planes {
        wait_eq(|| in_use(node), on_disk(node));
    }
    // A pod that is made again shows the scheduler, the controllers and a kubelet all at work.
    eventually(|| cluster.kubectl("-n kube-system rollout restart deployment coredns"));
    eventually(|| {
        cluster.kubectl("-n kube-system rollout status deployment coredns --timeout 15s")
    });
    eventually(|| cluster.kubectl("wait --for condition=Ready --timeout 15s nodes --all"));
    management.wait_until_healthy(cluster);
}

/// The fingerprints of the files, in the order of [`in_use`].
fn on_disk(node: &Node) -> [String; 6] {
    let files = [
        "pki/apiserver.crt",
        "pki/etcd/server.crt",
        "pki/etcd/peer.crt",
        "controller-manager.conf",
        "scheduler.conf",
        "admin.conf",
    ];
    files.map(|file| node.fingerprint(&format!("/etc/kubernetes/{file}")))
}

/// What the servers serve, what the two clients last presented, and what kube-vip loaded.
fn in_use(node: &Node) -> [String; 6] {
    [
        node.served_fingerprint(6443),
        node.served_fingerprint(2379),
        node.served_fingerprint(2380),
        last_presented(node, "system:kube-controller-manager"),
        last_presented(node, "system:kube-scheduler"),
        node.fingerprint(&format!("/shared/kube-vip-{}.conf", node.name)),
    ]
}

/// Each of them talks to its own node's API server, whose audit log names the certificate.
fn last_presented(node: &Node, user: &str) -> String {
    let log = read(node.at("/var/log/audit/audit.log"));
    let mut events = log.lines().rev().filter_map(|line| line.parse::<Value>().ok());
    let event = events.find(|event| event["user"]["username"] == user).unwrap_or_default();
    let id = &event["user"]["extra"]["authentication.kubernetes.io/credential-id"][0];
    id.as_str().unwrap_or_default().trim_start_matches("X509SHA256=").to_owned()
}

/// The process id of each static pod.
fn processes(node: &Node) -> Vec<String> {
    let listed = node.shell(&format!("for name in {STATIC_PODS}; do pgrep -ox $name; done")).ok();
    listed.lines().map(str::to_owned).collect()
}
