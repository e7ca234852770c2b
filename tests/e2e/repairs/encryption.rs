//! Two API servers on one etcd get a new key.

use notafter_testbed::{
    controller::Bed,
    kubelet::{self, Kubelet, Ports},
    process::{Ran, Run, command},
    read,
    tree::{Tree, YEAR},
    wait_until, write,
};

use super::join;
use crate::renewal::{kubectl, maintenance};

const FILE: &str = "/etc/kubernetes/pki/encryption.yaml";
const OLD_SECRET: &str = "YW4gb2xkIGtleSBvZiB0aGlydHktdHdvIGJ5dGVzISE=";

fn server(etcd: Ports, components: &[&str]) -> Tree {
    let tree = Tree::new(YEAR);
    kubelet::write_manifests(
        &tree,
        &[Ports { api: Ports::free().api, ..etcd }],
        0,
        &["etcd", "kube-apiserver"],
    );
    for component in kubelet::COMPONENTS.iter().filter(|component| !components.contains(component))
    {
        std::fs::remove_file(kubelet::manifest(&tree.root(), component)).unwrap();
    }
    let manifest = kubelet::manifest(&tree.root(), "kube-apiserver");
    let with_flag = format!("- kube-apiserver\n    - --encryption-provider-config={FILE}\n");
    write(&manifest, read(&manifest).replace("- kube-apiserver\n", &with_flag));
    let configuration = format!(
        "\u{feff}apiVersion: apiserver.config.k8s.io/v1\r\nkind: EncryptionConfiguration\r\nresources:\r\n\
         - resources: [secrets, '*.rbac.authorization.k8s.io']\r\n  providers:\r\n  \
         - aescbc: {{keys: [{{name: old, secret: {OLD_SECRET}}}]}}\r\n"
    );
    write(tree.at(FILE), configuration);
    tree
}

fn etcdctl(tree: &Tree, ports: Ports, words: &str) -> Ran {
    let pki = tree.at("/etc/kubernetes/pki/etcd");
    let tls = format!("--cacert {pki}/ca.crt --cert {pki}/peer.crt --key {pki}/peer.key");
    command("etcdctl")
        .words(&format!("{tls} --endpoints https://127.0.0.1:{} {words}", ports.etcd))
        .run()
}

#[test]
fn the_old_key_stays_for_as_long_as_anything_in_etcd_uses_it() {
    let (bed, etcd) = (Bed::new(), Ports::free());
    let trees = [server(etcd, &["etcd", "kube-apiserver"]), server(etcd, &["kube-apiserver"])];
    let _pods = trees.each_ref().map(Kubelet::start);
    let binding = "create clusterrolebinding admins --clusterrole cluster-admin --group kubeadm:cluster-admins";
    wait_until("an API server", || kubectl(&trees[0], "super-admin", binding).code == 0);
    let create = "create secret generic precious --from-literal word=swordfish";
    wait_until("the other", || kubectl(&trees[1], "admin", create).code == 0);
    let assert_readable = || {
        for tree in &trees {
            kubectl(tree, "admin", "get secret precious -o yaml").exits(0).says("c3dvcmRmaXNo");
        }
    };
    let mut controller = bed.controller("");
    let mut agents = [0, 1].map(|nth| {
        join(&bed, &controller, &format!("cp-{nth}"), &trees[nth], "--allow-key-rotation")
    });
    let intact = read(trees[0].at(FILE));
    write(trees[0].at(FILE), intact.replace("name: old", "name: older"));
    controller.cli("rotation run prod").exits(2).says("a key that is not in the API server's file");
    write(trees[0].at(FILE), intact);
    // No API serves it, so nothing can rewrite it.
    etcdctl(&trees[0], etcd, "put /registry/orphans/one k8s:enc:aescbc:v1:old:x").ok();

    let failed = controller.cli("rotation run prod").exits(1);
    failed.says("still use an old key: 1, such as \"/registry/orphans/one\"");
    assert!(trees.iter().all(|tree| read(tree.at(FILE)).contains(OLD_SECRET)));
    assert_readable();
    assert_eq!(maintenance(&controller)["lock"]["retained"], true);
    controller.wait_metric("etcd_key_rotation_state prod failed", 1.0);
    assert_eq!(controller.metric("renewal_state prod failed"), Some(0.0));
    controller.cli("status").exits(1).says("notafter rotation run prod");

    etcdctl(&trees[0], etcd, "del /registry/orphans/one").ok();
    let mut rotation = controller.client("rotation run prod").background();
    for (step, node) in [("make_key", 0), ("add_key", 1), ("remove_old_keys", 0)] {
        rotation.wait_for_log(step);
        controller.cli("rotation report prod --state succeeded").exits(2).says("lock is held");
        agents[node].restart();
        controller.restart();
    }
    assert_eq!(rotation.wait(), Some(0), "{}", rotation.log());
    assert_readable();
    let written = read(trees[0].at(FILE));
    assert_eq!((written.matches("secret:").count(), &written), (1, &read(trees[1].at(FILE))));
    let stored = etcdctl(&trees[0], etcd, "get /registry --prefix").ok();
    let id = maintenance(&controller)["rotation"]["id"].as_str().unwrap().to_owned();
    let under = |key: &str| stored.matches(&format!("k8s:enc:aescbc:v1:{key}")).count();
    assert!(under("") > 50 && under("") == under(&format!("notafter-{id}:")));
    controller.wait_metric("etcd_key_rotation_state prod succeeded", 1.0);

    let (_, after_label) = written.split_once("secret: ").unwrap();
    let new_secret = after_label.lines().next().unwrap().trim_matches(['"', '\'']);
    let seen = [
        controller.process.log(),
        agents[0].process.log(),
        agents[1].process.log(),
        bed.postgres.dump(""),
    ];
    assert!(seen.iter().all(|text| !text.contains(new_secret) && !text.contains(OLD_SECRET)));
}
