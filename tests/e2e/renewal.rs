//! Renewal with the real kubeadm, etcd and control plane.

mod files;
mod gates;

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use notafter_testbed::{
    controller::{Agent, Bed, Controller},
    each,
    kubelet::{self, COMPONENTS, Kubelet, Ports},
    process::{Ran, Run, command},
    read, seconds,
    tree::{TEN_DAYS, Tree, YEAR},
    wait_eq, wait_for, wait_until, write,
};
use serde_json::Value;

/// `--rootfs` needs root, which a user namespace gives. `script` runs in place of `$kubeadm`.
pub fn kubeadm_wrapper(tree: &Tree, script: &str) -> String {
    let path = tree.at("/kubeadm-wrapper");
    let wrapper = format!(
        "#!/bin/sh\ncd {}\nkubeadm=\"unshare --map-root-user kubeadm $*\"\n{script}\n",
        tree.root()
    );
    // By a child, since a file that any thread here holds open for writing can't be run.
    command("install").args(["-m755", "/dev/stdin", &path]).feed(&wrapper).ok();
    path
}

pub fn agent(bed: &Bed, tree: &Tree, script: &str) -> Agent {
    let path = kubeadm_wrapper(tree, script);
    bed.agent("prod --control-plane", tree, &format!("--allow-renewal --kubeadm {path}"))
}

pub fn kubectl(tree: &Tree, conf: &str, words: &str) -> Ran {
    command("kubectl")
        .args(["--kubeconfig", &tree.at(&format!("/etc/kubernetes/{conf}.conf"))])
        .words(words)
        .run()
}

pub fn maintenance(controller: &Controller) -> Value {
    controller.json("maintenance show prod")
}

fn ended_cycle(controller: &Controller) -> Value {
    wait_for("a cycle to end", || {
        Some(maintenance(controller)["cycles"][0].clone())
            .filter(|cycle| cycle["endedAt"].is_string())
    })
}

#[test]
fn a_real_control_plane_is_renewed_though_agent_and_controller_are_killed_in_every_phase() {
    let (bed, tree) = (Bed::new(), Tree::new(TEN_DAYS));
    kubelet::write_manifests(&tree, &[Ports::free()], 0, &COMPONENTS);
    let kubelet = Kubelet::start(&tree);
    let binding = "create clusterrolebinding admins --clusterrole cluster-admin --group kubeadm:cluster-admins";
    wait_until("the API server", || kubectl(&tree, "super-admin", binding).code == 0);
    let mut agent =
        agent(&bed, &tree, "touch started; until [ -e go ]; do sleep 0.05; done; $kubeadm");
    let mut controller = bed.controller("");
    controller.add("prod/cp-1", &agent.address);
    let (before, ca) = (tree.dates(), tree.fingerprint("/etc/kubernetes/pki/ca.crt"));

    kubelet.allow(0);
    let mut renew = controller.client("renew prod").background();
    renew.wait_for_log("accepted");
    controller.restart();
    wait_until("kubeadm to be run", || Path::new(&tree.at("/started")).exists());
    controller.cli("renew prod").exits(2).says("lock is held");
    controller.cli("cluster remove prod").exits(2).says("lock is held");
    agent.kill();
    controller.restart();
    write(tree.at("/go"), "");
    agent.restart();
    for (done, component) in COMPONENTS.into_iter().enumerate() {
        wait_until(component, || {
            read(kubelet::manifest(&tree.root(), component)).contains("notafter.io/restarted-by")
        });
        agent.restart();
        controller.restart();
        assert_eq!(controller.metric("renewal_state prod accepted"), Some(1.0));
        if component == "kube-scheduler" {
            controller.cli("inspect prod").ok();
            assert_eq!(
                controller.metrics().after("certificate_restart_pending"),
                ["prod cp-1 scheduler"]
            );
        }
        kubelet.allow(1);
        wait_eq(|| kubelet.starts().len(), 5 + done);
        agent.restart();
        controller.restart();
    }
    assert_eq!(renew.wait(), Some(0), "{}", renew.log());

    assert_eq!(kubelet.starts(), [COMPONENTS, COMPONENTS].concat());
    kubectl(&tree, "admin", "get clusterrolebinding admins").ok();
    assert_eq!(
        (tree.fingerprint("/etc/kubernetes/pki/ca.crt"), maintenance(&controller).get("lock")),
        (ca, None)
    );
    for (name, date) in tree.dates() {
        assert_eq!(date == before[&name], name.ends_with("-ca"), "{name}");
        controller.wait_metric(
            &format!("certificate_not_after_timestamp_seconds prod cp-1 {name}"),
            seconds(&date) as f64,
        );
    }
    wait_eq(|| controller.cli("status").code, 0);
    let kinds = each(&controller.json("audit list prod"), "/kind")
        .into_iter()
        .filter(|kind| kind.starts_with("renewal"));
    assert_eq!(
        kinds.collect::<Vec<_>>(),
        ["renewal_accepted", "renewal_planned", "renewal_step", "renewal_step", "renewal_ended"]
    );
    controller.cli("renew prod").exits(0).says("unchanged");
}

#[test]
fn three_etcd_members_whose_certificates_have_expired_are_rescued() {
    let (bed, members) = (Bed::new(), [(); 3].map(|()| Ports::free()));
    let trees = [(); 3].map(|()| Tree::new(TEN_DAYS));
    trees
        .iter()
        .enumerate()
        .for_each(|(index, tree)| kubelet::write_manifests(tree, &members, index, &["etcd"]));
    let kubelets = trees.each_ref().map(Kubelet::start);
    let etcdctl = |words: &str| {
        let (pki, port) = (trees[0].at("/etc/kubernetes/pki/etcd"), members[0].etcd);
        let tls = format!(
            "--cacert {pki}/ca.crt --cert {pki}/healthcheck-client.crt --key {pki}/healthcheck-client.key"
        );
        command("etcdctl")
            .words(&format!(
                "{tls} --endpoints https://127.0.0.1:{port} --command-timeout 1s {words}"
            ))
            .run()
    };
    wait_until("etcd", || etcdctl("put kept precious").code == 0);
    let (agents, controller) =
        (trees.each_ref().map(|tree| agent(&bed, tree, "$kubeadm")), bed.controller(""));
    for (index, agent) in agents.iter().enumerate() {
        controller.add(&format!("prod/cp-{index}"), &agent.address);
    }

    for tree in &trees {
        write(tree.at("/brief.yaml"), read(tree.at("/kubeadm.yaml")).replace(TEN_DAYS, "1s"));
        for name in ["etcd-server", "etcd-peer"] {
            tree.kubeadm(&format!("certs renew {name} --config /brief.yaml")).ok();
        }
    }
    wait_until("the certificates to expire", || etcdctl("get kept").code != 0);
    kubelets.iter().for_each(Kubelet::restart_all);
    controller.cli("renew prod").exits(1).says("etcd is not healthy").says("gate_failed");

    controller
        .cli("renew prod --rescue")
        .exits(0)
        .says("neither checked nor restarted: cp-0/kube-apiserver");
    wait_until("the data", || etcdctl("get kept").stdout.contains("precious"));
    assert_eq!(kubelets.each_ref().map(|kubelet| kubelet.starts().len()), [3; 3]);
    // Healthy again, so the same cluster now passes every gate, one node at a time.
    controller.cli("renew prod --force").exits(0);
    controller.wait_metric("change_latency_seconds_count renewal_requested", 3.0);
    assert_eq!(kubelets.each_ref().map(|kubelet| kubelet.starts().len()), [4; 3]);
}

#[test]
fn a_renewal_that_goes_wrong_is_undone_and_frees_the_lock() {
    let bed = Bed::new();
    let controller = bed.controller("");
    for (script, cause) in [
        (
            "echo > etc/kubernetes/admin.conf; rm etc/kubernetes/pki/apiserver.key; echo 'error: disk full' >&2; exit 1",
            "disk full",
        ),
        ("true", "did not move forward"),
        (
            "$kubeadm; cp etc/kubernetes/pki/front-proxy-ca.crt etc/kubernetes/pki/ca.crt",
            "kubernetes-ca changed",
        ),
    ] {
        let tree = Tree::new(TEN_DAYS);
        fs::set_permissions(
            tree.at("/etc/kubernetes/admin.conf"),
            fs::Permissions::from_mode(0o640),
        )
        .unwrap();
        let listing = || {
            command("sh")
                .args(["-c", "find etc -type f -printf '%m ' -exec sha256sum {} ';' | sort"])
                .current_dir(tree.root())
                .run()
                .ok()
        };
        let (before, agent) = (listing(), agent(&bed, &tree, script));
        controller.add("prod/cp-1", &agent.address);
        controller.cli("renew prod").exits(1).says("the backup was restored").says(cause);
        assert_eq!(listing(), before);
        assert_eq!(controller.metric("renewal_state prod failed"), Some(1.0));
        controller.cli("cluster remove prod").ok();
    }
}

#[test]
fn an_agent_that_returns_too_late_restores_only_files_that_are_broken() {
    let bed = Bed::new();
    let controller = bed.controller("");
    let fresh = "sed s/240h/8760h/ kubeadm.yaml > next.yaml; $kubeadm --config /next.yaml";
    for (meanwhile, is_kept) in
        [(fresh, true), ("cp etc/kubernetes/pki/ca.key etc/kubernetes/pki/apiserver.key", false)]
    {
        let tree = Tree::new(TEN_DAYS);
        let script =
            format!("[ -e once ] && exec $kubeadm; {meanwhile}; touch once; kill -9 $PPID");
        let (mut agent, key) =
            (agent(&bed, &tree, &script), tree.at("/etc/kubernetes/pki/apiserver.key"));
        controller.add("prod/cp-1", &agent.address);
        let (dates, old_key) = (tree.dates(), read(&key));
        let mut renew = controller.client("renew prod").background();
        agent.process.wait();
        let id = maintenance(&controller)["lock"]["holder"].take();
        let journal = tree
            .at(&format!("/var/lib/notafter/renewal/{}-0/operation.json", id.as_str().unwrap()));
        let mut record: Value = read(&journal).parse().unwrap();
        record["expires_at"] = 0.into();
        write(journal, record.to_string());
        agent.restart();

        assert_eq!(renew.wait(), Some(1));
        assert!(renew.log().contains("the operation expired"), "{}", renew.log());
        if is_kept {
            assert_ne!(tree.dates(), dates);
            // Nothing is near expiry now, so only the restart that is owed makes it due.
            controller.cli("renew prod").exits(0).says("succeeded: renewed");
            controller.cli("renew prod").exits(0).says("unchanged");
        } else {
            assert_eq!((tree.dates(), read(&key) == old_key), (dates, true));
        }
        controller.cli("cluster remove prod").ok();
    }
}

#[test]
fn a_refusal_gives_its_reason_and_records_no_cycle() {
    let (bed, tree, keyless, k3s) = (Bed::new(), Tree::new(YEAR), Tree::new(YEAR), Tree::new(YEAR));
    fs::remove_file(keyless.at("/etc/kubernetes/pki/etcd/ca.key")).unwrap();
    fs::create_dir_all(k3s.at("/var/lib/rancher/k3s/agent")).unwrap();
    for of_kubeadm in ["/etc/kubernetes", "/var/lib/kubelet"] {
        fs::remove_dir_all(k3s.at(of_kubeadm)).unwrap();
    }
    let controller = bed.controller("");
    for (agent, reason) in [
        (bed.agent("prod --control-plane", &tree, ""), "renewal_not_allowed"),
        (bed.agent("prod", &tree, "--allow-renewal"), "no_control_plane_identity"),
        (agent(&bed, &keyless, ""), "ca_without_key"),
        (agent(&bed, &k3s, ""), "not_kubeadm"),
    ] {
        controller.add("prod/cp-1", &agent.address);
        controller.cli("renew prod --force").exits(2).says(reason);
        assert_eq!(controller.metric("renewal_state prod unknown"), Some(1.0));
        controller.cli("cluster remove prod").ok();
    }
}

#[test]
fn scheduled_cycles_take_turns_and_a_refused_one_fails() {
    let (bed, tree) = (Bed::new(), Tree::new(TEN_DAYS));
    let agent = agent(&bed, &tree, "touch started; until [ -e go ]; do sleep 0.05; done; $kubeadm");
    let mut controller = bed.controller("certRenewal.controllerEnabled=true");
    controller.add("prod/cp-1", &agent.address);
    controller.cli("cluster set prod --renewal automatic").ok();
    controller.cli("cluster add empty --renewal automatic").ok();
    let mut make_due = |name: &str| {
        let back = "jsonb_set(maintenance, '{schedule,since}', to_jsonb((maintenance #>> '{schedule,since}')::bigint - 14 * 3600e6::bigint))";
        bed.postgres
            .sql(&format!("UPDATE clusters SET maintenance = {back} WHERE name = '{name}'"));
        controller.restart();
    };
    make_due("prod");
    wait_until("kubeadm to be run", || Path::new(&tree.at("/started")).exists());
    make_due("empty");
    controller.cli("inspect empty").ok();
    assert_eq!(controller.metric("renewal_state empty unknown"), Some(1.0));

    write(tree.at("/go"), "");
    assert_eq!(ended_cycle(&controller)["reason"], "renewed");
    controller.wait_metric("renewal_state empty failed", 1.0);
    let overdue = ["prod", "empty"]
        .map(|name| controller.metric(&format!("renewal_overdue_seconds {name}")).unwrap());
    assert!(overdue[0] == 0.0 && overdue[1] >= 7200.0, "{overdue:?}");
}

#[test]
fn a_failed_rotation_keeps_the_lock_until_its_id_releases_it() {
    let bed = Bed::new();
    let controller = bed.controller("");
    controller.cli("cluster add prod").ok();
    for words in ["running --phase a", "running --phase a", "failed"] {
        controller.cli(&format!("rotation report prod --state {words}")).ok();
    }
    let metrics = controller.metrics();
    assert_eq!(
        ["etcd_key_rotation_state prod failed", "renewal_mutation_lock_retained prod"]
            .map(|series| metrics.get(series)),
        [Some(1.0); 2]
    );
    let id = maintenance(&controller)["lock"]["holder"].as_str().unwrap().to_owned();
    controller.cli("status").exits(1).says(&format!("maintenance release prod --cycle {id}"));
    controller.cli("maintenance release prod --cycle guess").exits(2).says(&id);
    controller.cli(&format!("maintenance release prod --cycle {id}")).ok();
    assert_eq!(
        each(&controller.json("audit list"), "/kind")[1..],
        ["rotation_reported", "rotation_reported", "lock_released"]
    );
}
