//! The agent's two command lines: `notafter-agent`, and `notafter agent` for older units and charts.

mod service_account;

use std::process::Command;

use notafter_testbed::{
    chart::{helm, render},
    checkout,
    controller::Bed,
    each, free_port, items,
    process::{Run, notafter, notafter_agent},
    read,
    tree::{Tree, YEAR},
    write,
};
use serde_json::json;

fn subcommand() -> Command {
    let mut command = notafter();
    command.arg("agent");
    command
}

/// Each flag with the name of its value.
fn flags(mut command: Command) -> Vec<String> {
    let help = command.arg("-h").run().ok();
    let is_shown = |word: &&str| word.starts_with("--") || word.starts_with('<');
    let described = help.lines().filter(|line| line.starts_with("      --"));
    let mut flags: Vec<String> = described
        .map(|line| line.split_whitespace().take_while(is_shown).collect::<Vec<_>>().join(" "))
        .collect();
    flags.sort();
    flags
}

#[test]
fn both_ways_to_run_the_agent_take_the_same_flags() {
    let mut of_subcommand = flags(subcommand());
    // Every subcommand accepts this one, and the agent never reads it.
    of_subcommand.retain(|flag| flag != "--server <HOST:PORT>");
    assert!(of_subcommand.contains(&"--tls-dir <DIR>".to_owned()), "{of_subcommand:?}");
    assert_eq!(flags(notafter_agent()), of_subcommand);
}

#[test]
fn both_ways_to_run_the_agent_read_the_environment_and_serve_inspections() {
    let bed = Bed::new();
    let tree = Tree::new(YEAR);
    let controller = bed.controller("");
    let tls_dir = bed.issue("agent --cluster prod");
    for (node, mut command) in [("alone", notafter_agent()), ("subcommand", subcommand())] {
        let address = format!("127.0.0.1:{}", free_port());
        command.env("NOTAFTER_TLS_DIR", &tls_dir);
        command.args(["--listen", &address, "--root", &tree.root(), "--node-name", node]);
        let agent = command.background();
        agent.wait_for_log("listening");
        controller.add(&format!("prod/{node}"), &address);
        controller.cli(&format!("inspect prod/{node}")).ok();
    }
}

#[test]
fn the_images_entry_point_is_still_the_one_that_older_charts_pass_agent_to() {
    let containerfile = read(checkout("packaging/Containerfile"));
    assert!(containerfile.contains("COPY notafter notafter-agent /usr/local/bin/\n"));
    assert!(containerfile.contains(r#"ENTRYPOINT ["/usr/local/bin/notafter"]"#));
}

#[test]
fn the_command_lines_of_the_first_releases_unit_and_chart_still_start_an_agent() {
    let bed = Bed::new();
    let tree = Tree::new(YEAR);
    let (tls_dir, root) = (bed.issue("agent --cluster prod --control-plane"), tree.root());
    let flags = format!("--root {root} --allow-renewal --allow-kubeconfig-export");
    for words in [
        format!("agent --listen 127.0.0.1:0 --tls-dir {tls_dir} --node-name a {flags}"),
        format!("agent --listen=127.0.0.1:0 --tls-dir={tls_dir} --root={root} --node-name=a"),
    ] {
        notafter().words(&words).background().wait_for_log("listening");
    }
}

#[test]
fn the_charts_pod_enrols_and_can_write_only_its_own_state() {
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let controller = bed.controller("");
    controller.cli("cluster add prod --csr off").ok();
    write(bed.at("join/token"), controller.cli("token create prod").ok());
    // As `helm upgrade --reuse-values` leaves the values of the first release.
    let join = json!({"address": controller.api, "tokenSecret": null, "stateDir": null});
    let objects = render("agent", &json!({"join": join, "port": free_port()}));
    let pod = &objects[0]["spec"]["template"]["spec"];
    let container = &pod["containers"][0];

    let mounts = items(&container["volumeMounts"]).iter();
    let writable: Vec<_> = mounts.filter(|mount| mount["readOnly"] != true).collect();
    assert_eq!(writable, [&json!({"name": "state", "mountPath": "/var/lib/notafter/agent"})]);
    assert_eq!(pod["volumes"][0]["secret"]["secretName"], "notafter-join-token");
    assert_eq!(pod["volumes"][0]["secret"]["optional"], true);
    assert_eq!(pod["volumes"][1]["hostPath"]["path"], "/var/lib/notafter/agent");

    let words = each(&container["args"], "")
        .join(" ")
        .replace("[::]", "127.0.0.1")
        .replace("$(NODE_NAME)", "a")
        .replace("$(NODE_IP)", "127.0.0.1")
        .replace("/host", &tree.root())
        .replace("--live", "")
        .replace("/etc/notafter/", &bed.at(""))
        .replace("/var/lib/notafter/", &bed.at(""));
    assert_eq!(each(&container["env"], "/name"), ["NODE_NAME", "NODE_IP"]);
    let agent = notafter_agent().words(&words).background();
    agent.wait_for_log("checked in");
    controller.cli("inspect prod/a").ok();

    let portless = json!({"join": {"address": "notafter.example.com"}});
    helm("template notafter", "agent", &portless, None).exits(1).says("address");
    assert_eq!(render("agent", &json!({"join": null})), render("agent", &json!({})));
}

#[test]
fn the_unit_enrols_with_the_manuals_flags() {
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let controller = bed.controller("");
    controller.cli("cluster add prod --csr off").ok();
    write(bed.at("token"), controller.cli("token create prod --control-plane").ok());
    let [unit, manual] =
        ["packaging/notafter-agent.service", "docs/install.md"].map(|file| read(checkout(file)));
    let after = |text: &str, start: &str| text.split_once(start).unwrap().1.to_owned();
    let flags = after(&manual, "'NOTAFTER_FLAGS=");
    let words = after(&unit, "/usr/local/bin/notafter-agent ");
    let words = words
        .lines()
        .next()
        .unwrap()
        .replace("${NOTAFTER_LISTEN}", "127.0.0.1:0")
        .replace("${NOTAFTER_NODE_NAME}", "a")
        .replace("$NOTAFTER_FLAGS", flags.split_once('\'').unwrap().0)
        .replace("notafter.example.com:15004", &controller.api)
        .replace("/etc/notafter/", &bed.at(""));
    let own = ["--state-dir", &bed.at("state"), "--root", &tree.root()];
    let agent = notafter_agent().words(&words).args(own).background();
    agent.wait_for_log("checked in");
    controller.cli("inspect prod/a").ok();
    assert_eq!(controller.node("prod/a")["role"], "control-plane");
}
