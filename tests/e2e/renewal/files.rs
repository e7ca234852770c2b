//! What a renewal does to a node's files and to its journal.

use std::{fs, path::Path};

use notafter_testbed::{
    checkout,
    controller::Bed,
    kubelet::{self, Kubelet, Ports},
    process::{Run, command},
    read, seconds,
    tree::{TEN_DAYS, Tree},
    wait_for, wait_until, write,
};
use serde_json::{Value, json};

use super::agent;

const JOURNAL: &str = "/var/lib/notafter/renewal";
const NINE_YEARS: &str = "80000h";

fn renew_by_hand(tree: &Tree, name: &str, validity: &str) {
    write(tree.at("/by-hand.yaml"), read(tree.at("/kubeadm.yaml")).replace(TEN_DAYS, validity));
    tree.kubeadm(&format!("certs renew {name} --config /by-hand.yaml")).ok();
}

fn find(tree: &Tree, words: &str) -> String {
    command("find").arg(tree.at(JOURNAL)).words(words).run().ok()
}

/// Leaves what 0.1.0 leaves when it is killed while kubeadm runs.
fn interrupt_0_1_0(tree: &Tree, expires_at: Option<i64>) -> String {
    let mut record: Value =
        read(checkout("fixtures/journal/0.1.0/operation.json")).parse().unwrap();
    if let Some(expires_at) = expires_at {
        record["expires_at"] = expires_at.into();
    }
    let backup = tree.at(&format!("{JOURNAL}/old-0/backup"));
    write(format!("{backup}/kubeadm-started"), "");
    command("cp").args(["-a", &tree.at("/etc"), &backup]).run().ok();
    write(tree.at(&format!("{JOURNAL}/old-0/operation.json")), record.to_string())
}

fn last_phase(record: &str) -> Value {
    wait_for("the operation to end", || {
        let phase = read(record).parse::<Value>().unwrap()["phase"].take();
        (phase == "succeeded" || phase["failed"].is_string()).then_some(phase)
    })
}

#[test]
fn a_certificate_that_outlasts_what_kubeadm_gives_is_kept_and_the_rest_are_renewed() {
    let bed = Bed::new();
    let controller = bed.controller("");
    for (lasting, flag) in [("apiserver", ""), ("admin.conf", "--rescue"), ("all", "--force")] {
        let tree = Tree::new(TEN_DAYS);
        renew_by_hand(&tree, lasting, NINE_YEARS);
        let before = tree.dates();
        let key = tree.at("/etc/kubernetes/pki/apiserver.key");
        let old_key = read(&key);
        let agent = agent(&bed, &tree, "$kubeadm");
        controller.add("prod/cp-1", &agent.address);

        controller.cli(&format!("renew prod {flag}")).exits(0).says("succeeded: renewed");
        for (name, date) in tree.dates() {
            let is_kept = name.ends_with("-ca")
                || ["all", &name].contains(&lasting.trim_end_matches(".conf"));
            let gained = seconds(&date) - seconds(&before[&name]);
            assert!(if is_kept { gained == 0 } else { gained > 0 }, "{name} gained {gained} s");
        }
        assert_eq!(read(&key) == old_key, lasting != "admin.conf");
        controller.cli("cluster remove prod").ok();
    }
}

#[test]
fn a_moved_folder_is_renewed_though_no_api_server_can_tell_kubeadm_of_it() {
    let (bed, tree) = (Bed::new(), Tree::new(TEN_DAYS));
    let (usual, moved) = ("/etc/kubernetes/pki", "/etc/kubernetes/certificates");
    fs::rename(tree.at(usual), tree.at(moved)).unwrap();
    write(tree.at("/kubeadm.yaml"), read(tree.at("/kubeadm.yaml")).replace(usual, moved));
    kubelet::write_manifests(&tree, &[Ports::free()], 0, &["etcd"]);
    let _kubelet = Kubelet::start(&tree);
    let before = seconds(&tree.dates()["etcd-server"]);
    let agent = agent(&bed, &tree, "$kubeadm");
    let controller = bed.controller("");
    controller.add("prod/cp-1", &agent.address);
    controller.cli("renew prod").exits(0).says("succeeded: renewed");
    assert!(seconds(&tree.dates()["etcd-server"]) > before);
}

#[test]
fn a_backup_has_no_key_of_a_ca() {
    let (bed, tree) = (Bed::new(), Tree::new(TEN_DAYS));
    let agent = agent(&bed, &tree, "$kubeadm");
    let controller = bed.controller("");
    controller.add("prod/cp-1", &agent.address);
    controller.cli("renew prod").ok();
    let keys = find(&tree, "-name *.key");
    assert!(keys.contains("apiserver.key") && !keys.contains("ca.key"), "{keys}");
}

#[test]
fn kubeadms_reasons_reach_the_operator_and_a_key_does_not() {
    let bed = Bed::new();
    let controller = bed.controller("");
    for exit in [0, 1] {
        let tree = Tree::new(TEN_DAYS);
        let key = "etc/kubernetes/pki/apiserver.key";
        let script = format!("yes noise | head -999; echo 'MISSING! it'; cat {key}; exit {exit}");
        let agent = agent(&bed, &tree, &script);
        controller.add("prod/cp-1", &agent.address);
        let failed = controller.cli("renew prod").exits(1).says("MISSING! it");
        let key = read(tree.at(&format!("/{key}")));
        let everything = failed.stdout + &failed.stderr + &agent.process.log();
        assert!(key.lines().all(|line| !everything.contains(line)));
        controller.cli("cluster remove prod").ok();
    }
}

#[test]
fn an_operation_that_0_1_0_left_is_finished_and_its_copies_of_ca_keys_go() {
    let (bed, tree) = (Bed::new(), Tree::new(TEN_DAYS));
    let record = interrupt_0_1_0(&tree, None);
    let before = tree.dates();
    write(tree.at("/etc/kubernetes/pki/apiserver.key"), "");
    let _agent = agent(&bed, &tree, "$kubeadm");
    assert_eq!(last_phase(&record), "succeeded");
    assert!(seconds(&tree.dates()["apiserver"]) > seconds(&before["apiserver"]));
    assert_eq!(find(&tree, "-name *ca.key"), "");
}

#[test]
fn a_resumed_operation_never_undoes_what_was_renewed_by_hand() {
    let bed = Bed::new();
    for (script, expires_at, has_broken_file) in [
        ("$kubeadm", None, false),
        ("exit 1", None, false),
        ("exit 1", None, true),
        ("$kubeadm", Some(0), true),
    ] {
        let tree = Tree::new(TEN_DAYS);
        let record = interrupt_0_1_0(&tree, expires_at);
        renew_by_hand(&tree, "apiserver", NINE_YEARS);
        let pair = || {
            ["crt", "key"].map(|end| read(tree.at(&format!("/etc/kubernetes/pki/apiserver.{end}"))))
        };
        let by_hand = pair();
        let scheduler = tree.at("/etc/kubernetes/scheduler.conf");
        let whole = read(&scheduler);
        if has_broken_file {
            write(&scheduler, &whole[..whole.len() - 400]);
        }

        let _agent = agent(&bed, &tree, script);
        let succeeds = script == "$kubeadm" && expires_at.is_none();
        assert_eq!(last_phase(&record) == "succeeded", succeeds);
        assert!(pair() == by_hand, "{script} undid it");
        assert_eq!(read(&scheduler) == whole, !succeeds);
    }
}

#[test]
fn damaged_records_stop_nothing_and_old_ones_are_pruned() {
    let (bed, tree) = (Bed::new(), Tree::new(TEN_DAYS));
    let record = |id: &str, content: &str| {
        write(tree.at(&format!("{JOURNAL}/{id}/operation.json")), content)
    };
    let ended = |id: &str, expires_at: i64| {
        let fields = json!({"id": id, "action": "renew_only", "expires_at": expires_at,
            "phase": "succeeded", "skipped": []});
        record(id, &fields.to_string())
    };
    let unexpired = ended("unexpired", 4_102_444_800_000_000);
    fs::File::open(&unexpired).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    for index in 0..60 {
        ended(&format!("ended-{index}"), 0);
    }
    record("empty", "");
    record("cut", "{\"id\": \"cu");
    write(tree.at(&format!("{JOURNAL}/owed.json")), "\0\0");

    let agent = agent(&bed, &tree, "$kubeadm");
    agent.process.wait_for_log("a damaged record");
    let controller = bed.controller("");
    controller.add("prod/cp-1", &agent.address);
    controller.cli("renew prod").exits(0).says("succeeded: renewed");
    assert_eq!(find(&tree, "-name operation.json").lines().count(), 21);
    assert!(Path::new(&unexpired).exists());
}

#[test]
fn a_controller_that_knows_of_no_lock_cannot_start_a_second_operation() {
    let (bed, tree) = (Bed::new(), Tree::new(TEN_DAYS));
    let record = interrupt_0_1_0(&tree, None);
    let script = "touch started; until [ -e go ]; do sleep 0.05; done; $kubeadm";
    let agent = agent(&bed, &tree, script);
    let controller = bed.controller("");
    controller.add("prod/cp-1", &agent.address);
    wait_until("kubeadm to be run", || Path::new(&tree.at("/started")).exists());
    controller.cli("renew prod").exits(2).says("operation old-0").says("node_not_ready");
    write(tree.at("/go"), "");
    last_phase(&record);
    controller.cli("renew prod").exits(0).says("unchanged");
}
