//! The commands of the ledger.

mod heads;

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use notafter_formats::input;
use notafter_model::{
    fleet::names::{ClusterName, NodeName},
    ledger, text,
    time::{Timestamp, rfc3339},
};
use notafter_proto as pb;
use notafter_transport::clock;
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};
use tonic::{Code, Streaming};

use super::{
    Found, Result,
    client::{Client, Connection, next_page, or_all},
    output::{self, Output, count, listing, or_dash},
};
use crate::{api::manual_work, config::duration::GoDuration};

const HEADER: [&str; 8] =
    ["TIME", "EVENT", "NODE", "KIND", "OUTCOME", "REASON", "ACTOR", "DETAILS"];

/// Read, verify and add to the credential ledger
#[derive(Subcommand)]
#[command(after_help = "Example:\n  notafter audit list prod --since 24h")]
pub enum Audit {
    /// List events, by cluster and oldest first
    #[command(after_help = "Example:\n  notafter audit list prod --node cp-1 --since 2027-01-01")]
    List {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        output: Output,
    },
    /// Stream events as JSON Lines
    #[command(after_help = "Example:\n  notafter audit export > ledger.jsonl")]
    Export(Filter),
    /// Check every cluster's chain, and print the heads, to be kept elsewhere
    #[command(
        after_help = "Examples:\n  notafter audit verify > heads.txt\n  notafter audit verify --heads heads.txt"
    )]
    Verify {
        /// What an earlier run printed. Each of its heads must still be in its chain
        #[arg(long, value_name = "FILE")]
        heads: Option<PathBuf>,
        #[command(flatten)]
        output: Output,
    },
    /// Add work that was done by hand, all or nothing
    #[command(after_help = "\
Example:
  echo '{\"cluster\": \"management\", \"node\": \"cp-1\", \"reason\": \"renewed\", \"outcome\": \"succeeded\"}' |
    notafter audit record -f -")]
    Record {
        /// JSON Lines, or - for standard input
        #[arg(short, long)]
        file: PathBuf,
    },
}

#[derive(Args)]
pub struct Filter {
    cluster: Option<ClusterName>,
    /// Only this node's events
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
    /// From this time: RFC 3339, a date, or how long ago, such as 24h or 7d
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
}

fn parse_time(text: &str) -> Result<Timestamp> {
    let date = || rfc3339::parse(&format!("{text}T00:00:00Z"));
    let ago = || {
        let duration = text.parse::<GoDuration>().ok().filter(|_| !text.starts_with('-'))?;
        Some(clock::now() - duration.or_zero())
    };
    let parsed = rfc3339::parse(text).or_else(date).or_else(ago);
    parsed.context(
        "expected 2027-01-31T09:00:00Z, 2027-01-31, or how long ago, such as 24h, 7d or 2w",
    )
}

impl Filter {
    async fn pages(self, client: &mut Client) -> Result<Streaming<pb::ListAuditEventsResponse>> {
        let request = pb::ListAuditEventsRequest {
            cluster: or_all(self.cluster),
            node: or_all(self.node),
            since_micros: self.since.map(Timestamp::micros),
            until_micros: self.until.map(Timestamp::micros),
        };
        Ok(client.list_audit_events(request).await?.into_inner())
    }
}

impl Audit {
    pub async fn run(self, connection: &Connection) -> Result {
        match self {
            Self::List { filter, output } => list(connection, filter, output).await,
            Self::Export(filter) => export(connection, filter).await,
            Self::Verify { heads, output } => verify(connection, heads.as_deref(), output).await,
            Self::Record { file } => record(connection, &file).await,
        }
    }
}

async fn list(connection: &Connection, filter: Filter, output: Output) -> Result {
    let mut client = connection.open().await?;
    let mut pages = filter.pages(&mut client).await?;
    let mut listing = output.listing(json, HEADER, row);
    while let Some(page) = next_page(&mut pages).await? {
        listing.print(&page.events).await?;
    }
    listing.finish().await?;
    Ok(Found::Fine)
}

async fn export(connection: &Connection, filter: Filter) -> Result {
    let mut client = connection.open().await?;
    let mut pages = filter.pages(&mut client).await?;
    while let Some(page) = next_page(&mut pages).await? {
        let mut lines = String::new();
        for event in &page.events {
            lines += &exact_line(event)?;
            lines.push('\n');
        }
        listing::write(&lines).await?;
    }
    Ok(Found::Fine)
}

async fn verify(connection: &Connection, kept: Option<&Path>, output: Output) -> Result {
    let mut client = connection.open_for_long_work().await?;
    let kept_heads = kept.map(heads::read).transpose()?.unwrap_or_default();
    let verdict = client.verify_audit(pb::VerifyAuditRequest { kept_heads }).await?.into_inner();
    output.print(|| heads::json(&verdict), || heads::table(&verdict))?;
    Ok(Found::problem_if(!verdict.breaks.is_empty()))
}

async fn record(connection: &Connection, file: &Path) -> Result {
    let lines = input::read(file, manual_work::MAX_BYTES)?;
    let mut client = connection.open().await?;
    let stored = match client.record_audit(pb::RecordAuditRequest { lines }).await {
        Err(status) if status.code() == Code::InvalidArgument => {
            bail!("{}, {}", input::name_of(file), status.message())
        }
        reply => reply?.into_inner().stored,
    };
    output::print(format_args!("Stored {}.", count(stored, "event")))?;
    Ok(Found::Fine)
}

/// An event as JSON, with its details in the form `D`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PrintedEvent<'a, D> {
    cluster: &'a str,
    sequence: i64,
    time: &'a str,
    node: &'a str,
    kind: &'a str,
    actor: &'a str,
    outcome: &'a str,
    reason: &'a str,
    details: D,
    previous_hash: &'a str,
    hash: &'a str,
}

fn printed<D>(event: &pb::AuditEvent, details: D) -> PrintedEvent<'_, D> {
    PrintedEvent {
        cluster: &event.cluster,
        sequence: event.sequence,
        time: &event.time,
        node: &event.node,
        kind: &event.kind,
        actor: &event.actor,
        outcome: &event.outcome,
        reason: &event.reason,
        details,
        previous_hash: &event.previous_hash,
        hash: &event.hash,
    }
}

/// `details` keeps the exact text that was hashed.
fn exact_line(event: &pb::AuditEvent) -> serde_json::Result<String> {
    match serde_json::from_str::<&RawValue>(&event.details) {
        Ok(raw) if !event.details.contains('\n') => serde_json::to_string(&printed(event, raw)),
        // Only a row that was tampered with is not JSON on one line.
        _ => serde_json::to_string(&printed(event, &event.details)),
    }
}

fn json(event: &pb::AuditEvent) -> Value {
    let details = event.details.parse().unwrap_or_else(|_| json!(event.details));
    json!(printed::<Value>(event, details))
}

fn row(event: &pb::AuditEvent) -> [String; 8] {
    let cells = [
        &event.time,
        &format!("{} #{}", event.cluster, event.sequence),
        &or_dash(&event.node),
        &event.kind,
        &event.outcome,
        &event.reason,
        &event.actor,
        &ledger::summary(&event.details),
    ];
    cells.map(|cell| text::clean(cell))
}
