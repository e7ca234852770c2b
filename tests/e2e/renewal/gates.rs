//! What stops a renewal before it touches a node, and what must not.

use notafter_testbed::{
    controller::Bed,
    kubelet::{self, Kubelet, Ports},
    kubernetes::Kubernetes,
    read,
    tree::{TEN_DAYS, Tree},
    wait_until, write,
};
use serde_json::json;

use super::agent;

const NODES: &str = "/api/v1/nodes";

#[test]
fn the_gate_takes_a_tcp_probe_and_wants_ready_nodes_their_mirror_pods_and_a_member_each() {
    let (bed, tree, tenant) = (Bed::new(), Tree::new(TEN_DAYS), Kubernetes::start());
    kubelet::write_manifests(&tree, &[Ports::free()], 0, &["etcd"]);
    let manifest = kubelet::manifest(&tree.root(), "etcd");
    let is_for_http = |line: &&str| line.contains("path: /health") || line.contains("scheme: HTTP");
    let text = read(&manifest).replace("httpGet:", "tcpSocket:");
    write(
        &manifest,
        text.split_inclusive('\n').filter(|line| !is_for_http(line)).collect::<String>(),
    );
    let kubelet = Kubelet::start(&tree);

    let add_node = |name: &str, ready: &str| {
        let labels = json!({"node-role.kubernetes.io/control-plane": ""});
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        tenant
            .create(NODES, json!({"metadata": {"name": name, "labels": labels}, "status": status}));
    };
    add_node("cp-1", "True");
    add_node("gone", "Unknown");
    write(bed.at("tenants/prod.conf"), tenant.least_kubeconfig());
    let agent = agent(&bed, &tree, "$kubeadm");
    let controller = bed.controller(&format!("tenants.kubeconfigDir={}", bed.at("tenants")));
    controller.add("prod/cp-1", &agent.address);

    let refused = controller.cli("renew prod").exits(1).says("gate_failed");
    refused
        .says("the Node gone is not Ready")
        .says("etcd's members number 1, the control-plane Nodes 2")
        .says("the mirror pod etcd-cp-1 is absent");
    assert_eq!(kubelet.starts(), ["etcd"]);

    // As with the role that 0.1.0 asked for, which may not see pods.
    tenant.delete(&format!("{NODES}/gone"));
    tenant.delete("/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/roles/notafter");
    controller.cli("renew prod").exits(0).says("succeeded: renewed");
    wait_until("a warning", || controller.process.log().contains("without mirror pods"));
    assert_eq!(kubelet.starts(), ["etcd"; 2]);
}

#[test]
fn two_nodes_are_rescued() {
    let (bed, trees) = (Bed::new(), [(); 2].map(|()| Tree::new(TEN_DAYS)));
    let agents = trees.each_ref().map(|tree| agent(&bed, tree, "$kubeadm"));
    let controller = bed.controller("");
    for (index, agent) in agents.iter().enumerate() {
        controller.add(&format!("prod/cp-{index}"), &agent.address);
    }
    controller.cli("renew prod").exits(2).says("two_control_plane_nodes");
    controller.cli("renew prod --rescue").exits(0).says("succeeded: renewed");
}
