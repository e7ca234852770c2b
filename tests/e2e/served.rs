//! What `check --live` learns from handshakes, with a real control plane on loopback.

use std::{
    fs::File,
    net::TcpListener,
    time::{Duration, SystemTime},
};

use notafter_testbed::{
    items,
    kubelet::{self, COMPONENTS, Kubelet, Ports},
    nodes::{KUBELET_CONFIG, Node},
    process::{Ran, Run, notafter},
    read,
    tree::{Tree, YEAR},
    wait_for, write,
};
use serde_json::Value;

fn check(root: &str, flags: &str) -> Ran {
    notafter().args(["check", "--root", root]).words(flags).run()
}

fn credential<'a>(report: &'a Value, name: &str) -> Option<&'a Value> {
    items(&report["credentials"]).iter().find(|credential| credential["name"] == name)
}

#[test]
fn a_copy_of_a_tree_is_never_connected_to_and_silence_is_only_a_note() {
    let (node, listener) = (Node::empty(), TcpListener::bind("127.0.0.1:0").unwrap());
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    node.worker().put(KUBELET_CONFIG, node.read(KUBELET_CONFIG) + &format!("port: {port}\n"));
    let root = node.root().display().to_string();

    check(&root, "-o json").exits(0).says("served_unseen");
    assert!(listener.accept().is_err());
    check(&root, "--live -o json").exits(0).says("not_answering");
    assert!(listener.accept().is_ok());
}

#[test]
fn certificates_in_memory_are_found_and_so_is_one_that_differs_from_its_file() {
    let (tree, ports) = (Tree::new(YEAR), Ports::free());
    kubelet::write_manifests(&tree, &[ports], 0, &COMPONENTS);
    // Nothing here serves as a kubelet does, and its usual port is not ours to call.
    write(tree.at(KUBELET_CONFIG), "port: 0\nrotateCertificates: true\n");
    let kubelet = Kubelet::start(&tree);
    let in_memory = ["apiserver-loopback", "controller-manager-serving", "scheduler-serving"];
    let report = wait_for("every component to answer", || {
        let report = check(&tree.root(), "--live -o json").json();
        in_memory.iter().all(|name| credential(&report, name).is_some()).then_some(report)
    });
    assert_eq!((items(&report["problems"]).len(), credential(&report, "served")), (0, None));
    let address = format!("127.0.0.1:{}", ports.api);
    assert_eq!(credential(&report, "apiserver-loopback").unwrap()["path"], address);
    // Sooner or later it enters its window, like any other.
    check(&tree.root(), "--live --warning-days 1200").exits(1).says("restart kube-apiserver");

    // The manifest now names a file that the running etcd has never read.
    kubelet.allow(0);
    let manifest = kubelet::manifest(&tree.root(), "etcd");
    write(&manifest, read(&manifest).replace("/etcd/server.", "/etcd/peer."));
    let named = File::open(tree.at("/etc/kubernetes/pki/etcd/peer.crt")).unwrap();
    named.set_modified(SystemTime::now()).unwrap();
    check(&tree.root(), "--live").exits(0).says("served");
    named.set_modified(SystemTime::now() - Duration::from_secs(120)).unwrap();
    let report = check(&tree.root(), "--live -o json").exits(1).json();
    assert_eq!(credential(&report, "etcd-server").unwrap()["restartPending"], true);
    let served = &credential(&report, "served").unwrap()["sha256"];
    assert_eq!(*served, tree.fingerprint("/etc/kubernetes/pki/etcd/server.crt"));
}
