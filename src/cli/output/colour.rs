//! Colour, for a person at a terminal who has not said no to it.

use std::{
    env,
    io::{self, IsTerminal},
};

use clap::builder::styling::{AnsiColor, Style};
use notafter_model::health::Severity;

pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const STRONG: Style = Style::new().bold();

/// Colours what goes to standard output.
#[derive(Clone, Copy)]
pub struct Palette {
    is_on: bool,
}

impl Palette {
    pub fn for_stdout() -> Self {
        let is_declined = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        Self { is_on: !is_declined && io::stdout().is_terminal() }
    }

    pub fn paint(self, style: Style, text: &str) -> String {
        if self.is_on { format!("{style}{text}{style:#}") } else { text.to_owned() }
    }
}

pub fn of_severity(severity: &str) -> Style {
    match severity.parse() {
        Ok(Severity::Critical) => BAD,
        Ok(Severity::Warning) => DOUBTFUL,
        _ => STRONG,
    }
}
