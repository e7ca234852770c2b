//! One pass over all that a replica owns, with each condition's hold applied.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use super::{
    Alert, Rule,
    conditions::{self, CommonCauses, Condition, Onset},
};
use crate::{
    fleet::{Cluster, Lease, Node, NodeId, Policy, labels::Labels, names::ClusterName},
    health::{ControllerFacts, Subject},
    time::{MINUTE, Timestamp},
};

/// Past this many alerts about nodes, a further node gets its own only if one is critical, and past
/// twice as many it gets none.
pub const MAX_NODE_ALERTS: usize = 5000;
/// A longer gap between passes is a pause or a jump of the clock, in which nothing was watched.
const LONGEST_STEP: Duration = MINUTE;

/// Each with its joined nodes.
pub type Clusters = [(Arc<Cluster>, Vec<Arc<Node>>)];

pub struct Survey {
    pub at: Timestamp,
    /// `None` while the replica is cut off, and can't know what it owns.
    pub owned: Option<HashMap<ClusterName, Lease>>,
    pub found: BTreeMap<Alert, Found>,
    /// Nodes in trouble for which there was no room.
    pub left_out: HashSet<Subject>,
}

pub struct Found {
    pub condition: Condition,
    /// It has lasted for its rule's hold.
    pub is_ripe: bool,
}

/// What one pass hands to the next.
pub struct Surveyor {
    policy: Policy,
    last_pass: Option<Timestamp>,
    lasted: HashMap<Alert, Duration>,
    room: Room,
}

/// The nodes that have alerts of their own. One keeps its place for as long as it is in trouble.
#[derive(Default)]
struct Room {
    nodes: HashSet<NodeId>,
    alerts: usize,
}

impl Surveyor {
    pub fn new(policy: Policy) -> Self {
        Self { policy, last_pass: None, lasted: HashMap::new(), room: Room::default() }
    }

    /// While `controller` has a write failure, `clusters` are stale: they raise nothing, and their
    /// holds stand still.
    pub fn survey(
        &mut self,
        controller: &ControllerFacts,
        clusters: &Clusters,
        now: Timestamp,
    ) -> Survey {
        let mut survey =
            Survey { at: now, owned: None, found: BTreeMap::new(), left_out: HashSet::new() };
        survey.add(&Labels::default(), conditions::of_controller(controller, &self.policy, now));
        if controller.write_failure.is_none() {
            let mut next_room = Room::default();
            for (cluster, nodes) in clusters {
                let mut own =
                    conditions::of_cluster(cluster, nodes.len() as u64, &self.policy, now);
                let are_relays_down = nodes.iter().any(|node| node.lacks_a_relay());
                if are_relays_down {
                    own.retain(|condition| !condition.alert.rule.follows_from_lost_relays());
                    own.extend(conditions::of_lost_relays(cluster, nodes.len(), &self.policy, now));
                }
                survey.add(&cluster.all_labels(), own);
                self.survey_nodes(&mut survey, cluster, nodes, are_relays_down, &mut next_room);
            }
            self.room = next_room;
            let leases = clusters.iter().map(|(cluster, _)| (cluster.name.clone(), cluster.lease));
            survey.owned = Some(leases.collect());
        }
        self.apply_holds(&mut survey);
        survey
    }

    fn survey_nodes(
        &mut self,
        survey: &mut Survey,
        cluster: &Cluster,
        nodes: &[Arc<Node>],
        are_relays_down: bool,
        next_room: &mut Room,
    ) {
        let labels = &cluster.all_labels();
        let mut common = CommonCauses::default();
        let mut overflow = BTreeMap::<Rule, usize>::new();
        for node in nodes {
            let mut own = conditions::of_node(cluster, node, &self.policy, survey.at);
            survey.add(
                labels,
                own.extract_if(.., |condition| condition.alert.subject.node.is_none()),
            );
            own.retain(|found| !(are_relays_down && found.alert.rule.follows_from_lost_relays()));
            let Some(first) = own.first() else { continue };
            own.iter().for_each(|condition| common.add(condition));

            let confirmed = own.iter().filter(|condition| condition.onset != Onset::Unconfirmed);
            let is_critical = confirmed.map(|condition| condition.alert.rule.is_critical()).max();
            if self.room.admits(node.id, own.len(), is_critical == Some(true)) {
                next_room.nodes.insert(node.id);
                next_room.alerts += own.len();
                survey.add(labels, own);
                continue;
            }
            survey.left_out.insert(first.alert.subject.clone());
            let rule = match is_critical {
                Some(true) => Rule::SummaryFullOfCritical,
                Some(false) => Rule::SummaryFull,
                None => continue,
            };
            *overflow.entry(rule).or_default() += 1;
        }
        let heard = nodes.iter().filter(|node| !cluster.silences.sets_apart(&node.name, survey.at));
        survey.add(labels, common.conditions(&cluster.name, heard.count()));
        let counted =
            |(rule, count)| Condition::of_nodes(&cluster.name, rule, count, Onset::Unknown);
        survey.add(labels, overflow.into_iter().map(counted));
    }

    fn apply_holds(&mut self, survey: &mut Survey) {
        let since_last_pass = self.last_pass.replace(survey.at).map(|last| survey.at.since(last));
        let step = since_last_pass.unwrap_or_default().min(LONGEST_STEP);
        let mut before = std::mem::take(&mut self.lasted);
        for (alert, found) in &mut survey.found {
            let by_stored_time = match found.condition.onset {
                Onset::By(began) => survey.at.since(began),
                Onset::Unknown => Duration::ZERO,
                Onset::Unconfirmed => continue,
            };
            // An edit of its cluster's labels ends an alert, and its successor must not wait.
            let alert = Alert { cluster_labels: Labels::default(), ..alert.clone() };
            let watched = before.remove(&alert).map_or(Duration::ZERO, |lasted| lasted + step);
            let lasted = watched.max(by_stored_time);
            found.is_ripe = lasted >= alert.rule.terms().hold;
            self.lasted.insert(alert, lasted);
        }
        if survey.owned.is_none() {
            let of_clusters =
                before.into_iter().filter(|(alert, _)| alert.subject.cluster.is_some());
            self.lasted.extend(of_clusters);
        }
    }
}

impl Room {
    fn admits(&mut self, node: NodeId, alerts: usize, is_critical: bool) -> bool {
        if self.nodes.contains(&node) {
            return true;
        }
        let limit = if is_critical { MAX_NODE_ALERTS * 2 } else { MAX_NODE_ALERTS };
        let fits = self.alerts + alerts <= limit;
        if fits {
            self.alerts += alerts;
        }
        fits
    }
}

impl Survey {
    /// Of several conditions for one alert, the first counts.
    fn add(&mut self, labels: &Labels, conditions: impl IntoIterator<Item = Condition>) {
        for mut condition in conditions {
            condition.alert.cluster_labels = labels.clone();
            let alert = condition.alert.clone();
            self.found.entry(alert).or_insert(Found { condition, is_ripe: false });
        }
    }

    pub fn owns(&self, cluster: &ClusterName) -> bool {
        self.owned.as_ref().is_some_and(|owned| owned.contains_key(cluster))
    }
}
