//! Renewal on one node: one operation at a time, each known by its id and resumed after a crash.
//!
//! It changes kubeadm's leaf certificates and the manifests' annotations, and nothing else.

mod annotate;
mod files;
mod journal;
mod operation;
pub mod probe;

use std::{path::PathBuf, sync::Arc};

use anyhow::Context;
use notafter_actors::{
    catalog::{Layout, Role},
    renewal::{self, Action, Component, Obstacle, Reason, Survey},
    time::Timestamp,
};
use notafter_proto as pb;
use parking_lot::Mutex;
use tracing::Instrument;

use self::journal::{Journal, Phase, Record};
use crate::node::{self, manifest::Manifest, processes, root::Root};

pub struct Renewer {
    root: Root,
    kubeadm: PathBuf,
    journal: Journal,
    /// The id of the operation that this process is carrying out.
    running: Mutex<Option<String>>,
}

impl Renewer {
    /// Resumes an operation that an earlier agent left unfinished.
    pub async fn start(root: Root, kubeadm: PathBuf) -> anyhow::Result<Arc<Self>> {
        let journal = Journal::open(&root)
            .await
            .context("--allow-renewal needs to keep its progress on disk")?;
        let renewer = Arc::new(Self { root, kubeadm, journal, running: Mutex::default() });
        if let Some(record) = renewer.journal.unfinished()? {
            tracing::info!(operation = record.id, "resuming a renewal");
            renewer.run(&record.id, record.action, record.expires_at)?;
        }
        Ok(renewer)
    }

    pub fn survey(&self) -> Result<Survey, Obstacle> {
        let inspection = node::inspect(&self.root, Some(Role::ControlPlane), None);
        let report = &inspection.report;
        let not_ready = |why: String| Obstacle::new(Reason::NodeNotReady, why);
        if report.layout != Some(Layout::Kubeadm) {
            return Err(Obstacle::new(Reason::NotKubeadm, "its layout is not kubeadm's"));
        }
        let renews_etcd = renewal::covered(report).any(|(credential, _)| credential.is_for_etcd());
        for (finding, path) in report.findings.iter().zip(&inspection.paths) {
            let credential = finding.credential;
            if !(credential.is_ca() || credential.is_renewable())
                || (credential.is_for_etcd() && !renews_etcd)
            {
                continue;
            }
            if finding.is_lacking() {
                return Err(not_ready(format!(
                    "{path} is {}; repair it first",
                    finding.state.as_str()
                )));
            }
            if credential.is_ca() && !self.root.exists(&files::key_of(path)) {
                return Err(Obstacle::new(
                    Reason::CaWithoutKey,
                    format!("the CA {path} has no key on the node"),
                ));
            }
        }
        for component in Component::ALL {
            if Manifest::read(&self.root, *component).map_err(not_ready)?.is_some()
                && processes::list(&self.root).is_none()
            {
                return Err(not_ready(
                    "there is no proc under --root, so a restart can't be seen".into(),
                ));
            }
        }
        let owed = self.journal.owed().map_err(|error| not_ready(format!("{error:#}")))?;
        Ok(Survey { report: inspection.report, restart_owed: !owed.is_empty() })
    }

    /// Starts or resumes the operation unless it is running or has ended, and says how it stands.
    pub fn run(
        self: &Arc<Self>,
        id: &str,
        action: Action,
        expires_at: Timestamp,
    ) -> anyhow::Result<pb::RunRenewalResponse> {
        let mut running = self.running.lock();
        let record = match self.journal.load(id)? {
            Some(record) => record,
            None => {
                let mut record = Record::new(id, action, expires_at);
                // Recorded, so that a delayed copy of this request can't start it later.
                if let Some(other) = self.journal.unfinished()? {
                    record.phase =
                        Phase::Failed(format!("operation {} has not ended on this node", other.id));
                }
                self.journal.save(&record)?;
                record
            }
        };
        let (state, error) = match &record.phase {
            Phase::Succeeded => (pb::OperationState::Succeeded, String::new()),
            Phase::Failed(why) => (pb::OperationState::Failed, why.clone()),
            _ => (pb::OperationState::Running, String::new()),
        };
        let skipped = record.skipped.iter().map(ToString::to_string).collect();
        if state == pb::OperationState::Running && running.is_none() {
            *running = Some(id.to_owned());
            let (renewer, span) = (self.clone(), tracing::info_span!("renewal", operation = id));
            let work = tokio::spawn(operation::carry_out(self.clone(), record).instrument(span));
            // If it ends without saying so on disk, the controller's next call resumes it.
            tokio::spawn(async move {
                if let Ok(Err(error)) = work.await {
                    tracing::error!(error = format!("{error:#}"), "a renewal is stuck");
                }
                *renewer.running.lock() = None;
            });
        }
        Ok(pb::RunRenewalResponse { state: state.into(), error, skipped })
    }
}
