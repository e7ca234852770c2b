mod csv;

use std::time::Duration;

use anyhow::{anyhow, ensure};
use clap::{Args, ValueEnum};
use notafter_model::fleet::names::ClusterName;
use notafter_proto::{self as pb, ListedCertificate};
use serde_json::{Value, json};

use super::{
    Found, Result,
    client::{Connection, next_page, or_all},
    labels::Selection,
    output::{self, Output, count, listing, moment, or_dash},
};
use crate::config::duration::GoDuration;

const HEADER: [&str; 6] = ["EXPIRES", "WHERE", "CREDENTIAL", "SHA-256", "PATH", "SUBJECT"];
const CSV_HEADER: [&str; 14] = [
    "notAfter",
    "stale",
    "cluster",
    "node",
    "credential",
    "path",
    "sha256",
    "observedAt",
    "subject",
    "issuer",
    "names",
    "namesOmitted",
    "serial",
    "keyType",
];
/// Of a fingerprint, in the table. `--fingerprint` takes as few.
const SHOWN_DIGITS: usize = 16;

/// List the certificates on nodes and inside clusters, the first to expire first
#[derive(Args)]
#[command(after_help = "\
Examples:
  notafter certs --within 60d
  notafter certs prod --credential apiserver
  notafter certs -o csv > certificates.csv")]
pub struct Certs {
    cluster: Option<ClusterName>,
    #[command(flatten)]
    selection: Selection,
    /// Only those that expire this soon, such as 60d, or have expired
    #[arg(long, value_name = "DURATION", value_parser = parse_within)]
    within: Option<Duration>,
    /// Only this credential, such as apiserver, or this kind of object, such as tls_secret
    #[arg(long, value_name = "NAME")]
    credential: Option<String>,
    /// Only certificates on nodes whose SHA-256 starts so: 8 to 64 hex digits, with or without colons
    #[arg(long, value_name = "HEX")]
    fingerprint: Option<String>,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table", ignore_case = true)]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

fn parse_within(text: &str) -> Result<Duration> {
    ensure!(!text.starts_with('-'), "it can't be negative; 0 lists what has expired");
    Ok(text.parse::<GoDuration>().map_err(|expected| anyhow!(expected))?.or_zero())
}

impl Certs {
    pub async fn run(self, connection: &Connection) -> Result {
        let is_by_fingerprint = self.fingerprint.is_some();
        let request = pb::ListCertificatesRequest {
            cluster: or_all(self.cluster),
            selector: self.selection.encode(),
            within_seconds: self.within.map(|within| within.as_secs()),
            credential: self.credential,
            fingerprint: self.fingerprint,
        };
        let mut client = connection.open().await?;
        let mut pages = client.list_certificates(request).await?.into_inner();
        let mut listing = match self.output {
            Format::Table => Some(Output::TABLE.listing(json, HEADER, row)),
            Format::Json => Some(Output::JSON.listing(json, HEADER, row)),
            Format::Csv => None,
        };
        if listing.is_none() {
            listing::write(&csv::line(&CSV_HEADER)).await?;
        }
        let mut gaps = pb::InventoryGaps::default();
        while let Some(page) = next_page(&mut pages).await? {
            match &mut listing {
                Some(listing) => listing.print(&page.certificates).await?,
                None => {
                    listing::write(&page.certificates.iter().map(csv_line).collect::<String>())
                        .await?
                }
            }
            gaps = page.gaps.unwrap_or(gaps);
        }
        if let Some(listing) = listing {
            listing.finish().await?;
        }
        note_gaps(gaps);
        if is_by_fingerprint {
            output::note(
                "Of several files with one credential, such as `extra`, only the worst was searched.",
            );
        }
        Ok(Found::Fine)
    }
}

/// A short list must not pass for a healthy fleet.
fn note_gaps(gaps: pb::InventoryGaps) {
    if gaps.nodes > 0 {
        let nodes = count(gaps.nodes, "node");
        output::note(format_args!(
            "Not listed: {nodes} with no known date; see `notafter status`."
        ));
    }
    if gaps.doubtful_nodes > 0 {
        output::note(format_args!(
            "May be out of date or incomplete: {} that can't be inspected, or whose files have a \
             fault; see `notafter status`.",
            count(gaps.doubtful_nodes, "node")
        ));
    }
    if gaps.clusters > 0 {
        output::note(format_args!(
            "Not listed: some of the certificates inside {}, which could not be read or are too many; \
             see `notafter status`.",
            count(gaps.clusters, "cluster")
        ));
    }
}

fn row(listed: &ListedCertificate) -> [String; 6] {
    let mark = if listed.stale { " stale" } else { "" };
    let place = match listed.node.as_str() {
        "" => listed.cluster.clone(),
        node => format!("{}/{node}", listed.cluster),
    };
    [
        moment(Some(listed.not_after)) + mark,
        place,
        listed.credential.clone(),
        or_dash(listed.sha256.get(..SHOWN_DIGITS).unwrap_or_default()),
        or_dash(&listed.path),
        or_dash(listed.metadata.as_ref().map_or("", |metadata| &metadata.subject)),
    ]
}

fn json(listed: &ListedCertificate) -> Value {
    let metadata = listed.metadata.clone().unwrap_or_default();
    output::compact(json!({
        "notAfter": output::time(Some(listed.not_after)),
        "stale": listed.stale,
        "cluster": listed.cluster,
        "node": listed.node,
        "credential": listed.credential,
        "path": listed.path,
        "sha256": listed.sha256,
        "observedAt": output::time(listed.observed_at),
        "subject": metadata.subject,
        "issuer": metadata.issuer,
        "names": Some(metadata.names).filter(|names| !names.is_empty()),
        "namesOmitted": Some(metadata.names_omitted).filter(|omitted| *omitted > 0),
        "serial": metadata.serial,
        "keyType": metadata.key_type,
    }))
}

fn csv_line(listed: &ListedCertificate) -> String {
    let metadata = listed.metadata.clone().unwrap_or_default();
    let omitted = Some(metadata.names_omitted).filter(|omitted| *omitted > 0);
    let cells: [&str; CSV_HEADER.len()] = [
        &or_all(output::time(Some(listed.not_after))),
        if listed.stale { "yes" } else { "no" },
        &listed.cluster,
        &listed.node,
        &listed.credential,
        &listed.path,
        &listed.sha256,
        &or_all(output::time(listed.observed_at)),
        &metadata.subject,
        &metadata.issuer,
        &metadata.names.join(" "),
        &or_all(omitted),
        &metadata.serial,
        &metadata.key_type,
    ];
    csv::line(&cells)
}
