//! Prints what an apply changed, or would change.

use notafter_model::fleet::spec::difference::Edit;
use notafter_proto as pb;
use serde_json::{Map, Value, json};

use crate::cli::{
    Result,
    output::{
        self, Output,
        colour::{self, Palette},
        listing::{self, JsonArray},
    },
    status,
};

const CHANGES_PER_WRITE: usize = 2000;

pub struct Changes {
    pub summary: pb::ApplyResponse,
    /// `None` from a 0.1.0 replica.
    pub named: Option<Vec<pb::Change>>,
}

impl Changes {
    pub fn named(&self) -> &[pb::Change] {
        self.named.as_deref().unwrap_or_default()
    }

    pub async fn print(&self, output: Output, dry_run: bool) -> Result<()> {
        if output.is_json() {
            return self.print_json(dry_run).await;
        }
        let palette = Palette::for_stdout();
        for some in self.named().chunks(CHANGES_PER_WRITE) {
            let lines: String = some.iter().map(|change| line(change, palette)).collect();
            listing::write(&lines).await?;
        }
        let counts = |counts: Option<pb::ApplyCounts>| {
            let pb::ApplyCounts { added, updated, unchanged, removed } = counts.unwrap_or_default();
            format!("{added} added, {updated} updated, {unchanged} unchanged, {removed} removed")
        };
        let clusters = counts(self.summary.clusters);
        let nodes = counts(self.summary.nodes);
        let notes = status::notes(&self.summary.notes);
        let caveat = if dry_run { "\nThis was a dry run: nothing was changed." } else { "" };
        output::print(format_args!("Clusters: {clusters}.\nNodes: {nodes}.{notes}{caveat}"))
    }

    async fn print_json(&self, dry_run: bool) -> Result<()> {
        let counts = |counts: Option<pb::ApplyCounts>| {
            let pb::ApplyCounts { added, updated, unchanged, removed } = counts.unwrap_or_default();
            json!({"added": added, "updated": updated, "unchanged": unchanged, "removed": removed})
        };
        let mut summary = json!({
            "clusters": counts(self.summary.clusters),
            "nodes": counts(self.summary.nodes),
            "dryRun": dry_run,
        });
        if !self.summary.notes.is_empty() {
            summary["notes"] = self.summary.notes.iter().map(status::problem_json).collect();
        }
        let summary = format!("{summary:#}");
        let Some(named) = &self.named else { return output::print(summary) };

        // In pieces, since a JSON value takes many times the room of its change.
        listing::write("{\n  \"changes\": ").await?;
        let mut array = JsonArray::new(1);
        for some in named.chunks(CHANGES_PER_WRITE) {
            listing::write(&array.extend(some.iter().map(change_json))).await?;
        }
        output::print(format_args!("{},{}", array.finish(), summary.trim_start_matches('{')))
    }
}

/// `~ node prod/cp-1: role worker -> control-plane`.
fn line(change: &pb::Change, palette: Palette) -> String {
    let edit = change.action.parse().unwrap_or(Edit::Updated);
    let (sign, style) = match edit {
        Edit::Added => ('+', colour::GOOD),
        Edit::Updated => ('~', colour::DOUBTFUL),
        Edit::Removed => ('-', colour::BAD),
    };
    let subject = match change.node.as_str() {
        "" => format!("{sign} cluster {}", change.cluster),
        node => format!("{sign} node {}/{node}", change.cluster),
    };
    let or_none = |value: &str| if value.is_empty() { "(none)" } else { value }.to_owned();
    let describe = |pb::ChangedField { name, from, to }: &pb::ChangedField| match edit {
        Edit::Added => format!("{name} {to}"),
        _ => format!("{name} {} -> {}", or_none(from), or_none(to)),
    };
    let fields: Vec<_> = change.fields.iter().map(describe).collect();
    let colon = if fields.is_empty() { "" } else { ": " };
    format!("{}{colon}{}\n", palette.paint(style, &subject), fields.join(", "))
}

fn change_json(change: &pb::Change) -> Value {
    let fields = change.fields.iter().map(|field| {
        (field.name.clone(), output::compact(json!({"from": field.from, "to": field.to})))
    });
    output::compact(json!({
        "action": change.action,
        "cluster": change.cluster,
        "node": change.node,
        "fields": fields.collect::<Map<_, _>>(),
    }))
}
