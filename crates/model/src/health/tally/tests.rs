use super::*;
use crate::{
    credentials::{Credential, Failure, FailureKind},
    fleet::Node,
    samples::{self, NOW, POLICY, expiring_in, inspected, report_of},
};

fn tally_of(nodes: impl IntoIterator<Item = Node>) -> Tally {
    let cluster = samples::cluster();
    let mut census = Census::new(&cluster, &POLICY, NOW);
    nodes.into_iter().for_each(|node| census.add(&node));
    census.finish()
}

fn expiring(id: NodeId, credential: Credential, days: u32) -> Node {
    inspected(id, report_of([expiring_in(credential, DAY * days)]))
}

#[test]
fn a_tally_counts_each_node_once_and_names_the_first_to_expire() {
    let node = |id: NodeId| {
        let mut node = expiring(id, Credential::APISERVER, id as u32 * 5);
        node.joined = id != 2;
        node.attempt.take_if(|_| id == 1 || id == 20);
        node.agent_identity_expiry = (id == 19).then_some(NOW + DAY);
        node
    };
    let mut tally = tally_of((1..=20).step_by(2).map(node));
    tally.merge(&tally_of((2..=20).step_by(2).map(node)));

    let healths = [Health::Critical, Health::Unknown, Health::Expiring, Health::Ok];
    assert_eq!(healths.map(|health| tally.count(health)), [1, 1, 6, 11]);
    let states = [State::IdentityExpiring, State::Ok, State::NotJoined];
    assert_eq!(states.map(|state| tally.in_state(state)), [1, 10, 1]);
    assert_eq!((tally.nodes(), tally.joined_nodes(), tally.unseen), (20, 19, 2));
    assert_eq!(Vec::from_iter(tally.next_to_expire.nodes()), [1, 3, 4, 5, 6, 7, 8, 9]);
    // The ninth is 45 days from its date, and so about to enter its window.
    assert_eq!(tally.holds_until, NOW);
}

#[test]
fn a_date_inside_its_window_comes_before_earlier_ones_that_are_not() {
    let workers = (1..=12).map(|id| expiring(id, Credential::KUBELET_CLIENT, 10));
    let tally = tally_of(workers.chain([expiring(13, Credential::APISERVER, 20)]));
    assert_eq!(tally.next_to_expire.nodes().next(), Some(13));
    assert_eq!(tally.first_expiry, Some((NOW + DAY * 10).seconds()));
    let week = |tally: &Tally, number| tally.weeks[&number].counts().collect::<Vec<_>>();
    assert_eq!(week(&tally, 1), [(Urgency::Calm, 12)]);
    assert_eq!(week(&tally, 2), [(Urgency::Warning, 1)]);

    let mut doubled = tally.clone();
    doubled.merge(&tally);
    doubled.doubt(26, 26);
    assert_eq!(week(&doubled, 1), [(Urgency::Unseen, 24)]);
    assert_eq!(week(&doubled, 2), [(Urgency::Warning, 2)]);
    assert_eq!(serde_json::to_string(&doubled.weeks).unwrap(), r#"{"1":[0,0,24,0],"2":[0,2,0,0]}"#);
}

#[test]
fn many_causes_of_one_kind_are_counted_and_crowd_out_no_other_kind() {
    let failing = ('a'..='z').zip(1..).map(|(why, id)| {
        let mut node = inspected(id, report_of([]));
        let failure = Failure::new(FailureKind::AgentError, &why.to_string());
        node.attempt.as_mut().unwrap().failure = Some(failure);
        node
    });
    let identity = Node { agent_identity_expiry: Some(NOW), ..inspected(99, report_of([])) };
    let tally = tally_of(failing.chain([identity]));
    let Digest { entries, by_kind, .. } = &tally.digest;
    assert_eq!((entries.len(), by_kind[&ProblemKind::NotInspected]), (CAUSES_PER_KIND + 1, 26));
    assert_eq!(entries[CAUSES_PER_KIND].kind, ProblemKind::IdentityExpiring);
    let stored = serde_json::to_string(&tally).unwrap();
    assert_eq!(serde_json::from_str::<Tally>(&stored).unwrap(), tally);
}
