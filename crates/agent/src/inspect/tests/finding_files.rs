//! The node's own configuration says where its files are.

use super::*;

const CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const SERVING: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";
const APISERVER: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

#[test]
fn a_plain_node_is_healthy_and_its_report_holds_no_path() {
    for (node, role, count) in
        [(worker(), Role::Worker, 3), (control_plane(), Role::ControlPlane, 16)]
    {
        is_healthy(&node);
        let Inspection { report, role: found, .. } = look(&node);
        assert_eq!((found, report.findings.len(), report.paths.len()), (role, count, 0));
    }
}

#[test]
fn a_static_pods_flags_name_its_files_wherever_the_pod_mounts_them() {
    let node = control_plane();
    node.leaf("/srv/tls/api", YOUNG).leaf("/etc/kubernetes/pki/apiserver", EXPIRED);
    node.edit(APISERVER, "/etc/kubernetes/pki/apiserver.", "/in/pod/api.");
    let mut pod = as_json(&node, APISERVER);
    pod["spec"]["volumes"] = json!([{"name": "tls", "hostPath": {"path": "/srv/tls"}}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "tls", "mountPath": "/in/pod"}]);
    node.remove(APISERVER).put("/etc/kubernetes/manifests/api.json", pod.to_string());
    is_healthy(&node);
    has_only(node.leaf("/srv/tls/api", EXPIRED), "expiring", "/srv/tls/api.crt");
}

#[test]
fn of_several_sni_certificates_the_worst_is_reported() {
    let node = control_plane();
    for stem in ["/srv/a", "/srv/b"] {
        node.pair(stem, &Pair::ca("company").issue("api", YOUNG));
        node.add_flag(
            "kube-apiserver",
            &format!("--tls-sni-cert-key={stem}.crt,{stem}.key:a.example,b.example"),
        );
    }
    is_healthy(&node);
    has_only(node.leaf("/srv/b", EXPIRED), "expiring", "/srv/b.crt");
}

#[test]
fn the_kubelets_flags_are_found_in_units_drop_ins_and_environment_files() {
    let unit = "/usr/lib/systemd/system/kubelet.service";
    let reads_file = "[Service]\nEnvironmentFile=/srv/env\nExecStart=/bin/kubelet $ARGS\n";
    let drop_in = "/etc/systemd/system/kubelet.service.d/20-own.conf";
    for files in [
        &[(unit, "[Service]\r\nExecStart=/bin/kubelet \\\r\n  --cert-dir /srv/pki\r\n")][..],
        &[(unit, reads_file), ("/srv/env", "\u{feff}ARGS=\"--v=2 \\\n--cert-dir=/srv/pki\"\n")],
        &[
            (unit, "ExecStart=/bin/kubelet --cert-dir=/old"),
            (drop_in, "ExecStart=\nExecStart=/bin/kubelet --cert-dir=/srv/pki"),
        ],
        &[(drop_in, "Environment=\"KUBELET_EXTRA_ARGS=--cert-dir=/srv/pki\"")],
        &[("/var/lib/kubelet/kubeadm-flags.env", "KUBELET_KUBEADM_ARGS=\"--cert-dir=/srv/pki\"")],
        &[("/etc/sysconfig/kubelet", "KUBELET_EXTRA_ARGS=--cert-dir=/srv/pki")],
        &[
            ("/proc/9/cmdline", "/bin/kubelet\0--cert-dir=/srv/pki\0"),
            ("/proc/9/stat", "9 (kubelet) S 1 9"),
        ],
    ] {
        let node = worker();
        node.kubelet(KUBELET_CONF, KUBELET_PKI, EXPIRED).kubelet(KUBELET_CONF, "/srv/pki", YOUNG);
        for (path, text) in files {
            node.put(path, text);
        }
        is_healthy(&node);
        has_only(
            node.remove("/srv/pki/kubelet-server-1.pem"),
            "not_found",
            "/srv/pki/kubelet-server-current.pem",
        );
    }
}

#[test]
fn the_kubelets_own_serving_file_is_found_in_any_of_its_config_files() {
    let setting = "tlsCertFile: /srv/own.crt\ntlsPrivateKeyFile: /srv/own.key\n";
    let flags = "KUBELET_EXTRA_ARGS=--config-dir=/srv/more";
    for files in [
        &[(KUBELET_CONFIG, setting)][..],
        &[("/etc/kubernetes/kubelet-config.yaml", setting)],
        &[("/etc/default/kubelet", flags), ("/srv/more/1.conf", setting)],
        &[
            ("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--config=/srv/k.yaml"),
            ("/srv/k.yaml", "tlsCertFile: own.crt"),
        ],
    ] {
        let node = worker();
        for (path, text) in files {
            node.put(path, text);
        }
        is_healthy(node.pair("/srv/own", &Pair::ca("company").issue("node-1", YOUNG)));
        // It does not rotate, so it has the ordinary window.
        has_only(node.leaf("/srv/own", Life(340, 365)), "expiring", "/srv/own.crt");
    }
}

#[test]
fn the_serving_certificate_that_counts_is_the_one_that_is_served() {
    let node = worker();
    is_healthy(node.leaf("/var/lib/kubelet/pki/kubelet", EXPIRED));
    node.edit(KUBELET_CONFIG, "Bootstrap: true", "Bootstrap: false");
    has_only(&node, "expiring", "/var/lib/kubelet/pki/kubelet.crt");
    node.edit(KUBELET_CONFIG, "Bootstrap: false", "Bootstrap: true").remove(SERVING);
    has_only(&node, "not_found", SERVING);
    assert!(has_note(&node, Note::ServingCsrAwaited));
}

#[test]
fn the_kubelets_client_certificate_is_the_one_that_its_kubeconfig_gives() {
    let node = worker();
    node.kubeconfig(
        KUBELET_CONF,
        json!({"client-certificate": "own.crt", "client-key": "own.key"}),
    );
    is_healthy(node.remove(CLIENT).leaf("/etc/kubernetes/own", YOUNG));
    has_only(node.leaf("/etc/kubernetes/own", EXPIRED), "expiring", "/etc/kubernetes/own.crt");

    is_healthy(node.kubeconfig(KUBELET_CONF, node.ca.issue("node-1", YOUNG).embedded()));
    node.kubeconfig(KUBELET_CONF, node.ca.issue("node-1", EXPIRED).embedded());
    has_only(&node, "expiring", KUBELET_CONF);

    for user in
        [json!({"token": "t"}), json!({"exec": {"command": "aws"}}), json!({"tokenFile": "/t"})]
    {
        is_healthy(node.kubeconfig(KUBELET_CONF, user));
        assert!(has_note(&node, Note::KubeletUsesToken));
    }
}

#[test]
fn a_kubelet_conf_that_is_cut_anywhere_is_named() {
    let node = worker();
    let whole = node.read(KUBELET_CONF);
    for length in (0..whole.trim_end().len()).rev().step_by(7) {
        let inspection = look(node.put(KUBELET_CONF, &whole[..length]));
        let blames_it = |file: &File| {
            file.finding.is_broken()
                && [Some(&*file.path), file.named_by.as_deref()].contains(&Some(KUBELET_CONF))
        };
        assert!(inspection.files.iter().any(blames_it), "{}", &whole[..length]);
    }
}

#[test]
fn every_copy_of_a_ca_counts() {
    let old = |node: &Node| node.ca.signed_again(Life(3700, 3650)).certificate;
    let node = worker();
    has_only(
        node.put("/etc/kubernetes/pki/ca.crt", old(&node)),
        "expiring",
        "/etc/kubernetes/pki/ca.crt",
    );

    let (node, path) = (control_plane(), "/etc/kubernetes/scheduler.conf");
    node.kubeconfig_trusting(path, node.ca.issue("scheduler", YOUNG).embedded(), &old(&node));
    has_only(&node, "expiring", path);

    let node = worker();
    let mut file = as_json(&node, KUBELET_CONF);
    file["clusters"][0]["cluster"] =
        json!({"server": "https://api", "certificate-authority": "/srv/ca.pem"});
    node.put(KUBELET_CONF, file.to_string());
    has_only(&node, "not_found", "/srv/ca.pem");
    is_healthy(node.put("/srv/ca.pem", &node.ca.certificate));
    has_only(node.put("/srv/ca.pem", old(&node)), "expiring", "/srv/ca.pem");
}

#[test]
fn configuration_that_cannot_be_read_is_a_problem_of_its_own() {
    for (path, text) in [
        (KUBELET_CONFIG, "{broken"),
        (KUBELET_CONFIG, ""),
        (APISERVER, "spec: ["),
        (APISERVER, "apiVersion: v1\nkind: Pod\n"),
        ("/var/lib/kubelet/kubeadm-flags.env", "KUBELET_KUBEADM_ARGS=\"--cert-d"),
    ] {
        has_only(control_plane().put(path, text), "malformed_configuration", path);
    }
    let node = worker();
    has_only(
        node.put("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--config=/gone"),
        "not_found",
        "/gone",
    );
}

#[test]
fn what_the_pod_does_not_mount_is_said_to_be_unseen() {
    let node = worker();
    let read = || {
        let root = Root::new(node.root()).unwrap();
        let host = setup::Host { root: &root, is_partial: true, given_role: None, node_name: None };
        let (setup, files) = layouts::read_live_one(host);
        conclude(setup, files.into_iter().filter(|file| file.finding.is_broken()).collect(), None)
    };
    node.put(
        "/etc/default/kubelet",
        "KUBELET_EXTRA_ARGS=--config=/opt/k/c.yaml --client-ca-file=/opt/k/ca.crt",
    );
    assert_eq!((problems(&read()), read().report.notes), (vec![], vec![Note::FilesUnseen]));
    node.put("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--tls-cert-file=/opt/k/own.crt");
    assert_eq!(problems(&read()), ["not_mounted /opt/k/own.crt"]);
}

#[test]
fn the_owners_own_files_share_one_label() {
    let node = worker();
    let with = |globs: &[&str]| {
        let extra_files = globs.iter().map(|glob| glob.parse().unwrap()).collect();
        let scope = Scope { extra_files, live: false };
        problems(&scope.inspect(&Root::new(node.root()).unwrap(), None, None))
    };
    node.leaf("/srv/a/one", YOUNG).leaf("/srv/b/two", EXPIRED).put("/srv/a/folder/file", "");
    node.kubeconfig("/srv/cni.conf", node.ca.issue("cni", EXPIRED).embedded());
    assert_eq!(with(&["/srv/a/*", "/none/*.crt"]), [""; 0]);
    assert_eq!(with(&["/srv/?/*"]), ["expiring /srv/b/two.crt"]);
    assert_eq!(with(&["/srv/cni.conf"]), ["expiring /srv/cni.conf"]);
    assert_eq!(with(&["/srv/a/one.crt", "/gone.crt"]), ["not_found /gone.crt"]);
}

#[test]
fn roots_forgotten_kubeconfig_is_only_a_note() {
    let node = worker();
    for (life, is_noted) in [(YOUNG, false), (EXPIRED, true)] {
        is_healthy(node.kubeconfig("/root/.kube/config", node.ca.issue("admin", life).embedded()));
        assert_eq!(has_note(&node, Note::RootKubeconfigExpired), is_noted);
    }
}

#[test]
fn a_role_is_wrong_only_where_the_node_really_is_more() {
    let as_worker = |node: &Node| problems(&look_as(node, Some(Role::Worker)));
    let node = control_plane();
    assert_eq!(as_worker(&node), ["wrong_role"]);
    assert_eq!(as_worker(&built(|node| node.rancher_server("k3s"))), ["wrong_role"]);
    assert_eq!(as_worker(worker().put(ADMIN_CONF, node.read(ADMIN_CONF))), [""; 0]);
    node.remove("/etc/kubernetes/manifests").put("/etc/kubernetes/manifests/.keep", "");
    assert_eq!(as_worker(&node), [""; 0]);
    assert!(!problems(&look_as(&worker(), Some(Role::ControlPlane))).is_empty());
}

#[test]
fn windows_fit_the_certificate() {
    let late = [format!("expiring {CLIENT}"), format!("expiring {SERVING}")];
    for (life, is_late) in
        [(Life(1, 3), false), (Life(26, 30), false), (Life(28, 30), true), (Life(340, 365), false)]
    {
        let found = problems(&look(worker().kubelet(KUBELET_CONF, KUBELET_PKI, life)));
        assert_eq!(found, &late[..if is_late { 2 } else { 0 }]);
    }
    let node = worker();
    node.kubelet(KUBELET_CONF, KUBELET_PKI, Life(340, 365));
    has_only(node.edit(KUBELET_CONFIG, "rotateCertificates: true", ""), "expiring", CLIENT);

    let (node, stem) = (control_plane(), "/etc/kubernetes/pki/apiserver");
    is_healthy(node.leaf(stem, Life(0, 5)));
    has_only(node.leaf(stem, Life(4, 5)), "expiring", &format!("{stem}.crt"));
}
