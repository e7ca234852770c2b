//! CA extension, kubelet rescue and key rotation, with the real etcd and API server. `make
//! test-cluster` has them under real kubelets.

mod encryption;

use notafter_testbed::{
    controller::{Agent, Bed, Controller},
    each,
    kubelet::{self, Kubelet, Ports},
    process::{Run, command},
    read,
    tree::{Tree, YEAR},
    wait_eq, wait_until, write,
};

use crate::renewal::{kubeadm_wrapper, maintenance};

const CA: &str = "/etc/kubernetes/pki/ca.crt";
const KUBELET_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

fn shell(tree: &Tree, commands: &str) -> String {
    command("sh").args(["-ec", commands]).current_dir(tree.root()).run().exits(0).stdout
}

fn worker_tree() -> Tree {
    let tree = Tree::new(YEAR);
    shell(&tree, "find etc/kubernetes -type f ! -name kubelet.conf ! -path '*/pki/ca.crt' -delete");
    tree
}

/// Gives the kubelet a certificate that the CA of `signer` has signed for `days`.
fn issue_kubelet(tree: &Tree, signer: &Tree, name: &str, days: &str) {
    let (ca, pem) = (signer.at("/etc/kubernetes/pki/ca"), &KUBELET_CLIENT[1..]);
    shell(
        tree,
        &format!(
            "openssl req -new -newkey ed25519 -noenc -keyout key -subj /O=system:nodes/CN=system:node:{name} |
                 openssl x509 -req -CA {ca}.crt -CAkey {ca}.key {days} -out crt
             rm {pem}; cat crt key > {pem}"
        ),
    );
}

fn join(bed: &Bed, controller: &Controller, name: &str, tree: &Tree, flags: &str) -> Agent {
    let (identity, role) = match name.starts_with("cp-") {
        true => ("prod --control-plane", "control-plane"),
        false => ("prod", "worker"),
    };
    let agent = bed.agent(identity, tree, flags);
    controller.cli("cluster add prod --csr off");
    controller.cli(&format!("node add prod/{name} --address {} --role {role}", agent.address)).ok();
    controller.cli(&format!("inspect prod/{name}"));
    agent
}

fn subject_and_end(tree: &Tree) -> String {
    let target = std::fs::read_link(tree.at(KUBELET_CLIENT)).unwrap();
    let file = tree.at(&format!("/var/lib/kubelet/pki/{}", target.display()));
    let verify = format!("openssl verify -purpose sslclient -CAfile {} {file}", tree.at(CA));
    shell(tree, &format!("{verify}; openssl x509 -in {file} -noout -subject -checkend 30000000"))
}

#[test]
fn a_ca_is_extended_with_what_it_cut_short_and_a_node_that_was_down_is_caught_up() {
    let (bed, control_plane) = (Bed::new(), Tree::new(YEAR));
    let workers = [worker_tree(), worker_tree()];
    kubelet::write_manifests(&control_plane, &[Ports::free()], 0, &["etcd"]);
    let pods = Kubelet::start(&control_plane);
    let ca_ends =
        control_plane.dates()["kubernetes-ca"].as_str().unwrap().replace(['-', ':', 'T'], "");
    issue_kubelet(&workers[0], &control_plane, "w-0", &format!("-not_after {ca_ends}"));
    let controller = bed.controller("");
    let flags =
        format!("--allow-ca-extension --kubeadm {}", kubeadm_wrapper(&control_plane, "$kubeadm"));
    let _signer = join(&bed, &controller, "cp-1", &control_plane, &flags);
    let extend = "ca extend prod --days 7300";

    let unwilling = join(&bed, &controller, "w-0", &workers[0], "--allow-renewal");
    controller
        .cli(&format!("{extend} --yes"))
        .exits(2)
        .says("w-0: its agent was started without --allow-ca-extension");
    drop(unwilling);
    controller.cli("node remove prod/w-0").ok();
    let _willing = join(&bed, &controller, "w-0", &workers[0], "--allow-ca-extension");
    let mut late = join(&bed, &controller, "w-1", &workers[1], "--allow-ca-extension");
    late.kill();
    let old = read(control_plane.at(CA));
    controller.cli(extend).exits(2).says("--yes");
    controller.cli("renew prod").exits(2).says("--allow-renewal");
    controller.cli(&format!("{extend} --dry-run")).exits(0).says("rescue_kubelet");
    assert_eq!(
        (read(control_plane.at(CA)), &maintenance(&controller)["cycles"][0]),
        (old.clone(), &().into())
    );

    wait_until("etcd", || controller.cli(&format!("{extend} --dry-run")).code == 0);
    let extended = controller.cli(&format!("{extend} --yes")).exits(0).says("succeeded: extended");
    extended
        .says("cp-1/kube-apiserver")
        .says("w-0/kubelet")
        .says("when they can: w-1")
        .says("Cluster API");
    let new = read(control_plane.at(CA));
    assert!(new != old && read(workers[0].at(CA)) == new && read(workers[1].at(CA)) == old);
    assert!(subject_and_end(&workers[0]).contains("CN=system:node:w-0"));
    assert_eq!(pods.starts(), ["etcd"; 2]);
    controller.cli("status").says("has the old ones");

    late.restart();
    controller.cli("inspect prod/w-1").ok();
    wait_until("the catch-up", || !controller.cli("status").stdout.contains("has the old ones"));
    assert_eq!(read(workers[1].at(CA)), new);
    controller.cli(&format!("{extend} --yes")).exits(0).says("unchanged");
    let ledger = controller.json("audit list prod");
    let ends = each(&ledger, "/kind").into_iter().filter(|kind| kind == "repair_ended");
    assert_eq!(ends.count(), 3);
    for tree in [&control_plane, &workers[0]] {
        assert_eq!(shell(tree, "find var/lib/notafter -name '*ca.key' -o -name payload"), "");
    }
}

#[test]
fn an_external_or_intermediate_ca_is_refused_with_the_reason() {
    let bed = Bed::new();
    let controller = bed.controller("");
    let under_a_root = "openssl req -x509 -newkey ed25519 -noenc -keyout root.key -subj /CN=root -out root.crt
        openssl x509 -in $ca.crt -CA root.crt -CAkey root.key -days 900 -out signed; mv signed $ca.crt";
    for (change, why) in [
        ("rm $ca.key", "front-proxy-ca is external"),
        (under_a_root, "front-proxy-ca is an intermediate CA"),
    ] {
        let tree = Tree::new(YEAR);
        shell(&tree, &format!("ca=etc/kubernetes/pki/front-proxy-ca; {change}"));
        let _agent = join(&bed, &controller, "cp-1", &tree, "--allow-ca-extension");
        controller.cli("ca extend prod --days 7300 --yes").exits(2).says(why);
        controller.cli("node remove prod/cp-1").ok();
    }
}

#[test]
fn a_kubelet_gets_a_certificate_for_its_registered_name_and_no_other() {
    let (bed, control_plane, worker) = (Bed::new(), Tree::new(YEAR), worker_tree());
    let controller = bed.controller("");
    let _signer = join(&bed, &controller, "cp-1", &control_plane, "--allow-kubelet-rescue");
    issue_kubelet(&worker, &control_plane, "cp-1", "-days 0");
    let _agent = join(&bed, &controller, "w-0", &worker, "--allow-kubelet-rescue");
    controller.cli("kubelet rescue prod").exits(2).says("its kubelet is the Node \"cp-1\"");

    // As a kubeadm before 1.17 left it, with the certificate inside kubelet.conf.
    issue_kubelet(&worker, &control_plane, "w-0", "-days 0");
    let data = shell(&worker, &format!("base64 -w0 {}", &KUBELET_CLIENT[1..]));
    let kubeconfig = worker.at("/etc/kubernetes/kubelet.conf");
    write(
        &kubeconfig,
        read(&kubeconfig).replace(&format!(": {KUBELET_CLIENT}"), &format!("-data: {data}")),
    );
    controller.cli("inspect prod/w-0");
    controller.cli("status").says("notafter kubelet rescue prod/w-0");

    controller.cli("kubelet rescue prod").exits(0).says("succeeded: rescued");
    assert!(subject_and_end(&worker).contains("subject=O=system:nodes, CN=system:node:w-0\n"));
    assert!(!read(&kubeconfig).contains("client-key-data"));
    wait_eq(|| controller.cli("status").stdout.contains("kubelet-"), false);
}
