//! Silences: times in which a cluster's or a node's problems are shown, and call for no one.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    names::NodeName,
    secrets::looks_secret,
    text,
    time::{Timestamp, rfc3339::X509_SECONDS},
};

/// In one cluster. Each is a series.
pub const MAX_SILENCED_NODES: usize = 1000;
const MAX_REASON_CHARS: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidSilence {
    #[error("a silence must last for some time")]
    NoLength,
    #[error(
        "a silence needs a reason: one line of up to {MAX_REASON_CHARS} characters, with no PEM"
    )]
    Reason,
    #[error("the reason seems to hold a token or a key, and would be kept in the ledger for good")]
    Secret,
    #[error("at most {MAX_SILENCED_NODES} nodes of a cluster can be silenced; silence the cluster")]
    TooMany,
}

/// What an operator asks for.
#[derive(Debug, Clone)]
pub struct Request {
    length: Duration,
    reason: String,
}

impl Request {
    pub fn new(length: Duration, reason: &str) -> Result<Self, InvalidSilence> {
        let reason = reason.trim();
        if length.is_zero() {
            return Err(InvalidSilence::NoLength);
        }
        if !(1..=MAX_REASON_CHARS).contains(&reason.chars().count())
            || text::clean(reason) != reason
        {
            return Err(InvalidSilence::Reason);
        }
        // A link to a ticket or a chat is as long and unbroken as a token.
        let is_link = |word: &&str| word.starts_with("https://") || word.starts_with("http://");
        if reason.split_whitespace().filter(|word| !is_link(word)).any(looks_secret) {
            return Err(InvalidSilence::Secret);
        }
        Ok(Self { length, reason: reason.into() })
    }

    /// It ends on a whole second, as its series says, and in a year that can be written.
    pub fn begin(&self, actor: &str, now: Timestamp) -> Silence {
        let end = now + self.length + Duration::from_micros(999_999);
        Silence {
            since: now,
            until: Timestamp::from_seconds(end.seconds().min(*X509_SECONDS.end())),
            reason: self.reason.clone(),
            actor: actor.into(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Silence {
    pub since: Timestamp,
    /// The first moment that it does not cover.
    pub until: Timestamp,
    pub reason: String,
    /// As the ledger names them.
    pub actor: String,
}

/// One cluster's. A node is `None` for the whole cluster. It goes by name, so that a node which is
/// rebuilt and registered again stays silenced.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Silences {
    cluster: Option<Arc<Silence>>,
    nodes: BTreeMap<NodeName, Arc<Silence>>,
}

impl Silences {
    /// The one that was set on exactly this, unless it has ended.
    pub fn on(&self, node: Option<&NodeName>, now: Timestamp) -> Option<&Arc<Silence>> {
        let silence = node.map_or(self.cluster.as_ref(), |name| self.nodes.get(name));
        silence.filter(|silence| now < silence.until)
    }

    /// Of a node's own and its cluster's, the one that ends last.
    pub fn covering(&self, node: Option<&NodeName>, now: Timestamp) -> Option<&Arc<Silence>> {
        let both = self.on(None, now).into_iter().chain(self.on(node, now));
        both.max_by_key(|silence| silence.until)
    }

    /// Whether the node is left out of what is said of its cluster's nodes together.
    pub fn sets_apart(&self, node: &NodeName, now: Timestamp) -> bool {
        self.on(Some(node), now).is_some()
    }

    /// The cluster's first, and then by name.
    pub fn current(&self, now: Timestamp) -> impl Iterator<Item = (Option<&NodeName>, &Silence)> {
        let of_cluster = self.cluster.iter().map(|silence| (None, &**silence));
        let of_nodes = self.nodes.iter().map(|(name, silence)| (Some(name), &**silence));
        of_cluster.chain(of_nodes).filter(move |(_, silence)| now < silence.until)
    }

    /// Replaces any that was set on the same thing, and forgets those that have ended.
    pub fn add(&mut self, node: Option<&NodeName>, silence: Silence) -> Result<(), InvalidSilence> {
        self.nodes.retain(|_, earlier| silence.since < earlier.until);
        let Some(name) = node else {
            self.cluster = Some(silence.into());
            return Ok(());
        };
        if self.nodes.len() >= MAX_SILENCED_NODES && !self.nodes.contains_key(name) {
            return Err(InvalidSilence::TooMany);
        }
        self.nodes.insert(name.clone(), silence.into());
        Ok(())
    }

    /// `None` if there was none, or it had ended.
    pub fn remove(&mut self, node: Option<&NodeName>, now: Timestamp) -> Option<Arc<Silence>> {
        let removed = match node {
            Some(name) => self.nodes.remove(name),
            None => self.cluster.take(),
        };
        removed.filter(|silence| now < silence.until)
    }

    pub fn follow_rename(&mut self, from: &NodeName, to: &NodeName) {
        if let Some(silence) = self.nodes.remove(from) {
            self.nodes.insert(to.clone(), silence);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        health::{Facts, Health, assess},
        samples::{self, NOW, POLICY},
        time::{HOUR, MINUTE, rfc3339},
    };

    fn lasting(length: Duration, now: Timestamp) -> Silence {
        Request::new(length, "repairs").unwrap().begin("operator:ann", now)
    }

    #[test]
    fn any_length_ends_on_a_second_that_can_be_written() {
        assert_eq!(lasting(Duration::from_nanos(1000), NOW).until.seconds(), NOW.seconds() + 1);
        let longest = lasting(Duration::MAX, NOW).until.seconds();
        assert!(rfc3339::from_seconds(longest).starts_with("9999-12-"));
        assert_eq!(Request::new(Duration::ZERO, "a").unwrap_err(), InvalidSilence::NoLength);
    }

    #[test]
    fn a_reason_is_one_short_line_with_no_key() {
        assert!(Request::new(HOUR, &"é".repeat(MAX_REASON_CHARS)).is_ok());
        for bad in [" ", "a\nb", "a\x1b[0m", "-----BEGIN PRIVATE KEY", &"a".repeat(201)] {
            assert_eq!(Request::new(HOUR, bad).unwrap_err(), InvalidSilence::Reason, "{bad}");
        }
        let unbroken = "a1".repeat(32);
        let with_token = format!("enrol with notafter1.7.{unbroken}");
        assert_eq!(Request::new(HOUR, &with_token).unwrap_err(), InvalidSilence::Secret);
        assert!(Request::new(HOUR, &format!("see https://chat.example.com/{unbroken}")).is_ok());
    }

    #[test]
    fn only_silences_that_last_count_towards_the_limit() {
        let mut silences = Silences::default();
        let mut add = |id, now| silences.add(Some(&samples::node(id).name), lasting(HOUR, now));
        (1..=1000).for_each(|id| add(id, NOW).unwrap());
        assert_eq!(add(1001, NOW), Err(InvalidSilence::TooMany));
        assert_eq!(add(1000, NOW), Ok(()));
        assert_eq!(add(1001, NOW + HOUR), Ok(()));
    }

    #[test]
    fn a_verdict_keeps_its_health_and_holds_only_until_the_last_silence_ends() {
        let (mut cluster, node) = (samples::cluster(), samples::node(1));
        cluster.silences.add(None, lasting(MINUTE, NOW)).unwrap();
        cluster.silences.add(Some(&node.name), lasting(HOUR, NOW)).unwrap();
        let at = |now| assess(Facts::Node(&cluster, &node), &POLICY, now);
        assert_eq!((at(NOW).health, at(NOW).needs_attention()), (Health::Unknown, false));
        assert!(!at(at(NOW).holds_until).needs_attention());
        assert!(at(NOW).holds_until < NOW + HOUR && at(NOW + HOUR).needs_attention());
    }
}
