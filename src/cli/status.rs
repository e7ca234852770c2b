//! What needs attention. A fleet can have millions of problems, so none is kept that isn't shown.

mod entries;

use anyhow::Context;
use clap::Args;
use notafter_model::{fleet::names::ClusterName, health::Severity};
use notafter_proto as pb;
use serde_json::{Value, json};
use tonic::Streaming;

use self::entries::Entries;
use super::{
    Found, Result,
    client::{Connection, next_page, or_all},
    labels::Selection,
    output::{
        self, Output,
        colour::{self, Palette},
        count,
        listing::{self, JsonArray},
    },
    silence,
};

/// The text shows this many notes. JSON has them all.
const SHOWN: usize = 200;
const NOTHING_WATCHED: &str =
    "Nothing is watched yet. Add a cluster with `notafter cluster add` or `notafter apply`.";

type Pages = Streaming<pb::StatusResponse>;

/// Show what needs attention, worst first, with an entry for each cause
#[derive(Args)]
#[command(
    after_help = "Examples:\n  notafter status\n  notafter status -l env=live\n  notafter status prod -o json"
)]
pub struct Status {
    cluster: Option<ClusterName>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: Output,
}

impl Status {
    pub async fn run(self, connection: &Connection) -> Result {
        let mut client = connection.open().await?;
        let request =
            pb::StatusRequest { cluster: or_all(self.cluster), selector: self.selection.encode() };
        let mut pages = client.status(request).await?.into_inner();
        let first = next_page(&mut pages).await?.context("the controller sent no status")?;
        let problem_count = if self.output.is_json() {
            print_json(first, pages).await?
        } else {
            print_entries(first, pages).await?
        };
        Ok(Found::problem_if(problem_count > 0))
    }
}

/// Gives the number of problems.
async fn print_json(first: pb::StatusResponse, mut rest: Pages) -> Result<u64> {
    let key = |name: &str| format!("\n  \"{name}\": ");
    let clusters = format!("{}{}", key("clusters"), first.cluster_count);
    let nodes = format!("{}{}", key("nodes"), first.node_count);
    listing::write(&format!("{{{clusters},{nodes},{}", key("problems"))).await?;

    let mut problems = JsonArray::new(1);
    let mut problem_count = 0;
    let mut notes = Vec::new();
    let mut next = Some(first);
    while let Some(page) = &next {
        problem_count += page.problems.len() as u64;
        listing::write(&problems.extend(page.problems.iter().map(problem_json))).await?;
        if !page.notes.is_empty() {
            break;
        }
        next = next_page(&mut rest).await?;
    }
    listing::write(&format!("{},{}", problems.finish(), key("silenced"))).await?;

    let mut silenced = JsonArray::new(1);
    while let Some(mut page) = next {
        listing::write(&silenced.extend(take_silenced(&mut page).iter().map(problem_json))).await?;
        notes.extend(page.notes);
        next = next_page(&mut rest).await?;
    }
    listing::write(&format!("{},{}", silenced.finish(), key("notes"))).await?;

    let mut array = JsonArray::new(1);
    for some in notes.chunks(SHOWN) {
        listing::write(&array.extend(some.iter().map(problem_json))).await?;
    }
    listing::write(&(array.finish() + "\n}\n")).await?;
    Ok(problem_count)
}

/// Gives the number of problems.
async fn print_entries(mut first: pb::StatusResponse, mut rest: Pages) -> Result<u64> {
    let mut problems = Entries::new();
    let mut silenced = Entries::new();
    problems.extend(&first.problems);
    silenced.extend(&take_silenced(&mut first));
    while let Some(mut page) = next_page(&mut rest).await? {
        problems.extend(&page.problems);
        silenced.extend(&take_silenced(&mut page));
        first.notes.extend(page.notes);
    }
    let palette = Palette::for_stdout();
    let verdict = verdict(&first, problems.problem_count(), silenced.problem_count(), palette);
    output::print(
        problems.text(palette) + &silenced.text(palette) + &verdict + &notes(&first.notes),
    )?;
    Ok(problems.problem_count())
}

fn take_silenced(page: &mut pb::StatusResponse) -> Vec<pb::Problem> {
    page.notes.extract_if(.., |note| note.silence.is_some()).collect()
}

fn verdict(
    counts: &pb::StatusResponse,
    problem_count: u64,
    silenced_count: u64,
    palette: Palette,
) -> String {
    let clusters = count(counts.cluster_count, "cluster");
    let fleet = format!("{clusters} with {}", count(counts.node_count, "joined node"));
    match (problem_count, counts.cluster_count) {
        _ if silenced_count > 0 => format!(
            "{} in {fleet}, and {silenced_count} silenced.",
            count(problem_count, "problem")
        ),
        (0, 0) => NOTHING_WATCHED.into(),
        (0, _) => palette.paint(colour::GOOD, &format!("Nothing needs attention in {fleet}.")),
        _ => format!("{} in {fleet}.", count(problem_count, "problem")),
    }
}

fn place(problem: &pb::Problem) -> String {
    output::or_dash(format!("{}/{}", problem.cluster, problem.node).trim_matches('/'))
}

/// A line for each, to follow other text.
pub fn notes(notes: &[pb::Problem]) -> String {
    let mut text = String::new();
    for note in notes.iter().take(SHOWN) {
        text += &format!("\nNote: {}: {}; {}", place(note), note.summary, note.next_step);
    }
    if notes.len() > SHOWN {
        text += &format!("\n`-o json` has {} more.", notes.len() - SHOWN);
    }
    text
}

/// As `node show` and `cluster show` give it: a heading, and a line.
pub fn problem_line(problem: &pb::Problem) -> (&'static str, String) {
    let heading = if problem.severity == Severity::Note.as_str() { "Note" } else { "Problem" };
    match &problem.silence {
        Some(silence) => ("Silenced", format!("{}; {}", problem.summary, silence::terms(silence))),
        None => (heading, format!("{}; next: {}", problem.summary, problem.next_step)),
    }
}

pub fn problem_json(problem: &pb::Problem) -> Value {
    output::compact(json!({
        "severity": problem.severity,
        "kind": problem.kind,
        "cluster": problem.cluster,
        "node": problem.node,
        "credential": problem.credential,
        "path": problem.path,
        "objectKind": problem.object_kind,
        "object": problem.object,
        "summary": problem.summary,
        "nextStep": problem.next_step,
        "notAfter": output::time(problem.not_after),
        "silence": problem.silence.as_ref().map(silence::json),
    }))
}
