//! The ledger: what it records, and what `audit verify` catches.

use std::fs;

use notafter_testbed::{
    checkout,
    controller::Bed,
    each, items,
    process::{Run, command},
    read,
    simulator::Simulator,
    tree::{Tree, YEAR},
    write,
};
use serde_json::{Value, json};

#[test]
fn an_inspection_makes_one_event_of_all_that_changed_and_the_ledger_outlives_the_cluster() {
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let (agent, controller) = (bed.agent("prod", &tree, ""), bed.controller(""));
    let (admin, peer) =
        ("/etc/kubernetes/admin.conf", tree.at("/etc/kubernetes/pki/etcd/peer.crt"));
    controller.add("prod/cp-1", &agent.address);
    controller.cli("inspect prod").ok();
    let old = tree.fingerprint(admin);
    tree.kubeadm("certs renew admin.conf --config /kubeadm.yaml").ok();
    fs::rename(&peer, tree.at("/aside")).unwrap();
    controller.cli("inspect prod").ok();
    fs::rename(tree.at("/aside"), &peer).unwrap();
    controller.cli("inspect prod").ok();
    controller.cli("cluster remove prod").ok();

    let events = controller.json("audit list prod");
    let changed = "credentials_changed";
    assert_eq!(
        each(&events, "/kind"),
        ["cluster_added", "node_added", changed, changed, changed, "cluster_removed"]
    );
    assert_eq!(each(&events, "/actor")[1..3], ["operator:admin", "automatic"]);
    assert_eq!(each(&events[2]["details"]["changes"], "/change"), ["first_seen"; 16]);
    assert_eq!(each(&events[3]["details"]["changes"], "/change"), ["lost", "replaced"]);
    let replaced = &events[3]["details"]["changes"][1];
    assert_eq!(
        (&replaced["old"]["sha256"], &replaced["new"]["sha256"]),
        (&json!(old), &json!(tree.fingerprint(admin)))
    );
    assert_eq!(each(&events[4]["details"]["changes"], "/change"), ["back"]);
    let filtered = controller
        .json(&format!("audit list --node cp-1 --since {}", events[3]["time"].as_str().unwrap()));
    assert_eq!(items(&filtered), &items(&events)[3..5]);
    assert_eq!(controller.metric("credential_audit_writes_total stored"), Some(6.0));
}

#[test]
fn a_flapping_node_is_limited_and_a_change_never_commits_without_its_event() {
    let bed = Bed::new();
    let (agents, controller) = (Simulator::start(&bed, ["prod"]), bed.controller(""));
    controller.add("prod/flap", agents.address(0));
    (0..14).for_each(|_| drop(controller.cli("inspect prod").ok()));
    assert_eq!(
        bed.postgres
            .sql("SELECT count(*) FROM credential_audit_events WHERE kind = 'credentials_changed'"),
        "12"
    );
    assert_eq!(controller.metric("credential_audit_writes_total rate_limited"), Some(3.0));

    bed.postgres.sql(
        "ALTER TABLE credential_audit_events ADD CONSTRAINT fault CHECK (kind <> 'node_removed')",
    );
    controller.cli("node remove prod/flap").exits(2);
    assert_eq!(
        (
            controller.node("prod/flap")["health"].as_str(),
            controller.metric("credential_audit_writes_total sink_failed")
        ),
        (Some("ok"), Some(2.0))
    );

    // What the limit held back goes into the ledger with the removal.
    let last_fingerprint = controller.node("prod/flap")["credentials"][0]["sha256"].take();
    bed.postgres.sql("ALTER TABLE credential_audit_events DROP CONSTRAINT fault");
    controller.cli("node remove prod/flap").ok();
    let events = controller.json("audit list prod");
    let [.., held_back, removal] = items(&events) else { panic!("{events}") };
    assert_eq!(held_back["details"]["changes"][0]["new"]["sha256"], last_fingerprint);
    assert_eq!(removal["kind"], "node_removed");
}

#[test]
fn verify_names_an_edited_removed_or_reordered_row_and_kept_heads_catch_a_rewrite() {
    let bed = Bed::new();
    let controller = bed.controller("");
    let line = |note: &str| {
        json!({"cluster": "mgmt", "node": "cp-1", "reason": "renewed", "outcome": "succeeded", "note": note}).to_string() + "\r\n"
    };
    let record = |lines: &str| controller.client("audit record -f -").feed(lines);
    let lines = ["one", "'); DROP TABLE nodes; --", "três \"3\"\n", "four"].map(line).concat();
    record(&(lines.clone() + "{\"cluster\": \"mgmt\"}"))
        .exits(2)
        .says("line 5")
        .says("nothing was stored");
    record(&line("-----BEGIN PRIVATE KEY-----")).exits(2).says("line 1");
    controller.cli("node remove mgmt/typo").exits(2);
    for alerting in ["invalid_event", "sink_failed", "rate_limited"] {
        let count = controller.metric(&format!("credential_audit_writes_total {alerting}"));
        assert_eq!(count, Some(0.0), "a caller's mistake counted as {alerting}");
    }
    record(&lines).exits(0).says("Stored 4 events");
    let heads = [("heads.txt", ""), ("heads.json", "-o json")].map(|(file, flag)| {
        write(bed.at(file), controller.cli(&format!("audit verify {flag}")).ok())
    });

    let script = read(checkout("docs/ledger.md"))
        .split_once("```python\n")
        .unwrap()
        .1
        .split_once("```")
        .unwrap()
        .0
        .to_owned();
    let export = controller.cli("audit export").ok();
    let last: Value = export.lines().last().unwrap().parse().unwrap();
    command("python3")
        .args(["-c", &script])
        .feed(&export)
        .exits(0)
        .says(last["hash"].as_str().unwrap());
    command("python3").args(["-c", &script]).feed(&export.replace("four", "five")).exits(1);
    let verify = |flags: &str, export: &str| {
        command("python3").args(["-c", &script]).words(flags).feed(export)
    };
    let without = |number: usize| {
        let unwanted =
            export.lines().find(|line| line.contains(&format!("\"mgmt\",\"sequence\":{number},")));
        export.replace(&format!("{}\n", unwanted.unwrap()), "")
    };
    verify("", &without(1)).exits(0).says("not checked: mgmt #1 to #1");
    verify("", &without(1).replace("four", "five")).exits(1);
    verify("", &without(2)).exits(1).says("broken at mgmt #2");
    verify("--gaps", &without(2)).exits(0).says("not checked: mgmt #2 to #2");

    bed.postgres.try_sql("DELETE FROM credential_audit_events").says("append-only");
    bed.postgres.sql("ALTER TABLE credential_audit_events DISABLE TRIGGER append_only; CREATE TABLE kept AS TABLE credential_audit_events");
    for (tampering, named) in [
        ("UPDATE e SET actor = 'automatic' WHERE sequence = 2", "mgmt #2: this event was edited"),
        (
            "UPDATE e SET time = time + interval '1 us' WHERE sequence = 4",
            "mgmt #4: this event was edited",
        ),
        ("DELETE FROM e WHERE sequence = 3", "mgmt #3: this event is missing"),
        ("DELETE FROM e WHERE sequence = 4", "mgmt #4: this event is missing"),
        (
            "UPDATE e SET sequence = -sequence WHERE sequence < 3; UPDATE e SET sequence = 3 + sequence WHERE sequence < 0",
            "mgmt #1: this event was edited or moved",
        ),
        ("DELETE FROM e", "mgmt #1: this event is missing"),
    ] {
        bed.postgres.sql(
            &format!("DELETE FROM e; INSERT INTO e TABLE kept; {tampering}")
                .replace(" e ", " credential_audit_events ")
                .replace(" e;", " credential_audit_events;")
                .replace("FROM e", "FROM credential_audit_events"),
        );
        controller.cli("audit verify").exits(1).says(named);
    }
    bed.postgres.sql("DELETE FROM credential_audit_heads");
    controller.cli(&format!("audit verify --heads {}", heads[0])).exits(1).says("kept head");
    record(&lines).ok();
    controller.cli("audit verify").exits(0);
    controller.cli(&format!("audit verify --heads {}", heads[1])).exits(1).says("rewritten");
}
