//! Replicas and an Alertmanager's store, on a clock that the test moves.

use std::sync::Arc;

use super::{
    standing::{Notice, Standing, kept_alive},
    survey::{MAX_NODE_ALERTS, Surveyor},
    *,
};
use crate::{
    credentials::{Credential, Failure, FailureKind},
    fleet::Node,
    health::{ControllerFacts, OwnIdentities},
    samples::{self, NOW, POLICY},
    time::{DAY, HOUR, Timestamp},
};

const UNAVAILABLE: Rule = Rule::CertificateInspectionUnavailable;

struct Scene {
    now: Timestamp,
    nodes: Vec<Arc<Node>>,
    is_cut_off: bool,
    surveyor: Surveyor,
    standing: Standing,
    alertmanager: BTreeMap<Alert, Notice>,
}

impl Scene {
    fn new(nodes: impl IntoIterator<Item = Arc<Node>>) -> Self {
        Self {
            now: NOW,
            nodes: nodes.into_iter().collect(),
            is_cut_off: false,
            surveyor: Surveyor::new(POLICY),
            standing: Standing::default(),
            alertmanager: BTreeMap::new(),
        }
    }

    fn is_taken_over(&mut self) {
        (self.surveyor, self.standing) = (Surveyor::new(POLICY), Standing::default());
    }

    /// One pass now, and one after each minute but the last.
    fn run(&mut self, minutes: u32) {
        for _ in 0..minutes {
            let controller = ControllerFacts {
                identities: OwnIdentities { controller: Timestamp::NEVER, authority: None },
                cluster_discovery_failure: None,
                write_failure: self.is_cut_off.then(|| "down".into()),
            };
            let cluster = crate::fleet::Cluster { csr_enabled: false, ..samples::cluster() };
            let clusters = [(Arc::new(cluster), self.nodes.clone())];
            let survey = self.surveyor.survey(&controller, &clusters, self.now);
            self.alertmanager.retain(|_, notice| notice.ends_at > self.now);
            let others =
                self.standing.adopt(self.alertmanager.values().cloned().collect(), &survey);
            let due = self.standing.due(&survey);
            self.standing.delivered(&due, &survey);
            for notice in kept_alive(others, self.now).into_iter().chain(due) {
                self.alertmanager.insert(notice.alert.clone(), notice);
            }
            self.now = self.now + MINUTE;
        }
    }

    fn firing(&self) -> impl Iterator<Item = &Notice> {
        let sent = self.alertmanager.values();
        sent.filter(|notice| notice.ends_at > self.now && notice.alert.rule != Rule::Watchdog)
    }

    fn rules(&self) -> Vec<Rule> {
        self.firing().map(|notice| notice.alert.rule).collect()
    }
}

fn holding(id: i64, credential: Credential, days: u32) -> Arc<Node> {
    samples::inspected(id, samples::report_of([samples::expiring_in(credential, DAY * days)]))
        .into()
}

fn healthy(id: i64) -> Arc<Node> {
    holding(id, Credential::APISERVER, 300)
}

/// Its attempt at [`NOW`] failed, and the next is due in a minute.
fn unreachable(mut node: Arc<Node>) -> Arc<Node> {
    let attempt = Arc::make_mut(&mut node).attempt.as_mut().unwrap();
    attempt.failure = Some(Failure::new(FailureKind::Unreachable, ""));
    attempt.schedule.due = NOW + MINUTE;
    node
}

#[test]
fn a_failure_is_sent_only_once_it_has_lasted_without_a_break() {
    let mut scene = Scene::new([unreachable(healthy(1))]);
    scene.run(15);
    assert_eq!(scene.rules(), []);
    scene.nodes = vec![healthy(1)];
    scene.run(1);
    scene.nodes = vec![unreachable(healthy(1))];
    scene.run(15);
    assert_eq!(scene.rules(), []);
    scene.run(1);
    assert_eq!(scene.rules(), [UNAVAILABLE]);
}

#[test]
fn a_stored_time_counts_toward_a_hold_unless_an_inspection_is_due() {
    for (downtime, expected) in [(MINUTE * 59, &[Rule::CertificateExpiring][..]), (HOUR * 2, &[])] {
        let mut scene = Scene::new([holding(1, Credential::APISERVER, 44)]);
        scene.now = NOW + downtime;
        scene.run(1);
        assert_eq!(scene.rules(), expected);
    }
}

#[test]
fn a_date_that_can_no_longer_be_confirmed_is_not_resolved() {
    let mut scene = Scene::new([holding(1, Credential::APISERVER, 44)]);
    scene.run(1);
    scene.nodes[0] = unreachable(scene.nodes[0].clone());
    scene.run(5 * 60);
    assert_eq!(scene.rules(), [Rule::CertificateExpiring, UNAVAILABLE]);
}

#[test]
fn a_new_owner_goes_on_with_what_fires_and_resolves_what_has_ended() {
    let mut scene = Scene::new([unreachable(healthy(1)), unreachable(healthy(2))]);
    scene.run(16);
    assert_eq!(scene.rules(), [Rule::ClusterSilent, UNAVAILABLE, UNAVAILABLE]);
    let before = scene.firing().last().unwrap().clone();

    scene.is_taken_over();
    scene.nodes[0] = healthy(1);
    scene.run(1);
    let [after] = Vec::from_iter(scene.firing())[..] else { panic!("{:?}", scene.rules()) };
    assert_eq!((&after.alert, after.starts_at), (&before.alert, before.starts_at));
    assert!(after.ends_at > before.ends_at);
}

#[test]
fn a_replica_that_is_cut_off_says_so_and_neither_raises_nor_resolves() {
    let mut scene = Scene::new([holding(1, Credential::APISERVER, 44), unreachable(healthy(2))]);
    scene.run(1);
    scene.is_cut_off = true;
    scene.run(5 * 60);
    let outage = Rule::CredentialMetricsCollectionFailed;
    assert_eq!(scene.rules(), [outage, Rule::CertificateExpiring]);
    let sent = scene.alertmanager.keys().find(|alert| alert.rule == outage).unwrap();
    assert_eq!(sent.labels()["replicas"], "some", "it would inhibit the other replicas' alerts");

    // Every node is stale by now, through no fault of its own.
    scene.is_cut_off = false;
    scene.run(3);
    assert_eq!(scene.rules(), [Rule::CertificateExpiring]);

    scene.is_cut_off = true;
    scene.alertmanager.clear();
    scene.run(60);
    assert_eq!(scene.rules(), [outage], "it brought back what a new owner resolved");
}

#[test]
fn a_cluster_without_a_relay_has_one_alert_that_says_so() {
    let without_relay = |id| {
        let mut node = unreachable(healthy(id));
        let attempt = Arc::make_mut(&mut node).attempt.as_mut().unwrap();
        attempt.failure = Some(Failure::new(FailureKind::NoRelay, ""));
        node
    };
    let mut scene = Scene::new([without_relay(1), without_relay(2)]);
    scene.run(20);
    assert_eq!(scene.rules(), [Rule::ClusterRelaysDown]);
    let words = &scene.firing().next().unwrap().words;
    assert!(words.summary.ends_with("none of its relays is connected"), "{words:?}");
    assert!(words.response.contains("--relay"), "{words:?}");
}

#[test]
fn a_whole_fleet_in_trouble_is_bounded_and_keeps_room_for_what_is_critical() {
    let (most, last) = (MAX_NODE_ALERTS as i64, MAX_NODE_ALERTS + 10);
    let expiring = |id| holding(id, Credential::APISERVER, 44);
    let mut scene = Scene::new([healthy(0)].into_iter().chain((1..=most + 10).map(expiring)));
    scene.nodes[last] = holding(most + 10, Credential::APISERVER, 2);
    scene.run(1);
    let before: Vec<_> = scene.firing().map(|notice| notice.alert.clone()).collect();
    assert_eq!(before.len(), MAX_NODE_ALERTS + 2);
    assert!(scene.rules().contains(&Rule::CertificateExpiryImminent));

    // The new owner gives an earlier node the room, which resolves nothing.
    scene.is_taken_over();
    scene.nodes[0] = expiring(0);
    scene.run(16);
    assert!(before.iter().all(|alert| scene.alertmanager[alert].ends_at > scene.now + MINUTE * 58));
    let counted = scene.firing().next().unwrap();
    assert_eq!(counted.words.summary, "prod: 10 more nodes have a problem");
}

#[test]
fn one_ca_on_two_nodes_is_an_alert_of_the_cluster() {
    let ca = |id, days| holding(id, Credential::KUBERNETES_CA, days);
    let of_cluster = |nodes: [Arc<Node>; 2]| {
        let mut scene = Scene::new(nodes);
        scene.run(1);
        let alerts = scene.firing().map(|notice| &notice.alert);
        Vec::from_iter(alerts.filter(|alert| alert.subject.node.is_none()).map(|alert| alert.rule))
    };
    let (warning, critical) =
        (Rule::CertificateAuthorityExpiring, Rule::CertificateAuthorityExpiryImminent);
    assert_eq!(of_cluster([ca(1, 2), ca(2, 300)]), []);
    assert_eq!(of_cluster([ca(1, 2), ca(2, 40)]), [warning]);
    assert_eq!(of_cluster([ca(1, 2), ca(2, 2)]), [warning, critical]);
    assert_eq!(of_cluster([1, 2].map(|id| holding(id, Credential::APISERVER, 2))), []);
}
