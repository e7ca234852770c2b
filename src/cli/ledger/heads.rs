//! The heads of the ledger's chains: as `audit verify` prints them, and as it reads them back.

use std::path::Path;

use anyhow::{Result, ensure};
use notafter_formats::input;
use notafter_model::{credentials::Fingerprint, fleet::names::ClusterName, text};
use notafter_proto as pb;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cli::output;

const HEADER: [&str; 3] = ["CLUSTER", "SEQUENCE", "HASH"];
const MAX_FILE_BYTES: usize = 16 * input::MIB;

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

pub fn json(verdict: &pb::VerifyAuditResponse) -> Value {
    let heads = verdict
        .heads
        .iter()
        .map(|head| json!({"cluster": head.cluster, "sequence": head.sequence, "hash": head.hash}));
    let breaks = verdict.breaks.iter().map(|broken| {
        json!({"cluster": broken.cluster, "sequence": broken.sequence, "problem": broken.problem})
    });
    json!({"heads": heads.collect::<Value>(), "breaks": breaks.collect::<Value>()})
}

pub fn table(verdict: &pb::VerifyAuditResponse) -> String {
    let row =
        |head: &pb::AuditHead| [head.cluster.clone(), head.sequence.to_string(), head.hash.clone()];
    let mut table = output::table(&HEADER, verdict.heads.iter().map(row));
    for broken in &verdict.breaks {
        let cluster = text::clean(&broken.cluster);
        table += &format!("\nBROKEN {cluster} #{}: {}", broken.sequence, broken.problem);
    }
    table
}

/// Takes either form that `audit verify` prints.
pub fn read(path: &Path) -> Result<Vec<pb::AuditHead>> {
    let name = input::name_of(path);
    let text = input::read(path, MAX_FILE_BYTES)?;
    // A shell empties the file first in `verify --heads FILE > FILE`, which would check nothing.
    ensure!(
        !text.trim().is_empty(),
        "{name} is empty; give what an earlier `notafter audit verify` printed"
    );
    let heads = if text.trim_start().starts_with('{') {
        input::parse::<Printed>(&name, &text)?.heads
    } else {
        parse_table(&name, &text)?
    };
    let encode = |head: Head| pb::AuditHead {
        cluster: head.cluster.to_string(),
        sequence: head.sequence,
        hash: head.hash.to_string(),
    };
    Ok(heads.into_iter().map(encode).collect())
}

fn parse_table(file: &str, text: &str) -> Result<Vec<Head>, input::Error> {
    let mut heads = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let words: Vec<&str> = line.split_whitespace().collect();
        if words == HEADER || words.first().is_none_or(|first| first.starts_with('#')) {
            continue;
        }
        let malformed = || input::Error::new(file, Some(number), "expected CLUSTER SEQUENCE HASH");
        heads.push(parse_row(&words).ok_or_else(malformed)?);
    }
    Ok(heads)
}

fn parse_row(words: &[&str]) -> Option<Head> {
    let [cluster, sequence, hash] = words else { return None };
    Some(Head {
        cluster: cluster.parse().ok()?,
        sequence: sequence.parse().ok()?,
        hash: hash.parse().ok()?,
    })
}
