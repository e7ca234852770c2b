//! Silences, from the command line to the receiver.

use notafter_testbed::{
    controller::{Bed, Controller},
    each, items,
    monitoring::{Alertmanager, Prometheus},
    process::Run,
    seconds,
    simulator::Simulator,
    wait_eq, wait_until,
};
use serde_json::json;

const LATE: &str = "NVKEKubeletCertificateExpiring";
const NODES: [&str; 2] = ["worker-3-0", "worker-3-1"];

/// The cluster `prod`, whose two kubelets have three days left.
fn register(controller: &Controller, agents: &Simulator) {
    let nodes =
        NODES.map(|name| json!({"name": name, "address": agents.address(0), "role": "worker"}));
    let fleet = json!({"clusters": [{"name": "prod", "csr": false, "nodes": nodes}]});
    controller.client("apply -f -").feed(&fleet.to_string()).ok();
    controller.cli("inspect prod").ok();
}

#[test]
fn a_silenced_problem_is_shown_fails_nothing_and_is_in_the_ledger() {
    let bed = Bed::new();
    let (agents, mut controller) = (Simulator::start(&bed, ["prod"]), bed.controller(""));
    register(&controller, &agents);
    for (bad, cause) in [
        ("prod --for 0s --reason disks", "must last"),
        ("prod --for -1h --reason disks", "must last"),
        ("prod --for ever --reason disks", "expected a duration"),
        ("prod --reason disks", "--for"),
        ("prod --for 1h --reason=", "needs a reason"),
        ("lab --for 1h --reason disks", "there is no cluster lab"),
        ("prod/cp-9 --for 1h --reason disks", "there is no node prod/cp-9"),
    ] {
        controller.cli(&format!("silence add {bad}")).exits(2).says(cause);
    }

    let added = controller.json("silence add prod/worker-3-0 --for 2w --reason <disks>");
    let length = seconds(&added["until"]) - seconds(&added["since"]);
    assert!([0, 1].contains(&(length - 14 * 86_400)), "{added}");
    controller.cli("status").exits(1);
    assert_eq!(each(&controller.json("status")["problems"], "/node"), [NODES[1]; 2]);
    controller.cli("node show prod/worker-3-0").says("Silenced").says("<disks>").says("expiring");

    controller.cli("cluster show prod").says("1 node; see `notafter silence list`");
    controller.cli("silence add prod --for 4h --reason move").ok();
    controller.cli("cluster show prod").says("asked: move");
    controller.restart();
    controller.cli("status").exits(0).says("silenced").says("kubelet-client expires").says("move");
    let status = controller.json("status");
    assert_eq!(status["problems"], json!([]));
    let mut reasons = each(&status["silenced"], "/silence/reason");
    reasons.sort();
    assert_eq!(reasons, ["<disks>", "<disks>", "move", "move"]);
    for page in ["/", "/clusters/prod", "/clusters/prod/nodes/worker-3-0"] {
        let html = controller.get(page).1;
        assert!(html.contains("silenced for") && html.contains("&lt;disks&gt;"), "{html}");
    }
    let until = seconds(&added["until"]) as f64;
    controller.wait_metric("silence_end_timestamp_seconds prod worker-3-0", until);
    assert_eq!(each(&controller.json("silence list"), "/reason"), ["move", "<disks>"]);

    controller.cli("silence remove prod").ok();
    controller.cli("silence remove prod").exits(2).says("no silence is set on prod");
    controller.cli("status").exits(1);
    controller.cli("silence add prod/worker-3-0 --for 1s --reason sooner").ok();
    wait_eq(|| controller.json("silence list prod"), json!([]));
    assert_eq!(items(&controller.json("status")["problems"]).len(), 4);
    assert_eq!(controller.metrics().after("silence_end_timestamp_seconds"), [""; 0]);

    let events = controller.json("audit list prod");
    let of_silences = items(&events).iter().filter(|event| event["details"]["until"].is_string());
    let of_silences = of_silences.cloned().collect();
    assert_eq!(
        each(&of_silences, "/kind"),
        ["silence_added", "silence_added", "silence_removed", "silence_added"]
    );
    assert_eq!(each(&of_silences, "/details/reason"), ["<disks>", "move", "move", "sooner"]);
    controller.cli("audit verify").ok();
}

#[test]
fn neither_sender_alerts_during_a_silence_and_it_ends_while_the_controller_is_down() {
    let (bed, direct) = (Bed::new(), Alertmanager::start());
    let agents = Simulator::start(&bed, ["prod"]);
    let mut controller = bed.controller(&format!("alertmanager.urls=http://{}", direct.address));
    register(&controller, &agents);
    let prometheus = Prometheus::start(&controller.web, "1s", None);
    let by_rules = || prometheus.query(&format!("ALERTS{{alertname='{LATE}'}}")).len();
    let both = || (by_rules(), direct.count_firing(LATE));
    wait_eq(both, (4, 4));

    controller.cli("silence add prod/worker-3-0 --for 1h --reason disks").ok();
    wait_eq(both, (2, 2));
    controller.cli("silence add prod --for 1h --reason move").ok();
    wait_eq(both, (0, 0));

    let until = seconds(&controller.json("silence add prod --for 8s --reason move")["until"]);
    let shortened = format!("nvke:silence_end == {until}");
    wait_until("the new end", || !prometheus.query(&shortened).is_empty());
    controller.kill();
    wait_eq(by_rules, 2);
    let began = prometheus.query(&format!("ALERTS_FOR_STATE{{alertname='{LATE}'}} >= {until}"));
    assert_eq!(began.len(), 2);
}
