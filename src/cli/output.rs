//! Results on standard output, and everything else on standard error.

pub mod colour;
pub mod listing;

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use anyhow::ensure;
use clap::{Args, ValueEnum};
use comfy_table::{Table, presets::NOTHING};
use notafter_model::time::{self, Timestamp, rfc3339};
use notafter_transport::clock;
use serde_json::Value;

const COLUMN_GAP: u16 = 2;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Json,
}

#[derive(Args, Clone, Copy)]
pub struct Output {
    /// How to print the result
    #[arg(
        short = 'o',
        long = "output",
        value_name = "FORMAT",
        default_value = "table",
        ignore_case = true
    )]
    format: Format,
}

impl Output {
    pub const TABLE: Self = Self { format: Format::Table };
    pub const JSON: Self = Self { format: Format::Json };

    pub fn is_json(self) -> bool {
        self.format == Format::Json
    }

    pub fn print(
        self,
        json: impl FnOnce() -> Value,
        text: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        print(if self.is_json() { format!("{:#}", json()) } else { text() })
    }
}

/// Unlike `println!`, a closed pipe is an error and not a panic.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    Ok(io::stdout().lock().write_all(format!("{text}\n").as_bytes())?)
}

pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// With no header if it is empty.
pub fn table<const N: usize>(
    header: &[&str],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    new_table(header, rows).trim_fmt()
}

fn new_table<const N: usize>(
    header: &[&str],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Table {
    let mut table = Table::new();
    table.load_style(NOTHING).add_rows(rows);
    if !header.is_empty() {
        table.set_header(header);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, COLUMN_GAP));
    }
    table
}

/// Leaves out what is null or an empty string.
pub fn compact(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != "");
    }
    object
}

pub fn time(seconds: Option<i64>) -> Option<String> {
    seconds.map(rfc3339::from_seconds)
}

pub fn relative(seconds: Option<i64>) -> String {
    seconds.map_or("-".into(), |at| time::relative(Timestamp::from_seconds(at), clock::now()))
}

/// `2027-01-14T09:47:45Z (in 20d)`.
pub fn moment(seconds: Option<i64>) -> String {
    time(seconds).map_or("-".into(), |at| format!("{at} ({})", relative(seconds)))
}

pub fn or_dash(text: &str) -> String {
    if text.is_empty() { "-" } else { text }.to_owned()
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[derive(Args)]
pub struct Confirmation {
    /// Don't ask first. Without a terminal nothing is asked, and only `ca extend` needs this
    #[arg(short, long)]
    yes: bool,
}

impl Confirmation {
    pub fn is_given(&self) -> bool {
        self.yes
    }

    pub fn will_ask(&self) -> bool {
        !self.yes && io::stdin().is_terminal()
    }

    pub fn ask(&self, question: impl Display) -> anyhow::Result<()> {
        if self.will_ask() {
            write!(io::stderr(), "{question} [y/N] ")?;
            let mut answer = String::new();
            io::stdin().read_line(&mut answer)?;
            ensure!(
                ["y", "yes"].contains(&&*answer.trim().to_lowercase()),
                "cancelled; nothing was changed"
            );
        }
        Ok(())
    }
}
