//! A report as 0.1.0 can take it.
//!
//! 0.1.0 shares the database and the agent's journal. It skips a field that it does not know and
//! fails on a word that it does not know, so every newer word is stored under `newer`.

use serde::{Deserialize, Serialize};

use crate::{
    credentials::{
        Credential, CredentialState, DEFAULT_WARNING_DAYS, Defect, Finding, Layout, NodeMetadata,
        Note, Report, Role,
    },
    time::Timestamp,
};

const LAST_OLD_CREDENTIAL: Credential = Credential::named("etcd-peer-ca");
const LAST_OLD_DEFECT: Defect = Defect::Other;
const LAST_OLD_LAYOUT: Layout = Layout::Rke2;
const LAST_OLD_NOTE: Note = Note::KubeletConfUnreadable;

impl Credential {
    pub fn is_known_to_0_1_0(self) -> bool {
        self <= LAST_OLD_CREDENTIAL
    }
}

impl Finding {
    fn is_in_old_words(&self) -> bool {
        self.credential.is_known_to_0_1_0()
            && self.state.reason().is_none_or(|defect| defect <= LAST_OLD_DEFECT)
    }

    fn has_fault_that_0_1_0_misses(&self) -> bool {
        if self.is_in_old_words() {
            self.is_broken() && !self.is_lacking()
        } else {
            self.is_broken() || self.restart_pending
        }
    }
}

impl Report {
    /// An invalid finding that makes 0.1.0 say "run `notafter check` on the node", if the report
    /// has a fault that it would otherwise miss. It borrows a label that the report does not use.
    fn stand_in_for_faults(&self) -> Option<Finding> {
        let is_needed = self.actual_role.is_some()
            || self.findings.iter().any(Finding::has_fault_that_0_1_0_misses);
        is_needed.then(|| self.borrow_label(CredentialState::Invalid(Defect::Other)))?
    }

    /// What to add to a reply so that a 0.1.0 controller does not take a broken node for healthy.
    /// Failing a fault, it carries the nearest date that only a newer label has.
    pub fn stand_in(&self, now: Timestamp) -> Option<Finding> {
        self.stand_in_for_faults().or_else(|| {
            let newer = self.findings.iter().filter(|finding| !finding.is_in_old_words());
            let near = newer.filter_map(|finding| {
                let horizon = now + finding.windows(DEFAULT_WARNING_DAYS).warning;
                finding.state.certificate().filter(|found| found.not_after < horizon.seconds())
            });
            let nearest = near.min_by_key(|certificate| certificate.not_after)?;
            self.borrow_label(CredentialState::Available(*nearest))
        })
    }

    fn borrow_label(&self, state: CredentialState) -> Option<Finding> {
        let old_labels = Credential::ALL[..=LAST_OLD_CREDENTIAL.index()].iter().rev().copied();
        let mut labels = [Credential::KUBELET_KUBECONFIG].into_iter().chain(old_labels);
        let unused = labels.find(|label| self.finding(*label).is_none())?;
        Some(Finding::new(unused, true, state))
    }
}

#[derive(Serialize, Deserialize)]
pub struct StoredReport {
    layout: Option<Layout>,
    notes: Vec<Note>,
    findings: Vec<Finding>,
    #[serde(default, skip_serializing_if = "is_default")]
    newer: Newer,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Newer {
    #[serde(skip_serializing_if = "is_default")]
    layout: Option<Layout>,
    #[serde(skip_serializing_if = "is_default")]
    notes: Vec<Note>,
    #[serde(skip_serializing_if = "is_default")]
    findings: Vec<Finding>,
    #[serde(skip_serializing_if = "is_default")]
    paths: Box<[(Credential, Box<str>)]>,
    #[serde(skip_serializing_if = "is_default")]
    actual_role: Option<Role>,
    /// The label, among the old findings, that is there only for 0.1.0.
    #[serde(skip_serializing_if = "is_default")]
    stand_in: Option<Credential>,
    cross_checked: bool,
    #[serde(skip_serializing_if = "is_default")]
    metadata: NodeMetadata,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl From<Report> for StoredReport {
    fn from(report: Report) -> Self {
        let stand_in = report.stand_in_for_faults();
        let Report { layout, notes, findings, paths, actual_role, cross_checked, metadata } =
            report;
        let (old_notes, newer_notes) = notes.into_iter().partition(|note| *note <= LAST_OLD_NOTE);
        let (mut old_findings, newer_findings): (Vec<_>, _) =
            findings.into_iter().partition(Finding::is_in_old_words);
        old_findings.extend(stand_in);
        old_findings.sort_by_key(|finding| finding.credential);
        Self {
            layout: layout.filter(|layout| *layout <= LAST_OLD_LAYOUT),
            notes: old_notes,
            findings: old_findings,
            newer: Newer {
                layout: layout.filter(|layout| *layout > LAST_OLD_LAYOUT),
                notes: newer_notes,
                findings: newer_findings,
                paths,
                actual_role,
                stand_in: stand_in.map(|finding| finding.credential),
                cross_checked,
                metadata,
            },
        }
    }
}

impl From<StoredReport> for Report {
    fn from(stored: StoredReport) -> Self {
        let StoredReport { layout, mut notes, mut findings, newer } = stored;
        notes.extend(newer.notes);
        findings.retain(|finding| Some(finding.credential) != newer.stand_in);
        findings.extend(newer.findings);
        findings.sort_by_key(|finding| finding.credential);
        Self {
            layout: newer.layout.or(layout),
            notes,
            findings,
            paths: newer.paths,
            actual_role: newer.actual_role,
            cross_checked: newer.cross_checked,
            metadata: newer.metadata,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{credentials::Conflict, samples, time::DAY};

    const OLD_LABELS: &str = "kubelet-client kubelet-serving kubelet-self-signed \
        kubelet-kubeconfig apiserver apiserver-kubelet-client apiserver-etcd-client \
        front-proxy-client front-proxy-ca kubernetes-ca etcd-server etcd-peer \
        etcd-healthcheck-client etcd-ca admin controller-manager scheduler super-admin kube-proxy \
        agent-controller client-ca supervisor etcd-peer-ca";

    fn with(finding: Finding) -> Report {
        let mut report = samples::report(1_900_000_000);
        report.findings.push(finding);
        report
    }

    fn available(credential: Credential, not_after: i64) -> Finding {
        Finding { credential, ..samples::report(not_after).findings[0] }
    }

    fn stored(report: &Report) -> Value {
        let stored = serde_json::to_value(report).unwrap();
        assert_eq!(&serde_json::from_value::<Report>(stored.clone()).unwrap(), report);
        stored
    }

    #[test]
    fn the_old_labels_keep_their_order() {
        let old = Credential::ALL.iter().filter(|label| label.is_known_to_0_1_0());
        assert_eq!(old.map(|label| label.as_str()).collect::<Vec<_>>().join(" "), OLD_LABELS);
    }

    #[test]
    fn a_row_of_0_1_0_is_read_whole_and_written_back_the_same() {
        let row = json!({"layout": "rke2", "notes": ["other_datastore"], "findings": [
            {"credential": "admin", "required": true, "state": {"missing": "not_found"},
             "restart_pending": false},
        ]});
        assert_eq!(stored(&serde_json::from_value(row.clone()).unwrap()), row);
    }

    #[test]
    fn no_newer_word_is_stored_where_0_1_0_reads() {
        let unmounted = CredentialState::Missing(Defect::NotMounted);
        let mut report = with(Finding::new(Credential::ADMIN, false, unmounted));
        report.findings.push(available(Credential::EXTRA, 1));
        report.layout = Some(Layout::K0s);
        report.notes = Note::ALL.to_vec();
        report.paths = [(Credential::EXTRA, "/a.crt".into())].into();
        report.metadata = [(Credential::EXTRA, Default::default())].into_iter().collect();
        let stored = stored(&report);
        assert_eq!(stored["layout"], Value::Null);
        assert_eq!(stored["notes"].as_array().unwrap().len(), 7);
        assert_eq!(stored["findings"], json!([report.findings[0]]));
    }

    #[test]
    fn a_fault_that_0_1_0_has_no_word_for_is_shown_to_it_as_an_invalid_credential() {
        let damaged = CredentialState::Invalid(Defect::MalformedKubeconfig);
        let admin = available(Credential::ADMIN, 1_900_000_000);
        for report in [
            with(Finding { conflict: Some(Conflict::WrongKey), ..admin }),
            with(Finding::new(Credential::ADMIN, false, damaged)),
            with(Finding::new(Credential::CONFIGURATION, true, damaged)),
            Report { actual_role: Some(Role::ControlPlane), ..with(admin) },
        ] {
            let expected = json!({"credential": "kubelet-kubeconfig", "required": true,
                "state": {"invalid": "other"}, "restart_pending": false});
            assert_eq!(stored(&report)["findings"][0], expected);
        }
    }

    #[test]
    fn a_newer_labels_date_is_passed_on_only_once_it_is_near() {
        let extra = available(Credential::EXTRA, 1_800_000_000);
        let state_at = |days_before: u32| {
            let now = Timestamp::from_seconds(1_800_000_000) - DAY * days_before;
            with(extra).stand_in(now).map(|finding| finding.state)
        };
        assert_eq!(state_at(46), None);
        assert_eq!(state_at(44), Some(extra.state));
    }
}
