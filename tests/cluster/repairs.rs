//! The repairs, each under a client that keeps writing.

pub mod authority;
pub mod encryption;
pub mod kubelet;

use std::{thread::sleep, time::Duration};

use notafter_testbed::{items, process::Run, wait_eq};
use serde_json::Value;

use crate::{
    install,
    manual::Shell,
    nodes::{Cluster, eventually},
    renewal::Management,
};

const POLL: Duration = Duration::from_millis(250);
const FLAGS: &str =
    "--allow-renewal --allow-ca-extension --allow-kubelet-rescue --allow-key-rotation";

/// Every repair is refused until the agents allow it. The workers then need systemd agents too.
pub fn allow(cluster: &Cluster, shell: &Shell, management: &Management) {
    for (words, flag) in [
        ("ca extend prod --days 7300 --yes", "--allow-ca-extension"),
        ("kubelet rescue prod", "--allow-kubelet-rescue"),
        ("rotation run prod", "--allow-key-rotation"),
    ] {
        management.controller.cli(words).exits(2).says(flag);
    }
    for node in &cluster.nodes {
        if !node.is_control_plane() {
            install::systemd_agent(node, shell);
        }
        node.shell(&format!("echo 'NOTAFTER_FLAGS={FLAGS}' > /etc/notafter/agent.env")).ok();
    }
    wait_eq(|| install::agent_containers(cluster).len(), 0);
    for node in &cluster.nodes {
        eventually(|| node.shell("systemctl restart notafter-agent"));
    }
    management.wait_until_healthy(cluster);
}

/// Runs a command, and kills the controller and the step's agent once in each step that it sees.
/// Gives what the command printed.
fn run_through_crashes(cluster: &Cluster, management: &mut Management, words: &str) -> String {
    let controller = &mut management.controller;
    let mut command = controller.client(words).background();
    command.wait_for_log("accepted");
    let mut crashed_in = Vec::new();
    let step_count = loop {
        let cycle = controller.json("maintenance show prod")["cycles"][0].clone();
        if cycle["endedAt"].is_string() {
            break items(&cycle["steps"]).len();
        }
        let index = cycle["stepsDone"].as_u64().unwrap() as usize;
        if let Some(step) = cycle["steps"].get(index).filter(|_| !crashed_in.contains(&index))
            && let Some(node) = cluster.nodes.iter().find(|node| step["node"] == node.name)
            && node.shell(&format!("test -d {}", record_of(&cycle, index))).code == 0
        {
            node.shell("systemctl kill --signal KILL notafter-agent").ok();
            controller.restart();
            crashed_in.push(index);
        }
        sleep(POLL);
    };
    assert_eq!(command.wait(), Some(0), "{}", command.log());
    println!("killed in the steps {crashed_in:?}");
    // A quick step may end between two looks.
    assert!(crashed_in.len() * 2 > step_count);
    command.log()
}

fn record_of(cycle: &Value, index: usize) -> String {
    format!("/var/lib/notafter/renewal/{}-{index}", cycle["id"].as_str().unwrap())
}

/// The actions that a dry run lists for one node.
fn planned(management: &Management, words: &str, node: &str) -> Vec<String> {
    let steps = management.controller.json(&format!("{words} --dry-run"));
    let own = items(&steps).iter().filter(|step| step["node"] == node);
    own.map(|step| step["action"].as_str().unwrap().to_owned()).collect()
}
