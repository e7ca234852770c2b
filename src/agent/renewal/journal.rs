//! An operation's progress on disk, under `/var/lib/notafter/renewal`.
//!
//! ```text
//! lock                  held by the agent, and by a kubeadm that outlives it
//! owed.json             components that still run on replaced certificates
//! <id>/operation.json   a Record
//! <id>/backup/          the files as they were, until a later operation has made its own backup
//! ```

use std::{
    fs::{self, File},
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use notafter_actors::{
    inspection::Report,
    renewal::{Action, Component},
    time::Timestamp,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::files;
use crate::node::{processes, root::Root};

/// Backups hold old keys, so few are kept.
const BACKUPS_KEPT: usize = 3;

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
    /// `old` is set before the manifest is touched.
    Restarting {
        component: Component,
        old: Option<Vec<processes::Identity>>,
    },
    Succeeded,
    Failed(String),
}

impl Record {
    pub fn new(id: &str, action: Action, expires_at: Timestamp) -> Self {
        let phase = match action {
            Action::RenewAndRestart | Action::RenewOnly => Phase::BackingUp,
            Action::RestartEtcd | Action::RestartRest => Phase::restart(Component::Etcd),
        };
        Self { id: id.to_owned(), action, expires_at, phase, skipped: Vec::new() }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed(_))
    }
}

impl Phase {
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
        Ok(Self { dir, lock })
    }

    pub fn load(&self, id: &str) -> anyhow::Result<Option<Record>> {
        read(&self.dir.join(id).join("operation.json"))
    }

    pub fn save(&self, record: &Record) -> anyhow::Result<()> {
        let dir = self.dir.join(&record.id);
        fs::create_dir_all(&dir)?;
        write(&dir.join("operation.json"), record)?;
        Ok(File::open(&self.dir)?.sync_all()?)
    }

    fn operations(&self) -> anyhow::Result<impl Iterator<Item = PathBuf>> {
        Ok(fs::read_dir(&self.dir)?
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.is_dir()))
    }

    pub fn unfinished(&self) -> anyhow::Result<Option<Record>> {
        let records = self.operations()?.map(|dir| read::<Record>(&dir.join("operation.json")));
        Ok(records
            .collect::<anyhow::Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .find(|it| !it.has_ended()))
    }

    pub fn backup_dir(&self, id: &str) -> PathBuf {
        self.dir.join(id).join("backup")
    }

    pub fn prune_backups(&self) -> anyhow::Result<()> {
        let dated = |dir: PathBuf| Some((dir.metadata().ok()?.modified().ok()?, dir));
        let mut backups: Vec<_> =
            self.operations()?.filter_map(|dir| dated(dir.join("backup"))).collect();
        backups.sort();
        Ok(backups
            .iter()
            .rev()
            .skip(BACKUPS_KEPT)
            .try_for_each(|(_, dir)| fs::remove_dir_all(dir))?)
    }

    pub fn owed(&self) -> anyhow::Result<Vec<Component>> {
        Ok(read(&self.dir.join("owed.json"))?.unwrap_or_default())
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
