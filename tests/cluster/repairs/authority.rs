//! Extending the CAs of a cluster that works, and of one whose CAs have expired.

use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_testbed::{
    each,
    process::{Run, command},
    read, wait_eq, wait_until, write,
};

use super::{kubelet, planned, run_through_crashes};
use crate::{
    nodes::{Cluster, Node, eventually},
    renewal::Management,
    traffic,
};

const CAS: [&str; 3] = ["ca", "front-proxy-ca", "etcd/ca"];

fn ca_file(node: &Node, name: &str) -> String {
    node.at(&format!("/etc/kubernetes/pki/{name}.crt"))
}

fn kubeconfigs(node: &Node) -> Vec<String> {
    node.shell("ls /etc/kubernetes/*.conf").ok().lines().map(|path| node.at(path)).collect()
}

fn openssl(file: &str, words: &str) -> String {
    command("openssl").args(["x509", "-in", file]).words(words).run().ok()
}

fn assert_holds(node: &Node, ca: &str) {
    assert_eq!(read(ca_file(node, "ca")), ca, "{}", node.name);
    for path in kubeconfigs(node) {
        assert!(read(&path).contains(&STANDARD.encode(ca)), "{path}");
    }
}

fn assert_published(cluster: &Cluster, ca: &str) {
    let info = cluster.get("configmap -n kube-public cluster-info");
    assert!(info["data"]["kubeconfig"].as_str().unwrap().contains(&STANDARD.encode(ca)));
    assert_eq!(cluster.get("configmap -n kube-system kube-root-ca.crt")["data"]["ca.crt"], ca);
    for addon in ["daemonset/kube-proxy", "deployment/coredns"] {
        eventually(|| {
            cluster.kubectl(&format!("-n kube-system rollout status {addon} --timeout 15s"))
        });
    }
    eventually(|| cluster.kubectl("wait --for condition=Ready --timeout 15s nodes --all"));
}

/// The last node is down, and is caught up afterwards.
pub fn extend(cluster: &Cluster, management: &mut Management) {
    let (first, late) = (cluster.first(), cluster.last());
    let identities = || {
        let words =
            "-noout -subject -pubkey -serial -ext subjectKeyIdentifier,basicConstraints,keyUsage";
        CAS.map(|name| openssl(&ca_file(first, name), words))
    };
    let (old, identities_before) = (read(ca_file(first, "ca")), identities());
    let kubelet_of = |node: &Node| node.shell("systemctl show -P InvocationID kubelet").ok();
    let kubelets_before: Vec<_> = cluster.nodes.iter().map(kubelet_of).collect();
    let proxies = || {
        each(&cluster.get("pods -n kube-system -l k8s-app=kube-proxy")["items"], "/metadata/uid")
    };
    let proxies_before = proxies();
    let words = "ca extend prod --days 7300";
    assert_eq!(planned(management, words, &late.name), ["install_cas", "restart_kubelet"]);
    assert_holds(first, &old);
    late.halt();

    let printed = traffic::unharmed(cluster, || {
        run_through_crashes(cluster, management, &format!("{words} --yes"))
    });
    assert!(
        printed.contains("succeeded: extended") && printed.contains("Cluster API"),
        "{printed}"
    );
    let new = read(ca_file(first, "ca"));
    assert_eq!(identities(), identities_before);
    for node in cluster.control_planes() {
        assert_holds(node, &new);
        for name in CAS {
            openssl(&ca_file(node, name), &format!("-noout -checkend {}", 7299 * 86_400));
        }
    }
    assert_eq!(read(ca_file(late, "ca")), old);
    let controller = &management.controller;
    controller.cli("status").says("has the old ones");

    // Its own pod can't end, which stops the DaemonSet's rollout.
    wait_eq(|| proxies().iter().filter(|pod| proxies_before.contains(pod)).count(), 1);

    late.boot();
    eventually(|| controller.cli(&format!("inspect prod/{}", late.name)));
    wait_until("the catch-up", || !controller.cli("status").stdout.contains("has the old ones"));
    assert_holds(late, &new);
    assert!(cluster.nodes.iter().all(|node| !kubelets_before.contains(&kubelet_of(node))));
    assert_published(cluster, &new);
    assert!(proxies().iter().all(|pod| !proxies_before.contains(pod)));
    management.wait_until_healthy(cluster);
    controller.cli(&format!("{words} --yes")).exits(0).says("unchanged");
}

/// Every copy of every CA has ended, some leaves ended with them, and every node has rebooted.
pub fn extend_expired(cluster: &Cluster, management: &Management) {
    let (first, controller) = (cluster.first(), &management.controller);
    cluster.kubectl("create configmap older-than-the-ca").ok();
    [first, cluster.last()].iter().for_each(|node| kubelet::expire(cluster, node));
    first.reissue("apiserver", "1s");
    cluster.nodes.iter().for_each(Node::halt);
    for name in CAS {
        let file = ca_file(first, name);
        let lasting = read(&file);
        let expired = openssl(&file, &format!("-key {} -days 0", file.replace(".crt", ".key")));
        for node in &cluster.nodes {
            let kubeconfigs =
                ["admin", "super-admin", "controller-manager", "scheduler", "kubelet"]
                    .map(|name| node.at(&format!("/etc/kubernetes/{name}.conf")));
            for path in kubeconfigs.into_iter().chain([ca_file(node, name)]) {
                let Ok(text) = std::fs::read_to_string(&path) else { continue };
                let text = text.replace(&STANDARD.encode(&lasting), &STANDARD.encode(&expired));
                write(&path, text.replace(&lasting, &expired));
            }
        }
    }
    cluster.nodes.iter().for_each(Node::boot);
    for node in &cluster.nodes {
        eventually(|| controller.cli(&format!("inspect prod/{}", node.name)));
    }
    assert_ne!(cluster.kubectl("get configmap older-than-the-ca").code, 0);
    controller.cli("status").says("notafter ca extend prod --days 3650");

    controller.cli("ca extend prod --days 9000 --yes").exits(0).says("succeeded: extended");

    let new = read(ca_file(first, "ca"));
    cluster.nodes.iter().for_each(|node| assert_holds(node, &new));
    cluster.get("configmap older-than-the-ca");
    assert_published(cluster, &new);
    management.wait_until_healthy(cluster);
}
