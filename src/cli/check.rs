//! Inspects this node once, for a person or for another monitor.

pub mod nagios;
mod standing;
mod textfile;

use std::path::PathBuf;

use anyhow::bail;
use clap::{Args, ValueEnum};
use notafter_agent::{
    host::root::Root,
    inspect::{File, Inspection, MARKS, Scope},
};
use notafter_model::{
    credentials::{
        CredentialState, DEFAULT_CRITICAL_DAYS, DEFAULT_WARNING_DAYS, Finding, Layout, Report, Role,
    },
    fleet::Policy,
    health::{self, Facts, Problem, assess},
    text,
    time::Timestamp,
};
use notafter_transport::{clock, wire};
use serde_json::{Value, json};

use self::standing::Standing;
use super::{
    Found, Result,
    output::{
        self,
        colour::{self, Palette},
    },
};

/// Inspect this node's certificates once, with no server
#[derive(Args)]
#[command(after_help = "\
Examples:
  sudo notafter check
  notafter check --root /mnt/node --warning-days 30 -o json
  sudo notafter check --warning-days 30 --critical-days 10 -o nagios

With -o nagios the exit status is 0 OK, 1 warning, 2 critical or 3 unknown.")]
pub struct Check {
    /// The directory that stands for the node's /
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// control-plane, worker or etcd [default: detected]
    #[arg(long)]
    role: Option<Role>,
    /// Fail if a certificate expires within this many days; fewer if it rotates or is short-lived
    #[arg(long, value_name = "N", default_value_t = DEFAULT_WARNING_DAYS)]
    warning_days: u32,
    /// A certificate is critical within this many days; fewer if it rotates or is short-lived [default: 7, or --warning-days if less]
    #[arg(long, value_name = "N")]
    critical_days: Option<u32>,
    #[command(flatten)]
    scope: Scope,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table", ignore_case = true)]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Json,
    Nagios,
    Prometheus,
}

impl Check {
    pub fn run(self) -> Result {
        match (self.inspect_and_print(), self.output) {
            (Err(error), Format::Nagios) => Ok(nagios::report_failure(format_args!("{error:#}"))),
            // An empty file would raise no alert.
            (Err(error), Format::Prometheus) => {
                output::print(textfile::outcome(false, clock::now()))?;
                Err(error)
            }
            (result, _) => result,
        }
    }

    fn inspect_and_print(&self) -> Result {
        let root = Root::new(&self.root)?;
        let inspection = self.scope.inspect(&root, self.role, None);
        let Some(layout) = inspection.report.layout else {
            let places = MARKS.iter().flat_map(|(_, marks)| *marks).copied();
            bail!(
                "found no Kubernetes node here. Looked in {} for {}, and for an etcd service. \
                 Give the node's top directory with --root",
                root.path().display(),
                places.collect::<Vec<_>>().join(", ")
            );
        };
        let now = clock::now();
        let critical_days =
            self.critical_days.unwrap_or(DEFAULT_CRITICAL_DAYS.min(self.warning_days));
        let policy = Policy::for_check(self.warning_days, critical_days);
        let problems = problems(&inspection, &policy, now);
        let checked = Checked { inspection: &inspection, layout, problems, policy, now };
        output::print(match self.output {
            Format::Table => checked.text(Palette::for_stdout()),
            Format::Json => format!("{:#}", checked.json()),
            Format::Prometheus => textfile::report(&checked),
            Format::Nagios => return Ok(nagios::report(&checked)),
        })?;
        for detail in inspection.files.iter().filter_map(|file| file.detail.as_ref()) {
            output::note(text::clean(detail));
        }
        Ok(Found::problem_if(!checked.problems.is_empty()))
    }
}

/// Those of every file, where a report has only each label's worst.
fn problems<'a>(
    inspection: &'a Inspection,
    policy: &Policy,
    now: Timestamp,
) -> Vec<(Problem, Option<&'a File>)> {
    let of = |report: &Report, credential| {
        let all = assess(Facts::Report(report), policy, now).problems.into_iter();
        all.filter(move |problem| problem.credential() == credential)
    };
    let mut problems: Vec<_> =
        of(&inspection.report, None).map(|problem| (problem, None)).collect();
    for file in
        inspection.files.iter().filter(|file| health::is_a_problem(&file.finding, policy, now))
    {
        let own = of(&inspection.report_with(file), Some(file.finding.credential));
        problems.extend(own.map(|problem| (problem, Some(file))));
    }
    problems.sort_by_key(|(problem, _)| (problem.severity, problem.kind(), problem.deadline()));
    problems
}

pub struct Checked<'a> {
    inspection: &'a Inspection,
    layout: Layout,
    problems: Vec<(Problem, Option<&'a File>)>,
    policy: Policy,
    now: Timestamp,
}

impl Checked<'_> {
    fn findings(&self) -> impl Iterator<Item = (&Finding, &String)> {
        self.inspection.report.findings.iter().zip(&self.inspection.paths)
    }

    /// Each label that has a certificate, with its NotAfter.
    fn dates(&self) -> impl Iterator<Item = (&Finding, i64)> {
        let findings = self.inspection.report.findings.iter();
        findings.filter_map(|finding| Some((finding, finding.state.certificate()?.not_after)))
    }

    fn json(&self) -> Value {
        let credentials = self.findings().map(|(finding, path)| {
            let mut credential = wire::encode_finding(finding);
            credential.path.clone_from(path);
            super::node::credential_json(&credential)
        });
        let problems = self.problems.iter().map(|(problem, file)| {
            output::compact(json!({
                "severity": problem.severity,
                "kind": problem.kind().to_string(),
                "credential": problem.credential(),
                "path": problem.path(),
                "namedBy": file.and_then(|file| file.named_by.as_ref()),
                "comparedWith": file.and_then(|file| file.compared_with.as_ref()),
                "summary": problem.cause(self.now),
                "nextStep": problem.next_step(),
            }))
        });
        json!({
            "layout": self.layout,
            "role": self.inspection.role,
            "notes": self.inspection.report.notes,
            "credentials": credentials.collect::<Value>(),
            "problems": problems.collect::<Value>(),
        })
    }

    fn text(&self, palette: Palette) -> String {
        let Inspection { role, report, .. } = self.inspection;
        let article = if *role == Role::Etcd { "An" } else { "A" };
        let mut text = format!("{article} {role} node with the {} layout.\n", self.layout);
        for note in &report.notes {
            text += &format!("Note: {}.\n", note.explanation());
        }
        let rows = self.findings().map(|(finding, path)| {
            let not_after = finding.state.certificate().map(|certificate| certificate.not_after);
            let status = self.status(finding);
            [finding.credential.to_string(), output::moment(not_after), status, text::clean(path)]
        });
        text += &format!("\n{}", output::table(&["CREDENTIAL", "EXPIRES", "STATUS", "PATH"], rows));
        for (problem, file) in &self.problems {
            let label = palette.paint(colour::of_severity(problem.severity.as_str()), "Problem:");
            text += &format!("\n\n{label} {}", text::clean(&problem.summary(self.now)));
            let related = file.iter().flat_map(|file| {
                [("Named by", &file.named_by), ("Compared with", &file.compared_with)]
            });
            for (relation, path) in related {
                text.extend(
                    path.iter().map(|path| format!("\n  {relation}: {}", text::clean(path))),
                );
            }
            text += &format!("\n  Next: {}", problem.next_step());
        }
        let standing = self.standing();
        let style = match standing {
            Standing::Critical => colour::BAD,
            Standing::Unknown | Standing::Warning => colour::DOUBTFUL,
            Standing::Ok => colour::GOOD,
        };
        format!("{text}\n\n{}: {}.", palette.paint(style, &standing.to_string()), self.headline())
    }

    fn status(&self, finding: &Finding) -> String {
        let mut problems = self.problems.iter().map(|(problem, _)| problem);
        match problems.find(|problem| problem.credential() == Some(finding.credential)) {
            Some(problem) => {
                let cause = problem.cause(self.now);
                format!("!{}", cause.trim_start_matches(finding.credential.as_str()))
            }
            None if matches!(finding.state, CredentialState::Available(_)) => "ok".into(),
            None => "absent, and optional".into(),
        }
    }
}
