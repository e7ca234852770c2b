//! What is done about a cluster's CSRs, as a flag and a fleet file say it.

use std::{fmt, str::FromStr};

use serde::{
    Deserialize, Deserializer,
    de::{self, Visitor},
};

use crate::closed_set::UnknownWord;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Off,
    Watch,
    Approve,
}

impl Mode {
    pub fn is_watched(self) -> bool {
        self != Self::Off
    }

    pub fn is_approving(self) -> bool {
        self == Self::Approve
    }
}

impl FromStr for Mode {
    type Err = UnknownWord;

    /// It takes every word that 0.1.0 took for on and off.
    fn from_str(text: &str) -> Result<Self, UnknownWord> {
        match text.trim().to_ascii_lowercase().as_str() {
            "approve" => Ok(Self::Approve),
            "on" | "true" | "t" | "yes" | "y" | "1" => Ok(Self::Watch),
            "off" | "false" | "f" | "no" | "n" | "0" => Ok(Self::Off),
            _ => Err(UnknownWord { given: text.into(), allowed: &["on", "off", "approve"] }),
        }
    }
}

impl<'de> Deserialize<'de> for Mode {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(BooleanOrWord)
    }
}

struct BooleanOrWord;

impl Visitor<'_> for BooleanOrWord {
    type Value = Mode;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("true, false or approve")
    }

    fn visit_bool<E: de::Error>(self, is_watched: bool) -> Result<Mode, E> {
        Ok(if is_watched { Mode::Watch } else { Mode::Off })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Mode, E> {
        text.parse().map_err(E::custom)
    }
}
