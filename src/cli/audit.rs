use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Args, Subcommand};
use notafter_actors::{
    inspection::Fingerprint,
    names::{ClusterName, NodeName},
    text,
    time::Timestamp,
};
use notafter_proto as pb;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    Found, Result,
    client::{Client, Connection, or_all},
    output::{self, Output, count, or_dash},
};
use crate::{config::duration::GoDuration, input, ledger::manual, rfc3339};

const HEADS_HEADER: [&str; 3] = ["CLUSTER", "SEQUENCE", "HASH"];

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
    /// From this time: RFC 3339, a date, or how long ago, such as 24h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
}

fn parse_time(text: &str) -> Result<Timestamp> {
    let ago = || text.parse().ok().map(|it: GoDuration| Timestamp::now() - it.or_zero());
    let parsed =
        rfc3339::parse(text).or_else(|| rfc3339::parse(&format!("{text}T00:00:00Z"))).or_else(ago);
    parsed.context("expected 2027-01-31T09:00:00Z, 2027-01-31 or 24h")
}

impl Filter {
    async fn pages(
        self,
        client: &mut Client,
    ) -> Result<tonic::Streaming<pb::ListAuditEventsResponse>> {
        let (since_micros, until_micros) =
            (self.since.map(Timestamp::micros), self.until.map(Timestamp::micros));
        let request = pb::ListAuditEventsRequest {
            cluster: or_all(self.cluster),
            node: or_all(self.node),
            since_micros,
            until_micros,
        };
        Ok(client.list_audit_events(request).await?.into_inner())
    }
}

impl Audit {
    pub async fn run(self, connection: &Connection) -> Result {
        let mut client = connection.open().await?;
        match self {
            Self::Export(filter) => {
                let mut pages = filter.pages(&mut client).await?;
                while let Some(page) = pages.message().await? {
                    output::print(
                        page.events.iter().map(line).collect::<Result<Vec<_>>>()?.join("\n"),
                    )?;
                }
            }
            Self::List { filter, output } => {
                let (mut pages, mut events) = (filter.pages(&mut client).await?, Vec::new());
                while let Some(page) = pages.message().await? {
                    events.extend(page.events);
                }
                output.print(
                    || {
                        events
                            .iter()
                            .filter_map(|event| line(event).ok()?.parse::<Value>().ok())
                            .collect()
                    },
                    || table(&events),
                )?;
            }
            Self::Verify { heads, output } => {
                let kept_heads = heads.as_deref().map(read_heads).transpose()?.unwrap_or_default();
                return report(
                    client.verify_audit(pb::VerifyAuditRequest { kept_heads }).await?.into_inner(),
                    output,
                );
            }
            Self::Record { file } => {
                let lines = input::read(&file, manual::MAX_BYTES)?;
                let stored = client.record_audit(pb::RecordAuditRequest { lines }).await.map_err(
                    |status| match status.code() {
                        tonic::Code::InvalidArgument => {
                            anyhow::anyhow!("{}, {}", input::name_of(&file), status.message())
                        }
                        _ => status.into(),
                    },
                )?;
                output::print(format_args!("Stored {}.", count(stored.get_ref().stored, "event")))?;
            }
        }
        Ok(Found::Fine)
    }
}

/// `details` keeps the exact text that was hashed.
fn line(event: &pb::AuditEvent) -> Result<String> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Line<'a> {
        cluster: &'a str,
        sequence: i64,
        time: &'a str,
        node: &'a str,
        kind: &'a str,
        actor: &'a str,
        outcome: &'a str,
        reason: &'a str,
        details: Box<RawValue>,
        previous_hash: &'a str,
        hash: &'a str,
    }
    let pb::AuditEvent {
        cluster,
        sequence,
        time,
        node,
        kind,
        actor,
        outcome,
        reason,
        details,
        previous_hash,
        hash,
    } = event;
    // Only a row that was tampered with is not JSON on one line.
    let own = RawValue::from_string(details.clone()).ok().filter(|_| !details.contains('\n'));
    let details = own.map_or_else(|| serde_json::value::to_raw_value(details), Ok)?;
    Ok(serde_json::to_string(&Line {
        cluster,
        sequence: *sequence,
        time,
        node,
        kind,
        actor,
        outcome,
        reason,
        details,
        previous_hash,
        hash,
    })?)
}

fn table(events: &[pb::AuditEvent]) -> String {
    let rows = events.iter().map(|it| {
        let place = format!("{} #{}", it.cluster, it.sequence);
        [
            &it.time,
            &place,
            &or_dash(&it.node),
            &it.kind,
            &it.outcome,
            &it.reason,
            &it.actor,
            &crate::ledger::summary(&it.details),
        ]
        .map(|cell| text::clean(cell))
    });
    output::table(&["TIME", "EVENT", "NODE", "KIND", "OUTCOME", "REASON", "ACTOR", "DETAILS"], rows)
}

fn report(verdict: pb::VerifyAuditResponse, output: Output) -> Result {
    let json = || {
        let heads = verdict
            .heads
            .iter()
            .map(|it| json!({"cluster": it.cluster, "sequence": it.sequence, "hash": it.hash}));
        let breaks = verdict.breaks.iter().map(
            |it| json!({"cluster": it.cluster, "sequence": it.sequence, "problem": it.problem}),
        );
        json!({"heads": heads.collect::<Value>(), "breaks": breaks.collect::<Value>()})
    };
    let text = || {
        let heads = output::table(
            &HEADS_HEADER,
            verdict
                .heads
                .iter()
                .map(|it| [it.cluster.clone(), it.sequence.to_string(), it.hash.clone()]),
        );
        let breaks = verdict.breaks.iter().map(|it| {
            format!("\nBROKEN {} #{}: {}", text::clean(&it.cluster), it.sequence, it.problem)
        });
        heads + &breaks.collect::<String>()
    };
    output.print(json, text)?;
    Ok(Found::problem_if(!verdict.breaks.is_empty()))
}

/// Either form that `audit verify` prints.
fn read_heads(path: &Path) -> Result<Vec<pb::AuditHead>> {
    #[derive(Deserialize)]
    struct Head {
        cluster: ClusterName,
        sequence: i64,
        hash: Fingerprint,
    }
    #[derive(Deserialize)]
    struct Printed {
        heads: Vec<Head>,
    }
    let (name, text) = (input::name_of(path), input::read(path, 16 * input::MIB)?);
    // A shell empties the file first in `verify --heads FILE > FILE`, which would check nothing.
    anyhow::ensure!(
        !text.trim().is_empty(),
        "{name} is empty; give what an earlier `notafter audit verify` printed"
    );
    let heads = if text.trim_start().starts_with('{') {
        input::parse::<Printed>(&name, &text)?.heads
    } else {
        let lines = (1..).zip(text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()));
        let lines = lines.filter(|(_, words)| {
            *words != HEADS_HEADER && words.first().is_some_and(|it| !it.starts_with('#'))
        });
        let head = |words: &[&str]| match words {
            [cluster, sequence, hash] => Some(Head {
                cluster: cluster.parse().ok()?,
                sequence: sequence.parse().ok()?,
                hash: hash.parse().ok()?,
            }),
            _ => None,
        };
        let heads = lines.map(|(number, words)| {
            head(&words).ok_or_else(|| {
                input::Error::new(&name, Some(number), "expected CLUSTER SEQUENCE HASH")
            })
        });
        heads.collect::<std::result::Result<_, _>>()?
    };
    Ok(heads
        .into_iter()
        .map(|it| pb::AuditHead {
            cluster: it.cluster.to_string(),
            sequence: it.sequence,
            hash: it.hash.to_string(),
        })
        .collect())
}
