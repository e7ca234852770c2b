//! Memory after an outage, for many clusters, and under long answers.

use std::{process::Stdio, thread::sleep, time::Duration};

use notafter_proto::Role;
use notafter_testbed::{
    controller::{Bed, Controller},
    postgres::Postgres,
    process::Run,
    simulator::Simulator,
};

use crate::{
    baselines::Call,
    fleet::{apply, cpu_over, spin_until},
    report::{MIB, Target::AtMost, figure, heading, plain},
};

/// Just longer than a lease.
const OUTAGE: Duration = Duration::from_secs(17);
/// For freed memory to go back to the system.
const SETTLING: Duration = Duration::from_secs(15);

pub fn measure(nodes: usize) {
    after_an_outage(nodes * 3 / 10);
    of_many_clusters(nodes / 5);
    of_long_answers(nodes * 3 / 10, nodes * 10);
}

/// A controller that has inspected the fleet once. Each node has `days_left`.
fn inspected(
    nodes: usize,
    cluster_size: usize,
    role: Role,
    days_left: u32,
) -> (Controller, Simulator, Bed) {
    let bed = Bed::on(Postgres::new(true));
    let cluster = |node: usize| format!("tenant-{}", node / cluster_size);
    let agents = Simulator::start(&bed, (0..nodes).step_by(cluster_size).map(cluster));
    let call = |node: usize| Call {
        cluster: cluster(node),
        node: format!("worker-{days_left}-{node}"),
        address: agents.address(node).to_owned(),
        role,
    };
    let controller = bed.controller("");
    apply(&controller, &(0..nodes).map(call).collect::<Vec<_>>());
    spin_until(|| agents.calls() >= nodes as u64);
    spin_until(|| bed.postgres.sql("SELECT count(observed_at) FROM nodes") == nodes.to_string());
    (controller, agents, bed)
}

fn at_rest(controller: &Controller) -> f64 {
    spin_until(|| cpu_over(&controller.process, Duration::from_millis(500)) < 10.0);
    sleep(SETTLING);
    controller.process.memory("VmRSS") / MIB
}

fn after_an_outage(nodes: usize) {
    heading(&format!("{nodes} nodes, and a database that is down for {OUTAGE:?}"));
    let (controller, _agents, mut bed) = inspected(nodes, 100, Role::Worker, 200);
    let before = at_rest(&controller);
    bed.postgres.stop();
    sleep(OUTAGE);
    bed.postgres.start();
    spin_until(|| controller.cli("inspect tenant-0").code == 0);
    plain("Memory before", before, "MiB");
    figure("Memory after / before", at_rest(&controller) / before, "x", AtMost(1.15));
}

fn of_many_clusters(clusters: usize) {
    heading(&format!("{clusters} clusters of one node"));
    let (controller, _agents, _bed) = inspected(clusters, 1, Role::Worker, 200);
    plain("Memory at rest", at_rest(&controller), "MiB");
    figure("Peak memory", controller.process.memory("VmHWM") / MIB, "MiB", AtMost(540.0));
    controller.client("apply --prune --yes -f -").feed("clusters: [{name: last}]").ok();
    controller.wait_metric("tenant_clusters", 1.0);
    plain("Memory once they have been pruned", at_rest(&controller), "MiB");
}

/// The last that the kernel says of its peak before the command ends, in MiB.
fn peak_of(controller: &Controller, words: &str, exit_code: i32) -> f64 {
    let mut child = controller.client(words).stdout(Stdio::null()).spawn().unwrap();
    let status_file = format!("/proc/{}/status", child.id());
    let peak_now = || {
        let status = std::fs::read_to_string(&status_file).ok()?;
        let line = status.lines().find(|line| line.starts_with("VmHWM"))?;
        line.split_whitespace().nth(1)?.parse::<f64>().ok()
    };
    let mut peak_kib = 0.0;
    spin_until(|| peak_now().map(|kib| peak_kib = kib).is_none());
    assert_eq!(child.wait().unwrap().code(), Some(exit_code), "{words}");
    peak_kib / 1024.0
}

fn of_long_answers(nodes: usize, events: usize) {
    heading(&format!("{nodes} expiring control planes, and {events} more events"));
    let (controller, _agents, bed) = inspected(nodes, 100, Role::ControlPlane, 10);
    let before = at_rest(&controller);
    controller.process.forget_peak();
    // Of a node's 16 certificates, the kubelet's two are not late until their last week.
    let summary = format!("{} problems", nodes * 14);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| controller.cli("status").exits(1).says(&summary));
        }
    });
    let added = controller.process.memory("VmHWM") / MIB - before;
    figure("Memory added by 8 `status` at once", added, "MiB", AtMost(100.0));
    figure(
        "`status -o json`, in the command",
        peak_of(&controller, "status -o json", 1),
        "MiB",
        AtMost(150.0),
    );

    bed.postgres.sql(&format!(
        "INSERT INTO credential_audit_events
         SELECT 'long', number, now(), node, kind, actor, outcome, reason, details, previous_hash, hash
         FROM generate_series(1, {events}) number,
              (SELECT * FROM credential_audit_events WHERE kind = 'node_added' LIMIT 1) sample"
    ));
    for words in ["audit list long", "audit list long -o json", "audit export long"] {
        plain(&format!("`{words}`, in the command"), peak_of(&controller, words, 0), "MiB");
    }
}
