//! The verdicts on a cluster's nodes, added up. The owner stores this, so that the fleet page of
//! any replica can show 100,000 nodes without reading them.

mod census;
mod digest;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::{
    census::Census,
    digest::{CAUSES_PER_KIND, Digest, Entry},
};
use super::{Health, ProblemKind, Verdict};
use crate::{
    closed_set,
    fleet::NodeId,
    time::{DAY, Timestamp},
};

/// How many nodes are named, for a page to show.
pub const EXAMPLES: usize = 8;
/// Of one cluster among several, so that its copies crowd out no other's.
pub const EXAMPLES_PER_CLUSTER: usize = 3;
/// The last of the weeks holds all later ones too.
pub const WEEKS: i32 = 53;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Until then, only new facts can change a verdict that it counts.
    pub holds_until: Timestamp,
    /// Of the joined nodes.
    pub by_health: BTreeMap<Health, u64>,
    /// Of all nodes.
    pub by_state: BTreeMap<State, u64>,
    /// Whatever their health, which is critical if their last known date is.
    pub unseen: u64,
    /// Of any certificate on a joined node, in Unix seconds.
    pub first_expiry: Option<i64>,
    /// By the week of each node's next date, counted from when the tally was made. Week -1 is the past.
    pub weeks: BTreeMap<i32, Week>,
    pub next_to_expire: Examples,
    pub digest: Digest,
}

closed_set! {
    /// A verdict's health, but with an expiring identity set apart from what is ok. The worst is first.
    #[strum(serialize_all = "kebab-case")]
    pub enum State {
        Critical,
        Unknown,
        Expiring,
        Incomplete,
        IdentityExpiring,
        Ok,
        NotJoined,
    }
}

closed_set! {
    /// What a verdict makes of one date, the worst first. A stored [`Week`] depends on this order.
    #[strum(serialize_all = "snake_case")]
    pub enum Urgency {
        Critical,
        Warning,
        /// It would be no problem, but is only the last one known.
        Unseen,
        Calm,
    }
}

impl State {
    pub fn of(verdict: &Verdict) -> Self {
        match verdict.health {
            Health::Critical => Self::Critical,
            Health::Unknown => Self::Unknown,
            Health::Expiring => Self::Expiring,
            Health::Incomplete => Self::Incomplete,
            Health::Ok if verdict.has(ProblemKind::IdentityExpiring) => Self::IdentityExpiring,
            Health::Ok => Self::Ok,
            Health::NotJoined => Self::NotJoined,
        }
    }
}

impl Urgency {
    /// Problems come first. The rest go by their dates alone, whether they are seen or not.
    pub fn precedence(self) -> Self {
        self.min(Self::Unseen)
    }
}

/// One week's nodes, in the order of [`Urgency`]. It is no map, since the first page reads a year
/// of them for every cluster.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Week([u64; Urgency::ALL.len()]);

impl Week {
    fn add(&mut self, urgency: Urgency, nodes: u64) {
        self.0[urgency as usize] += nodes;
    }

    fn doubt(&mut self) {
        let calm = std::mem::take(&mut self.0[Urgency::Calm as usize]);
        self.add(Urgency::Unseen, calm);
    }

    /// The worst first, and only those that have nodes.
    pub fn counts(&self) -> impl Iterator<Item = (Urgency, u64)> {
        Urgency::ALL.iter().copied().zip(self.0).filter(|(_, nodes)| *nodes > 0)
    }
}

/// The nodes whose dates are a problem, and then those with the earliest dates.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Examples(Vec<(Urgency, i64, NodeId)>);

impl Examples {
    fn offer(&mut self, urgency: Urgency, date: i64, node: NodeId) {
        let example = (urgency.precedence(), date, node);
        let place = self.0.partition_point(|kept| *kept < example);
        if place < EXAMPLES {
            self.0.truncate(EXAMPLES - 1);
            self.0.insert(place, example);
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.0.iter().map(|&(.., node)| node)
    }
}

impl Tally {
    /// Of no nodes.
    pub fn new(now: Timestamp) -> Self {
        Self {
            // The weeks drift as it ages.
            holds_until: now + DAY,
            by_health: BTreeMap::new(),
            by_state: BTreeMap::new(),
            unseen: 0,
            first_expiry: None,
            weeks: BTreeMap::new(),
            next_to_expire: Examples::default(),
            digest: Digest::default(),
        }
    }

    /// Adds another cluster's nodes. Its digest stays with it, since causes are within one cluster.
    pub fn merge(&mut self, other: &Self) {
        self.holds_until = self.holds_until.min(other.holds_until);
        add_counts(&mut self.by_health, &other.by_health);
        add_counts(&mut self.by_state, &other.by_state);
        self.unseen += other.unseen;
        self.first_expiry = self.first_expiry.into_iter().chain(other.first_expiry).min();
        for (number, week) in &other.weeks {
            let total = self.weeks.entry(*number).or_default();
            week.counts().for_each(|(urgency, nodes)| total.add(urgency, nodes));
        }
        for &(urgency, date, node) in other.next_to_expire.0.iter().take(EXAMPLES_PER_CLUSTER) {
            self.next_to_expire.offer(urgency, date, node);
        }
    }

    /// For one that no longer holds, given how many nodes there are now. A joined node is unknown,
    /// unless it was counted with a problem.
    pub fn doubt(&mut self, nodes: u64, joined_nodes: u64) {
        self.by_state.retain(|state, _| !matches!(state, State::Ok | State::NotJoined));
        let doubted = joined_nodes.saturating_sub(self.nodes());
        let not_joined = nodes.saturating_sub(joined_nodes);
        *self.by_state.entry(State::Unknown).or_default() += doubted;
        self.by_state.insert(State::NotJoined, not_joined);
        self.by_state.retain(|_, count| *count > 0);

        self.by_health.remove(&Health::Ok);
        let doubted = joined_nodes.saturating_sub(self.joined_nodes());
        *self.by_health.entry(Health::Unknown).or_default() += doubted;
        self.unseen += doubted;
        self.weeks.values_mut().for_each(Week::doubt);
    }

    pub fn count(&self, health: Health) -> u64 {
        self.by_health.get(&health).copied().unwrap_or(0)
    }

    pub fn in_state(&self, state: State) -> u64 {
        self.by_state.get(&state).copied().unwrap_or(0)
    }

    pub fn joined_nodes(&self) -> u64 {
        self.by_health.values().sum()
    }

    pub fn nodes(&self) -> u64 {
        self.by_state.values().sum()
    }
}

fn add_counts<K: Ord + Copy>(total: &mut BTreeMap<K, u64>, counts: &BTreeMap<K, u64>) {
    for (key, count) in counts {
        *total.entry(*key).or_default() += count;
    }
}
