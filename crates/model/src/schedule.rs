//! When a node is next inspected, and by which replica.

pub mod ownership;

use std::time::Duration;

use crate::{
    credentials::{DEFAULT_WARNING_DAYS, Failure, FailureKind, Report},
    time::{MINUTE, Timestamp},
};

/// Retries are 1, 2, 4, 8, 16 and then always 32 minutes apart.
const LAST_STEP: u8 = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Schedule {
    pub due: Timestamp,
    /// The next retry waits `2^step` minutes.
    pub step: u8,
}

impl Schedule {
    pub fn after(
        result: &Result<Report, Failure>,
        step: u8,
        interval: Duration,
        now: Timestamp,
    ) -> Self {
        match result {
            Ok(report) if report.is_complete() => {
                Self { due: next_short_window(report, now).min(now + interval), step: 0 }
            }
            // Asking an old agent again sooner won't upgrade it.
            Err(failure) if failure.kind == FailureKind::Unimplemented => {
                Self { due: now + interval, step }
            }
            _ => {
                let step = step.min(LAST_STEP);
                let delay = interval.min(MINUTE * (1 << step));
                Self { due: now + delay, step: LAST_STEP.min(step + 1) }
            }
        }
    }
}

/// A short-lived certificate is replaced just before its window, so a date that is an interval old
/// would raise an alert for one that has gone.
fn next_short_window(report: &Report, now: Timestamp) -> Timestamp {
    let short_lived = report.findings.iter().filter(|finding| finding.short_life.is_some());
    let starts = short_lived.filter_map(|finding| finding.warns_from(DEFAULT_WARNING_DAYS));
    let next = starts.filter(|start| *start > now).min();
    next.map_or(Timestamp::NEVER, |start| start.max(now + MINUTE))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{
        credentials::{Credential, CredentialState, Defect, ShortLife},
        samples::{self, report},
    };

    fn result(kind: u8) -> Result<Report, Failure> {
        let mut incomplete = report(0);
        incomplete.findings[0].state = CredentialState::Missing(Defect::NotFound);
        match kind {
            0 => Ok(report(0)),
            1 => Err(Failure::new(FailureKind::Unimplemented, "")),
            2 => Ok(incomplete),
            _ => Err(Failure::new(FailureKind::Timeout, "")),
        }
    }

    #[test]
    fn a_short_lived_certificate_is_looked_at_again_as_its_window_opens() {
        let wait = |left| {
            let mut finding = samples::expiring_in(Credential::KUBELET_CLIENT, left);
            finding.short_life = ShortLife::from_seconds(100 * 60);
            let result = Ok(samples::report_of([finding]));
            Schedule::after(&result, 0, MINUTE * 60, samples::NOW).due.since(samples::NOW)
        };
        assert_eq!([95, 30, 5].map(|left| wait(MINUTE * left)), [60, 20, 60].map(|n| MINUTE * n));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_delay_follows_the_failures_since_the_last_complete_success(
            kinds in prop::collection::vec(0u8..4, 1..40),
            minutes in 5u32..=720,
        ) {
            let (now, mut step, mut failures) = (Timestamp::from_seconds(0), 0, 0);
            for kind in kinds {
                let next = Schedule::after(&result(kind), step, MINUTE * minutes, now);
                let expected = match kind {
                    0 | 1 => minutes,
                    _ => minutes.min(*[1, 2, 4, 8, 16].get(failures).unwrap_or(&32)),
                };
                prop_assert_eq!(next.due.since(now), MINUTE * expected);
                failures = match kind { 0 => 0, 1 => failures, _ => failures + 1 };
                step = next.step;
            }
        }
    }
}
