//! docs/install.md, as typed, and what the DaemonSet's pod sees of its node.

use notafter_testbed::{
    checkout, each, items,
    process::{Process, Run, command},
    read, seconds, wait_eq, wait_until, write,
};
use serde_json::{Value, json};

use crate::{
    manual::{Shell, blocks},
    nodes::{Cluster, Node, VIRTUAL_ADDRESS, binaries, eventually},
};

const AGENT_PODS: &str = "pods -n kube-system -l app.kubernetes.io/name=notafter-agent";
const KUBELET_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

/// Gives the port-forward.
pub fn controller(cluster: &Cluster, shell: &Shell) -> Process {
    let controller = &blocks("install.md", "The controller")[0];
    let (before, after) = controller.split_once(" &\n").unwrap();
    let (before, port_forward) = before.rsplit_once('\n').unwrap();
    let installed = shell.run(before).exits(0);
    assert!(!installed.stderr.contains("PodSecurity"), "{}", installed.stderr);
    let forward = shell.forward(port_forward);
    shell.run(after).ok();

    let labels = &cluster.get("namespace notafter")["metadata"]["labels"];
    assert_eq!(labels["pod-security.kubernetes.io/enforce"], "restricted");
    let pods = cluster.get("pods -n notafter");
    assert_eq!(each(&pods["items"], "/status/phase"), ["Running"; 3]);

    write_tenant_kubeconfig(cluster, shell);
    forward
}

pub fn hand_issued_agents(cluster: &Cluster, shell: &Shell) {
    for heading in ["Hand-issued identities", "A cluster"] {
        shell.run(&blocks("install.md", heading)[0]).ok();
    }
    wait_until_healthy(cluster, shell);
    for node in &cluster.nodes {
        let shown = show(shell, node);
        assert_eq!(shown["address"], format!("{}:15005", node.address));
        assert_eq!(fingerprint_of(&shown, "kubelet-client"), node.fingerprint(KUBELET_CLIENT));
    }
    for node in cluster.control_planes() {
        assert_dates_are_kubeadms(node, &show(shell, node));
    }
}

/// With the least role of docs/tenants.md.
fn write_tenant_kubeconfig(cluster: &Cluster, shell: &Shell) {
    let printed = shell.run(&blocks("tenants.md", "The least a tenant must grant")[0]).ok();
    let admin = cluster.kubectl("config view --raw -o json").json();
    let kubeconfig = json!({
        "current-context": "prod",
        "contexts": [{"name": "prod", "context": {"cluster": "prod", "user": "notafter"}}],
        "clusters": [{"name": "prod", "cluster": admin["clusters"][0]["cluster"]}],
        "users": [{"name": "notafter", "user": {"token": printed.lines().last()}}],
    });
    write(format!("{}/prod.conf", shell.dir), kubeconfig.to_string());
}

pub fn wait_until_healthy(cluster: &Cluster, shell: &Shell) {
    for node in &cluster.nodes {
        eventually(|| shell.run(&format!("notafter inspect prod/{}", node.name)));
    }
    eventually(|| shell.run("notafter inspect prod && notafter status"));
}

fn show(shell: &Shell, node: &Node) -> Value {
    shell.json(&format!("node show prod/{}", node.name))
}

fn credential<'a>(shown: &'a Value, name: &str) -> &'a Value {
    let found = items(&shown["credentials"]).iter().find(|credential| credential["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {shown}"))
}

fn fingerprint_of(shown: &Value, name: &str) -> String {
    credential(shown, name)["sha256"].as_str().unwrap().to_owned()
}

fn assert_dates_are_kubeadms(node: &Node, shown: &Value) {
    let oracle = node.shell("kubeadm certs check-expiration -o json").json();
    let mut present = items(&oracle["certificates"]).to_vec();
    present.retain(|certificate| certificate["missing"] != true);
    assert!(present.len() >= 10, "{oracle}");
    for certificate in present {
        let name = certificate["name"].as_str().unwrap().trim_end_matches(".conf");
        assert_eq!(credential(shown, name)["notAfter"], certificate["expirationDate"], "{name}");
    }
}

pub fn agent_containers(cluster: &Cluster) -> Vec<String> {
    each(&cluster.get(AGENT_PODS)["items"], "/status/containerStatuses/0/containerID")
}

/// The runbook's procedure makes the kubelet itself write a new file and move the link.
pub fn replaced_kubelet_certificate(cluster: &Cluster, shell: &Shell) {
    let node = cluster.last();
    let containers = agent_containers(cluster);
    let old = node.fingerprint(KUBELET_CLIENT);

    let steps = blocks("runbook.md", "Kubelets after a rescue");
    let endpoint = format!("{VIRTUAL_ADDRESS}:6443");
    cluster
        .first()
        .shell(&steps[0].replace("NODE", &node.name).replace("ENDPOINT", &endpoint))
        .ok();
    write(node.at("/root/kubelet.conf"), read(cluster.first().at("/root/kubelet.conf")));
    node.shell(&steps[1]).ok();
    eventually(|| node.shell(&format!("test -e {KUBELET_CLIENT}")));
    node.shell(&blocks("runbook.md", "A certificate embedded in kubelet.conf")[0]).ok();

    let new = node.fingerprint(KUBELET_CLIENT);
    assert_ne!(new, old);
    wait_until_healthy(cluster, shell);
    assert_eq!(fingerprint_of(&show(shell, node), "kubelet-client"), new);
    assert_eq!(agent_containers(cluster), containers);
}

pub fn reloaded_identity(cluster: &Cluster, shell: &Shell) {
    let containers = agent_containers(cluster);
    let expiry = || seconds(&show(shell, cluster.last())["agentIdentityNotAfter"]);
    let old = expiry();
    let issue = "notafter pki issue agent --dir pki --cluster prod --days 500 -o secret";
    shell.run(&format!("{issue} | kubectl -n kube-system apply -f -")).ok();
    wait_until("the new identity", || {
        shell.run(&format!("notafter inspect prod/{}", cluster.last().name)).ok();
        expiry() > old + 100 * 86_400
    });
    assert_eq!(agent_containers(cluster), containers);
}

pub fn systemd_agent(node: &Node, shell: &Shell) {
    let block = &blocks("install.md", "The systemd agent, hand-issued")[0];
    let (at_the_desk, on_the_node) = block.split_once("\n\n").unwrap();
    let mut at_the_desk = at_the_desk.replace("cp-1", &node.name);
    if !node.is_control_plane() {
        at_the_desk = at_the_desk.replace(" --control-plane", "");
    }
    shell.run(&format!("rm -rf tls\n{at_the_desk}")).ok();
    command("cp").args(["-r", &format!("{}/tls", shell.dir), &node.at("/root")]).run().ok();
    copy_release_files(node);
    node.shell(on_the_node).ok();
}

pub fn copy_release_files(node: &Node) {
    let mut copy = command("cp");
    copy.args(["notafter", "notafter-agent"].map(|name| format!("{}/{name}", binaries())));
    copy.arg(checkout("packaging/notafter-agent.service")).arg(node.at("/root")).run().ok();
}

pub fn systemd_agents(cluster: &Cluster, shell: &Shell) {
    cluster.control_planes().iter().for_each(|node| systemd_agent(node, shell));
    let workers = cluster.nodes.len() - cluster.control_planes().len();
    wait_eq(|| agent_containers(cluster).len(), workers);
    wait_until_healthy(cluster, shell);
    for node in cluster.control_planes() {
        node.shell("systemctl is-active notafter-agent && notafter check").ok();
        assert_dates_are_kubeadms(node, &show(shell, node));
    }
}
