//! Renewal on one node: one operation at a time, each known by its id and resumed after a crash.
//!
//! It replaces kubeadm's leaf certificates and restarts the static pods that use them. It changes
//! nothing else.

mod annotate;
mod certificates;
mod dependents;
pub mod files;
mod journal;
mod kubeadm;
mod operation;
mod pod;
pub mod probe;
mod restart;
mod runtime;

use std::{path::PathBuf, sync::Arc};

use anyhow::Context;
use notafter_model::{
    credentials::{Layout, Role},
    operations::{Action, Component, EndReason, Obstacle, renewal::Survey},
    time::Timestamp,
};
use notafter_proto as pb;
use parking_lot::Mutex;
use tracing::Instrument;

use self::{
    journal::{Journal, Phase, Record},
    pod::StaticPod,
};
use crate::{
    host::{processes, root::Root},
    inspect::{Inspection, Scope},
};

pub struct Renewer {
    root: Root,
    scope: Scope,
    kubeadm: PathBuf,
    journal: Journal,
    /// The id of the operation that this process is carrying out.
    running: Mutex<Option<String>>,
}

impl Renewer {
    /// Resumes an operation that an earlier agent left unfinished.
    pub async fn start(root: Root, scope: Scope, kubeadm: PathBuf) -> anyhow::Result<Arc<Self>> {
        let journal = Journal::open(&root)
            .await
            .context("--allow-renewal needs to keep its progress on disk")?;
        let renewer = Arc::new(Self { root, scope, kubeadm, journal, running: Mutex::default() });
        if let Some(record) = renewer.journal.unfinished()? {
            tracing::info!(operation = record.id, "resuming a renewal");
            renewer.run(&record.id, record.action, record.expires_at)?;
        }
        Ok(renewer)
    }

    pub fn survey(&self) -> Result<Survey, Obstacle> {
        // The controller's lock should have told it so, but a database can be restored or lost.
        let unfinished = self.journal.unfinished();
        if let Some(record) = unfinished.map_err(|error| not_ready(format!("{error:#}")))? {
            return Err(not_ready(still_running(&record)));
        }
        // What is served counts too, since it can show that a restart is pending.
        let inspection = self.scope.inspect(&self.root, Some(Role::ControlPlane), None);
        self.check_renewable(&inspection)?;
        Ok(Survey { report: inspection.report, restart_owed: !self.journal.owed().is_empty() })
    }

    pub fn has_kubeadm(&self) -> bool {
        let on_path = || {
            let folders = std::env::var_os("PATH").unwrap_or_default();
            std::env::split_paths(&folders).any(|folder| folder.join(&self.kubeadm).is_file())
        };
        if self.kubeadm.components().count() > 1 { self.kubeadm.is_file() } else { on_path() }
    }

    pub fn check_renewable(&self, inspection: &Inspection) -> Result<(), Obstacle> {
        let report = &inspection.report;
        if report.layout != Some(Layout::Kubeadm) {
            return Err(Obstacle::new(EndReason::NotKubeadm, "its layout is not kubeadm's"));
        }
        for (finding, path) in certificates::involved(inspection) {
            if finding.is_lacking() {
                return Err(not_ready(format!(
                    "{path} is {}; repair it first",
                    finding.state.as_str()
                )));
            }
            if finding.credential.is_ca() && !self.root.exists(&files::key_of(path)) {
                return Err(Obstacle::new(
                    EndReason::CaWithoutKey,
                    format!("the CA {path} has no key on the node"),
                ));
            }
        }
        for component in Component::ALL {
            if StaticPod::of(&self.root, *component).map_err(not_ready)?.is_some()
                && processes::list(&self.root).is_none()
            {
                return Err(not_ready(
                    "there is no proc under --root, so a restart can't be seen".into(),
                ));
            }
        }
        Ok(())
    }

    /// Starts or resumes the operation unless it is running or has ended, and says how it stands.
    pub fn run(
        self: &Arc<Self>,
        id: &str,
        action: Action,
        expires_at: Timestamp,
    ) -> anyhow::Result<pb::RunRenewalResponse> {
        let mut running = self.running.lock();
        let record = match self.journal.load(id) {
            Some(record) => record,
            None => {
                let mut record = Record::new(id, action, expires_at);
                // Recorded, so that a delayed copy of this request can't start it later.
                if let Some(other) = self.journal.unfinished()? {
                    record.phase = Phase::Failed(still_running(&other));
                }
                self.journal.save(&record)?;
                record
            }
        };
        let (state, error) = match &record.phase {
            // Its task has the last word, whatever has happened to the record.
            _ if running.as_deref() == Some(id) => (pb::OperationState::Running, String::new()),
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

fn not_ready(why: String) -> Obstacle {
    Obstacle::new(EndReason::NodeNotReady, why)
}

fn still_running(record: &Record) -> String {
    format!("operation {} has not ended on this node", record.id)
}
