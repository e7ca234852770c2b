//! Turns two inspections of a node into at most one event, within the node's rate limit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    closed_set,
    credentials::{Certificate, Credential, Report},
    time::{HOUR, Timestamp, rfc3339},
};

const EVENTS_PER_HOUR: usize = 12;

closed_set! {
    #[strum(serialize_all = "snake_case")]
    enum Transition {
        FirstSeen,
        Replaced,
        Lost,
        Back,
    }
}

/// Stored with the node, so that neither a restart nor a hand-over resets the limit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredState", into = "StoredState")]
pub struct State {
    written: Vec<Timestamp>,
    /// At most one for each credential and kind, the latest last.
    held: Vec<Change>,
    /// What each credential that is lost last was.
    lost: BTreeMap<Credential, Certificate>,
}

/// A 0.1.0 replica fails on a label that it does not know, so those have fields of their own.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredState {
    written: Vec<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    held: Vec<Change>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    lost: BTreeMap<Credential, Certificate>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    newer_held: Vec<Change>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    newer_lost: BTreeMap<Credential, Certificate>,
}

impl From<State> for StoredState {
    fn from(State { written, held, lost }: State) -> Self {
        let (held, newer_held) =
            held.into_iter().partition(|change| change.credential.is_known_to_0_1_0());
        let (lost, newer_lost) =
            lost.into_iter().partition(|(credential, _)| credential.is_known_to_0_1_0());
        Self { written, held, lost, newer_held, newer_lost }
    }
}

impl From<StoredState> for State {
    fn from(mut stored: StoredState) -> Self {
        stored.held.extend(stored.newer_held);
        stored.lost.extend(stored.newer_lost);
        Self { written: stored.written, held: stored.held, lost: stored.lost }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Change {
    credential: Credential,
    kind: Transition,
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
                    (Transition::Lost, Some(old), None)
                }
                (None, new) => match self.lost.remove(&credential) {
                    None => (Transition::FirstSeen, None, new),
                    old => (Transition::Back, old, new),
                },
                (old, new) => (Transition::Replaced, old, new),
            };
            changed = true;
            let earlier = self
                .held
                .extract_if(.., |held| held.credential == credential && held.kind == kind)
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
        self.release().map_or(Verdict::Nothing, Verdict::Event)
    }

    /// The details of an event for all that is held back, whatever the rate limit says.
    pub fn release(&mut self) -> Option<Value> {
        let changes: Vec<Value> = self.held.drain(..).map(describe).collect();
        (!changes.is_empty()).then(|| json!({"changes": changes}))
    }
}

fn describe(change: Change) -> Value {
    let mut details = json!({"credential": change.credential, "change": change.kind});
    for (side, certificate) in [("old", change.old), ("new", change.new)] {
        if let Some(Certificate { not_after, sha256 }) = certificate {
            details[side] = json!({"sha256": sha256, "notAfter": rfc3339::from_seconds(not_after)});
        }
    }
    if change.times > 1 {
        details["times"] = change.times.into();
    }
    details
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        credentials,
        credentials::{Finding, Fingerprint},
        time::MINUTE,
    };

    /// Version 0 is absent.
    fn report(version: u8) -> Report {
        let certificate =
            Certificate { not_after: version.into(), sha256: Fingerprint([version; 32]) };
        let state = credentials::CredentialState::Available(certificate);
        let finding = Finding::new(Credential::ADMIN, true, state);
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
    fn a_label_that_0_1_0_does_not_know_is_stored_where_it_does_not_look() {
        let now = Timestamp::from_seconds(0);
        let mut state = State { written: vec![now; EVENTS_PER_HOUR], ..State::default() };
        let mut old = report(1);
        old.findings.push(Finding { credential: Credential::EXTRA, ..old.findings[0] });
        assert_eq!(state.observe(&old, &report(0), now), Verdict::RateLimited);
        let stored = serde_json::to_value(&state).unwrap();
        for field in ["held", "lost"] {
            let text = stored[field].to_string();
            assert!(text.contains("admin") && !text.contains("extra"), "{text}");
        }
        assert_eq!(serde_json::from_value::<State>(stored).unwrap(), state);
    }

    #[test]
    fn a_flapping_nodes_next_event_covers_what_was_held_back() {
        let mut state = State::default();
        let verdicts: Vec<_> = (1..=20).map(|n| observe(&mut state, n, n + 1, n.into())).collect();
        assert!(verdicts[..12].iter().all(|verdict| matches!(verdict, Verdict::Event(_))));
        assert!(verdicts[12..].iter().all(|verdict| *verdict == Verdict::RateLimited));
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
