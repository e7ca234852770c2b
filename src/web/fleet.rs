//! The first page.

use std::{cmp::Reverse, collections::HashSet, sync::Arc};

use axum::extract::{Query, State};
use maud::{Markup, html};
use notafter_model::{
    fleet::{Cluster, NodeId, Policy},
    health::{
        Facts, Health, Problem, ProblemKind, assess, sort_worst_first,
        tally::{EXAMPLES, Tally},
    },
    time::Timestamp,
};
use notafter_transport::clock;
use serde::Deserialize;

use super::{
    Page, Site,
    parts::{self, badge, cluster_link, moment},
    timeline,
};

const CLUSTERS_PER_PAGE: usize = 50;

#[derive(Deserialize)]
pub struct Params {
    #[serde(default)]
    page: usize,
}

/// A cluster, with its nodes' verdicts and its own.
struct Row<'a> {
    cluster: &'a Cluster,
    tally: Tally,
    problems: Vec<Problem>,
    health: Health,
}

impl<'a> Row<'a> {
    fn new(cluster: &'a Cluster, tally: Tally, policy: &Policy, now: Timestamp) -> Self {
        let own =
            assess(Facts::Cluster { cluster, joined_nodes: tally.joined_nodes() }, policy, now);
        let of_identities = tally.identity_expiring.first_date().map(|_| Health::Incomplete);
        let of_nodes = tally.by_health.keys().copied().chain(of_identities);
        let health = of_nodes.fold(own.health, Health::min);
        Self { cluster, tally, problems: own.problems, health }
    }

    fn verdict(&self) -> &'static str {
        if self.health == Health::Incomplete { "attention" } else { self.health.as_str() }
    }

    /// Its agents' identities count as one.
    fn other_problems(&self) -> u64 {
        let identities = self.tally.identity_expiring.first_date().is_some();
        self.problems.len() as u64 + u64::from(identities)
    }
}

/// Problems by the question that they answer.
#[derive(Default)]
struct Sections {
    expiring: Vec<Problem>,
    unseen: Vec<Problem>,
    stuck: Vec<Problem>,
}

impl Sections {
    fn new(mut problems: Vec<Problem>) -> Self {
        sort_worst_first(&mut problems);
        let mut sections = Self::default();
        // A node's certificates mostly expire together, and have one remedy.
        let mut advised = HashSet::new();
        for problem in problems.into_iter().filter(|problem| !problem.is_note()) {
            match (problem.kind(), problem.health()) {
                (ProblemKind::Expiring, _) => {
                    if advised.insert((problem.subject.clone(), problem.remedy)) {
                        sections.expiring.push(problem);
                    }
                }
                (
                    ProblemKind::ClusterCertificateExpiring
                    | ProblemKind::ClusterCertificateBroken
                    | ProblemKind::ClusterCertificatesOmitted,
                    _,
                ) => sections.expiring.push(problem),
                (ProblemKind::KubeconfigRejected, _)
                | (ProblemKind::MissingOrInvalid, _)
                | (_, Health::Unknown) => sections.unseen.push(problem),
                _ => sections.stuck.push(problem),
            }
        }
        sections
    }
}

pub async fn overview(State(site): State<Arc<Site>>, Query(params): Query<Params>) -> Page {
    let policy = &site.policy;
    let now = clock::now();
    let clusters = site.store.queries.clusters(None).await?;
    let mut tallies = site.store.queries.tallies(&clusters, now).await?;

    let mut fleet = Tally::new(now);
    let mut rows = Vec::with_capacity(clusters.len());
    for view in &clusters {
        let tally = tallies.remove(&view.cluster.lease.cluster).unwrap_or_else(|| Tally::new(now));
        fleet.merge(&tally);
        rows.push(Row::new(&view.cluster, tally, policy, now));
    }
    rows.sort_by_key(|row| {
        let first_expiry = row.tally.first_to_expire.first_date();
        (row.health, Reverse(row.tally.count(row.health)), first_expiry)
    });

    let examples = site.named_nodes(&examples(&fleet), &clusters).await?;
    let first_to_expire: HashSet<_> = fleet.first_to_expire.nodes().collect();
    let soonest = examples.iter().filter(|(_, node)| first_to_expire.contains(&node.id));
    let soonest = soonest.map(|(cluster, node)| (*cluster, node));

    let mut problems =
        site.store.queries.controller_problems(site.tls.current().expiries(), now).await?;
    problems.extend(rows.iter().flat_map(|row| row.problems.clone()));
    for (cluster, node) in &examples {
        problems.extend(assess(Facts::Node(cluster, node), policy, now).problems);
    }
    let Sections { expiring, unseen, stuck } = Sections::new(problems);

    let content = html! {
        h1 {
            "Clusters"
            @for alike in rows.chunk_by(|left, right| left.health == right.health) {
                " " (badge(alike[0].health, &format!("{} {}", alike.len(), alike[0].verdict())))
            }
        }
        @if !policy.monitoring { p.notice { "Monitoring is off: nothing is polled, and what is shown goes stale." } }
        @if clusters.is_empty() { p.notice { "Nothing is watched yet. Add a cluster with " code { "notafter cluster add" } "." } }
        (tiles(&fleet))
        section {
            h2 { "What expires next" }
            (timeline::chart(&fleet.weeks, policy.warning_days))
            .columns {
                div { (parts::nodes("Nodes that expire first", soonest, true, policy, now)) }
                div { (parts::problems(&expiring, EXAMPLES / 2, "None of these is inside its warning window.", now)) }
            }
        }
        .columns {
            section {
                h2 { "What can't be seen" }
                (parts::problems(&unseen, EXAMPLES, "Every joined node and every watched CSR list has been seen lately.", now))
            }
            section {
                h2 { "What is stuck" }
                (parts::problems(&stuck, EXAMPLES, "No renewal, rotation, lock or CSR is known to be stuck.", now))
            }
        }
        section { h2 { "Clusters, worst first" } (cluster_table(&rows, params.page, now)) }
    };
    Ok(parts::page("Fleet", "", content))
}

/// The nodes that the page names, those that expire first leading.
fn examples(fleet: &Tally) -> Vec<NodeId> {
    let sorts = [
        &fleet.first_to_expire,
        &fleet.critical,
        &fleet.not_inspected,
        &fleet.incomplete,
        &fleet.identity_expiring,
    ];
    sorts.into_iter().flat_map(|examples| examples.nodes()).collect()
}

fn tiles(fleet: &Tally) -> Markup {
    let tiles = [
        (fleet.count(Health::Critical), Health::Critical, "critical"),
        (fleet.unseen, Health::Unknown, "can't be seen"),
        (fleet.count(Health::Expiring), Health::Expiring, "expiring"),
        (fleet.count(Health::Incomplete), Health::Incomplete, "incomplete"),
        (fleet.count(Health::Ok), Health::Ok, "ok"),
    ];
    html! {
        ul.tiles aria-label="Nodes by health" {
            @for (count, health, label) in tiles {
                li.zero[count == 0] {
                    strong { (count) small { @if count == 1 { " node" } @else { " nodes" } } }
                    (badge(health, label))
                }
            }
        }
    }
}

fn silences(cluster: &Cluster, now: Timestamp) -> Markup {
    let nodes = cluster.silences.current(now).filter(|(node, _)| node.is_some()).count();
    html! {
        (parts::silenced(cluster.silences.on(None, now), now))
        @if nodes > 0 { " " (badge(Health::NotJoined, &format!("{nodes} silenced"))) }
    }
}

fn cluster_table(rows: &[Row], page: usize, now: Timestamp) -> Markup {
    let pages = rows.len().div_ceil(CLUSTERS_PER_PAGE).max(1);
    let page = page.clamp(1, pages);
    let body = html! {
        @for row in rows.iter().skip((page - 1) * CLUSTERS_PER_PAGE).take(CLUSTERS_PER_PAGE) {
            tr {
                td { (cluster_link(&row.cluster.name)) }
                td { (badge(row.health, row.verdict())) (silences(row.cluster, now)) }
                td { (moment(row.tally.first_to_expire.first_date().map(Timestamp::from_seconds), now)) }
                @let expiring = row.tally.count(Health::Critical) + row.tally.count(Health::Expiring);
                @let incomplete = row.tally.count(Health::Incomplete);
                @for count in [row.tally.joined_nodes(), row.tally.unseen, expiring, incomplete, row.other_problems()] {
                    td.zero[count == 0] { (count) }
                }
            }
        }
    };
    html! {
        (parts::table("Clusters", &["Cluster", "Health", "First expiry", "Nodes", "Unseen", "Expiring", "Incomplete", "Other problems"], body))
        @if pages > 1 {
            nav aria-label="Pages of clusters" {
                @if page > 1 { a href={ "/?page=" (page - 1) } { "Previous" } }
                span { "Page " (page) " of " (pages) }
                @if page < pages { a href={ "/?page=" (page + 1) } { "Next" } }
            }
        }
    }
}
