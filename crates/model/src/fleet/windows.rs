//! The weekly windows in which a cluster's scheduled work may start.

mod renewal;
mod window;
mod zone;

#[cfg(test)]
mod tests;

use std::{fmt, ops::Range, time::Duration};

use serde::Deserialize;

pub use self::window::{BadWindow, Window};
use crate::time::Timestamp;

pub const MAX_WINDOWS: usize = 16;

/// With none, the cluster is always open.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Vec<Window>")]
pub struct Windows {
    readable: Vec<Window>,
    /// Stored ones that are damaged, or name a zone that only a newer release knows. They never open.
    unreadable: Vec<String>,
}

impl TryFrom<Vec<Window>> for Windows {
    type Error = BadWindow;

    /// In the order given, each once.
    fn try_from(given: Vec<Window>) -> Result<Self, BadWindow> {
        let mut readable = Vec::new();
        for window in given {
            if !readable.contains(&window) {
                readable.push(window);
            }
            if readable.len() > MAX_WINDOWS {
                return Err(BadWindow::TooMany);
            }
        }
        Ok(Self { readable, unreadable: Vec::new() })
    }
}

impl Windows {
    pub fn parse(texts: &[impl AsRef<str>]) -> Result<Self, BadWindow> {
        let parsed: Result<Vec<_>, _> = texts.iter().map(|text| text.as_ref().parse()).collect();
        Self::try_from(parsed?)
    }

    /// Keeps what it can't read, since dropping that could leave the cluster always open.
    pub fn from_stored(texts: Vec<String>) -> Self {
        let mut windows = Self::default();
        for text in texts {
            match text.parse() {
                Ok(window) => windows.readable.push(window),
                Err(_) => windows.unreadable.push(text),
            }
        }
        windows
    }

    pub fn texts(&self) -> Vec<String> {
        let readable = self.readable.iter().map(Window::to_string);
        readable.chain(self.unreadable.iter().cloned()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.readable.is_empty() && self.unreadable.is_empty()
    }

    pub fn is_open(&self, now: Timestamp) -> bool {
        self.next_open(now) == now
    }

    /// `now` while it is open, and [`Timestamp::NEVER`] if none of its windows can be read.
    pub fn next_open(&self, now: Timestamp) -> Timestamp {
        self.next_span(now).map_or(Timestamp::NEVER, |span| span.start)
    }

    /// When it will have been open for this long in all, counted from `from`.
    pub fn after_open_for(&self, mut from: Timestamp, mut wanted: Duration) -> Option<Timestamp> {
        loop {
            let span = self.next_span(from)?;
            let length = span.end.since(span.start);
            if wanted < length {
                return Some(span.start + wanted);
            }
            wanted -= length;
            from = span.end;
        }
    }

    /// What is left of the window that is open, or else the next one. Another may overlap or follow it.
    pub fn next_span(&self, now: Timestamp) -> Option<Range<Timestamp>> {
        if self.is_empty() {
            return (now < Timestamp::NEVER).then_some(now..Timestamp::NEVER);
        }
        let spans = self.readable.iter().filter_map(|window| window.next_span(now));
        spans.min_by_key(|span| span.start)
    }
}

impl fmt::Display for Windows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.texts().join("; "))
    }
}
