//! A cluster's labels. They are checked on the way in, so none needs escaping in a series.

mod selector;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

pub use self::selector::Selector;
use crate::{deserialize_from_str, text};

pub const MAX_LABELS: usize = 16;
const MAX_CHARS: usize = 63;
/// Before each name in a series or an alert, so that it can displace no other label.
pub const EXPORTED_PREFIX: &str = "label_";
/// Holds them all, since PromQL can join only labels that a rule names.
pub const EXPORTED_TOGETHER: &str = "cluster_labels";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidLabel(String);

fn checked(what: &str, given: &str, punctuation: &str) -> Result<Box<str>, InvalidLabel> {
    let word = given.trim();
    let is_letter = |letter: char| letter.is_ascii_alphanumeric();
    let is_valid = word.len() <= MAX_CHARS
        && word.starts_with(is_letter)
        && word.ends_with(is_letter)
        && word.chars().all(|letter| is_letter(letter) || punctuation.contains(letter));
    is_valid.then(|| word.into()).ok_or_else(|| {
        InvalidLabel(format!(
            "{} is not a valid label {what}: use 1 to {MAX_CHARS} letters and digits, \
             with any of {punctuation} between them",
            text::quoted(given)
        ))
    })
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct LabelName(Box<str>);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct LabelValue(Box<str>);

impl FromStr for LabelName {
    type Err = InvalidLabel;

    fn from_str(text: &str) -> Result<Self, InvalidLabel> {
        checked("name", text, "-_./").map(Self)
    }
}

impl FromStr for LabelValue {
    type Err = InvalidLabel;

    fn from_str(text: &str) -> Result<Self, InvalidLabel> {
        checked("value", text, "-_.").map(Self)
    }
}

deserialize_from_str!(LabelName);
deserialize_from_str!(LabelValue);

impl LabelName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Its name in a series or an alert.
    pub fn exported(&self) -> String {
        [EXPORTED_PREFIX, &self.0.replace(['-', '.', '/'], "_")].concat()
    }
}

/// No two have one exported name. A clone is cheap.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<LabelName, LabelValue>")]
pub struct Labels(Arc<BTreeMap<LabelName, LabelValue>>);

impl TryFrom<BTreeMap<LabelName, LabelValue>> for Labels {
    type Error = InvalidLabel;

    fn try_from(labels: BTreeMap<LabelName, LabelValue>) -> Result<Self, InvalidLabel> {
        Self::ensure_distinct(&labels.keys().collect::<Vec<_>>())?;
        Ok(Self(labels.into()))
    }
}

impl Labels {
    /// Whether one cluster may have all of these.
    pub fn ensure_distinct(names: &[&LabelName]) -> Result<(), InvalidLabel> {
        if names.len() > MAX_LABELS {
            return Err(InvalidLabel(format!("a cluster has at most {MAX_LABELS} labels")));
        }
        let mut taken = BTreeMap::new();
        for name in names {
            if let Some(other) = taken.insert(name.exported(), name) {
                return Err(InvalidLabel(format!(
                    "the labels {} and {} would both be {} in Prometheus",
                    other.0,
                    name.0,
                    name.exported()
                )));
            }
        }
        Ok(())
    }

    pub fn from_pairs<'a>(
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, InvalidLabel> {
        let mut labels = BTreeMap::<LabelName, LabelValue>::new();
        // One too many is enough to refuse them.
        for (name, value) in pairs.into_iter().take(MAX_LABELS + 1) {
            if labels.insert(name.parse()?, value.parse()?).is_some() {
                return Err(InvalidLabel(format!("the label {} is given twice", name.trim())));
            }
        }
        labels.try_into()
    }

    /// Those of a Kubernetes object's labels that are `chosen`, and have a value.
    pub fn copied(chosen: &[LabelName], from: &BTreeMap<String, String>) -> Self {
        let copy = |name: &LabelName| Some((name.clone(), from.get(name.as_str())?.parse().ok()?));
        chosen.iter().filter_map(copy).collect::<BTreeMap<_, _>>().try_into().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&*name.0, &*value.0))
    }

    pub fn without(&self, names: &[LabelName]) -> Self {
        let mut kept = (*self.0).clone();
        kept.retain(|name, _| !names.contains(name));
        Self(kept.into())
    }

    /// With `changes` added, each replacing the label of its name.
    pub fn with(&self, changes: &Self) -> Result<Self, InvalidLabel> {
        let mut all = (*self.0).clone();
        all.extend((*changes.0).clone());
        all.try_into()
    }

    /// These, and as many of `others` as clash with none of them and fit.
    pub fn or(&self, others: &Self) -> Self {
        if others.is_empty() {
            return self.clone();
        }
        let taken: Vec<_> = self.0.keys().map(LabelName::exported).collect();
        let free = others.0.iter().filter(|(name, _)| !taken.contains(&name.exported()));
        let all = self.0.iter().chain(free).take(MAX_LABELS);
        Self(Arc::new(all.map(|(name, value)| (name.clone(), value.clone())).collect()))
    }

    /// What they add to a series or an alert.
    pub fn exported(&self) -> impl Iterator<Item = (String, String)> {
        let together = (!self.is_empty()).then(|| (EXPORTED_TOGETHER.into(), self.to_string()));
        let each = self.0.iter().map(|(name, value)| (name.exported(), value.0.to_string()));
        together.into_iter().chain(each)
    }
}

/// `env=live,team=storage`.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.iter().map(|(name, value)| format!("{name}={value}")).collect();
        f.write_str(&pairs.join(","))
    }
}

impl FromStr for Labels {
    type Err = InvalidLabel;

    fn from_str(text: &str) -> Result<Self, InvalidLabel> {
        let pairs = text.split_terminator(',').map(|pair| {
            let not_a_pair = || InvalidLabel(format!("{} is not NAME=VALUE", text::quoted(pair)));
            pair.split_once('=').ok_or_else(not_a_pair)
        });
        Self::from_pairs(pairs.collect::<Result<Vec<_>, _>>()?)
    }
}
