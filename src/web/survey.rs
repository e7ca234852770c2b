//! The verdicts on the chosen clusters, from their own rows and their owners' tallies.

use std::{cmp::Reverse, collections::HashMap};

use notafter_model::{
    fleet::{Cluster, ClusterId, Node, NodeId},
    health::{
        Facts, ProblemKind, Verdict, assess,
        tally::{CAUSES_PER_KIND, Digest, Entry, State, Tally},
    },
    time::Timestamp,
};
use notafter_transport::clock;

use super::{Failure, Site, view::View};

/// How many nodes a page about several clusters may read, where their tallies no longer hold.
const MAX_NODES_RECOUNTED: u32 = 10_000;

pub struct Survey<'a> {
    pub site: &'a Site,
    pub now: Timestamp,
    /// The worst first.
    pub clusters: Vec<Surveyed>,
    /// Of all their nodes.
    pub total: Tally,
    controller: Digest,
    positions: HashMap<ClusterId, usize>,
}

pub struct Surveyed {
    pub cluster: Cluster,
    pub owner: Option<String>,
    pub tally: Tally,
    /// Its tally no longer holds, so its state is at best unknown.
    pub is_outdated: bool,
    /// Of any certificate on a joined node or inside it, in Unix seconds.
    pub first_expiry: Option<i64>,
    /// Of the cluster itself, apart from its nodes.
    pub verdict: Verdict,
    digest: Digest,
    pub state: State,
}

impl Site {
    pub async fn survey(&self, view: &View) -> Result<Survey<'_>, Failure> {
        let queries = &self.store.queries;
        let views = queries.selected_clusters(view.cluster.as_ref(), &view.labels).await?;
        let now = clock::now();
        let (max_nodes, max_causes) = match view.cluster {
            Some(_) => (u32::MAX, usize::MAX),
            None => (MAX_NODES_RECOUNTED, CAUSES_PER_KIND),
        };
        let mut tallies = queries.tallies_within(max_nodes, &views, now).await?;

        let mut total = Tally::new(now);
        let mut clusters = Vec::with_capacity(views.len());
        for view in views {
            let id = view.cluster.lease.cluster;
            let mut tally = tallies.by_cluster.remove(&id).unwrap_or_else(|| Tally::new(now));
            let is_outdated = tallies.outdated.contains_key(&id);
            if let Some(size) = tallies.outdated.get(&id) {
                tally.doubt(size.nodes, size.joined_nodes);
            }
            let joined_nodes = tally.joined_nodes();
            let facts = Facts::Cluster { cluster: &view.cluster, joined_nodes };
            let verdict = assess(facts, &self.policy, now);
            let states =
                tally.by_state.keys().copied().chain(is_outdated.then_some(State::Unknown));
            total.merge(&tally);
            clusters.push(Surveyed {
                state: states.fold(State::of(&verdict), State::min),
                digest: Digest::of(verdict.problems.clone(), max_causes, now),
                first_expiry: first_expiry(&view.cluster, &tally),
                cluster: view.cluster,
                owner: view.owner,
                tally,
                is_outdated,
                verdict,
            });
        }
        clusters.sort_by_key(|Surveyed { state, tally, first_expiry, .. }| {
            let troubled = if *state == State::Ok { 0 } else { tally.in_state(*state) };
            (*state, Reverse(troubled), *first_expiry)
        });

        let own = queries.controller_problems(self.tls.current().expiries(), now).await?;
        let controller = Digest::of(own, max_causes, now);
        let positions = clusters.iter().map(Surveyed::id).zip(0..).collect();
        Ok(Survey { site: self, now, clusters, total, controller, positions })
    }
}

fn first_expiry(cluster: &Cluster, tally: &Tally) -> Option<i64> {
    let objects = cluster.watched_objects();
    let sections = objects.iter().flat_map(|state| state.known.sections.values());
    let inside = sections.flat_map(|section| section.dates().map(|(date, _)| date));
    inside.chain(tally.first_expiry).min()
}

impl Surveyed {
    /// The tile that has a node in this state. An outdated tally has none for what is ok, or new.
    pub fn tile_for(&self, state: State) -> State {
        if self.is_outdated && self.tally.in_state(state) == 0 { State::Unknown } else { state }
    }

    pub fn id(&self) -> ClusterId {
        self.cluster.lease.cluster
    }

    pub fn problem_count(&self) -> u64 {
        self.digest.by_kind.values().chain(self.tally.digest.by_kind.values()).sum()
    }
}

impl Survey<'_> {
    pub fn digests(&self) -> impl Iterator<Item = &Digest> {
        let of_clusters = self.clusters.iter().flat_map(|each| [&each.digest, &each.tally.digest]);
        of_clusters.chain([&self.controller])
    }

    /// In the order of `status`.
    pub fn entries(&self, kind: Option<ProblemKind>) -> Vec<&Entry> {
        let all = self.digests().flat_map(|digest| &digest.entries);
        let mut entries: Vec<_> =
            all.filter(|entry| kind.is_none_or(|kind| kind == entry.kind)).collect();
        entries.sort_by_key(|entry| (entry.rank(), &entry.cause.cluster));
        entries
    }

    pub fn outdated_count(&self) -> usize {
        self.clusters.iter().filter(|each| each.is_outdated).count()
    }

    pub fn assess(&self, cluster: &Cluster, node: &Node) -> Verdict {
        assess(Facts::Node(cluster, node), &self.site.policy, self.now)
    }

    /// For a list, where a node must look no better than its tile.
    pub fn listed_state(&self, cluster: &Cluster, verdict: &Verdict) -> State {
        let state = State::of(verdict);
        let position = self.positions.get(&cluster.lease.cluster);
        position.map_or(state, |position| self.clusters[*position].tile_for(state).min(state))
    }

    /// In this order, each with its cluster.
    pub async fn nodes(&self, ids: &[NodeId]) -> Result<Vec<(&Cluster, Node)>, Failure> {
        Ok(self.with_clusters(self.site.store.queries.nodes_by_id(ids).await?))
    }

    pub fn with_clusters(&self, nodes: Vec<(ClusterId, Node)>) -> Vec<(&Cluster, Node)> {
        let cluster = |id| Some(&self.clusters[*self.positions.get(&id)?].cluster);
        nodes.into_iter().filter_map(|(id, node)| Some((cluster(id)?, node))).collect()
    }

    /// A stored summary's times have aged, so each is worded again from its first node's row.
    pub async fn reworded(&self, entries: &[&Entry]) -> Result<Vec<Entry>, Failure> {
        let ids: HashMap<_, _> =
            self.clusters.iter().map(|each| (each.cluster.name.as_str(), each.id())).collect();
        let leaders = entries.iter().map(|Entry { cause, .. }| {
            Some((*ids.get(cause.cluster.as_str())?, cause.named_nodes.first()?.as_str()))
        });
        let leaders: Vec<_> = leaders.collect();
        let names: Vec<_> = leaders.iter().flatten().copied().collect();
        let nodes = self.with_clusters(self.site.store.queries.nodes_by_name(&names).await?);

        let summary = |entry: &Entry, leader: (ClusterId, &str)| {
            let mut nodes = nodes.iter();
            let (cluster, node) = nodes
                .find(|(cluster, node)| (cluster.lease.cluster, node.name.as_str()) == leader)?;
            let problems = self.assess(cluster, node).problems;
            Some(problems.iter().find(|problem| entry.is_led_by(problem))?.summary(self.now))
        };
        let mut entries: Vec<Entry> = entries.iter().copied().cloned().collect();
        for (entry, leader) in entries.iter_mut().zip(leaders) {
            let Some(leader) = leader else { continue };
            entry.cause.summary = summary(entry, leader)
                .unwrap_or_else(|| format!("{}, when last counted", entry.cause.summary));
        }
        Ok(entries)
    }
}
