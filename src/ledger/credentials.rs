//! Turns two inspections of a node into at most one event, within the node's rate limit.

use std::collections::BTreeMap;

use notafter_actors::{
    catalog::Credential,
    closed_set,
    inspection::{Certificate, Report},
    time::{HOUR, Timestamp},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::rfc3339;

const EVENTS_PER_HOUR: usize = 12;

closed_set! {
    enum Kind {
        FirstSeen = "first_seen",
        Replaced = "replaced",
        Lost = "lost",
        Back = "back",
    }
}

/// Stored with the node, so that neither a restart nor a hand-over resets the limit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    written: Vec<Timestamp>,
    /// At most one for each credential and kind, the latest last.
    held: Vec<Change>,
    /// What each credential that is lost last was.
    lost: BTreeMap<Credential, Certificate>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Change {
    credential: Credential,
    kind: Kind,
    old: Option<Certificate>,
    new: Option<Certificate>,
    times: u64,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Nothing,
    RateLimited,
    /// With these details.
    Event(Value),
}

impl State {
    pub fn holds_back(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn observe(&mut self, old: &Report, new: &Report, now: Timestamp) -> Verdict {
        let mut changed = false;
        for &credential in Credential::ALL {
            let in_report =
                |report: &Report| report.finding(credential)?.state.certificate().copied();
            let (kind, old, new) = match (in_report(old), in_report(new)) {
                (old, new) if old == new => continue,
                (Some(old), None) => {
                    self.lost.insert(credential, old);
                    (Kind::Lost, Some(old), None)
                }
                (None, new) => match self.lost.remove(&credential) {
                    None => (Kind::FirstSeen, None, new),
                    old => (Kind::Back, old, new),
                },
                (old, new) => (Kind::Replaced, old, new),
            };
            changed = true;
            let earlier = self
                .held
                .extract_if(.., |it| (it.credential, it.kind) == (credential, kind))
                .next();
            let (old, times) = earlier.map_or((old, 1), |earlier| (earlier.old, earlier.times + 1));
            self.held.push(Change { credential, kind, old, new, times });
        }
        if self.held.is_empty() {
            return Verdict::Nothing;
        }
        self.written.retain(|at| *at > now - HOUR && *at <= now);
        if self.written.len() >= EVENTS_PER_HOUR {
            return if changed { Verdict::RateLimited } else { Verdict::Nothing };
        }
        self.written.push(now);
        Verdict::Event(json!({"changes": self.held.drain(..).map(describe).collect::<Value>()}))
    }
}

fn describe(change: Change) -> Value {
    let mut details = json!({"credential": change.credential, "change": change.kind});
    for (side, certificate) in [("old", change.old), ("new", change.new)] {
        if let Some(it) = certificate {
            details[side] =
                json!({"sha256": it.sha256, "notAfter": rfc3339::from_seconds(it.not_after)});
        }
    }
    if change.times > 1 {
        details["times"] = change.times.into();
    }
    details
}

#[cfg(test)]
mod tests {
    use notafter_actors::{
        inspection::{self, Finding, Fingerprint},
        time::MINUTE,
    };

    use super::*;

    /// Version 0 is absent.
    fn report(version: u8) -> Report {
        let certificate =
            Certificate { not_after: version.into(), sha256: Fingerprint([version; 32]) };
        let state = inspection::State::Available(certificate);
        let finding = Finding {
            credential: Credential::Admin,
            required: true,
            state,
            restart_pending: false,
        };
        Report { findings: if version == 0 { vec![] } else { vec![finding] }, ..Report::default() }
    }

    fn observe(state: &mut State, old: u8, new: u8, minute: u32) -> Verdict {
        state.observe(&report(old), &report(new), Timestamp::from_seconds(0) + MINUTE * minute)
    }

    #[test]
    fn each_kind_of_change_is_named() {
        let mut state = State::default();
        for (old, new, kind) in
            [(0, 1, "first_seen"), (1, 2, "replaced"), (2, 0, "lost"), (0, 3, "back")]
        {
            let Verdict::Event(details) = observe(&mut state, old, new, 0) else {
                panic!("{kind}")
            };
            assert_eq!(details["changes"][0]["change"], kind);
            assert_eq!(observe(&mut state, new, new, 0), Verdict::Nothing);
        }
    }

    #[test]
    fn a_flapping_nodes_next_event_covers_what_was_held_back() {
        let mut state = State::default();
        let verdicts: Vec<_> = (1..=20).map(|n| observe(&mut state, n, n + 1, n.into())).collect();
        assert!(verdicts[..12].iter().all(|it| matches!(it, Verdict::Event(_))));
        assert!(verdicts[12..].iter().all(|it| *it == Verdict::RateLimited));
        assert_eq!(observe(&mut state, 21, 21, 60), Verdict::Nothing);
        let Verdict::Event(details) = observe(&mut state, 21, 21, 61) else { panic!() };
        let change = &details["changes"][0];
        assert_eq!(
            (&change["old"]["sha256"], &change["new"]["sha256"]),
            (&json!("0d".repeat(32)), &json!("15".repeat(32)))
        );
        assert_eq!(change["times"], 8);
    }
}
