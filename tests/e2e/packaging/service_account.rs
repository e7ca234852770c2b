//! The chart's pod enrolling with no secret. The test does the kubelet's part.

use notafter_testbed::{
    chart::helm,
    checkout,
    controller::Bed,
    each, free_port,
    kubernetes::Kubernetes,
    process::{Run, command, notafter_agent},
    read, write,
};
use serde_json::json;

const SYSTEM: &str = "/api/v1/namespaces/kube-system";

#[test]
fn the_charts_pod_enrols_with_its_service_account_and_again_after_a_rebuild() {
    let (kubernetes, bed) = (Kubernetes::start(), Bed::new());
    write(bed.at("kubeconfigs/prod.conf"), kubernetes.least_kubeconfig());
    let controller = bed.controller(&format!("tenants.kubeconfigDir={}", bed.at("kubeconfigs")));
    controller.cli("cluster add prod --csr off --certificates off").ok();
    let labels = json!({"node-role.kubernetes.io/control-plane": ""});
    kubernetes.create("/api/v1/nodes", json!({"metadata": {"name": "cp-1", "labels": labels}}));

    let values = format!(
        "--set port={} --set join.address={} --set-file join.controllerCA={}",
        free_port(),
        controller.api,
        bed.at("pki/ca.crt")
    );
    let mut template = command("helm");
    template.words("template notafter -n kube-system").arg(checkout("chart/agent")).words(&values);
    kubernetes.apply(&template.run().ok()).ok();
    let set = kubernetes.get("/apis/apps/v1/namespaces/kube-system/daemonsets/notafter-agent");
    let mut pod = set["spec"]["template"]["spec"].clone();
    pod["nodeName"] = "cp-1".into();
    pod["priorityClassName"].take();
    kubernetes.create(&format!("{SYSTEM}/pods"), json!({"metadata": {"name": "a"}, "spec": pod}));

    let sources = &pod["volumes"][0]["projected"]["sources"];
    let request = json!({"spec": {
        "audiences": [sources[0]["serviceAccountToken"]["audience"]],
        "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "a"},
    }});
    let account = pod["serviceAccountName"].as_str().unwrap();
    let issued = kubernetes.create(&format!("{SYSTEM}/serviceaccounts/{account}/token"), request);
    write(bed.at("join/token"), issued["status"]["token"].as_str().unwrap());
    write(bed.at("join/ca.crt"), read(kubernetes.tree.at("/etc/kubernetes/pki/ca.crt")));
    let own_map = sources[2]["configMap"]["name"].as_str().unwrap();
    let own_map = kubernetes.get(&format!("{SYSTEM}/configmaps/{own_map}"));
    for (name, content) in own_map["data"].as_object().unwrap() {
        write(bed.at(&format!("join/{name}")), content.as_str().unwrap());
    }

    let words = each(&pod["containers"][0]["args"], "")
        .join(" ")
        .replace("[::]", "127.0.0.1")
        .replace("$(NODE_NAME)", "cp-1")
        .replace("$(NODE_IP)", "127.0.0.1")
        .replace("/host", &kubernetes.tree.root())
        .replace("--live", "")
        .replace("/etc/notafter/", &bed.at(""))
        .replace("/var/lib/notafter/", &bed.at(""));
    for naming in ["", "--cluster prod"] {
        let agent = notafter_agent().words(&words).words(naming).background();
        agent.wait_for_log("checked in");
        controller.cli("inspect prod/cp-1").ok();
        assert_eq!(controller.node("prod/cp-1")["role"], "control-plane");
        drop(agent);
        std::fs::remove_dir_all(bed.at("agent")).unwrap();
    }

    write(bed.at("join/controller-ca.crt"), read(bed.at("join/ca.crt")));
    notafter_agent().words(&words).run().exits(2).says("the token was not sent");
    let refused = |ca: &str| {
        let values = json!({"join": {"address": "a:1", "controllerCA": ca}});
        helm("template notafter", "agent", &values, None).exits(1)
    };
    refused(&read(bed.at("pki/ca.crt"))).says("kube-system");
    refused(&read(bed.at("pki/ca.key"))).says("and no key");
}
