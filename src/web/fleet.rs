//! The first page, and search.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use axum::extract::{Query, State};
use maud::{Markup, html};
use notafter_actors::{
    attention::{self, Health, Kind, Problem, Severity},
    text,
    time::Timestamp,
};
use serde::Deserialize;

use super::{
    Failure, Page, Site,
    parts::{self, badge, cluster_link, moment},
    timeline,
};
use crate::store::{
    ClusterView,
    overview::{Group, Overview, Tally},
};

const CLUSTERS_PER_PAGE: usize = 50;
const LISTED: usize = 6;
const FOUND: usize = 100;

#[derive(Deserialize)]
pub struct Params {
    #[serde(default)]
    page: usize,
    #[serde(default)]
    q: String,
}

struct Row<'a> {
    view: &'a ClusterView,
    tally: Tally,
    problems: Vec<Problem>,
    health: Health,
}

impl Row<'_> {
    fn verdict(&self) -> &'static str {
        if self.health == Health::Incomplete { "attention" } else { self.health.as_str() }
    }

    fn count(&self, health: Health) -> u64 {
        self.tally.by_health.get(&health).copied().unwrap_or(0)
    }
}

fn health_of(problem: &Problem) -> Health {
    match (problem.severity, problem.kind) {
        (Severity::Critical, _) => Health::Critical,
        (_, Kind::CsrUnobserved | Kind::DiscoveryFailed | Kind::NodesLeftOut | Kind::NoNodes) => {
            Health::Unknown
        }
        _ => Health::Incomplete,
    }
}

impl Site {
    /// A pass over the nodes is much cheaper in the registry, so only the clusters that this
    /// replica does not hold as they now stand are read from the database.
    async fn overview(
        &self,
        clusters: &[ClusterView],
        now: Timestamp,
    ) -> Result<Overview, Failure> {
        let mut elsewhere: HashMap<_, _> =
            clusters.iter().map(|it| (it.cluster.lease, it.cluster.revision)).collect();
        let mut own = self.tree.registry().snapshot().map(|it| it.clusters).unwrap_or_default();
        own.retain(|(cluster, _)| {
            elsewhere.get(&cluster.lease) == Some(&cluster.revision)
                && elsewhere.remove(&cluster.lease).is_some()
        });
        let elsewhere: Vec<_> = elsewhere.keys().map(|lease| lease.cluster).collect();
        let mut overview = self.store.overview(&elsewhere, now).await?;
        for (cluster, nodes) in own {
            let groups = nodes.iter().map(|node| Group {
                health: attention::health(node, &self.policy, now),
                unseen: !node.is_inspection_available(&self.policy, now),
                identity_expiry: node.agent_identity_expiry,
                first_expiries: [node
                    .observation
                    .as_ref()
                    .and_then(|it| Some(it.report.first_to_expire()?.1.not_after))],
            });
            overview.add(cluster.lease.cluster, groups, now);
        }
        Ok(overview)
    }
}

pub async fn overview(State(site): State<Arc<Site>>, Query(params): Query<Params>) -> Page {
    let (store, policy, now) = (&site.store, &site.policy, Timestamp::now());
    let clusters = store.clusters(None).await?;
    let mut overview = site.overview(&clusters, now).await?;
    let row = |view: &'_ ClusterView| {
        let tally = overview.clusters.remove(&view.cluster.lease.cluster).unwrap_or_default();
        let mut problems =
            attention::of_cluster(&view.cluster, tally.by_health.values().sum(), policy, now);
        let identity = tally
            .first_identity_expiry
            .and_then(|at| attention::of_identity("an agent's identity", at, now));
        problems
            .extend(identity.map(|it| Problem { cluster: Some(view.cluster.name.clone()), ..it }));
        let health = tally
            .by_health
            .keys()
            .copied()
            .chain(problems.iter().map(health_of))
            .min()
            .unwrap_or(Health::Unknown);
        (tally, problems, health)
    };
    let mut rows: Vec<_> = clusters
        .iter()
        .map(row)
        .zip(&clusters)
        .map(|((tally, problems, health), view)| Row { view, tally, problems, health })
        .collect();

    // The first nodes can only be in the first clusters, which saves another pass over them all.
    let first = |rows: &[Row], has: fn(&Row) -> bool| {
        let rows = rows.iter().filter(|row| has(row)).take(LISTED);
        rows.map(|row| row.view.cluster.lease.cluster).collect::<Vec<_>>()
    };
    rows.sort_by_key(|row| row.tally.first_expiry.unwrap_or(i64::MAX));
    let soonest = first(&rows, |_| true);
    let troubled = [
        first(&rows, |row| row.count(Health::Critical) > 0),
        first(&rows, |row| row.tally.unseen > 0),
        first(&rows, |row| row.count(Health::Incomplete) > 0),
    ]
    .concat();
    let (soonest, mut troubled) = tokio::try_join!(
        store.first_to_expire(&soonest, LISTED as i64),
        store.troubled(&troubled, now, LISTED as i64)
    )?;
    troubled.retain(|id| !soonest.contains(id));
    let (soonest, troubled) = tokio::try_join!(
        site.named_nodes(&soonest, &clusters),
        site.named_nodes(&troubled, &clusters)
    )?;
    rows.sort_by_key(|row| (row.health, Reverse(row.count(row.health)), row.tally.first_expiry));

    let (mut expiring, mut unseen, mut stuck) =
        (Vec::new(), Vec::new(), site.tls.current().problems(now));
    let of_nodes = soonest
        .iter()
        .chain(&troubled)
        .flat_map(|(cluster, node)| attention::of_node(cluster, node, policy, now));
    // Each cluster's own problems already have its agents' identities.
    let of_nodes = of_nodes.filter(|it| it.kind != Kind::IdentityExpiring);
    for problem in rows.iter().flat_map(|row| row.problems.clone()).chain(of_nodes) {
        match problem.kind {
            Kind::Expiring => expiring.push(problem),
            Kind::NotInspected | Kind::MissingOrInvalid => unseen.push(problem),
            _ if health_of(&problem) == Health::Unknown => unseen.push(problem),
            _ => stuck.push(problem),
        }
    }
    [&mut unseen, &mut stuck, &mut expiring]
        .into_iter()
        .for_each(|it| attention::sort_worst_first(it));
    // A node's certificates mostly expire together, and have one remedy.
    let mut listed = HashSet::new();
    expiring
        .retain(|it| listed.insert((it.cluster.clone(), it.node.clone(), it.next_step.clone())));
    let clusters_by_health = rows.chunk_by(|a, b| a.health == b.health);
    let total = |health| rows.iter().map(|row| row.count(health)).sum::<u64>();
    let unseen_nodes: u64 = rows.iter().map(|row| row.tally.unseen).sum();
    let tiles = [
        (total(Health::Critical), Health::Critical, "critical"),
        (unseen_nodes, Health::Unknown, "can't be seen"),
        (total(Health::Expiring), Health::Expiring, "expiring"),
        (total(Health::Incomplete), Health::Incomplete, "incomplete"),
        (total(Health::Ok), Health::Ok, "ok"),
    ];
    Ok(parts::page(
        "Fleet",
        "",
        html! {
            h1 {
                "Clusters"
                @for rows in clusters_by_health { " " (badge(rows[0].health, &format!("{} {}", rows.len(), rows[0].verdict()))) }
            }
            @if !policy.monitoring { p.notice { "Monitoring is off: nothing is polled, and what is shown goes stale." } }
            @if clusters.is_empty() { p.notice { "Nothing is watched yet. Add a cluster with " code { "notafter cluster add" } "." } }
            ul.tiles aria-label="Nodes by health" {
                @for (count, health, label) in tiles { li.zero[count == 0] { strong { (count) small { @if count == 1 { " node" } @else { " nodes" } } } (badge(health, label)) } }
            }
            section {
                h2 { "What expires next" }
                (timeline::chart(&overview.weeks, policy.warning_days))
                .columns {
                    div { (parts::nodes("Nodes that expire first", soonest.iter().map(|(cluster, node)| (*cluster, node)), true, policy, now)) }
                    div { (parts::problems(&expiring, LISTED / 2, "None of these is inside its warning window.")) }
                }
            }
            .columns {
                section { h2 { "What can't be seen" } (parts::problems(&unseen, LISTED, "Every joined node and every watched CSR list has been seen lately.")) }
                section { h2 { "What is stuck" } (parts::problems(&stuck, LISTED, "No renewal, rotation, lock or CSR is known to be stuck.")) }
            }
            section { h2 { "Clusters, worst first" } (cluster_table(&rows, params.page, now)) }
        },
    ))
}

fn cluster_table(rows: &[Row], page: usize, now: Timestamp) -> Markup {
    let pages = rows.len().div_ceil(CLUSTERS_PER_PAGE).max(1);
    let page = page.clamp(1, pages);
    let body = html! {
        @for row in rows.iter().skip((page - 1) * CLUSTERS_PER_PAGE).take(CLUSTERS_PER_PAGE) {
            tr {
                td { (cluster_link(&row.view.cluster.name)) }
                td { (badge(row.health, row.verdict())) }
                td { (moment(row.tally.first_expiry.map(Timestamp::from_seconds), now)) }
                @for count in [row.tally.by_health.values().sum(), row.tally.unseen, row.count(Health::Critical) + row.count(Health::Expiring), row.count(Health::Incomplete), row.problems.len() as u64] {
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

pub async fn search(State(site): State<Arc<Site>>, Query(params): Query<Params>) -> Page {
    let query = text::clean(&params.q).trim().to_lowercase();
    let clusters = site.store.clusters(None).await?;
    // As the command line names a node.
    let (in_cluster, node) =
        query.split_once('/').map_or((None, &*query), |(cluster, node)| (Some(cluster), node));
    let within = in_cluster.map(|name| {
        clusters
            .iter()
            .find(|it| it.cluster.name.as_str() == name)
            .map_or(0, |it| it.cluster.lease.cluster)
    });
    let nodes =
        site.named_nodes(&site.store.search(node, within, FOUND as i64).await?, &clusters).await?;
    let matching: Vec<_> = clusters
        .iter()
        .map(|it| &it.cluster.name)
        .filter(|name| name.as_str().contains(&query))
        .take(FOUND)
        .collect();
    Ok(parts::page(
        "Search",
        &query,
        html! {
            h1 { "Search for “" (query) "”" }
            section {
                h2 { "Clusters" }
                @if matching.is_empty() { p.quiet { "No cluster matches." } }
                ul { @for name in &matching { li { (cluster_link(name)) } } }
            }
            section {
                h2 { "Nodes" }
                @if nodes.is_empty() { p.quiet { "No node matches." } } @else {
                    (parts::nodes("Nodes", nodes.iter().map(|(cluster, node)| (*cluster, node)), true, &site.policy, Timestamp::now()))
                }
            }
            @if nodes.len().max(matching.len()) == FOUND { p.quiet { "Only the first " (FOUND) " are shown." } }
        },
    ))
}
