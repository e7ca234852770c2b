//! Certificates against their keys, their CAs and the clock.

use super::*;

const CA: &str = "/etc/kubernetes/pki/ca.crt";
const APISERVER: &str = "/etc/kubernetes/pki/apiserver";

#[test]
fn a_certificate_from_the_future_is_unusable() {
    let node = control_plane();
    is_healthy(node.leaf(APISERVER, Life(0, 365)));
    has_only(node.leaf(APISERVER, Life(-1, 365)), "not_yet_valid", &format!("{APISERVER}.crt"));
}

#[test]
fn a_key_must_be_its_certificates() {
    let other = Pair::ca("other");
    for (key, blamed) in [
        ("/etc/kubernetes/pki/apiserver.key", "/etc/kubernetes/pki/apiserver.crt"),
        ("/etc/kubernetes/pki/ca.key", CA),
    ] {
        let node = control_plane();
        has_only(node.put(key, &other.key), "wrong_key", blamed);
        has_only(node.put(key, &other.key[..80]), "no_key", blamed);
    }
    let node = control_plane();
    has_only(node.remove(&format!("{APISERVER}.key")), "no_key", &format!("{APISERVER}.crt"));

    let node = control_plane();
    let mut mixed = node.ca.issue("admin", YOUNG);
    mixed.key = other.key;
    has_only(node.kubeconfig(ADMIN_CONF, mixed.embedded()), "wrong_key", ADMIN_CONF);
}

#[test]
fn a_leaf_must_be_signed_by_the_ca_that_verifies_it() {
    for name in ["front-proxy-ca", "another-name"] {
        let node = control_plane();
        node.pair("/etc/kubernetes/pki/front-proxy-ca", &Pair::ca(name));
        has_only(&node, "wrong_issuer", "/etc/kubernetes/pki/front-proxy-client.crt");
    }
    let node = control_plane();
    node.pair(APISERVER, &Pair::ca("kubernetes").issue("api", YOUNG));
    has_only(&node, "wrong_issuer", &format!("{APISERVER}.crt"));

    let node = worker();
    node.put(CA, Pair::ca("kubernetes").certificate);
    has_only(&node, "wrong_issuer", "/var/lib/kubelet/pki/kubelet-client-current.pem");
}

#[test]
fn a_ca_that_a_flag_names_must_sign_what_it_verifies() {
    let etcd_server = "/etc/kubernetes/pki/etcd/server";
    let node = control_plane();
    node.pair(etcd_server, &node.ca.issue("etcd", YOUNG));
    has_only(&node, "wrong_issuer", &format!("{etcd_server}.crt"));
    is_healthy(node.edit(
        "/etc/kubernetes/manifests/kube-apiserver.yaml",
        "pki/etcd/ca.crt",
        "pki/ca.crt",
    ));

    let (node, callers) = (control_plane(), Pair::ca("kubernetes"));
    node.put("/srv/callers.pem", &callers.certificate).edit(KUBELET_CONFIG, CA, "/srv/callers.pem");
    let client = format!("{APISERVER}-kubelet-client");
    has_only(&node, "wrong_issuer", &format!("{client}.crt"));
    is_healthy(node.pair(&client, &callers.issue("client", YOUNG)));
}

#[test]
fn etcds_ca_is_no_companys() {
    let node = control_plane();
    node.pair(APISERVER, &node.etcd_ca.issue("api", YOUNG));
    has_only(&node, "wrong_issuer", &format!("{APISERVER}.crt"));
}

#[test]
fn a_node_that_kubeadm_joined_needs_its_kubelets_kubeconfig() {
    let node = worker();
    is_healthy(node.put("/var/lib/kubelet/kubeadm-flags.env", "KUBELET_KUBEADM_ARGS=\"\""));
    has_only(node.remove(KUBELET_CONF), "not_found", KUBELET_CONF);
}

#[test]
fn a_kubeconfig_must_trust_the_api_server() {
    let (node, path) = (control_plane(), "/etc/kubernetes/scheduler.conf");
    let user = node.ca.issue("scheduler", YOUNG).embedded();
    node.kubeconfig_trusting(path, user.clone(), &Pair::ca("kubernetes").certificate);
    has_only(&node, "stale_ca", path);

    node.kubeconfig_trusting(path, user, &Pair::ca("company").certificate);
    is_healthy(node.edit(path, "127.0.0.1", "balancer.example"));
}

#[test]
fn during_a_rotation_only_a_ca_that_still_signs_something_must_last() {
    let node = control_plane();
    let (new, lapsed) =
        (Pair::ca("kubernetes"), Pair::ca("kubernetes").signed_again(Life(3700, 3650)));
    node.put(CA, [&*lapsed.certificate, &new.certificate, &node.ca.certificate].concat());
    is_healthy(node.pair(&format!("{APISERVER}-kubelet-client"), &new.issue("client", YOUNG)));
    node.pair(&format!("{APISERVER}-kubelet-client"), &lapsed.issue("client", YOUNG));
    has_only(&node, "expiring", CA);
}

#[test]
fn a_ca_may_be_signed_again_and_its_old_self_left_in_files() {
    let node = control_plane();
    let old = node.ca.signed_again(Life(3700, 3650)).certificate;
    is_healthy(node.put(CA, node.ca.signed_again(Life(0, 3650)).certificate));
    is_healthy(node.put(CA, old.clone() + &node.ca.certificate));
    let served = format!("{APISERVER}.crt");
    is_healthy(node.put(&served, node.read(&served) + &old));
}

#[test]
fn a_ca_needs_no_key_and_may_sign_through_another() {
    let node = control_plane();
    is_healthy(node.remove("/etc/kubernetes/pki/ca.key").remove("/etc/kubernetes/pki/etcd/ca.key"));

    let (between, stem) = (node.ca.issue("between", YOUNG), format!("{APISERVER}-kubelet-client"));
    let mut leaf = between.issue("client", YOUNG);
    has_only(node.pair(&stem, &leaf), "wrong_issuer", &format!("{stem}.crt"));
    leaf.certificate += &between.certificate;
    is_healthy(node.pair(&stem, &leaf));
}

#[test]
fn a_company_may_issue_what_is_served_and_a_ca_of_its_own_may_sign_clients() {
    let (node, company) = (control_plane(), Pair::ca("company"));
    is_healthy(node.pair(APISERVER, &company.issue("api", YOUNG)));

    let node = worker();
    node.put("/srv/callers.pem", company.certificate);
    is_healthy(node.edit(KUBELET_CONFIG, CA, "/srv/callers.pem"));
}

#[test]
fn a_restart_is_pending_only_for_this_nodes_process_that_predates_its_certificate() {
    let (node, own) = (control_plane(), "/etc/kubernetes/scheduler.conf");
    let started = |seconds_after_boot: u64, kubeconfig: &str| {
        let ticks = seconds_after_boot * rustix::param::clock_ticks_per_second();
        node.put("/proc/7/cmdline", format!("/bin/kube-scheduler\0--kubeconfig={kubeconfig}\0"));
        node.put("/proc/7/stat", format!("7 (kube) sched) S {}{ticks} 0", "0 ".repeat(18)))
    };
    assert!(has_note(&node, Note::RestartsUnseen));
    node.put("/proc/stat", format!("cpu 1\nbtime {}\n", clock::now().seconds() - 1000));
    assert!(!has_note(&node, Note::RestartsUnseen));
    has_only(started(500, own), "restart_pending", own);
    is_healthy(started(500, "/etc/hosted/kubeconfig"));
    is_healthy(started(1005, own));
}
