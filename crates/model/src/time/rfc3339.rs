//! Times as they are printed: RFC 3339, in UTC.

use time::OffsetDateTime;

use crate::time::Timestamp;

/// The range of an X.509 time: 0000-01-01 to its "never", the last second of 9999.
pub const X509_SECONDS: std::ops::RangeInclusive<i64> = -62_167_219_200..=253_402_300_799;

/// Formats Unix seconds. jiff can't, since it ends a day before X.509's "never".
pub fn from_seconds(seconds: i64) -> String {
    let seconds = seconds.clamp(*X509_SECONDS.start(), *X509_SECONDS.end());
    let at = OffsetDateTime::from_unix_timestamp(seconds).unwrap_or(OffsetDateTime::UNIX_EPOCH);
    let (hour, minute, second) = at.to_hms();
    format!("{}T{hour:02}:{minute:02}:{second:02}Z", at.date())
}

/// With exactly six fractional digits.
pub fn precise(at: Timestamp) -> String {
    let whole = from_seconds(at.seconds());
    format!("{}.{:06}Z", whole.trim_end_matches('Z'), at.micros().rem_euclid(1_000_000))
}

pub fn parse(text: &str) -> Option<Timestamp> {
    text.trim().parse().ok().map(from_jiff)
}

pub fn from_jiff(at: jiff::Timestamp) -> Timestamp {
    Timestamp::from_micros(at.as_microsecond())
}

#[cfg(test)]
mod tests {
    #[test]
    fn formats_every_x509_time() {
        assert_eq!(super::from_seconds(0), "1970-01-01T00:00:00Z");
        assert_eq!(super::from_seconds(253_402_300_799), "9999-12-31T23:59:59Z");
    }
}
