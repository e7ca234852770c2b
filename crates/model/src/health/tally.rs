//! The verdicts on a cluster's joined nodes, added up. The owner stores this, so that the fleet
//! page of any replica can show 100,000 nodes without reading them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Facts, Health, ProblemKind, assess};
use crate::{
    fleet::{Cluster, Node, NodeId, Policy},
    time::{DAY, Timestamp},
};

/// How many nodes of each sort are named, for a page to show.
pub const EXAMPLES: usize = 6;
/// The last of the weeks holds all later ones too.
pub const WEEKS: i32 = 53;
const WEEK_SECONDS: i64 = 7 * 86_400;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Until then, only new facts can change a verdict that it counts.
    pub holds_until: Timestamp,
    pub by_health: BTreeMap<Health, u64>,
    /// Whatever their health, which is critical if their last known date is.
    pub unseen: u64,
    /// By the week of their first expiry, counted from when the tally was made. Week -1 is the past.
    pub weeks: BTreeMap<i32, Week>,
    pub first_to_expire: Examples,
    pub critical: Examples,
    pub not_inspected: Examples,
    pub incomplete: Examples,
    pub identity_expiring: Examples,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Week {
    pub seen: u64,
    /// Nodes whose date is only the last one known.
    pub unseen: u64,
}

/// The nodes with the earliest dates, the earliest first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Examples(Vec<(i64, NodeId)>);

impl Examples {
    fn offer(&mut self, date: i64, node: NodeId) {
        let place = self.0.partition_point(|kept| *kept < (date, node));
        if place < EXAMPLES {
            self.0.truncate(EXAMPLES - 1);
            self.0.insert(place, (date, node));
        }
    }

    fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|&(date, node)| self.offer(date, node));
    }

    pub fn first_date(&self) -> Option<i64> {
        self.0.first().map(|&(date, _)| date)
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.0.iter().map(|&(_, node)| node)
    }
}

impl Tally {
    pub fn new(now: Timestamp) -> Self {
        Self {
            // The weeks drift as it ages.
            holds_until: now + DAY,
            by_health: BTreeMap::new(),
            unseen: 0,
            weeks: BTreeMap::new(),
            first_to_expire: Examples::default(),
            critical: Examples::default(),
            not_inspected: Examples::default(),
            incomplete: Examples::default(),
            identity_expiring: Examples::default(),
        }
    }

    pub fn add(&mut self, cluster: &Cluster, node: &Node, policy: &Policy, now: Timestamp) {
        if !node.joined {
            return;
        }
        let verdict = assess(Facts::Node(cluster, node), policy, now);
        self.holds_until = self.holds_until.min(verdict.holds_until);
        *self.by_health.entry(verdict.health).or_default() += 1;
        let is_unseen = verdict.has(ProblemKind::NotInspected);
        self.unseen += u64::from(is_unseen);

        let first_expiry = node.first_expiry();
        if let Some(date) = first_expiry {
            self.first_to_expire.offer(date, node.id);
            let number = date.saturating_sub(now.seconds()).div_euclid(WEEK_SECONDS);
            let number = number.clamp(-1, (WEEKS - 1).into()) as i32;
            let Week { seen, unseen } = self.weeks.entry(number).or_default();
            *if is_unseen { unseen } else { seen } += 1;
        }

        // A silenced node is named only if there is room to spare.
        let date = first_expiry.filter(|_| verdict.needs_attention()).unwrap_or(i64::MAX);
        let has = |health| verdict.problems.iter().any(|problem| problem.health() == health);
        for (examples, applies) in [
            (&mut self.critical, has(Health::Critical)),
            (&mut self.not_inspected, is_unseen),
            (&mut self.incomplete, has(Health::Incomplete)),
            (&mut self.identity_expiring, verdict.has(ProblemKind::IdentityExpiring)),
        ] {
            if applies {
                examples.offer(date, node.id);
            }
        }
    }

    /// Adds another cluster's nodes.
    pub fn merge(&mut self, other: &Self) {
        self.holds_until = self.holds_until.min(other.holds_until);
        for (health, count) in &other.by_health {
            *self.by_health.entry(*health).or_default() += count;
        }
        self.unseen += other.unseen;
        for (number, Week { seen, unseen }) in &other.weeks {
            let week = self.weeks.entry(*number).or_default();
            week.seen += seen;
            week.unseen += unseen;
        }
        self.first_to_expire.merge(&other.first_to_expire);
        self.critical.merge(&other.critical);
        self.not_inspected.merge(&other.not_inspected);
        self.incomplete.merge(&other.incomplete);
        self.identity_expiring.merge(&other.identity_expiring);
    }

    pub fn count(&self, health: Health) -> u64 {
        self.by_health.get(&health).copied().unwrap_or(0)
    }

    pub fn joined_nodes(&self) -> u64 {
        self.by_health.values().sum()
    }
}
