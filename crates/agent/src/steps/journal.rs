//! An operation's progress on disk, under `/var/lib/notafter/renewal`.
//!
//! ```text
//! lock                  held by the agent, and by a kubeadm that outlives it
//! owed.json             components that still run on replaced certificates
//! extension.json        an Extension
//! <id>/operation.json   a Record
//! <id>/payload          what another node supplied, until the step ends
//! <id>/backup/          the files as they were, without the CAs' keys
//! ```

mod record;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use notafter_model::operations::Component;
use serde::{Serialize, de::DeserializeOwned};

pub use self::record::{Extension, Phase, PodRestart, Record};
use super::files;
use crate::host::root::Root;

/// Backups hold old keys, so few are kept.
const BACKUPS_KEPT: usize = 3;
const RECORDS_KEPT: usize = 20;
/// 0.1.0 copied these into its backups.
const CA_KEYS: [&str; 3] = ["ca.key", "front-proxy-ca.key", "etcd/ca.key"];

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
        journal.prune_or_warn();
        Ok(journal)
    }

    fn record_path(&self, id: &str) -> PathBuf {
        self.dir.join(id).join("operation.json")
    }

    /// A damaged record counts as failed, since nothing can be resumed from it.
    pub fn load(&self, id: &str) -> Option<Record> {
        read(&self.record_path(id)).unwrap_or_else(|error| Some(Record::damaged(id, &error)))
    }

    pub fn save(&self, record: &Record) -> anyhow::Result<()> {
        fs::create_dir_all(self.dir.join(&record.id))?;
        write(&self.record_path(&record.id), record)?;
        File::open(&self.dir)?.sync_all()?;
        if record.has_ended() { self.forget_payload(&record.id) } else { Ok(()) }
    }

    fn payload_path(&self, id: &str) -> PathBuf {
        self.dir.join(id).join("payload")
    }

    pub fn save_payload(&self, id: &str, payload: &[u8]) -> anyhow::Result<()> {
        fs::create_dir_all(self.dir.join(id))?;
        let path = self.payload_path(id);
        files::replace(&path, &path.with_extension("new"), payload, None)
    }

    pub fn payload(&self, id: &str) -> anyhow::Result<Vec<u8>> {
        fs::read(self.payload_path(id)).context("what another node supplied is gone")
    }

    /// It may be a key.
    fn forget_payload(&self, id: &str) -> anyhow::Result<()> {
        let path = self.payload_path(id);
        if path.exists() {
            fs::remove_file(path)?;
        }
        Ok(())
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

    pub fn prune_or_warn(&self) {
        if let Err(error) = self.prune() {
            tracing::warn!(error = format!("{error:#}"), "cannot remove old records");
        }
    }

    /// A record stays at least until it expires, since it is what stops a delayed request from
    /// running its operation again.
    fn prune(&self) -> anyhow::Result<()> {
        let mut backups = 0;
        for (newer, id) in self.ids()?.iter().enumerate() {
            let record = self.load(id);
            let is_over = record.as_ref().is_none_or(Record::has_ended);
            if is_over {
                self.forget_payload(id)?;
            }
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
            Err(_) => Component::STATIC_PODS.to_vec(),
        }
    }

    pub fn owe(&self, components: &[Component]) -> anyhow::Result<()> {
        let owed: BTreeSet<_> = self.owed().into_iter().chain(components.iter().copied()).collect();
        write(&self.dir.join("owed.json"), &owed)
    }

    pub fn paid(&self, component: Component) -> anyhow::Result<()> {
        let mut owed = self.owed();
        owed.retain(|other| *other != component);
        write(&self.dir.join("owed.json"), &owed)?;
        // Leaves are renewed before the restarts, so nothing runs on the old dates now.
        if owed.is_empty() && !self.extension().replaced_dates.is_empty() {
            self.edit_extension(|extension| extension.replaced_dates.clear())?;
        }
        Ok(())
    }

    /// If the file is damaged, telling the cluster again does no harm.
    pub fn extension(&self) -> Extension {
        let damaged = Extension { is_unpublished: true, ..Default::default() };
        read(&self.dir.join("extension.json")).map_or(damaged, Option::unwrap_or_default)
    }

    pub fn edit_extension(&self, edit: impl FnOnce(&mut Extension)) -> anyhow::Result<()> {
        let mut extension = self.extension();
        edit(&mut extension);
        write(&self.dir.join("extension.json"), &extension)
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
