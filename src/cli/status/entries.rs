//! Problems for a person to read: an entry for each cause.

use notafter_model::health::causes::{Cause, Causes, Symptom};
use notafter_proto as pb;

use crate::cli::{
    output::{
        self,
        colour::{self, Palette},
        count,
    },
    silence,
};

/// This many entries are shown. JSON has every problem.
const SHOWN: usize = 200;
const INDENT: &str = "          ";
const LINE_WIDTH: usize = 100;

pub struct Entries(Causes);

impl Entries {
    pub fn new() -> Self {
        Self(Causes::new(SHOWN))
    }

    /// They must come worst first.
    pub fn extend(&mut self, problems: &[pb::Problem]) {
        for problem in problems {
            let silenced = problem.silence.as_ref().map(|silence| {
                let summary = format!("{}: {}", problem.severity, problem.summary);
                (summary, format!("nothing {}", silence::terms(silence)))
            });
            let (severity, summary, next_step) = match &silenced {
                Some((summary, next_step)) => ("silenced", summary, next_step),
                None => (problem.severity.as_str(), &problem.summary, &problem.next_step),
            };
            self.0.add(Symptom {
                severity,
                kind: &problem.kind,
                cluster: &problem.cluster,
                node: &problem.node,
                credential: &problem.credential,
                path: &problem.path,
                summary,
                next_step,
                not_after: problem.not_after,
            });
        }
    }

    pub fn problem_count(&self) -> u64 {
        self.0.problem_count
    }

    /// Each entry ends in an empty line.
    pub fn text(&self, palette: Palette) -> String {
        let mut text: String = self.0.kept.iter().map(|cause| entry(cause, palette)).collect();
        if self.0.left_out() > 0 {
            let rest = count(self.0.left_out(), "more problem");
            text += &format!("These are the worst {SHOWN} causes; `-o json` has {rest}.\n\n");
        }
        text
    }
}

fn entry(cause: &Cause, palette: Palette) -> String {
    let severity = format!("{:width$}", cause.severity, width = INDENT.len());
    let severity = palette.paint(colour::of_severity(&cause.severity), &severity);
    let place = palette.paint(colour::STRONG, &place(cause));
    let mut lines = vec![format!("{severity}{place}"), cause.summary.clone()];
    if cause.problem_count > 1 {
        lines.extend(wrap(&others(cause)));
    }
    lines.push(format!("Next: {}", cause.next_step));
    lines.join(&format!("\n{INDENT}")) + "\n\n"
}

fn place(cause: &Cause) -> String {
    let Cause { cluster, named_nodes, .. } = cause;
    let names: Vec<_> = named_nodes.iter().map(|node| format!("{cluster}/{node}")).collect();
    match cause.node_count() - names.len() {
        _ if cluster.is_empty() => "the controller".into(),
        _ if names.is_empty() => cluster.clone(),
        0 => names.join(", "),
        unnamed => format!("{} and {}", names.join(", "), count(unnamed as u64, "more node")),
    }
}

/// What the problems after the first add to it.
fn others(cause: &Cause) -> String {
    let mut text = format!("and {} more like it", cause.problem_count - 1);
    if cause.last_not_after.is_some() {
        text += &format!(", the last {}", output::relative(cause.last_not_after));
    }
    if let [_, others @ ..] = &cause.credentials[..]
        && !others.is_empty()
    {
        text += &format!(": {}", others.join(", "));
    }
    text
}

fn wrap(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if INDENT.len() + line.len() + word.len() < LINE_WIDTH => {
                *line += &format!(" {word}");
            }
            _ => lines.push(word.into()),
        }
    }
    lines
}
