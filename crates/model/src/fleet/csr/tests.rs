use std::{sync::Arc, time::Duration};

use super::{
    Reading,
    holders::{Holders, ListedNode, Service, Surroundings},
    listing::{APPROVALS_PER_POLL, Decision, Listing},
    name::AltName,
    request::{Contents, Request, Stage, SubjectPart},
    review::Reason::{self, *},
};
use crate::{
    credentials::{Fingerprint, Role},
    enrolment::Standing,
    fleet::Node,
    samples::{self, NOW},
    time::MINUTE,
};

/// The worker n1 asks for its own name and address. n2 is a worker too, and n3 the control plane.
struct World {
    request: Request,
    contents: Contents,
    registered: Vec<Node>,
    around: Surroundings,
}

fn texts(words: &str) -> Vec<String> {
    words.split(',').map(String::from).collect()
}

fn alt_name(text: &str) -> AltName {
    text.parse().map_or_else(|_| AltName::Dns(text.into()), AltName::Ip)
}

impl World {
    fn of(asking: i64, node_count: i64) -> Self {
        let user = format!("system:node:n{asking}");
        let role = |id| if id == 3 { Role::ControlPlane } else { Role::Worker };
        let node = |id| Node { role: role(id), discovered: true, ..samples::node(id) };
        let addresses = |id| texts(&format!("n{id},10.0.0.{id}"));
        let listed = |id| ListedNode { name: format!("n{id}"), addresses: addresses(id) };
        Self {
            request: Request {
                name: "csr-1".into(),
                uid: "1".into(),
                created: Some(NOW),
                stage: Stage::Undecided,
                user: user.clone(),
                groups: texts("system:nodes,system:authenticated"),
                usages: texts("digital signature,server auth"),
            },
            contents: Contents {
                is_signed_by_its_key: true,
                key_sha256: Fingerprint([1; 32]),
                subject: vec![
                    SubjectPart::Organization("system:nodes".into()),
                    SubjectPart::CommonName(user),
                ],
                alt_names: addresses(asking).iter().map(|text| alt_name(text)).collect(),
                asks_for_more: false,
            },
            registered: (1..=node_count).map(node).collect(),
            around: Surroundings {
                nodes: (1..=node_count).map(listed).collect(),
                services: vec![Service {
                    namespace: "shop".into(),
                    name: "web".into(),
                    cluster_addresses: texts("10.97.0.7,fd00::7"),
                    outer_addresses: texts("192.0.2.7,lb.example.com"),
                }],
                service_ranges: vec!["10.96.0.0/24".parse().unwrap()],
                api_endpoints: texts("10.0.0.3,10.0.1.3"),
                api_names: texts("API.example.com.,192.0.2.100,n3,10.0.0.3"),
            },
        }
    }

    /// Its kubelet puts the name into its Node, and asks for it.
    fn claims(&mut self, text: &str) {
        let own = self.request.node().unwrap();
        let listed = self.around.nodes.iter_mut().find(|node| node.name == own.as_str());
        listed.unwrap().addresses.push(text.into());
        self.contents.alt_names.push(alt_name(text));
    }

    fn is_balanced_on(&mut self, addresses: &str) {
        self.around.services[0].outer_addresses = texts(addresses);
    }

    fn is_registered_by_hand_at(&mut self, index: usize, address: &str) {
        self.registered[index].discovered = false;
        self.registered[index].address = address.parse().unwrap();
    }

    fn aged(mut self, age: Duration, stage: Stage) -> Self {
        self.request = Request { created: Some(NOW - age), stage, ..self.request };
        self
    }
}

/// How many are approved, and what is stored. The first world gives the surroundings.
fn decide(worlds: &[World]) -> (usize, Reading) {
    decide_and(worlds, |_| {})
}

fn decide_and(worlds: &[World], carry_out: fn(&mut [Decision])) -> (usize, Reading) {
    let mut listing = Listing::default();
    for world in worlds {
        listing.add(world.request.clone(), Some(|| Some(world.contents.clone())), NOW);
    }
    let registered: Vec<_> = worlds[0].registered.iter().cloned().map(Arc::new).collect();
    let holders = Holders::new(&worlds[0].around, &registered);
    let mut decisions = listing.decide(listing.flood(registered.len()).map_or(Ok(&holders), Err));
    carry_out(&mut decisions);
    let approved = decisions.iter().filter(|decision| decision.outcome.is_ok()).count();
    (approved, listing.conclude(&decisions))
}

fn hold(world: World) -> Option<Reason> {
    let (approved, reading) = decide(&[world]);
    assert_eq!(approved + reading.review.left.len(), 1);
    reading.review.left.into_keys().next()
}

fn reasons(reading: &Reading) -> Vec<(Reason, u64)> {
    reading.review.left.iter().map(|(reason, left)| (*reason, left.count)).collect()
}

type Case = (Option<Reason>, &'static str, fn(&mut World));

#[rustfmt::skip]
const CASES: &[Case] = &[
    (None, "as a kubelet asks", |_| {}),
    (Some(NotFromANode), "a person", |world| world.request.user = "admin".into()),
    (Some(NotFromANode), "no group", |world| world.request.groups = texts("system:masters")),
    (Some(NotFromANode), "another case", |world| world.request.user = "system:node:N1".into()),
    (Some(WrongSubject), "for another node", |world| world.request.user = "system:node:n2".into()),
    (Some(WrongSubject), "no organization", |world| drop(world.contents.subject.remove(0))),
    (Some(WrongSubject), "a further part", |world| world.contents.subject.push(SubjectPart::Other)),
    (None, "the subject in another order", |world| world.contents.subject.reverse()),
    (Some(BadSignature), "another's key", |world| world.contents.is_signed_by_its_key = false),
    (Some(WrongUsages), "client auth", |world| world.request.usages.push("client auth".into())),
    (Some(WrongUsages), "no server auth", |world| drop(world.request.usages.pop())),
    (Some(WrongUsages), "an extension", |world| world.contents.asks_for_more = true),
    (None, "an RSA key's usage", |world| world.request.usages.push("key encipherment".into())),
    (Some(Malformed), "no names", |world| world.contents.alt_names.clear()),
    (Some(Malformed), "a name for a URL", |world| world.request.name = "a?dryRun=".into()),
    (Some(Malformed), "no time", |world| world.request.created = None),
    (Some(UnusualName), "an e-mail or a URI", |world| world.contents.alt_names.push(AltName::Other)),
    (Some(UnusualName), "an address as a name", |world| world.contents.alt_names.push(AltName::Dns("10.0.0.1".into()))),
    (Some(NodeNotRegistered), "not ours", |world| drop(world.registered.remove(0))),
    (Some(NodeNotRegistered), "revoked", |world| world.registered[0].standing = Standing::Revoked { at: NOW }),
    (Some(NodeAbsent), "no Node", |world| drop(world.around.nodes.remove(0))),
    (Some(NotTheNodes), "not listed", |world| world.contents.alt_names.push(alt_name("10.0.0.9"))),
    (Some(HeldByNode), "listed by another as IPv6", |world| world.around.nodes[1].addresses.push("::ffff:10.0.0.1".into())),
    (Some(HeldByNode), "another is registered there", |world| world.is_registered_by_hand_at(1, "10.0.0.1")),
    (None, "a Service has its name", |world| world.around.services[0].name = "n1".into()),
    (None, "a balancer on the nodes", |world| world.is_balanced_on("10.0.0.1,10.0.0.2")),
    (Some(HeldByService), "a balancer partly elsewhere", |world| world.is_balanced_on("10.0.0.1,10.0.0.2,192.0.2.7")),
    (Some(HeldByService), "a balancer on it alone", |world| world.is_balanced_on("10.0.0.1")),
    (None, "the same, on an operator's word", |world| {
        world.is_balanced_on("10.0.0.1");
        world.is_registered_by_hand_at(0, "10.0.0.1");
    }),
    (Some(HeldByService), "a balancer's address beside the nodes'", |world| {
        world.is_balanced_on("10.0.0.1,10.0.0.2,192.0.2.7");
        world.claims("192.0.2.7");
    }),
    (Some(HeldByService), "all of a balancer's addresses", |world| {
        world.claims("192.0.2.7");
        world.claims("lb.example.com");
    }),
];

#[test]
fn only_a_nodes_own_sound_request_is_approved() {
    for (expected, name, change) in CASES {
        let mut world = World::of(1, 3);
        change(&mut world);
        assert_eq!(hold(world), *expected, "{name}");
    }
}

#[test]
fn a_kubelet_gains_nothing_by_editing_its_nodes_addresses() {
    let (worker, control_plane) = (1, 3);
    #[rustfmt::skip]
    let cases = [
        (worker, None, "10.0.9.1 fd01::1 N1.Example.com n1.svc.example.com kubernetes-1 svc-1"),
        (worker, Some(UnusualName), "*.example.com *.svc n1. a..b n_1 ñ 10.1 ::ffff:10.0.9.1"),
        (worker, Some(ReservedName), "kubernetes Kubernetes.Default kubernetes.default.svc.k8s.example"),
        (worker, Some(ReservedName), "a.b.svc a.b.svc.k8s.example b.svc.cluster.local 1-2-3-4.b.pod.k8s"),
        (worker, Some(ReservedName), "localhost a.localhost 127.0.0.2 ::1 ::ffff:127.0.0.1 0.0.0.0"),
        (worker, Some(ReservedName), "169.254.20.10 fe80::1 224.0.0.1 255.255.255.255"),
        (worker, Some(HeldByNode), "10.0.0.2 n2 N2 10.0.0.3"),
        (worker, Some(HeldByApiServer), "10.0.1.3 192.0.2.100 api.example.com"),
        (worker, Some(HeldByService), "10.97.0.7 fd00:0::7 10.96.0.99 192.0.2.7 LB.example.com web web.shop web-0.web web-0.web.shop"),
        (control_plane, None, "10.0.0.3 10.0.1.3 n3"),
        (control_plane, Some(HeldByApiServer), "192.0.2.100 api.example.com"),
        (control_plane, Some(HeldByNode), "10.0.0.1"),
    ];
    for (node, expected, names) in cases {
        for name in names.split(' ') {
            let mut world = World::of(node, 3);
            world.claims(name);
            assert_eq!(hold(world), expected, "n{node} claims {name}");
        }
    }
}

#[test]
fn one_of_several_control_plane_nodes_gets_its_own_endpoint_alone() {
    let judge = |endpoints: &str, claimed: &str| {
        let mut world = World::of(3, 3);
        world.registered[1].role = Role::ControlPlane;
        world.around.api_endpoints = texts(endpoints);
        world.around.api_names.clear();
        world.claims(claimed);
        hold(world)
    };
    assert_eq!(judge("10.0.0.3,10.0.1.2", "10.0.9.3"), None);
    assert_eq!(judge("10.0.0.3,10.0.1.2", "10.0.1.2"), Some(HeldByApiServer));
    assert_eq!(judge("192.0.2.100", "192.0.2.100"), Some(HeldByApiServer));
}

#[test]
fn a_days_backlog_is_no_flood_and_only_the_request_that_is_awaited_counts() {
    let made = |quarters: u32| World::of(1, 3).aged(MINUTE * 15 * quarters, Stage::Undecided);
    let mut backlog: Vec<_> = (0..200).map(made).collect();
    let (approved, reading) = decide(&backlog);
    assert_eq!((approved, reasons(&reading)), (1, vec![(Abandoned, 199)]));
    assert_eq!((reading.counts.pending, reading.counts.oldest_pending), (200, None));

    backlog[0].request.stage = Stage::Issued;
    assert_eq!(decide(&backlog).0, 0);

    // While none is approved, the kubelet's wait shows.
    backlog[0].request.stage = Stage::Undecided;
    let (_, reading) = decide_and(&backlog, |all| all[0].outcome = Err(ApprovalFailed.into()));
    assert_eq!(reading.review.longest_wait(), Some((NOW - MINUTE * 45, ApprovalFailed)));
    backlog[0].registered.clear();
    let (_, reading) = decide(&backlog);
    assert_eq!(reading.review.longest_wait(), Some((NOW - MINUTE * 45, NodeNotRegistered)));
}

#[test]
fn a_flood_stops_approval_for_its_node_and_then_for_the_cluster() {
    let with_issued = |count: usize| {
        let issued = (0..count).map(|_| World::of(1, 3).aged(MINUTE, Stage::Issued));
        let waiting = [World::of(1, 3), World::of(2, 3)];
        let (approved, reading) = decide(&issued.chain(waiting).collect::<Vec<_>>());
        (approved, reasons(&reading))
    };
    assert_eq!(with_issued(11), (2, vec![]));
    assert_eq!(with_issued(12), (1, vec![(NodeFlood, 1)]));
    assert_eq!(with_issued(116), (1, vec![(NodeFlood, 1)]));
    assert_eq!(with_issued(117), (0, vec![(Flood, 2)]));

    let many_new_nodes: Vec<_> = (1..=150).map(|node| World::of(node, 150)).collect();
    let (approved, reading) = decide(&many_new_nodes);
    assert_eq!((approved, reasons(&reading)), (APPROVALS_PER_POLL, vec![(Queued, 50)]));
}
