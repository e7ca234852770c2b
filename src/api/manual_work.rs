//! Work done by hand, as the JSON Lines that `audit record` takes.

use notafter_formats::input;
use notafter_model::{
    closed_set,
    credentials::{Credential, Fingerprint},
    fleet::names::{ClusterName, NodeName},
    ledger::{Event, EventKind, EventOutcome},
    secrets::looks_secret,
    time::rfc3339,
};
use serde::Deserialize;
use serde_json::json;

pub const MAX_BYTES: usize = 3 * input::MIB;
const MAX_NOTE_CHARS: usize = 500;

closed_set! {
    #[strum(serialize_all = "snake_case")]
    pub enum Work {
        Issued,
        Renewed,
        Rotated,
        Revoked,
        Restarted,
        Other,
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Line {
    cluster: ClusterName,
    node: Option<NodeName>,
    reason: Work,
    outcome: EventOutcome,
    time: Option<String>,
    credential: Option<Credential>,
    sha256: Option<Fingerprint>,
    not_after: Option<String>,
    note: Option<String>,
}

/// Fails at the first bad line, with its number.
pub fn parse(lines: &str) -> Result<Vec<Event>, String> {
    let numbered = (1..).zip(lines.lines()).filter(|(_, line)| !line.trim().is_empty());
    numbered
        .map(|(number, line)| event(line).map_err(|cause| format!("line {number}: {cause}")))
        .collect()
}

fn event(text: &str) -> Result<Event, String> {
    if serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
        return Err("expected one JSON object on each line".into());
    }
    let line: Line = input::parse("", text).map_err(|error| error.cause)?;
    let time = |name: &str, text: Option<String>| {
        let parse = |text: String| {
            rfc3339::parse(&text)
                .ok_or(format!("{name} is not a time such as 2027-01-31T09:00:00Z"))
        };
        text.map(|text| parse(text).map(|at| rfc3339::from_seconds(at.seconds()))).transpose()
    };
    if let Some(note) = &line.note {
        if note.chars().count() > MAX_NOTE_CHARS {
            return Err(format!("a note has at most {MAX_NOTE_CHARS} characters"));
        }
        if looks_secret(note) {
            return Err(
                "the note looks as if it holds a key or a token, which the ledger never takes"
                    .into(),
            );
        }
    }
    let mut details = json!({
        "performedAt": time("time", line.time)?,
        "credential": line.credential,
        "sha256": line.sha256,
        "notAfter": time("notAfter", line.not_after)?,
        "note": line.note,
    });
    if let Some(fields) = details.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    Ok(Event {
        cluster: line.cluster.to_string(),
        node: line.node.map(|node| node.to_string()).unwrap_or_default(),
        kind: EventKind::ManualWork,
        outcome: line.outcome,
        reason: line.reason.as_str(),
        details,
    })
}
