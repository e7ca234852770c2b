//! A fleet that finds itself. One API server is both the management cluster and the tenant.

use notafter_testbed::{
    chart, controller::Bed, each, items, kubernetes::Kubernetes, process::Run,
    simulator::Simulator, wait_eq, wait_until,
};
use serde_json::{Value, json};

fn node(name: &str, role: &str, ip: &str) -> Value {
    json!({
        "metadata": {"name": name, "labels": {format!("node-role.kubernetes.io/{role}"): ""}},
        "status": {"addresses": [{"type": "InternalIP", "address": ip}]},
    })
}

#[test]
fn clusters_and_nodes_are_found_within_limits_and_only_a_whole_view_removes_any() {
    let (mut kubernetes, bed) = (Kubernetes::start(), Bed::new());
    let agents = Simulator::start(&bed, ["team.prod"]);
    let port: u16 = agents.address(0).rsplit_once(':').unwrap().1.parse().unwrap();
    let kubeconfig = kubernetes.least_kubeconfig();
    for namespace in ["team", "elsewhere"] {
        kubernetes.namespace(namespace, json!({}));
        for (name, cluster) in [
            ("prod-kubeconfig", "prod"),
            ("prod-ca", "prod"),
            ("prod-user-kubeconfig", "prod-user"),
        ] {
            let metadata =
                json!({"name": name, "labels": {"cluster.x-k8s.io/cluster-name": cluster}});
            kubernetes.secret(namespace, metadata, "value", &kubeconfig);
        }
    }
    kubernetes.create("/api/v1/nodes", node("cp-1", "master", "127.0.0.1"));
    let discovery = json!({
        "clusters": true, "namespaces": ["team"], "nodes": true, "agentPort": port, "maxNodes": 2,
        "allowedNetworks": ["127.0.0.1/32", "::1/128"],
    });
    let controller = chart::run(&kubernetes, &bed, &json!({"tenants": {"discovery": discovery}}));
    let nodes = || {
        let describe = |node: &Value| {
            ["cluster", "name", "role", "address"].map(|key| node[key].as_str().unwrap()).join(" ")
        };
        items(&controller.json("node list")).iter().map(describe).collect::<Vec<_>>()
    };
    let first = format!("team.prod cp-1 control-plane 127.0.0.1:{port}");
    wait_eq(nodes, [&*first]);
    controller.wait_metric("certificate_inspection_available team.prod cp-1", 1.0);
    controller.wait_metric("serving_csr_count team.prod pending", 0.0);
    assert_eq!(controller.metric("tenant_clusters"), Some(1.0));

    let (second, mine) =
        (format!("team.prod v6 worker [::1]:{port}"), "team.prod mine worker 127.0.0.1:1");
    controller.cli("node add team.prod/mine --address 127.0.0.1:1 --role worker").ok();
    kubernetes.create("/api/v1/nodes", node("v6", "worker", "::1"));
    wait_eq(nodes, [&*first, mine, &*second]);
    for (name, ip) in
        [("mine", "127.0.0.1"), ("one-too-many", "127.0.0.1"), ("outside", "127.0.0.2")]
    {
        kubernetes.create("/api/v1/nodes", node(name, "control-plane", ip));
    }
    controller.wait_metric("discovery_nodes_left_out team.prod address_not_allowed", 1.0);
    controller.wait_metric("discovery_nodes_left_out team.prod max_nodes", 1.0);
    controller.cli("status").says("raise tenants.discovery.maxNodes").says("allowedNetworks");

    kubernetes.stop_server();
    wait_until("the outage to show", || {
        controller.cli("status").stdout.contains("can't be discovered")
    });
    assert_eq!(controller.metric("discovery_failed team.prod"), Some(1.0));
    wait_until("a failed watch", || {
        controller.metric("watch_errors_total cluster_discovery") > Some(0.0)
    });
    let failing = "cluster discovery is failing";
    wait_until(failing, || controller.cli("status").stdout.contains(failing));
    assert!(controller.get("/").1.contains(failing));
    controller.cli("inspect team.prod/cp-1").exits(0);
    assert_eq!(nodes(), [&*first, mine, &*second]);
    kubernetes.start_server();
    kubernetes.delete("/api/v1/nodes/v6");
    kubernetes.delete("/api/v1/nodes/mine");
    let third = format!("team.prod one-too-many control-plane 127.0.0.1:{port}");
    wait_eq(nodes, [&*first, mine, &*third]);
    wait_until("it to clear", || !controller.cli("status").stdout.contains(failing));

    controller.client("apply --prune -f -").feed("clusters: [{name: lab, csr: off}]").ok();
    assert_eq!(nodes(), [&*first, &*third]);
    kubernetes.delete("/api/v1/namespaces/team/secrets/prod-kubeconfig");
    wait_eq(|| controller.metrics().after("renewal_mutation_lock_retained"), ["lab"]);
}

#[test]
fn workers_that_come_and_go_leave_the_ledger_alone_until_one_stays() {
    let (kubernetes, bed) = (Kubernetes::start(), Bed::new());
    let agents = Simulator::start(&bed, ["default.prod", "default.prod-user"]);
    let port: u16 = agents.address(0).rsplit_once(':').unwrap().1.parse().unwrap();
    // Each has an owner of its own, so the second is a real cluster.
    for cluster in ["prod", "prod-user"] {
        let owner = json!({"apiVersion": "v1", "kind": "Owner", "name": cluster, "uid": cluster});
        let metadata = json!({"name": format!("{cluster}-kubeconfig"), "labels": {"cluster.x-k8s.io/cluster-name": cluster}, "ownerReferences": [owner]});
        kubernetes.secret("default", metadata, "value", &kubernetes.least_kubeconfig());
    }
    let discovery = json!({"clusters": true, "nodes": true, "agentPort": port, "allowedNetworks": ["127.0.0.1/32"]});
    let controller = chart::run(&kubernetes, &bed, &json!({"tenants": {"discovery": discovery}}));
    wait_eq(
        || each(&controller.json("cluster list"), "/name"),
        ["default.prod", "default.prod-user"],
    );
    let healths = || each(&controller.json("node list default.prod"), "/health");
    let events = || each(&controller.json("audit list default.prod"), "/kind");
    let scale_up_and_down = |round: usize| {
        let names: Vec<_> = (0..30).map(|index| format!("node-{round}-{index}")).collect();
        for name in &names {
            kubernetes.create("/api/v1/nodes", node(name, "worker", "127.0.0.1"));
        }
        wait_eq(healths, ["ok"; 30]);
        let taint = json!({"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"});
        for name in &names {
            kubernetes
                .patch(&format!("/api/v1/nodes/{name}"), json!({"spec": {"taints": [taint]}}));
        }
        wait_eq(healths, [""; 0]);
    };
    scale_up_and_down(0);
    let recorded = events();
    assert_eq!((recorded.len(), recorded.contains(&"nodes_churning".into())), (2 + 30 * 3, true));
    scale_up_and_down(1);
    kubernetes.create("/api/v1/nodes", node("staying", "worker", "127.0.0.1"));
    wait_eq(healths, ["ok"]);
    assert_eq!(events(), recorded);

    bed.postgres.sql("UPDATE nodes SET unrecorded_since = unrecorded_since - interval '1 day'");
    kubernetes.create("/api/v1/nodes", node("cp-1", "control-plane", "127.0.0.1"));
    let later = ["node_added", "node_added", "credentials_changed", "credentials_changed"];
    wait_eq(|| events().split_off(recorded.len()), later);
}
