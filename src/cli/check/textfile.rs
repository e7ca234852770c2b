//! `check` for node_exporter's textfile collector. Labels come only from closed sets.

use std::{collections::BTreeSet, fmt::Display};

use notafter_model::{
    credentials::Credential,
    health::{Problem, Severity},
    time::Timestamp,
};

use super::{Checked, standing::Standing};

/// Not the controller's, whose rules would otherwise take these series for its own.
const PREFIX: &str = "notafter_check_";

pub fn report(checked: &Checked) -> String {
    let problems = || checked.problems.iter().map(|(problem, _)| problem);
    let is_whole = problems().all(|problem| Standing::of(problem) != Standing::Unknown);
    let counts = [Severity::Critical, Severity::Warning].map(|severity| {
        let number = problems().filter(|problem| problem.severity == severity).count();
        (format!("{{severity=\"{severity}\"}}"), number)
    });
    // Several files may share a label, and a repeated series would spoil the whole file.
    let distinct: BTreeSet<_> = problems().map(problem_labels).collect();
    let dates = checked.dates().map(|(finding, not_after)| {
        (format!("{{credential=\"{}\"}}", finding.credential), not_after)
    });
    [
        outcome(is_whole, checked.now),
        gauge("problems", "Problems that the check found.", counts),
        gauge(
            "problem",
            "Present while the node has this problem.",
            distinct.into_iter().map(|labels| (labels, 1)),
        ),
        gauge("certificate_not_after_timestamp_seconds", "When the credential expires.", dates),
    ]
    .join("\n")
}

/// All that there is to say of a check that could not run.
pub fn outcome(is_whole: bool, now: Timestamp) -> String {
    let help = "Whether the check found a node and could read its files.";
    let success = gauge("success", help, [(String::new(), u8::from(is_whole))]);
    let time = gauge("timestamp_seconds", "When the check ran.", [(String::new(), now.seconds())]);
    format!("{success}\n{time}")
}

fn problem_labels(problem: &Problem) -> String {
    let credential = problem.credential().map_or("", Credential::as_str);
    let (kind, severity) = (problem.kind(), problem.severity);
    format!("{{credential=\"{credential}\",kind=\"{kind}\",severity=\"{severity}\"}}")
}

fn gauge(
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (String, impl Display)>,
) -> String {
    let mut text = format!("# HELP {PREFIX}{name} {help}\n# TYPE {PREFIX}{name} gauge");
    for (labels, value) in series {
        text += &format!("\n{PREFIX}{name}{labels} {value}");
    }
    text
}
