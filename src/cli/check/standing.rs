//! A node in one word and one line, for the end of the table and for other monitors.

use notafter_model::{
    credentials::{Credential, Defect},
    health::{Fault, Problem, Severity},
    text,
    time::{Timestamp, relative},
};

use super::Checked;
use crate::cli::output::count;

/// The worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Standing {
    Critical,
    /// What we could not read may be critical.
    Unknown,
    Warning,
    Ok,
}

impl Standing {
    pub fn of(problem: &Problem) -> Self {
        use Defect::*;
        match problem.fault {
            _ if problem.severity == Severity::Critical => Self::Critical,
            Fault::MissingOrInvalid { credential: Credential::CONFIGURATION, .. }
            | Fault::MissingOrInvalid {
                defect: PermissionDenied | Unreadable | NotMounted | TooLarge | TooManyFiles,
                ..
            } => Self::Unknown,
            _ => Self::Warning,
        }
    }
}

impl Checked<'_> {
    fn worst(&self) -> Option<&Problem> {
        self.problems.iter().map(|(problem, _)| problem).min_by_key(|problem| Standing::of(problem))
    }

    pub(super) fn standing(&self) -> Standing {
        self.worst().map_or(Standing::Ok, Standing::of)
    }

    /// The worst problem, or else what expires first.
    pub(super) fn headline(&self) -> String {
        let report = &self.inspection.report;
        if let Some(worst) = self.worst() {
            let summary = text::clean(&worst.summary(self.now));
            return match self.problems.len() {
                1 => summary,
                number => format!("{number} problems; the worst is that {summary}"),
            };
        }
        let certificates = count(report.certificates().count() as u64, "certificate");
        let first = report.first_to_expire().map(|(credential, certificate)| {
            let when = relative(Timestamp::from_seconds(certificate.not_after), self.now);
            format!("; the first to expire is {credential}, {when}")
        });
        format!("no problem in {certificates}{}", first.unwrap_or_default())
    }
}
