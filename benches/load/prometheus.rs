//! What the real Prometheus pays to scrape a fleet and evaluate the shipped rules, on both details.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use notafter_proto::Role;
use notafter_testbed::{
    controller::{Bed, Controller},
    get,
    monitoring::Prometheus,
    postgres::Postgres,
    simulator::Simulator,
};

use crate::{
    baselines::Call,
    fleet::{apply, spin_until},
    report::{MIB, Target::*, figure, heading, plain, quantile},
};

const CLUSTER_SIZE: usize = 100;
/// One node in this many is in trouble.
const TROUBLED: usize = 100;
/// The range through which the rules read the fleet's series.
const RANGE: Duration = Duration::from_secs(250);

struct Costs {
    /// Before its ranges hold as many samples as they do from then on.
    early_rule_seconds: f64,
    rule_seconds: f64,
    peak_bytes: f64,
    /// The labels of each.
    alerts: Vec<String>,
}

pub fn measure(nodes: usize) {
    heading(&format!("Prometheus, with {nodes} nodes of which 1% are in trouble"));
    let bed = Bed::on(Postgres::new(true));
    let clusters = (0..nodes.div_ceil(CLUSTER_SIZE)).map(|number| format!("tenant-{number}"));
    let (agents, controller) = (Simulator::start(&bed, clusters), bed.controller(""));
    let calls: Vec<_> = (0..nodes).map(|number| node(number, &agents)).collect();
    apply(&controller, &calls);
    spin_until(|| {
        sleep(Duration::from_secs(1));
        bed.postgres.sql("SELECT count(attempted_at) FROM nodes") == nodes.to_string()
    });

    let [summary_series, full_series] = ["summary", "full"].map(|detail| {
        let text = controller.get(&format!("/metrics?detail={detail}")).1;
        let series = || text.lines().filter(|line| line.contains("tenant_cluster=\""));
        plain(&format!("{detail}: the fleet's series"), series().count() as f64, "");
        series().filter(|line| !is_of_a_troubled_node(line)).count() as f64
    });
    let share = summary_series / full_series * 100.0;
    figure("Summary's series / full, without the troubled nodes", share, "%", AtMost(5.0));
    let [full, summary] = ["full", "summary"].map(|detail| costs(&controller, detail));
    assert!(full.alerts.len() >= nodes / TROUBLED);
    assert!(full.alerts == summary.alerts, "the two details gave different alerts");
    plain("Alerts, the same on both", full.alerts.len() as f64, "");
    for (cost, share) in [
        ("rule time / full", summary.rule_seconds / full.rule_seconds),
        ("rule time / full, just started", summary.early_rule_seconds / full.early_rule_seconds),
        ("memory / full", summary.peak_bytes / full.peak_bytes),
    ] {
        figure(&format!("Summary's {cost}"), share * 100.0, "%", AtMost(10.0));
    }
}

/// The troubled have a late date, a critical one or a failing agent, and some are control planes.
fn node(number: usize, agents: &Simulator) -> Call {
    let (cluster, place) = (number / CLUSTER_SIZE, number % CLUSTER_SIZE);
    let behaviour = match cluster % 3 {
        _ if place != cluster % TROUBLED => format!("worker-{}", 50 + number * 7919 % 315),
        0 => "worker-3".to_owned(),
        1 => "worker-0".to_owned(),
        _ => "rude".to_owned(),
    };
    Call {
        cluster: format!("tenant-{cluster}"),
        node: format!("{behaviour}-{number}"),
        address: agents.address(number).to_owned(),
        role: if place < 3 { Role::ControlPlane } else { Role::Worker },
    }
}

fn is_of_a_troubled_node(line: &str) -> bool {
    ["\"worker-3-", "\"worker-0-", "\"rude-"].iter().any(|name| line.contains(name))
}

fn costs(controller: &Controller, detail: &str) -> Costs {
    let prometheus = Prometheus::scraping(detail, &controller.web, "30s", None);
    let first_scraped = Instant::now();
    let scrape = prometheus.query("scrape_duration_seconds");
    let scrape_seconds = scrape[0]["value"][1].as_str().unwrap().parse().unwrap();
    plain(&format!("{detail}: the first scrape"), scrape_seconds, "s");

    let of_the_rules = |name: &str| -> f64 {
        let own = get(&format!("{}/metrics", prometheus.url)).1;
        let series = format!("prometheus_rule_group_last_{name}_seconds");
        let line = own.lines().find(|line| line.starts_with(&series)).unwrap();
        line.rsplit(' ').next().unwrap().parse().unwrap()
    };
    let next_pass = || {
        let last = of_the_rules("evaluation_timestamp");
        spin_until(|| {
            sleep(Duration::from_secs(1));
            of_the_rules("evaluation_timestamp") > last
        });
        of_the_rules("duration")
    };
    // It may have begun before the first scrape, with nothing to read.
    next_pass();
    let median_pass = || quantile((0..3).map(|_| next_pass()).collect(), 0.5);
    let early_rule_seconds = median_pass();
    while first_scraped.elapsed() < RANGE {
        next_pass();
    }
    let rule_seconds = median_pass();
    plain(&format!("{detail}: one pass over the rules"), rule_seconds, "s");
    plain("  just after Prometheus started", early_rule_seconds, "s");
    let peak_bytes = prometheus.process.memory("VmHWM");
    plain(&format!("{detail}: peak memory"), peak_bytes / MIB, "MiB");

    let alerts = prometheus.query(r#"ALERTS{alertstate="firing", severity!="none"}"#);
    let mut alerts: Vec<_> = alerts.iter().map(|alert| alert["metric"].to_string()).collect();
    alerts.sort();
    Costs { early_rule_seconds, rule_seconds, peak_bytes, alerts }
}
