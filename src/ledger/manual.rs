//! Work done by hand, as the JSON Lines that `audit record` takes.

use notafter_actors::{
    catalog::Credential,
    closed_set,
    inspection::Fingerprint,
    names::{ClusterName, NodeName},
};
use serde::Deserialize;
use serde_json::json;

use super::{Event, Kind, Outcome};
use crate::{input, rfc3339};

pub const MAX_BYTES: usize = 3 * input::MIB;
const MAX_NOTE_CHARS: usize = 500;
/// Shorter than a line of PEM or a token, longer than a word.
const MAX_UNBROKEN_CHARS: usize = 40;

closed_set! {
    pub enum Work {
        Issued = "issued",
        Renewed = "renewed",
        Rotated = "rotated",
        Revoked = "revoked",
        Restarted = "restarted",
        Other = "other",
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Line {
    cluster: ClusterName,
    node: Option<NodeName>,
    reason: Work,
    outcome: Outcome,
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

/// It catches the usual shapes. No test can catch every secret.
fn looks_secret(note: &str) -> bool {
    let words = |joiners: &'static str| {
        note.split(move |c: char| !c.is_ascii_alphanumeric() && !joiners.contains(c))
    };
    let is_long = |word: &str| word.len() > MAX_UNBROKEN_CHARS;
    // Long host names have dashes too, but no capitals.
    let is_base64url =
        |word: &str| is_long(word) && word.contains(|c: char| c.is_ascii_uppercase());
    let is_bootstrap_token =
        |word: &str| word.trim_matches('.').split('.').map(str::len).eq([6, 16]);
    note.contains("-----BEGIN")
        || words("+/_").any(is_long)
        || words("-_~").any(is_base64url)
        || words(".").any(is_bootstrap_token)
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
        kind: Kind::ManualWork,
        outcome: line.outcome,
        reason: line.reason.as_str(),
        details,
    })
}

#[cfg(test)]
mod tests {
    use super::looks_secret;

    #[test]
    fn tokens_are_told_from_words() {
        for token in [
            "abcdef.0123456789abcdef.",
            "sha256~Qm9ndXMtdG9r-ZW4tZm9yLXRl-c3RzLW9ubHk_0123",
            &"a1".repeat(32),
        ] {
            assert!(looks_secret(&format!("used {token} to join")), "{token}");
        }
        assert!(!looks_secret(
            "renewed prod-eu-west-1-control-plane-7f9c5b6d8-x2x4z.example.com, see CHG-4711"
        ));
    }
}
