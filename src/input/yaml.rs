//! The YAML parser's limits, and its errors in words that quote no value.

use notafter_actors::text;
use serde::de::DeserializeOwned;
use serde_path_to_error::{Segment, Track};
use serde_saphyr::{Error, MessageFormatter, Options, UserMessageFormatter, budget::BudgetBreach};

/// A kubeconfig with extensions, the deepest file we read, stays under ten.
const MAX_DEPTH: usize = 32;
/// Keys and values after aliases are expanded: 24 for each node of the largest fleet.
const MAX_VALUES: usize = 12_000_000;
/// Anchored values stay in memory until the end, at over 100 bytes each.
const MAX_ANCHORED_VALUES: usize = 250_000;
/// Longer than any key that we define, shorter than a line of PEM.
const MAX_SHOWN_KEY: usize = 40;
const MAX_SHOWN_DEPTH: usize = 8;

/// Limits grow with the file, so a large fleet may use an alias on every node while a few lines
/// can't expand into millions of values.
pub fn options(length: usize) -> Options {
    let values = MAX_VALUES.min(50_000 + length);
    let anchored = MAX_ANCHORED_VALUES.min(20_000 + length / 16);
    serde_saphyr::options! {
        with_snippet: false,
        emit_comments: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            // The scanner runs ahead of the depth check.
            flow_nesting_limit: MAX_DEPTH,
            max_nodes: values,
            max_events: 2 * values,
            max_aliases: values,
            max_merge_keys: values,
            max_anchors: anchored,
            max_recorded_anchor_events: anchored,
            max_recorded_anchor_bytes: super::MIB + length,
            max_total_scalar_bytes: super::MIB + 4 * length,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: values },
    }
}

pub fn line(error: &Error) -> Option<u64> {
    error.location().map(|location| location.line()).filter(|line| *line > 0)
}

pub fn cause(error: &Error) -> String {
    let too_deep = || format!("it is nested more than {MAX_DEPTH} levels deep");
    match error {
        Error::AliasError { error, .. } => cause(error),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        Error::ExternalMessage { msg, .. } if msg.contains("recursion limit") => too_deep(),
        Error::MultipleDocuments { .. }
        | Error::Budget { breach: BudgetBreach::Documents { .. }, .. } => {
            "a second YAML document starts here; merge it into the first".into()
        }
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            "it holds too many values once its aliases are expanded; use fewer or smaller anchors"
                .into()
        }
        Error::SerdeUnknownField { field, expected, .. } => {
            format!("unknown key{}; the keys here are: {}", shown(field), expected.join(", "))
        }
        Error::SerdeMissingField { field, .. } => format!("the key \"{field}\" is missing"),
        Error::DuplicateMappingKey { key, .. } => {
            format!("the key{} is given twice; keep one", key.as_deref().map_or("".into(), shown))
        }
        Error::SerdeUnknownVariant { expected, .. } => {
            format!("expected one of: {}", expected.join(", "))
        }
        Error::SerdeInvalidType { expected, .. } | Error::SerdeInvalidValue { expected, .. } => {
            format!("expected {expected}")
        }
        Error::InvalidScalar { ty, .. } => format!("expected {}", plain_words(ty)),
        Error::Unexpected { expected, .. } => format!("expected {}", plain_words(expected)),
        Error::NullIntoString { .. } => "a value is missing".into(),
        Error::NonFiniteFloat { .. } => "expected a finite number".into(),
        Error::UnsupportedTag { .. } | Error::TaggedEnumMismatch { .. } => {
            "this YAML tag is not supported; quote a value that starts with '!'".into()
        }
        other => text::clean(&UserMessageFormatter.format_message(other)),
    }
}

/// Where parsing fails, as `clusters[2].nodes[0].role`. Tracking that is slow, so only a file
/// that has already failed is parsed this way.
pub fn place_of_error<T: DeserializeOwned>(text: &str) -> Option<String> {
    let mut track = Track::new();
    let _ =
        serde_saphyr::with_deserializer_from_str_with_options(text, options(text.len()), |it| {
            T::deserialize(serde_path_to_error::Deserializer::new(it, &mut track))
        });
    let path = track.path();
    let is_shown = |segment: &Segment| match segment {
        Segment::Map { key } => is_name(key),
        other => matches!(other, Segment::Seq { .. }),
    };
    ((1..=MAX_SHOWN_DEPTH).contains(&path.iter().len()) && path.iter().all(is_shown))
        .then(|| text::clean(&path.to_string()))
}

/// A key is named only if it looks like one: a misplaced colon can make a key of a secret.
fn is_name(key: &str) -> bool {
    key.chars().count() <= MAX_SHOWN_KEY
        && key.chars().all(|c| c.is_alphanumeric() || c.is_whitespace() || "-_.".contains(c))
}

fn shown(key: &str) -> String {
    if is_name(key) { format!(" {}", text::quoted(key)) } else { String::new() }
}

fn plain_words(parser_term: &str) -> &str {
    match parser_term {
        "mapping start" => "keys with values, as in \"key: value\"",
        "sequence start" => "a list",
        "string scalar" => "a single value",
        "bool" | "boolean" => "true or false",
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number, not negative or too large",
        "i32" | "i64" => "a whole number",
        other => other,
    }
}
