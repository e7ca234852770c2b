//! What one Alertmanager holds of ours, and what it must be told next.
//!
//! Alertmanager is the only record of what fires. A cluster's new owner reads it back, so it goes on
//! with those alerts without a second hold, and resolves the ones that have ended.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Alert, Rule,
    conditions::{Cause, Condition},
    survey::Survey,
};
use crate::{
    fleet::names::ClusterName,
    time::{HOUR, MINUTE, Timestamp},
};

/// An Alertmanager that restarts has forgotten its alerts.
const RESEND: Duration = MINUTE;
/// A cluster's alert is resolved by its owner, so its life only has to outlast an outage.
const CLUSTER_LIFE: Duration = HOUR;
/// Any replica may be sending one of the controller's own, so none resolves it, and it runs out.
const CONTROLLER_LIFE: Duration = MINUTE.saturating_mul(3);
/// An alert that has not been sent for this long may have lost its cluster.
const NEGLECTED_AFTER: Duration = MINUTE.saturating_mul(3);

/// An alert as it is sent, or read back. It is resolved from `ends_at` on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Notice {
    pub alert: Alert,
    pub words: Words,
    pub starts_at: Timestamp,
    pub ends_at: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Words {
    pub summary: String,
    pub description: String,
    pub response: String,
}

#[derive(Default)]
pub struct Standing {
    firing: BTreeMap<Alert, Notice>,
}

impl Standing {
    /// Takes up the listed alerts that are ours to keep, and gives back those of other clusters.
    pub fn adopt(&mut self, listed: Vec<Notice>, survey: &Survey) -> Vec<Notice> {
        let (ours, others): (Vec<_>, _) = listed
            .into_iter()
            .partition(|notice| notice.cluster().is_none_or(|cluster| survey.owns(cluster)));
        self.firing.extend(ours.into_iter().map(|notice| (notice.alert.clone(), notice)));
        others
    }

    /// Gives up the alerts of clusters that have been handed over or removed.
    pub fn release(&mut self, survey: &Survey) -> Vec<Notice> {
        let is_lost = |cluster| survey.owned.is_some() && !survey.owns(&cluster);
        let lost =
            self.firing.extract_if(.., |_, notice| notice.cluster().cloned().is_some_and(is_lost));
        lost.map(|(_, notice)| notice).collect()
    }

    /// What is new or has ended, and then what has waited longest to be sent again.
    pub fn due(&mut self, survey: &Survey) -> Vec<Notice> {
        let now = survey.at;
        self.firing.retain(|_, notice| notice.ends_at > now);
        let mut due = Vec::new();
        for (alert, found) in &survey.found {
            let (sent_at, starts_at) = match self.firing.get(alert) {
                None if found.is_ripe => (None, now),
                Some(sent) if sent.is_older_than(RESEND, now) => {
                    (Some(sent.sent_at()), sent.starts_at)
                }
                _ => continue,
            };
            let words = Words::of(&found.condition, now);
            let ends_at = now + life(alert);
            due.push((sent_at, Notice { alert: alert.clone(), words, starts_at, ends_at }));
        }
        for (alert, sent) in &self.firing {
            let is_owned = sent.cluster().is_some_and(|cluster| survey.owns(cluster));
            if !is_owned || survey.found.contains_key(alert) {
                continue;
            }
            if !survey.left_out.contains(&alert.subject) {
                due.push((None, sent.clone().resolved(now)));
            } else if sent.is_older_than(RESEND, now) {
                due.push((Some(sent.sent_at()), sent.clone().prolonged(now)));
            }
        }
        due.sort_by_key(|(sent_at, _)| *sent_at);
        due.into_iter().map(|(_, notice)| notice).collect()
    }

    /// Takes some of what [`Self::due`] gave for this survey.
    pub fn delivered(&mut self, notices: &[Notice], survey: &Survey) {
        for notice in notices {
            if survey.found.contains_key(&notice.alert)
                || survey.left_out.contains(&notice.alert.subject)
            {
                self.firing.insert(notice.alert.clone(), notice.clone());
            } else {
                self.firing.remove(&notice.alert);
            }
        }
    }
}

/// Of the alerts of other clusters, those that no owner seems to look after.
pub fn neglected(mut others: Vec<Notice>, now: Timestamp) -> Vec<Notice> {
    others.retain(|notice| notice.is_older_than(NEGLECTED_AFTER, now));
    others
}

/// What a replica that is cut off sends, so that an outage resolves nothing. It can't bring back
/// what a new owner has resolved, since that is no longer listed.
pub fn kept_alive(listed: Vec<Notice>, now: Timestamp) -> Vec<Notice> {
    let ownerless = listed.into_iter().filter(|notice| notice.is_older_than(CLUSTER_LIFE / 2, now));
    ownerless.map(|notice| notice.prolonged(now)).collect()
}

fn life(alert: &Alert) -> Duration {
    if alert.subject.cluster.is_some() { CLUSTER_LIFE } else { CONTROLLER_LIFE }
}

impl Notice {
    pub fn cluster(&self) -> Option<&ClusterName> {
        self.alert.subject.cluster.as_ref()
    }

    pub fn resolved(self, now: Timestamp) -> Self {
        // Another replica's clock may have set the start, and an end before it is refused.
        Self { ends_at: now.max(self.starts_at), ..self }
    }

    fn prolonged(self, now: Timestamp) -> Self {
        Self { ends_at: now + life(&self.alert), ..self }
    }

    fn sent_at(&self) -> Timestamp {
        self.ends_at - life(&self.alert)
    }

    fn is_older_than(&self, age: Duration, now: Timestamp) -> bool {
        now.since(self.sent_at()) >= age
    }
}

impl Words {
    fn of(condition: &Condition, now: Timestamp) -> Self {
        let Alert { subject, rule, detail, .. } = &condition.alert;
        let place = match (&subject.cluster, &subject.node) {
            (Some(cluster), Some(node)) => format!("{cluster}/{node}"),
            (Some(cluster), None) => cluster.to_string(),
            (None, _) => "notafter".into(),
        };
        let (cause, description, response) = match &condition.cause {
            Cause::Problem(problem) => {
                (problem.cause(now), problem.summary(now), problem.next_step())
            }
            Cause::Nodes(count) => of_many(*rule, *count, detail.as_deref().unwrap_or(""), &place),
            Cause::Always => (
                "its alerts are being delivered".into(),
                "This alert always fires. If it stops arriving, no other alert can arrive.".into(),
                "Route it to a dead man's switch, and to no person.".into(),
            ),
        };
        Self { summary: format!("{place}: {cause}"), description, response }
    }
}

/// The cause, the description and the response.
fn of_many(rule: Rule, count: usize, credential: &str, cluster: &str) -> (String, String, String) {
    let see_status = format!("`notafter status {cluster}` names the nodes.");
    let (cause, description, response) = match rule {
        Rule::ClusterSilent => (
            format!("none of its {count} nodes can be inspected"),
            "That is usually one cause: the route, the agents' DaemonSet or their identity.",
            see_status,
        ),
        Rule::ClusterRelaysDown => (
            "none of its relays is connected".into(),
            "It is reached through relays, so neither its nodes nor its API server can be seen.",
            "Read the log of an agent there that runs with --relay.".into(),
        ),
        Rule::CertificateAuthorityExpiring | Rule::CertificateAuthorityExpiryImminent => (
            format!("the CA {credential} is expiring on {count} nodes"),
            "Everything that it signed stops working when it expires.",
            see_status,
        ),
        _ => (
            format!("{count} more nodes have a problem"),
            "More nodes are in trouble than a controller sends alerts for, so these have none.",
            see_status,
        ),
    };
    (cause, description.into(), response)
}
