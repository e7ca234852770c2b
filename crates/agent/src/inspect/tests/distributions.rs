//! The layouts besides plain kubeadm's.

use super::*;

const K3S: &str = "/var/lib/rancher/k3s";
const RKE2: &str = "/var/lib/rancher/rke2";
const ETCD: &str = "/etc/ssl/etcd/ssl";

#[track_caller]
fn is_a(node: &Node, layout: Layout, role: Role) {
    is_healthy(node);
    let inspection = look(node);
    assert_eq!((inspection.report.layout, inspection.role), (Some(layout), role));
}

#[test]
fn each_certificate_of_a_rancher_server_counts() {
    for layout in [Layout::K3s, Layout::Rke2] {
        let node = built(|node| node.rancher_server(layout.as_str()));
        let tls = format!("{}/server/tls", layout.default_folder());
        is_a(&node, layout, Role::ControlPlane);
        let cloud = format!("client-{layout}-cloud-controller");
        let manager = "kube-controller-manager/kube-controller-manager";
        for stem in ["kube-scheduler/kube-scheduler", manager, &cloud, "etcd/server-client"] {
            let stem = format!("{tls}/{stem}");
            has_only(node.leaf(&stem, EXPIRED), "expiring", &format!("{stem}.crt"));
            is_healthy(node.leaf(&stem, YOUNG));
        }
        let dynamic = format!("{tls}/dynamic-cert.json");
        is_healthy(node.put(&dynamic, node.ca.issue("served", YOUNG).secret()));
        has_only(
            node.put(&dynamic, node.ca.issue("served", EXPIRED).secret()),
            "expiring",
            &dynamic,
        );
        has_only(node.put(&dynamic, "{"), "no_certificate", &dynamic);
    }
}

#[test]
fn ranchers_data_folder_may_be_moved() {
    for (path, text) in [
        ("/etc/rancher/k3s/config.yaml", "data-dir: /srv/k3s/"),
        ("/etc/rancher/k3s/config.yaml.d/9.yaml", "data-dir: /srv/k3s"),
        (
            "/etc/systemd/system/k3s-agent.service",
            "ExecStart=/bin/k3s \\\n agent \\\n '--data-dir' \\\n '/srv/k3s'",
        ),
        (
            "/etc/systemd/system/k3s.service",
            "Environment=K3S_DATA_DIR=/srv/k3s\nExecStart=/bin/k3s agent",
        ),
    ] {
        let node = built(|node| node.rancher_agent("k3s", "/srv/k3s", YOUNG).put(path, text));
        is_a(&node, Layout::K3s, Role::Worker);
        is_healthy(node.rancher_agent("k3s", K3S, EXPIRED));
        // Its kubelet does not rotate, so this is inside its window.
        node.leaf("/srv/k3s/agent/client-kubelet", Life(340, 365));
        has_only(&node, "expiring", "/srv/k3s/agent/client-kubelet.crt");
    }
}

#[test]
fn a_rancher_server_is_judged_by_the_parts_that_it_runs() {
    let (config, tls) = ("/etc/rancher/rke2/config.yaml", format!("{RKE2}/server/tls"));
    let node = built(|node| node.rancher_server("rke2"));
    node.put(
        config,
        "disable-apiserver: true\ndisable-scheduler: true\ndisable-controller-manager: true",
    );
    node.remove(&format!("{tls}/serving-kube-apiserver.crt"))
        .leaf(&format!("{tls}/client-scheduler"), EXPIRED);
    is_a(&node, Layout::Rke2, Role::Etcd);

    let node = built(|node| node.rancher_server("rke2").put(config, "disable-etcd: true"));
    is_a(
        node.leaf(&format!("{tls}/etcd/server-client"), EXPIRED),
        Layout::Rke2,
        Role::ControlPlane,
    );
    has_only(
        node.leaf(&format!("{tls}/etcd/client"), EXPIRED),
        "expiring",
        &format!("{tls}/etcd/client.crt"),
    );
    node.put(config, "datastore-endpoint: postgres://db").remove(&format!("{RKE2}/server/db"));
    is_healthy(&node);
    has_only(
        built(|node| node.rancher_server("rke2")).put(config, "a: ["),
        "malformed_configuration",
        config,
    );
}

#[test]
fn among_leftovers_the_live_distribution_is_judged() {
    let long_dead = Life(700, 365);
    let node =
        built(|node| node.rancher_agent("k3s", K3S, long_dead).rancher_agent("rke2", RKE2, YOUNG));
    is_a(&node, Layout::Rke2, Role::Worker);
    assert!(has_note(&node, Note::OtherDistribution));
    assert!(problems(&look(node.rancher_agent("rke2", RKE2, EXPIRED)))[0].contains(RKE2));

    is_a(worker().rancher_agent("k3s", K3S, long_dead), Layout::Kubeadm, Role::Worker);
    let node = worker();
    node.kubelet(KUBELET_CONF, KUBELET_PKI, long_dead).rancher_agent("k3s", K3S, YOUNG);
    is_a(&node, Layout::K3s, Role::Worker);

    // What is enabled counts for more than dates, and what runs for more than that.
    node.link("/etc/systemd/system/multi-user.target.wants/kubelet.service", "../kubelet.service");
    assert_eq!(look(&node).report.layout, Some(Layout::Kubeadm));
    node.put("/proc/5/cmdline", "/usr/local/bin/k3s agent\0")
        .put("/proc/5/stat", "5 (k3s-agent) S 1 5");
    is_a(&node, Layout::K3s, Role::Worker);
}

#[test]
fn a_kubespray_workers_own_etcd_client_counts() {
    let node = worker();
    node.kubespray_etcd("node-node-1", YOUNG).kubespray_etcd("node-other member-other", EXPIRED);
    is_a(&node, Layout::Kubeadm, Role::Worker);
    has_only(
        node.kubespray_etcd("node-node-1", EXPIRED),
        "expiring",
        &format!("{ETCD}/node-node-1.pem"),
    );
}

#[test]
fn kubesprays_etcd_env_says_whose_member_file_is_this_hosts() {
    let node = control_plane();
    node.remove("/etc/kubernetes/manifests/etcd.yaml").remove("/etc/kubernetes/pki/etcd");
    for (flag, file) in
        [("etcd-cafile", "ca"), ("etcd-certfile", "node-cp1"), ("etcd-keyfile", "node-cp1-key")]
    {
        node.add_flag("kube-apiserver", &format!("--{flag}={ETCD}/{file}.pem"));
    }
    node.kubespray_etcd("node-cp1 node-cp2 member-cp2 admin-cp2", YOUNG);
    node.kubespray_etcd("member-cp1 admin-cp1", EXPIRED);
    node.put("/etc/etcd.env", format!("ETCD_CERT_FILE={ETCD}/member-cp2.pem\n"));
    is_a(&node, Layout::Kubeadm, Role::ControlPlane);
    is_healthy(node.remove("/etc/etcd.env").put("/etc/hostname", "cp2.example.com\n"));
    has_only(node.kubespray_etcd("node-cp1", EXPIRED), "expiring", &format!("{ETCD}/node-cp1.pem"));
}

#[test]
fn with_an_external_etcd_only_the_api_servers_client_counts() {
    let node = control_plane();
    node.remove("/etc/kubernetes/manifests/etcd.yaml").remove("/etc/kubernetes/pki/etcd/peer.crt");
    is_healthy(&node);
    node.add_flag("kube-apiserver", "--etcd-servers=https://etcd.example:2379");
    is_healthy(node.leaf("/etc/kubernetes/pki/etcd/server", EXPIRED));
    assert!(has_note(&node, Note::ExternalEtcd));
    let client = "/etc/kubernetes/pki/apiserver-etcd-client.crt";
    has_only(node.remove(client), "not_found", client);
}

#[test]
fn a_host_may_run_only_etcd() {
    let node = built(Node::static_etcd);
    is_a(&node, Layout::Kubeadm, Role::Etcd);
    assert_eq!(problems(&look_as(&node, Some(Role::Worker))), ["wrong_role"]);

    let node = built(|node| {
        node.kubespray_etcd("member-e1", YOUNG).kubespray_etcd("member-e2 node-w", EXPIRED)
    });
    is_a(
        node.put("/etc/etcd.env", format!("ETCD_CERT_FILE={ETCD}/member-e1.pem")),
        Layout::Etcd,
        Role::Etcd,
    );

    let unit = "/etc/systemd/system/etcd.service";
    for command in ["--cert-file /srv/e.crt", "--config-file=/srv/e.yaml"] {
        let node = built(|node| node.put(unit, format!("ExecStart=/bin/etcd {command}")));
        node.put("/srv/e.yaml", "client-transport-security: {cert-file: /srv/e.crt}");
        is_a(node.leaf("/srv/e", YOUNG), Layout::Etcd, Role::Etcd);
        has_only(node.leaf("/srv/e", EXPIRED), "expiring", "/srv/e.crt");
    }
}

#[test]
fn a_microk8s_worker_is_not_judged_by_its_old_control_plane() {
    let (node, server) = (built(Node::microk8s), format!("{MICROK8S}/certs/server"));
    is_a(&node, Layout::Microk8s, Role::ControlPlane);
    has_only(node.leaf(&server, EXPIRED), "expiring", &format!("{server}.crt"));
    node.put(&format!("{MICROK8S}/var/lock/clustered.lock"), "");
    is_a(&node, Layout::Microk8s, Role::Worker);
    let kubeconfig = format!("{MICROK8S}/credentials/kubelet.config");
    has_only(
        node.kubeconfig(&kubeconfig, node.ca.issue("node", EXPIRED).embedded()),
        "expiring",
        &kubeconfig,
    );
}

#[test]
fn a_k0s_controller_needs_no_kubelet_and_a_worker_has_only_that() {
    let unit = "ExecStart=/bin/k0s controller --data-dir=/srv/k0s";
    let node = built(|node| {
        node.k0s_controller("/srv/k0s").put("/etc/systemd/system/k0scontroller.service", unit)
    });
    is_a(&node, Layout::K0s, Role::ControlPlane);
    has_only(
        node.leaf("/srv/k0s/pki/etcd/peer", EXPIRED),
        "expiring",
        "/srv/k0s/pki/etcd/peer.crt",
    );

    let pki = "/var/lib/k0s/kubelet/pki";
    let node = built(|node| node.kubelet("/var/lib/k0s/kubelet.conf", pki, YOUNG));
    is_a(&node, Layout::K0s, Role::Worker);
    node.remove(&format!("{pki}/kubelet-client-1.pem"));
    has_only(&node, "not_found", &format!("{pki}/kubelet-client-current.pem"));
}
