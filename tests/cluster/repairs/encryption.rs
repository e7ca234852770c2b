//! Rotating the key that Secrets are encrypted with.

use std::collections::BTreeSet;

use notafter_testbed::{
    process::{Run, command},
    read,
};

use super::run_through_crashes;
use crate::{
    nodes::{Cluster, Node, eventually},
    renewal::Management,
    traffic,
};

fn configuration(node: &Node) -> String {
    read(node.at("/etc/kubernetes/pki/encryption.yaml"))
}

/// The names of the keys that etcd's Secrets are under, by etcdctl's word.
fn keys_in_use(cluster: &Cluster) -> BTreeSet<String> {
    let list = format!(
        "{} get /registry/secrets --prefix | grep -aoE '^k8s:enc:[a-z]+:v1:[^:]+' | cut -d: -f5",
        cluster.etcdctl()
    );
    command("sh").args(["-c", &list]).run().ok().lines().map(str::to_owned).collect()
}

pub fn rotate(cluster: &Cluster, management: &mut Management) {
    cluster.kubectl("create secret generic precious --from-literal word=swordfish").ok();
    assert_eq!(keys_in_use(cluster), ["first".to_owned()].into());
    let before = configuration(cluster.first());
    management.controller.cli("rotation run prod --dry-run").exits(0).says("remove_old_keys");
    assert_eq!(configuration(cluster.first()), before);

    let printed = traffic::unharmed(cluster, || {
        run_through_crashes(cluster, management, "rotation run prod")
    });
    assert!(printed.contains("succeeded: rotated"), "{printed}");

    let controller = &management.controller;
    let rotation = &controller.json("maintenance show prod")["rotation"];
    let name = format!("notafter-{}", rotation["id"].as_str().unwrap());
    assert_eq!(keys_in_use(cluster), [name.clone()].into());
    let after = configuration(cluster.first());
    assert!(after.contains(&name) && !after.contains("first"));
    for node in cluster.control_planes() {
        assert_eq!(configuration(node), after);
        let server = format!("--server https://{}:6443", node.address);
        cluster.kubectl(&format!("{server} get secrets --all-namespaces")).ok();
        let word = eventually(|| cluster.kubectl(&format!("{server} get secret precious -o yaml")));
        assert!(word.contains("c3dvcmRmaXNo"), "{word}");
    }
    assert_eq!(controller.metric("etcd_key_rotation_state prod succeeded"), Some(1.0));
    management.wait_until_healthy(cluster);
}
