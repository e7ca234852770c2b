//! Chooses clusters by their labels, as kubectl's `-l` does.

use std::{fmt, str::FromStr};

use super::{InvalidLabel, LabelName, LabelValue, Labels};

const MAX_TERMS: usize = 32;

/// Every term must hold. With none, it chooses every cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selector(Vec<Term>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Term {
    name: LabelName,
    /// `None` for any.
    value: Option<LabelValue>,
    is_negated: bool,
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|term| {
            let is_wanted = |value| term.value.as_ref().is_none_or(|wanted| wanted == value);
            labels.0.get(&term.name).is_some_and(is_wanted) != term.is_negated
        })
    }
}

impl FromStr for Selector {
    type Err = InvalidLabel;

    fn from_str(text: &str) -> Result<Self, InvalidLabel> {
        if text.split(',').nth(MAX_TERMS).is_some() {
            return Err(InvalidLabel(format!("a selector has at most {MAX_TERMS} terms")));
        }
        let terms = text.split(',').map(str::parse).collect::<Result<_, _>>();
        terms.map(Self).map_err(|why: InvalidLabel| {
            InvalidLabel(format!("{why}; select with NAME=VALUE, NAME!=VALUE, NAME or !NAME"))
        })
    }
}

impl FromStr for Term {
    type Err = InvalidLabel;

    fn from_str(text: &str) -> Result<Self, InvalidLabel> {
        for (operator, is_negated) in [("!=", true), ("==", false), ("=", false)] {
            if let Some((name, value)) = text.split_once(operator) {
                return Ok(Self { name: name.parse()?, value: Some(value.parse()?), is_negated });
            }
        }
        let absent = text.trim_start().strip_prefix('!');
        Ok(Self {
            name: absent.unwrap_or(text).parse()?,
            value: None,
            is_negated: absent.is_some(),
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let written = |term: &Term| {
            let not = if term.is_negated { "!" } else { "" };
            match &term.value {
                Some(value) => format!("{}{not}={}", term.name.0, value.0),
                None => format!("{not}{}", term.name.0),
            }
        };
        f.write_str(&self.0.iter().map(written).collect::<Vec<_>>().join(","))
    }
}
