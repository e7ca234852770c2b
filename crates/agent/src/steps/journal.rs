//! An operation's progress on disk, under `/var/lib/notafter/renewal`.
//!
//! ```text
//! lock                  held by the agent, and by a kubeadm that outlives it
//! owed.json             components that still run on replaced certificates
//! <id>/operation.json   a Record
//! <id>/backup/          the files as they were, without the CAs' keys
//! ```

use std::{
    fs::{self, File},
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use notafter_model::{
    credentials::Report,
    operations::{Action, Component},
    time::Timestamp,
};
use notafter_transport::clock;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::files;
use crate::host::{processes, root::Root};

/// Backups hold old keys, so few are kept.
const BACKUPS_KEPT: usize = 3;
const RECORDS_KEPT: usize = 20;
/// 0.1.0 copied these into its backups.
const CA_KEYS: [&str; 3] = ["ca.key", "front-proxy-ca.key", "etcd/ca.key"];

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub action: Action,
    pub expires_at: Timestamp,
    pub phase: Phase,
    pub skipped: Vec<Component>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    BackingUp,
    /// The files may be anything between old and new. The backup is whole.
    Renewing {
        before: Report,
        files: Vec<String>,
    },
    /// `done` has the manifests of the pods that need nothing more.
    RestartingDependents {
        done: Vec<String>,
        current: Option<PodRestart>,
    },
    /// `old` is set before the pod is touched.
    Restarting {
        component: Component,
        old: Option<Vec<processes::Identity>>,
    },
    Succeeded,
    Failed(String),
}

/// How a pod stood before it was touched.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PodRestart {
    pub pod: String,
    /// The ids of its containers.
    pub seen: Vec<String>,
    pub held_address: bool,
    pub attempt: u32,
}

impl Record {
    pub fn new(id: &str, action: Action, expires_at: Timestamp) -> Self {
        let phase = match action {
            Action::RenewAndRestart | Action::RenewOnly => Phase::BackingUp,
            Action::RestartEtcd => Phase::restart(Component::Etcd),
            Action::RestartRest => Phase::restart_dependents(),
        };
        Self { id: id.to_owned(), action, expires_at, phase, skipped: Vec::new() }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed(_))
    }

    pub fn is_rescue(&self) -> bool {
        self.action != Action::RenewAndRestart
    }

    pub fn ensure_unexpired(&self) -> anyhow::Result<()> {
        ensure!(clock::now() < self.expires_at, "the operation expired");
        Ok(())
    }
}

impl Phase {
    pub fn restart_dependents() -> Self {
        Self::RestartingDependents { done: Vec::new(), current: None }
    }

    pub fn restart(component: Component) -> Self {
        Self::Restarting { component, old: None }
    }
}

pub struct Journal {
    dir: PathBuf,
    pub lock: File,
}

impl Journal {
    /// Waits for any other agent on this root, and any kubeadm that one started, to end.
    pub async fn open(root: &Root) -> anyhow::Result<Self> {
        let mut inside = String::new();
        for (name, mode) in
            [("var", 0o755), ("lib", 0o755), ("notafter", 0o700), ("renewal", 0o700)]
        {
            let parent = root.locate(&inside)?;
            inside = format!("{inside}/{name}");
            if !root.exists(&inside) {
                fs::DirBuilder::new()
                    .mode(mode)
                    .create(parent.join(name))
                    .with_context(|| format!("cannot create {inside}"))?;
            }
        }
        let dir = root.locate(&inside)?;
        let lock = File::options().read(true).append(true).create(true).open(dir.join("lock"))?;
        let mut told = false;
        while let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            if !std::mem::replace(&mut told, true) {
                tracing::warn!("waiting for another agent or its kubeadm to end");
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        let journal = Self { dir, lock };
        for id in journal.ids()? {
            if let Err(error) = read::<Record>(&journal.record_path(&id)) {
                tracing::warn!(error = format!("{error:#}"), "a damaged record counts as failed");
            }
        }
        if let Err(error) = journal.prune() {
            tracing::warn!(error = format!("{error:#}"), "cannot remove old records");
        }
        Ok(journal)
    }

    fn record_path(&self, id: &str) -> PathBuf {
        self.dir.join(id).join("operation.json")
    }

    /// A damaged record counts as failed, since nothing can be resumed from it.
    pub fn load(&self, id: &str) -> Option<Record> {
        read(&self.record_path(id)).unwrap_or_else(|error| {
            let why = format!("its record is damaged, so run `notafter check` there: {error:#}");
            let long_ago = Timestamp::from_seconds(0);
            let unknown = Record::new(id, Action::RenewAndRestart, long_ago);
            Some(Record { phase: Phase::Failed(why), ..unknown })
        })
    }

    pub fn save(&self, record: &Record) -> anyhow::Result<()> {
        fs::create_dir_all(self.dir.join(&record.id))?;
        write(&self.record_path(&record.id), record)?;
        Ok(File::open(&self.dir)?.sync_all()?)
    }

    /// Of every operation, the one that was written to last first.
    fn ids(&self) -> anyhow::Result<Vec<String>> {
        let entries = fs::read_dir(&self.dir)?.flatten();
        let mut folders: Vec<_> = entries.filter(|entry| entry.path().is_dir()).collect();
        folders.sort_by_cached_key(|folder| {
            let record = folder.path().join("operation.json").metadata();
            record.and_then(|metadata| metadata.modified()).ok()
        });
        let names = folders.iter().rev().map(|folder| folder.file_name().into_string());
        Ok(names.flatten().collect())
    }

    pub fn unfinished(&self) -> anyhow::Result<Option<Record>> {
        Ok(self.ids()?.iter().filter_map(|id| self.load(id)).find(|record| !record.has_ended()))
    }

    pub fn backup_dir(&self, id: &str) -> PathBuf {
        self.dir.join(id).join("backup")
    }

    /// A record stays at least until it expires, since it is what stops a delayed request from
    /// running its operation again.
    pub fn prune(&self) -> anyhow::Result<()> {
        let mut backups = 0;
        for (newer, id) in self.ids()?.iter().enumerate() {
            let record = self.load(id);
            let is_over = record.as_ref().is_none_or(Record::has_ended);
            let backup = self.backup_dir(id);
            backups += usize::from(backup.exists());
            if backup.exists() && is_over && backups > BACKUPS_KEPT {
                fs::remove_dir_all(&backup)?;
            }
            let keys = CA_KEYS.map(|key| backup.join("etc/kubernetes/pki").join(key));
            keys.iter().filter(|key| key.exists()).try_for_each(fs::remove_file)?;

            let has_expired = record.is_none_or(|record| record.ensure_unexpired().is_err());
            if newer >= RECORDS_KEPT && is_over && has_expired && !backup.exists() {
                fs::remove_dir_all(self.dir.join(id))?;
            }
        }
        Ok(())
    }

    /// If the list is damaged, any of them may be owed.
    pub fn owed(&self) -> Vec<Component> {
        match read(&self.dir.join("owed.json")) {
            Ok(owed) => owed.unwrap_or_default(),
            Err(_) => Component::ALL.to_vec(),
        }
    }

    pub fn set_owed(&self, components: &[Component]) -> anyhow::Result<()> {
        write(&self.dir.join("owed.json"), &components)
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Option<T>> {
    let parsed = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
    };
    parsed.with_context(|| format!("cannot read {}", path.display()))
}

fn write(path: &Path, value: &impl Serialize) -> anyhow::Result<()> {
    files::replace(path, &path.with_extension("new"), &serde_json::to_vec_pretty(value)?, None)
}
