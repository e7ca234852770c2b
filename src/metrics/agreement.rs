//! One table of cases, run through `assess` and, as the exporter's own series, through the shipped
//! rules under promtool. The two judge apart, and this keeps them equal.

mod cases;
mod direct;
mod objects;
mod settings;
mod silences;

use std::{collections::HashSet, process::Command, sync::Arc};

use notafter_actors::registry::{Snapshot, Summary};
use notafter_model::{
    fleet::{Cluster, Node, csr},
    health::{
        ControllerFacts, Facts, OwnIdentities, Problem, ProblemKind, Severity, alerts::Labels,
        assess,
    },
    samples::{self, NOW, POLICY},
    time::DAY,
};
use notafter_testbed::{checkout, items, process::Run, read, temp_dir, write};
use serde_json::{Value, json};
use strum::VariantArray;

use super::fleet::{Detail, Scrape};

const RULES: &str = "chart/controller/files/credential-alerts.yaml";

struct Case {
    name: &'static str,
    /// What differs from a healthy cluster of one node.
    change: fn(&mut World),
    problems: &'static [ProblemKind],
    alerts: &'static [&'static str],
}

fn cases() -> impl Iterator<Item = &'static Case> {
    cases::CASES.iter().chain(objects::CASES).chain(settings::CASES).chain(silences::CASES)
}

struct World {
    controller: ControllerFacts,
    cluster: Cluster,
    nodes: Vec<Node>,
}

impl World {
    fn of(case: &Case) -> Self {
        let mut cluster = samples::cluster();
        cluster.csr.snapshot = Some(csr::Snapshot { counts: Default::default(), observed_at: NOW });
        cluster.labels = "env=live,team=storage".parse().unwrap();
        let far = NOW + DAY * 300;
        let mut world = Self {
            controller: ControllerFacts {
                identities: OwnIdentities { controller: far, authority: Some(far) },
                cluster_discovery_failure: None,
                write_failure: None,
            },
            cluster,
            nodes: vec![samples::inspected(1, samples::report(far.seconds()))],
        };
        (case.change)(&mut world);
        world
    }

    fn joined_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.joined)
    }

    fn problems(&self) -> Vec<Problem> {
        let joined_nodes = self.joined_nodes().count() as u64;
        let own = [
            Facts::Controller(&self.controller),
            Facts::Cluster { cluster: &self.cluster, joined_nodes },
        ];
        let of_nodes = self.nodes.iter().map(|node| Facts::Node(&self.cluster, node));
        own.into_iter()
            .chain(of_nodes)
            .flat_map(|facts| assess(facts, &POLICY, NOW).problems)
            .collect()
    }

    /// What the installation `job` exports, held for the whole of promtool's run.
    fn series(&self, job: &str, detail: Detail) -> Vec<Value> {
        let nodes = self.joined_nodes().cloned().map(Arc::new).collect();
        let scrape = Scrape {
            snapshot: Snapshot {
                summary: Summary { revision: 1, cluster_count: 1, leader: true },
                clusters: vec![(Arc::new(self.cluster.clone()), nodes)],
            },
            detail,
            policy: POLICY,
            identities: self.controller.identities,
            collected: self.controller.write_failure.is_none(),
            now: NOW,
        };
        let mut text = Vec::new();
        scrape.render(&mut |chunk| std::io::Write::write_all(&mut text, &chunk)).unwrap();
        let text = String::from_utf8(text).unwrap();

        let minutes = NOW.seconds() / 60;
        let mut series = Vec::new();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let (name, value) = line.rsplit_once(' ').unwrap();
            series.push(input_series(job, name, format!("{value}+0x{minutes}")));
        }
        // The watch counts its own failures, apart from the fleet's series.
        if self.controller.cluster_discovery_failure.is_some() {
            let name = r#"nvke_controller_watch_errors_total{name="cluster_discovery"}"#;
            series.push(input_series(job, name, format!("0+1x{minutes}")));
        }
        series
    }
}

fn input_series(job: &str, series: &str, values: String) -> Value {
    let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
    json!({"series": format!("{name}{{job=\"{job}\",{labels}"), "values": values})
}

#[test]
fn assess_finds_each_cases_problems_and_every_kind_has_a_case() {
    for case in cases() {
        let found: Vec<_> = World::of(case).problems().iter().map(Problem::kind).collect();
        assert_eq!(found, case.problems, "{}", case.name);
    }
    let covered: HashSet<_> = cases().flat_map(|case| case.problems).collect();
    assert_eq!(covered, ProblemKind::VARIANTS.iter().collect());
}

/// The two details run side by side as two installations, which must not disturb each other.
/// Both must give the labels that the controller would send by itself.
#[test]
fn the_rules_fire_each_cases_alerts_and_no_other_on_both_details() {
    let test = |case: &Case| {
        let world = World::of(case);
        let series = [world.series("full", Detail::Full), world.series("summary", Detail::Summary)];
        let fires = |name| json!({"labels": format!("{{alertname=\"{name}\"}}"), "value": 1});
        let with_labels = |labels: &Labels| {
            // Only the rules can tell whether every replica is cut off.
            let shared = labels.iter().filter(|(name, _)| *name != "replicas");
            let pairs: Vec<_> = shared.map(|(name, value)| format!("{name}={value:?}")).collect();
            json!({"labels": format!("{{{}}}", pairs.join(",")), "value": 1})
        };
        json!({
            "name": case.name,
            "interval": "1m",
            "input_series": series.concat(),
            "promql_expr_test": [{
                "eval_time": format!("{}s", NOW.seconds()),
                "expr": r#"group by (alertname) (ALERTS{alertstate="firing", severity!="none"})"#,
                "exp_samples": case.alerts.iter().map(fires).collect::<Value>(),
            }, {
                "eval_time": format!("{}s", NOW.seconds()),
                "expr": r#"count without (job) (ALERTS{severity!="none"}) != 2"#,
                "exp_samples": [],
            }, {
                "eval_time": format!("{}s", NOW.seconds()),
                "expr": r#"group without (job, alertstate) (ALERTS{severity!="none"})"#,
                "exp_samples": direct::alerts(&world).iter().map(with_labels).collect::<Value>(),
            }],
        })
    };
    let tests: Value = cases().map(test).collect();
    let file =
        json!({"rule_files": [checkout(RULES)], "evaluation_interval": "5m", "tests": tests});
    let dir = temp_dir();
    let path = write(dir.path().join("cases.yaml"), file.to_string());
    Command::new(checkout(".local/bin/promtool")).args(["test", "rules", &path]).run().ok();
}

#[test]
fn each_cases_worst_alert_is_as_severe_as_its_worst_problem() {
    let rules: Value = serde_saphyr::from_str(&read(checkout(RULES))).unwrap();
    let severity_of = |alert: &&str| -> Severity {
        let rule = items(&rules["groups"][0]["rules"]).iter().find(|rule| rule["alert"] == *alert);
        rule.unwrap()["labels"]["severity"].as_str().unwrap().parse().unwrap()
    };
    for case in cases() {
        let problems = World::of(case).problems().into_iter().filter(Problem::needs_attention);
        let worst_problem = problems.map(|problem| problem.severity).min();
        assert_eq!(case.alerts.iter().map(severity_of).min(), worst_problem, "{}", case.name);
    }
}
