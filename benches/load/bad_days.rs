//! How soon it shows that a cluster has gone dark, or that the database takes no writes.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use notafter_proto::Role;
use notafter_testbed::{controller::Bed, postgres::Postgres, simulator::Simulator};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    baselines::Call,
    fleet::{apply, spin_until},
    report::{Target::AtMost, figure, heading, milliseconds, plain},
};

const COLLECTED: &str = "credential_metrics_collection_success";

pub fn measure(nodes: usize) {
    // The simulated agents hold the other end of every silent call.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    dark_cluster(3000, 100.0);
    if nodes >= 100_000 {
        dark_cluster(30_000, 600.0);
    }
    database_without_writes();
}

fn dark_cluster(nodes: usize, limit_seconds: f64) {
    heading(&format!("A cluster of {nodes} nodes that never answer"));
    let bed = Bed::on(Postgres::new(true));
    let agents = Simulator::start(&bed, ["dark", "fine"]);
    let controller = bed.controller("");
    let call = |cluster: &str, node: String, index: usize| Call {
        cluster: cluster.into(),
        node,
        address: agents.address(index).into(),
        role: Role::Worker,
    };
    let mut calls: Vec<_> =
        (0..nodes).map(|index| call("dark", format!("silent-{index}"), index)).collect();
    calls.extend(["dark", "fine"].map(|cluster| call(cluster, "slow".into(), 0)));
    apply(&controller, &calls);

    let began = Instant::now();
    let failed = "SELECT count(*) FROM nodes WHERE failure_kind = 'timeout'";
    let (mut by_name, mut other_cluster) = (0f64, 0f64);
    while bed.postgres.sql(failed) != nodes.to_string() {
        assert!(began.elapsed().as_secs_f64() < limit_seconds * 3.0, "gave up waiting");
        by_name = by_name.max(milliseconds(|| controller.cli("inspect dark/slow").ok()));
        other_cluster = other_cluster.max(milliseconds(|| controller.cli("inspect fine").ok()));
        sleep(Duration::from_millis(500));
    }
    figure("Until every one shows", began.elapsed().as_secs_f64(), "s", AtMost(limit_seconds));
    plain("Longest `inspect` of its node that takes 1.5 s", by_name / 1000.0, "s");
    plain("Longest `inspect` of another cluster's like it", other_cluster / 1000.0, "s");
}

fn database_without_writes() {
    heading("A database that takes no writes, under a quiet fleet");
    let bed = Bed::new();
    let controller = bed.controller("");
    for (name, setting, broken, mended) in [
        ("read-only", "default_transaction_read_only", "on", "off"),
        ("its standby is missing", "synchronous_standby_names", "absent", ""),
    ] {
        bed.postgres.set(setting, broken);
        let took = milliseconds(|| spin_until(|| controller.metric(COLLECTED) == Some(0.0)));
        figure(&format!("Until the metric is 0: {name}"), took / 1000.0, "s", AtMost(30.0));
        bed.postgres.set(setting, mended);
        controller.wait_metric(COLLECTED, 1.0);
    }
}
