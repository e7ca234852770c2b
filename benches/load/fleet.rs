//! A whole fleet of simulated agents against one controller.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
    thread::sleep,
    time::{Duration, Instant},
};

use notafter_proto::Role;
use notafter_testbed::{
    controller::{Bed, Controller},
    postgres::Postgres,
    process::{Process, Run, command, notafter},
    simulator::Simulator,
    wait_eq,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    baselines::{self, Call},
    report::{MIB, Target::*, figure, heading, milliseconds, plain},
    scrape,
};

const IDLE: Duration = Duration::from_secs(20);
const SILENT_NODES: usize = 10_000;

struct Fleet {
    controller: Controller,
    agents: Simulator,
    calls: Vec<Call>,
    bed: Bed,
}

/// In milliseconds and bytes.
struct Costs {
    first_inspection: f64,
    inspection: f64,
    bare_loop: Option<f64>,
    restart: f64,
    scrape: f64,
    memory: f64,
}

pub fn spin_until(mut check: impl FnMut() -> bool) {
    let began = Instant::now();
    while !check() {
        assert!(began.elapsed() < Duration::from_secs(900), "gave up waiting");
        sleep(Duration::from_millis(2));
    }
}

/// Per cent of one core.
pub fn cpu_over(process: &Process, window: Duration) -> f64 {
    let before = process.cpu_seconds();
    sleep(window);
    (process.cpu_seconds() - before) / window.as_secs_f64() * 100.0
}

pub fn apply(controller: &Controller, calls: &[Call]) {
    let node = |call: &Call| {
        let role = if call.role == Role::Worker { "worker" } else { "control-plane" };
        json!({"name": call.node, "address": call.address, "role": role})
    };
    let clusters = calls.chunk_by(|left, right| left.cluster == right.cluster);
    let clusters = clusters.map(|calls| json!({"name": calls[0].cluster, "csr": false, "nodes": calls.iter().map(node).collect::<Value>()}));
    controller
        .client("apply -f -")
        .feed(&json!({"clusters": clusters.collect::<Value>()}).to_string())
        .ok();
}

/// In milliseconds, until the line after the header, and until the last.
fn inventory(controller: &Controller, flags: &str) -> (f64, f64) {
    let began = Instant::now();
    let elapsed = || began.elapsed().as_secs_f64() * 1000.0;
    let mut certs = controller.client("certs").words(flags).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(certs.stdout.take().unwrap()).lines();
    lines.nth(1).unwrap().unwrap();
    let first = elapsed();
    lines.for_each(|line| drop(line.unwrap()));
    assert!(certs.wait().unwrap().success());
    (first, elapsed())
}

impl Fleet {
    fn new(nodes: usize, clusters: usize) -> Self {
        let (bed, size) = (Bed::on(Postgres::new(true)), nodes / clusters);
        let agents = Simulator::start(&bed, (0..clusters).map(|n| format!("tenant-{n}")));
        let call = |n: usize| Call {
            cluster: format!("tenant-{}", n / size),
            // Dates spread over the year, as in a fleet that grew over time.
            node: format!("worker-{}-{n}", 40 + n * 7919 % 325),
            address: agents.address(n).to_owned(),
            role: if n % size < 3 { Role::ControlPlane } else { Role::Worker },
        };
        Self {
            controller: bed.controller(""),
            calls: (0..size * clusters).map(call).collect(),
            agents,
            bed,
        }
    }

    /// From the first call that `start` leads to, until every result is stored.
    fn inspect_all(&mut self, start: impl FnOnce(&mut Self)) -> f64 {
        let (before, count) = (self.agents.calls(), self.calls.len());
        let since = self.bed.postgres.sql("SELECT now()");
        start(self);
        spin_until(|| self.agents.calls() >= before + count as u64);
        let stored = format!("SELECT count(*) FROM nodes WHERE observed_at > '{since}'");
        wait_eq(|| self.bed.postgres.sql(&stored), count.to_string());
        self.agents.since_first_call().as_secs_f64() * 1000.0
    }

    /// Until it is ready and has also stopped working, since actors start after the first load.
    fn restart(&mut self) -> (f64, f64) {
        self.controller.kill();
        let began = Instant::now();
        self.controller.relaunch();
        spin_until(|| self.controller.get("/readyz").0 == 200);
        let (ready, mut busy_until) = (began.elapsed(), began.elapsed());
        while cpu_over(&self.controller.process, Duration::from_millis(30)) > 40.0 {
            busy_until = began.elapsed();
        }
        (ready.as_secs_f64() * 1000.0, busy_until.as_secs_f64() * 1000.0)
    }

    /// Leaves out the leases. The statistics are exact once every session has ended.
    fn rows_written(&mut self) -> f64 {
        self.controller.process.stop(Signal::TERM);
        wait_eq(
            || {
                self.bed.postgres.sql(
                    "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'notafter%'",
                )
            },
            "0",
        );
        let sum = "SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_user_tables WHERE relname NOT IN ('replicas', 'fleet', 'clusters')";
        self.bed.postgres.sql(sum).parse().unwrap()
    }

    fn measure(&mut self, with_bare_loop: bool) -> Costs {
        let nodes = self.calls.len() as f64;
        let first_inspection = self.inspect_all(|fleet| {
            plain("`apply`", milliseconds(|| apply(&fleet.controller, &fleet.calls)), "ms")
        });
        plain(
            "First inspection, with a ledger event for each node",
            nodes / first_inspection * 1000.0,
            "nodes/s",
        );
        let peak = self.controller.process.memory("VmHWM");

        self.controller.kill();
        // Between the two runs that it is compared with, and as many at once as they make.
        let bare_loop = with_bare_loop
            .then(|| baselines::bare_loop(&self.bed, &self.calls, 256))
            .inspect(|took| {
                plain("  a bare loop of the same calls", nodes / took * 1000.0, "nodes/s");
                self.agents.since_first_call();
            });
        self.bed.postgres.sql("UPDATE nodes SET next_attempt_at = now(); VACUUM ANALYZE");
        let before = self.rows_written();
        let inspection = self.inspect_all(|fleet| fleet.controller.relaunch());
        plain("Later inspection", nodes / inspection * 1000.0, "nodes/s");
        let memory = self.controller.process.memory("VmHWM");
        figure(
            "Rows written for an inspection that changed nothing",
            (self.rows_written() - before) / nodes,
            "",
            AtMost(1.0),
        );
        let batches: f64 =
            self.bed.postgres.sql("SELECT count(DISTINCT xmin::text) FROM nodes").parse().unwrap();
        plain("Inspections in one transaction", nodes / batches, "");

        let calls = self.agents.calls();
        let (ready, restart) = self.restart();
        plain("Restart until ready", ready, "ms");
        plain("Restart until every actor runs", restart, "ms");
        let fresh = self.controller.metrics().0.into_iter().filter(|(series, value)| {
            series.starts_with("certificate_observation_available") && *value == 1.0
        });
        let expected = self.calls.iter().map(|call| if call.role == Role::Worker { 2 } else { 16 });
        assert_eq!((fresh.count(), self.agents.calls()), (expected.sum(), calls));
        let scrape = scrape::time(&self.controller);
        plain("Scrape", scrape, "ms");
        figure(
            "Memory at rest, for a node",
            self.controller.process.memory("VmRSS") / nodes / 1024.0,
            "KiB",
            AtMost(12.0),
        );
        figure(
            "Peak memory with every node due, for a node",
            memory / nodes / 1024.0,
            "KiB",
            AtMost(12.0),
        );
        figure(
            "Peak memory from `apply` on, for a node",
            peak / nodes / 1024.0,
            "KiB",
            AtMost(12.0),
        );
        Costs { first_inspection, inspection, bare_loop, restart, scrape, memory }
    }
}

fn grow(nodes: usize, clusters: impl Fn(usize) -> usize) -> (Fleet, Costs) {
    let run = |nodes, is_last| {
        heading(&format!("{nodes} nodes in {} clusters", clusters(nodes)));
        let mut fleet = Fleet::new(nodes, clusters(nodes));
        let costs = fleet.measure(is_last && clusters(nodes) > 1);
        (fleet, costs)
    };
    let small = run(nodes / 10, false).1;
    let (fleet, large) = run(nodes, true);
    for (name, growth) in [
        ("first inspection", large.first_inspection / small.first_inspection),
        ("later inspection", large.inspection / small.inspection),
        ("restart", large.restart / small.restart),
        ("scrape", large.scrape / small.scrape),
        ("memory", large.memory / small.memory),
    ] {
        figure(&format!("Growth from a tenth of the nodes: {name}"), growth, "x", AtMost(12.0));
    }
    (fleet, large)
}

pub fn in_one_cluster(nodes: usize) {
    grow(nodes, |_| 1);
}

pub fn in_many_clusters(nodes: usize) {
    let (fleet, costs) = grow(nodes, |nodes| nodes.div_ceil(100).max(2));
    let Fleet { controller, calls, bed, .. } = &fleet;
    figure("Idle CPU, of one core", cpu_over(&controller.process, IDLE), "%", AtMost(1.0));
    scrape::against_baselines(bed, controller, &format!("{}/{}", calls[0].cluster, calls[0].node));

    let bare = costs.bare_loop.unwrap();
    figure(
        "First inspection's rate / bare loop's",
        bare / costs.first_inspection * 100.0,
        "%",
        AtLeast(70.0),
    );
    figure(
        "Later inspection's rate / bare loop's",
        bare / costs.inspection * 100.0,
        "%",
        AtLeast(70.0),
    );
    let (floor, actor) = baselines::idle_actors(bed);
    plain("  reading the rows and spawning idle actors", floor, "ms");
    plain("  an idle actor", actor / 1024.0, "KiB");
    figure("Restart until every actor runs / that", costs.restart / floor, "x", AtMost(3.0));
    let stored: f64 =
        bed.postgres.sql("SELECT pg_database_size(current_database())").parse().unwrap();
    plain("Size of the database", stored / MIB, "MiB");
    plain("`audit verify`", milliseconds(|| controller.cli("audit verify").ok()), "ms");
    let (first_line, whole) = inventory(controller, "");
    figure("`certs`, until its first line", first_line, "ms", AtMost(1000.0));
    plain("  until its last", whole, "ms");
    let (first_line, _) = inventory(controller, "--credential apiserver -o csv");
    figure("`certs --credential`, until its first line", first_line, "ms", AtMost(1000.0));
    let polled = fleet.agents.calls();
    crate::replicas::hand_overs(
        bed,
        controller,
        calls.chunk_by(|left, right| left.cluster == right.cluster).count(),
    );
    assert_eq!(fleet.agents.calls(), polled);
}

pub fn beside_silent_nodes(_: usize) {
    heading(&format!("{SILENT_NODES} nodes that never answer, under a limit of 1,024 files"));
    let bed = Bed::on(Postgres::new(true));
    let agents = Simulator::start(&bed, ["silent", "fine"]);
    let mut limited = command("prlimit");
    limited.arg("--nofile=1024:1024").arg(notafter().get_program()).arg("controller");
    let controller = bed.launch(limited.env("NOTAFTER_DATABASE_URL", bed.postgres.url())).ready();
    let calls = |cluster: &str, count| {
        let call = |n| Call {
            cluster: cluster.into(),
            node: format!("{cluster}-{n}"),
            address: agents.address(n).into(),
            role: Role::Worker,
        };
        (0..count).map(call).collect::<Vec<_>>()
    };
    apply(&controller, &calls("fine", 100));
    let inspect = || milliseconds(|| controller.cli("inspect fine").ok());
    let alone = inspect();
    apply(&controller, &calls("silent", SILENT_NODES));
    let (began, mut slowest, mut files) = (Instant::now(), 0f64, 0);
    // Past the first deadlines.
    while began.elapsed() < Duration::from_secs(35) {
        slowest = slowest.max(inspect());
        files = files.max(
            std::fs::read_dir(format!("/proc/{}/fd", controller.process.id())).unwrap().count(),
        );
    }
    assert_eq!(
        bed.postgres.sql("SELECT DISTINCT failure_kind FROM nodes WHERE failure_kind IS NOT NULL"),
        "timeout"
    );
    figure(
        "Longest delay to another cluster's inspection",
        (slowest - alone) / 1000.0,
        "s",
        AtMost(5.0),
    );
    figure("Most open files", files as f64, "", AtMost(1024.0));
}
