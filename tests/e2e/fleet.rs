//! Registering a fleet, by command and from a file.

use notafter_testbed::{
    controller::Bed,
    each,
    process::{Run, command, notafter},
    simulator::Simulator,
    wait_until, write,
};
use serde_json::json;

#[test]
fn apply_is_all_or_nothing() {
    let bed = Bed::new();
    let (agents, controller) = (Simulator::start(&bed, ["prod", "lab"]), bed.controller(""));
    let file = format!(
        "clusters:\n  - name: Prod\n    nodes:\n      - &cp {{name: cp-1, address: '{}', role: Control-Plane}}\n      \
         - {{<<: *cp, name: gpu-7, role: worker, joined: false}}\n  - {{name: lab, csr: off}}\n",
        agents.address(0)
    );
    let apply = |flags: &str, file: &str| controller.client("apply -f -").words(flags).feed(file);
    let nodes = || each(&controller.json("node list"), "/name");
    apply("--dry-run", &file).exits(0).says("Nodes: 2 added");
    apply("", &file.replace("worker", "boss"))
        .exits(2)
        .says("line 5")
        .says("clusters[0].nodes[1].role");
    apply("", &file.replace("gpu-7", "CP-1")).exits(2).says("\"cp-1\" of prod: it is given twice");
    apply("--prune", "# lost\n").exits(2);
    assert_eq!((nodes(), controller.json("audit list")), (vec![], json!([])));

    apply("", &file).exits(0).says("Clusters: 2 added");
    apply("", &format!("\u{feff}{}", file.replace('\n', "\r\n")))
        .exits(0)
        .says("0 updated, 2 unchanged, 0 removed.\nNodes: 0 added, 0 updated");
    controller.wait_metric("certificate_inspection_available prod cp-1", 1.0);
    assert!(!controller.get("/metrics").1.contains("gpu-7"));
    controller.cli("inspect prod/gpu-7").exits(2).says("node join prod/gpu-7");
    controller.cli("node join prod/gpu-7").ok();
    controller.wait_metric("certificate_inspection_available prod gpu-7", 1.0);

    let smaller = format!(
        "clusters: [{{name: prod, nodes: [{{name: cp-1, address: '{}', role: worker}}]}}]",
        agents.address(1)
    );
    controller.cli("rotation report lab --state running").ok();
    apply("--prune", &smaller).exits(2).says("lab can't be removed");
    assert_eq!(nodes(), ["cp-1", "gpu-7"]);
    controller.cli("rotation report lab --state succeeded").ok();
    apply("--prune", &smaller).exits(0).says("Nodes: 0 added, 1 updated, 0 unchanged, 1 removed");
    wait_until("the new role's inspection", || {
        controller.metrics().after("certificate_required").len() == 2
    });
}

#[test]
fn a_cluster_larger_than_a_message_is_applied_and_listed_whole() {
    let bed = Bed::new();
    let controller = bed.controller("");
    let nodes: Vec<_> = (0..5500).map(|n| json!({"name": format!("n{n}"), "address": "127.0.0.1:1", "role": "worker", "joined": false})).collect();
    controller
        .client("apply -f -")
        .feed(&json!({"clusters": [{"name": "big", "nodes": nodes}]}).to_string())
        .says("5500 added");
    assert_eq!(each(&controller.json("node list big"), "/name").len(), 5500);
    assert_eq!(controller.cli("audit export").ok().lines().count(), 5501);
    controller.cli("audit verify").ok();
}

#[test]
fn mistakes_get_a_message_that_says_what_to_do() {
    let bed = Bed::new();
    let controller = bed.controller("");
    controller.add("prod/a", "127.0.0.1:1");
    for (words, advice) in [
        ("cluster add prod", "cluster set"),
        ("cluster set lab", "cluster list"),
        ("cluster add a_b", "use letters, digits"),
        ("cluster set prod --kubeconfig-secret name", "NAMESPACE/NAME"),
        ("node show prod/b", "node list prod"),
        ("node show prod", "CLUSTER/NODE"),
        ("node add prod/a --address 127.0.0.1:1 --role worker", "notafter apply"),
        ("node add prod/b --address 127.0.0.256:1 --role worker", "from 0 to 255"),
        ("status --server 127.0.0.1:1", "notafter controller"),
    ] {
        controller.cli(words).exits(2).says(advice);
    }
    notafter().arg("status").run().exits(2).says("--server and --tls-dir");
    notafter().words("completions zsh").run().exits(0).says("maintenance");
}

#[test]
fn on_a_terminal_a_destructive_command_asks_first() {
    let bed = Bed::new();
    let controller = bed.controller("");
    controller.cli("cluster add prod").ok();
    let client = controller.client("");
    let line = format!("{} cluster remove prod", client.get_program().display());
    for (answer, code) in [("n\n", 2), ("y\n", 0)] {
        let mut terminal = command("script");
        terminal.envs(client.get_envs().filter_map(|(name, value)| Some((name, value?))));
        terminal
            .args(["-qec", &line, "/dev/null"])
            .feed(answer)
            .exits(code)
            .says("Remove the cluster prod");
    }
}

#[test]
fn bombs_are_refused_under_a_memory_cap() {
    let dir = notafter_testbed::temp_dir();
    let laughs: String = (1..30)
        .map(|n| format!("  - &a{n} {{name: a, nodes: [{}]}}\n", format!("*a{},", n - 1).repeat(9)))
        .collect();
    for (bomb, flag) in [
        (format!("clusters:\n  - &a0 {{name: a}}\n{laughs}"), "apply -f"),
        ("[".repeat(30 << 20), "apply -f"),
        (" ".repeat(65 << 20), "apply -f"),
        ("tls: ".to_owned() + &"{a: ".repeat(100_000), "config check --config"),
    ] {
        let file = write(dir.path().join("bomb.yaml"), bomb);
        let capped = command("prlimit")
            .arg("--data=268435456")
            .arg(notafter().get_program())
            .words(flag)
            .arg(&file)
            .run();
        capped.exits(2).says("bomb.yaml");
    }
}

#[test]
fn the_ledger_knows_a_removed_name_and_refuses_one_that_never_existed() {
    let bed = Bed::new();
    let controller = bed.controller("");
    controller.add("prod/a", "127.0.0.1:1");
    controller.cli("cluster remove prod").ok();
    for words in ["prod --since 7d", "--node a --since 2w", "prod --node a"] {
        controller.cli(&format!("audit list {words}")).exits(0).says("node_added");
    }
    assert_eq!(controller.json("audit list prod --node a --until 1w"), json!([]));
    for words in ["list nosuch", "export nosuch", "list prod --node nosuch", "list --node nosuch"] {
        controller.cli(&format!("audit {words}")).exits(2).says("never").says("nosuch");
    }
}
