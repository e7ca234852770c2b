//! Changes to one node: one step at a time, each known by its id and resumed after a crash.
//!
//! A request names an action from a closed set. Which files that changes, and which programs it
//! runs, follows from the node's own configuration and the agent's flags.

mod annotate;
mod authority;
mod certificates;
mod dependents;
mod encryption;
pub mod files;
mod handover;
mod journal;
mod kubeadm;
mod kubelet;
mod kubelet_certificate;
mod kubernetes;
mod operation;
mod pod;
pub mod probe;
mod restart;
mod runtime;
mod signing;
mod survey;

use std::{path::PathBuf, sync::Arc};

use anyhow::Context;
use notafter_model::{
    operations::{Consent, EndReason, Obstacle, Order, StepStatus},
    text,
};
use parking_lot::Mutex;
use tracing::Instrument;

use self::{
    handover::Awaited,
    journal::{Journal, Phase, Record},
};
use crate::{host::root::Root, inspect::Scope};

/// What the node's owner has allowed, and with which programs.
#[derive(Clone)]
pub struct Permits {
    pub consents: Vec<Consent>,
    pub kubeadm: PathBuf,
    /// `None` where the machine's own would restart another kubelet than the one under the root.
    pub systemctl: Option<PathBuf>,
}

pub struct Runner {
    root: Root,
    scope: Scope,
    permits: Permits,
    journal: Journal,
    /// The id of the step that this process is carrying out.
    running: Mutex<Option<String>>,
    /// The id of the step that waits for a parcel, and what it waits for.
    awaited: Mutex<Option<(String, Awaited)>>,
}

enum Admission {
    Recorded(Box<Record>),
    Waiting { request: Vec<u8> },
}

impl Runner {
    /// Resumes a step that an earlier agent left unfinished.
    pub async fn start(root: Root, scope: Scope, permits: Permits) -> anyhow::Result<Arc<Self>> {
        let journal = Journal::open(&root).await;
        let journal =
            journal.context("an agent that changes its node keeps its progress on disk")?;
        let (running, awaited) = Default::default();
        let runner = Arc::new(Self { root, scope, permits, journal, running, awaited });
        if let Some(record) = runner.journal.unfinished()? {
            tracing::info!(operation = record.id, "resuming a step");
            runner.follow(record, &mut runner.running.lock());
        }
        Ok(runner)
    }

    pub fn allows(&self, consent: Consent) -> bool {
        self.permits.consents.contains(&consent)
    }

    /// Starts or resumes the step unless it is running or has ended, and says how it stands.
    pub fn run(self: &Arc<Self>, order: &Order, parcel: &[u8]) -> anyhow::Result<StepStatus> {
        let mut running = self.running.lock();
        let record = match self.journal.load(&order.id) {
            Some(record) => record,
            None => match self.admit(order, parcel)? {
                Admission::Recorded(record) => *record,
                Admission::Waiting { request } => return Ok(StepStatus::Waiting { request }),
            },
        };
        Ok(self.follow(record, &mut running))
    }

    /// A refusal is recorded too, so that a delayed copy of the request can't start it later.
    fn admit(&self, order: &Order, parcel: &[u8]) -> anyhow::Result<Admission> {
        let mut record = Record::new(order);
        let mut awaited = self.awaited.lock();
        let known = awaited.take().filter(|(id, _)| *id == order.id).map(|(_, known)| known);
        if let Some(other) = self.journal.unfinished()? {
            record.phase = Phase::Failed(still_running(&other));
        } else if let Some(known) = known.as_ref().filter(|_| !parcel.is_empty()) {
            match self.open(known, order, parcel) {
                Ok(payload) => self.journal.save_payload(&order.id, &payload)?,
                Err(error) => record.phase = Phase::Failed(text::clean(&format!("{error:#}"))),
            }
        } else if let Some(needed) = known.or(Awaited::by(order.action)?) {
            let request = needed.request()?;
            *awaited = Some((order.id.clone(), needed));
            return Ok(Admission::Waiting { request });
        }
        self.journal.save(&record)?;
        Ok(Admission::Recorded(record.into()))
    }

    fn follow(self: &Arc<Self>, record: Record, running: &mut Option<String>) -> StepStatus {
        let status = match &record.phase {
            // Its task has the last word, whatever has happened to the record.
            _ if running.as_ref() == Some(&record.id) => StepStatus::Running,
            Phase::Succeeded => StepStatus::Succeeded { skipped: record.skipped.clone() },
            Phase::Failed(why) => StepStatus::Failed(why.clone()),
            _ => StepStatus::Running,
        };
        if status == StepStatus::Running && running.is_none() {
            *running = Some(record.id.clone());
            let runner = self.clone();
            let span = tracing::info_span!("renewal", operation = record.id);
            let work = tokio::spawn(operation::carry_out(self.clone(), record).instrument(span));
            // If it ends without saying so on disk, the controller's next call resumes it.
            tokio::spawn(async move {
                if let Ok(Err(error)) = work.await {
                    tracing::error!(error = format!("{error:#}"), "a step is stuck");
                }
                *runner.running.lock() = None;
            });
        }
        status
    }

    /// A second try must not replace the backup of a file with what the first try made of it.
    fn back_up_once(&self, record: &Record, paths: &[String]) -> anyhow::Result<()> {
        let backup = self.journal.backup_dir(&record.id);
        let mut paths = paths.to_vec();
        paths.retain(|path| !files::in_backup(&backup, path).exists());
        files::back_up(&self.root, &paths, &backup)?;
        self.journal.prune_or_warn();
        Ok(())
    }
}

fn not_ready(why: String) -> Obstacle {
    Obstacle::new(EndReason::NodeNotReady, why)
}

fn still_running(record: &Record) -> String {
    format!("operation {} has not ended on this node", record.id)
}
