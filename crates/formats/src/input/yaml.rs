//! The YAML parser's limits, and its errors in words that quote no value.

use notafter_model::text;
use serde::de::DeserializeOwned;
use serde_path_to_error::{Segment, Track};
use serde_saphyr::{Error, MessageFormatter, Options, UserMessageFormatter, budget::BudgetBreach};

use super::MIB;

/// A kubeconfig with extensions, the deepest file we read, stays under ten.
const MAX_DEPTH: usize = 32;
/// Keys and values after aliases are expanded: 24 for each node of the largest fleet.
const MAX_VALUES: usize = 12_000_000;
/// Longer than any key that we define, shorter than a line of PEM.
const MAX_SHOWN_KEY: usize = 40;
const MAX_SHOWN_DEPTH: usize = 8;
const SECOND_DOCUMENT: &str = "a second YAML document starts here; merge it into the first";

/// How much a file may keep under anchors, where each value costs over 100 bytes until the end.
#[derive(Clone, Copy)]
pub enum Anchors {
    /// For a file that a server reads, perhaps from a tenant.
    Small,
    /// Any part of the file, for an operator's own that a command reads.
    Large,
}

/// Limits grow with the file, so a large fleet may use an alias on every node while a few lines
/// can't expand into millions of values.
pub struct Limits {
    values: usize,
    /// A value counts once for each anchor that it is under, and a list or map twice.
    anchored: usize,
    text_bytes: usize,
}

impl Limits {
    pub fn new(text: &str, anchors: Anchors) -> Self {
        let length = text.len();
        let values = MAX_VALUES.min(50_000 + length);
        match anchors {
            Anchors::Small => {
                let anchored = 250_000.min(20_000 + length / 16);
                Self { values, anchored, text_bytes: MIB + 4 * length }
            }
            Anchors::Large => {
                // Padding is quick to read, so it must not buy memory.
                let lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
                let content: usize = lines.map(str::len).sum();
                let anchored = 2 * MAX_VALUES.min(50_000 + content);
                Self { values, anchored, text_bytes: MIB + 64 * values }
            }
        }
    }

    pub fn options(&self) -> Options {
        // A value makes up to three: its alias, its start and its end.
        let events = 3 * self.values;
        serde_saphyr::options! {
            with_snippet: false,
            emit_comments: false,
            budget: serde_saphyr::budget! {
                max_depth: MAX_DEPTH,
                // The scanner runs ahead of the depth check.
                flow_nesting_limit: MAX_DEPTH,
                max_nodes: self.values,
                max_events: events,
                max_aliases: self.values,
                max_merge_keys: self.values,
                max_anchors: self.anchored,
                max_recorded_anchor_events: self.anchored,
                max_recorded_anchor_bytes: self.text_bytes,
                max_total_scalar_bytes: self.text_bytes,
                enforce_alias_anchor_ratio: false,
            },
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: events },
        }
    }

    fn too_many_values(&self) -> String {
        format!("it holds more than {} values, with any that aliases repeat", self.values)
    }

    fn explain(&self, breach: &BudgetBreach) -> String {
        match breach {
            BudgetBreach::Depth { .. } => too_deep(),
            BudgetBreach::Documents { .. } => SECOND_DOCUMENT.into(),
            BudgetBreach::Anchors { .. } | BudgetBreach::RecordedAnchorEvents { .. } => format!(
                "its anchors hold more than {} values once aliases are expanded; \
                 use fewer or smaller anchors",
                self.anchored
            ),
            BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => format!(
                "it holds more than {} bytes of text once its aliases are expanded",
                self.text_bytes
            ),
            _ => self.too_many_values(),
        }
    }
}

fn too_deep() -> String {
    format!("it is nested more than {MAX_DEPTH} levels deep")
}

pub fn line(error: &Error) -> Option<u64> {
    error.location().map(|location| location.line()).filter(|line| *line > 0)
}

pub fn cause(error: &Error, limits: &Limits) -> String {
    match error {
        Error::AliasError { error, .. } => cause(error, limits),
        Error::Budget { breach, .. } => limits.explain(breach),
        Error::ExternalMessage { msg, .. } if msg.contains("recursion limit") => too_deep(),
        Error::MultipleDocuments { .. } => SECOND_DOCUMENT.into(),
        Error::AliasReplayLimitExceeded { .. } | Error::AliasReplayStackDepthExceeded { .. } => {
            limits.too_many_values()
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
pub fn place_of_error<T: DeserializeOwned>(text: &str, limits: &Limits) -> Option<String> {
    let mut track = Track::new();
    let _ =
        serde_saphyr::with_deserializer_from_str_with_options(text, limits.options(), |parser| {
            T::deserialize(serde_path_to_error::Deserializer::new(parser, &mut track))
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
