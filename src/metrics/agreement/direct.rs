//! The table's cases, as the alerts that the controller sends to Alertmanager itself.

use std::{collections::BTreeSet, sync::Arc};

use notafter_model::{
    health::alerts::{Alert, Labels, Rule, conditions::Onset, survey::Surveyor},
    samples::{NOW, POLICY},
};
use notafter_testbed::{checkout, items, read};
use serde_json::Value;

use super::{RULES, World, cases};

/// They come from a process's own counters, or are about the scrape.
const ONLY_WITH_PROMETHEUS: [&str; 7] = [
    "NVKEAuditLogPodWithoutClaim",
    "NVKEAuditLogSnapshotFailed",
    "NVKEChangePending",
    "NVKEChangeWatchDown",
    "NVKEClustersNotExported",
    "NVKEControllerDown",
    "NVKECredentialAuditWriteFailed",
];

/// What fires once every hold is over, but for the watchdog. Each has `alertname` and `severity`.
pub(super) fn alerts(world: &World) -> BTreeSet<Labels> {
    let nodes = world.joined_nodes().cloned().map(Arc::new).collect();
    let clusters = [(Arc::new(world.cluster.clone()), nodes)];
    let survey = Surveyor::new(POLICY).survey(&world.controller, &clusters, NOW);
    let conditions = survey.found.into_values().map(|found| found.condition);
    conditions
        .filter(|condition| condition.onset != Onset::Unconfirmed)
        .filter(|condition| condition.alert.rule != Rule::Watchdog)
        .map(|condition| condition.alert.labels())
        .collect()
}

#[test]
fn the_controller_sends_each_cases_alerts_and_knows_them_again() {
    for case in cases() {
        let sent = alerts(&World::of(case));
        let names: BTreeSet<_> = sent.iter().map(|labels| labels["alertname"].as_str()).collect();
        assert_eq!(names, case.alerts.iter().copied().collect(), "{}", case.name);
        assert!(sent.iter().all(|labels| Alert::from_labels(labels).is_some()), "{sent:?}");
    }
}

#[test]
fn every_rule_that_needs_no_prometheus_is_sent_with_its_severity_and_hold() {
    let file: Value = serde_saphyr::from_str(&read(checkout(RULES))).unwrap();
    let shipped = items(&file["groups"]).iter().flat_map(|group| items(&group["rules"]));
    let shipped = shipped.filter_map(|rule| {
        let name = rule["alert"].as_str().filter(|name| !ONLY_WITH_PROMETHEUS.contains(name))?;
        let hold: jiff::SignedDuration = rule["for"].as_str().unwrap_or("0s").parse().unwrap();
        Some((name.to_owned(), rule["labels"]["severity"].as_str()?, hold.unsigned_abs()))
    });
    let sent = Rule::ALL.iter().map(|rule| {
        let terms = rule.terms();
        (rule.alert_name(), terms.severity.map_or("none", |severity| severity.as_str()), terms.hold)
    });
    let (shipped, sent): (BTreeSet<_>, BTreeSet<_>) = (shipped.collect(), sent.collect());
    assert_eq!(Vec::from_iter(shipped.symmetric_difference(&sent)), Vec::<&_>::new());

    let manual = read(checkout("docs/alertmanager.md"));
    assert!(ONLY_WITH_PROMETHEUS.iter().all(|name| manual.contains(name)));
}
