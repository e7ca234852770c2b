//! One weekly window, such as `Mon-Fri 22:00-04:00 Europe/Berlin`.

use std::{fmt, ops::Range, str::FromStr};

use jiff::{
    SignedDuration, ToSpan,
    civil::{Date, Time},
};

use super::{MAX_WINDOWS, zone::Zone};
use crate::{deserialize_from_str, text::quoted, time::Timestamp};

const DAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const SHORT_NAME_CHARS: usize = 3;
const MINUTES_PER_DAY: u16 = 24 * 60;
/// From yesterday, and for over two weeks, since a jump of the clocks can swallow one window whole.
const DAYS_SEARCHED: usize = 17;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Window {
    /// The days on which it opens, from Monday.
    days: [bool; 7],
    /// In minutes since midnight.
    opens: u16,
    /// On the next day, if that is before `opens`.
    closes: u16,
    zone: Zone,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadWindow {
    #[error(
        "{} is not a window; write the days, the hours and a time zone, as in \"Sat,Sun 02:00-06:00 Europe/Berlin\"",
        quoted(.0)
    )]
    Shape(String),
    #[error("{} is not a day; write days as in Sat, Sat,Sun or Mon-Fri", quoted(.0))]
    Day(String),
    #[error("{} is not a window's hours; write them as in 22:00-04:00 or 00:00-24:00", quoted(.0))]
    Hours(String),
    #[error("{} closes as it opens; a whole day is 00:00-24:00", quoted(.0))]
    NoLength(String),
    #[error("{} is not an IANA time zone, such as Europe/Berlin or UTC", quoted(.0))]
    Zone(String),
    #[error("a cluster has at most {MAX_WINDOWS} windows")]
    TooMany,
}

impl Window {
    /// What is left of it if it is open, or else its next opening. `None` beyond the year 9999.
    pub(super) fn next_span(&self, now: Timestamp) -> Option<Range<Timestamp>> {
        let instant = jiff::Timestamp::from_second(now.seconds()).ok()?;
        let yesterday = self.zone.rules.to_datetime(instant).date().yesterday().ok()?;
        let dates = yesterday.series(1.day()).take(DAYS_SEARCHED);
        let spans = dates.filter_map(|date| self.span_from(date));
        spans.map(|span| span.start.max(now)..span.end).find(|span| !span.is_empty())
    }

    fn span_from(&self, date: Date) -> Option<Range<Timestamp>> {
        if !self.days[usize::from(date.weekday().to_monday_zero_offset().unsigned_abs())] {
            return None;
        }
        let moment = |minutes: u16| {
            let since_midnight = SignedDuration::from_mins(minutes.into());
            let time = date.to_datetime(Time::midnight()).checked_add(since_midnight).ok()?;
            self.zone.first_reaches(time)
        };
        let overnight = if self.closes < self.opens { MINUTES_PER_DAY } else { 0 };
        Some(moment(self.opens)?..moment(self.closes + overnight)?)
    }
}

impl FromStr for Window {
    type Err = BadWindow;

    fn from_str(text: &str) -> Result<Self, BadWindow> {
        let words: Vec<_> = text.split_whitespace().collect();
        let (days, hours, zone) = match &words[..] {
            [days @ .., hours, zone] if !days.is_empty() && hours.contains(':') => {
                (days.join(" "), *hours, *zone)
            }
            _ => return Err(BadWindow::Shape(text.into())),
        };
        if days.contains(':') {
            return Err(BadWindow::Shape(text.into()));
        }
        let days = parse_days(&days)?;
        let (opens, closes) = parse_hours(hours).ok_or_else(|| BadWindow::Hours(hours.into()))?;
        if opens == closes {
            return Err(BadWindow::NoLength(hours.into()));
        }
        let zone = Zone::named(zone).ok_or_else(|| BadWindow::Zone(zone.into()))?;
        Ok(Self { days, opens, closes, zone })
    }
}

deserialize_from_str!(Window);

fn parse_days(text: &str) -> Result<[bool; 7], BadWindow> {
    let mut days = [false; 7];
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (parse_day(first.trim())?, parse_day(last.trim())?);
        // A range may run over the end of the week, as Fri-Mon does.
        let length = (last + DAYS.len() - first) % DAYS.len();
        for day in first..=first + length {
            days[day % DAYS.len()] = true;
        }
    }
    Ok(days)
}

fn parse_day(text: &str) -> Result<usize, BadWindow> {
    let is_meant = |name: &&str| {
        name.eq_ignore_ascii_case(text) || name[..SHORT_NAME_CHARS].eq_ignore_ascii_case(text)
    };
    DAYS.iter().position(is_meant).ok_or_else(|| BadWindow::Day(text.into()))
}

fn parse_hours(text: &str) -> Option<(u16, u16)> {
    let (opens, closes) = text.split_once('-')?;
    let opens = parse_time(opens).filter(|minutes| *minutes < MINUTES_PER_DAY)?;
    Some((opens, parse_time(closes)?))
}

fn parse_time(text: &str) -> Option<u16> {
    if text == "24:00" {
        return Some(MINUTES_PER_DAY);
    }
    let (_, minutes) = text.split_once(':')?;
    // 2:3 could be a slip for 02:30.
    let time = Time::strptime("%H:%M", text).ok().filter(|_| minutes.len() == 2)?;
    Some(u16::from(time.hour().unsigned_abs()) * 60 + u16::from(time.minute().unsigned_abs()))
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short_name = |day: usize| &DAYS[day][..SHORT_NAME_CHARS];
        let chosen: Vec<_> = (0..DAYS.len()).filter(|day| self.days[*day]).collect();
        let mut parts = Vec::new();
        for run in chosen.chunk_by(|day, next| day + 1 == *next) {
            match run {
                [first, _, .., last] => {
                    parts.push(format!("{}-{}", short_name(*first), short_name(*last)));
                }
                _ => parts.extend(run.iter().map(|day| short_name(*day).to_owned())),
            }
        }
        let clock = |minutes: u16| format!("{:02}:{:02}", minutes / 60, minutes % 60);
        let (opens, closes) = (clock(self.opens), clock(self.closes));
        write!(f, "{} {opens}-{closes} {}", parts.join(","), self.zone.name)
    }
}
