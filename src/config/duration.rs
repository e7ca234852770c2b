//! Durations as Go writes them, with days and weeks too: `90m`, `1h30m`, `7d`, `2w`.

use std::{fmt, str::FromStr, time::Duration};

/// Signed nanoseconds, as in Go, so that the chart and the binary refuse the same values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct GoDuration(i64);

impl GoDuration {
    /// A negative one is allowed only in a section that is off.
    pub fn or_zero(self) -> Duration {
        Duration::from_nanos(self.0.try_into().unwrap_or(0))
    }
}

impl From<Duration> for GoDuration {
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(i64::MAX))
    }
}

impl FromStr for GoDuration {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            "expected a duration such as 90m, 1h30m, 7d or 2w, of up to 292 years";
        // kube's parser is laxer than Go's about these.
        let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
        let well_formed = digits.starts_with(|c: char| c.is_ascii_digit() || c == '.')
            && (digits == "0" || digits.ends_with(char::is_alphabetic));
        let parsed: kube::core::Duration =
            in_go_units(text).parse().ok().filter(|_| well_formed).ok_or(EXPECTED)?;
        let nanos = i64::try_from(Duration::from(parsed).as_nanos()).map_err(|_| EXPECTED)?;
        Ok(Self(if parsed.is_negative() { -nanos } else { nanos }))
    }
}

/// Go's largest unit is the hour, and it adds up repeated units. So a day is written as 24 terms,
/// which keeps a fraction exact. The chart does the same.
fn in_go_units(text: &str) -> String {
    let mut converted = String::new();
    for term in text.split_inclusive(char::is_alphabetic) {
        let number = term.trim_start_matches(['+', '-']);
        converted += &term[..term.len() - number.len()];
        converted += &match (number.strip_suffix('d'), number.strip_suffix('w')) {
            (Some(days), _) => format!("{days}h").repeat(24),
            (_, Some(weeks)) => format!("{weeks}h").repeat(7 * 24),
            _ => number.to_owned(),
        };
    }
    converted
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [(u64, &str); 5] = [
            (3_600_000_000_000, "h"),
            (60_000_000_000, "m"),
            (1_000_000_000, "s"),
            (1_000_000, "ms"),
            (1, "ns"),
        ];
        f.write_str(match self.0 {
            0 => "0s",
            ..0 => "-",
            _ => "",
        })?;
        let mut rest = self.0.unsigned_abs();
        for (nanos, unit) in UNITS {
            if rest >= nanos {
                write!(f, "{}{unit}", rest / nanos)?;
            }
            rest %= nanos;
        }
        Ok(())
    }
}

impl serde::Serialize for GoDuration {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

notafter_model::deserialize_from_str!(GoDuration);
