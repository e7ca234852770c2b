//! The phases that change certificates: the backup, the renewal, and repair after a crash.

use anyhow::{Context, anyhow, ensure};
use notafter_model::{
    credentials::{Certificate, Credential, Finding, Report, Role},
    operations::{Action, Component, renewal},
};

use super::{
    Runner, files,
    journal::{Phase, Record},
    kubeadm,
};
use crate::inspect::{self, Inspection};

/// A credential that kubeadm renews, as it was before.
struct Leaf<'a> {
    credential: Credential,
    path: &'a str,
    old: Certificate,
}

impl Runner {
    pub(super) fn inspect(&self) -> Inspection {
        inspect::inspect(&self.root, Some(Role::ControlPlane), None)
    }

    /// The files of the leaves that a renewal replaces, without their keys.
    pub(super) fn renewed_paths(&self) -> Vec<String> {
        let inspection = self.inspect();
        let covered = renewal::covered(&inspection.report);
        let paths = covered.filter_map(|(credential, _)| path_of(&inspection, credential));
        paths.map(str::to_owned).collect()
    }

    /// A CA's key is left out, since no renewal changes it.
    pub(super) fn back_up(&self, record: &Record) -> anyhow::Result<Phase> {
        record.ensure_unexpired()?;
        let inspection = self.inspect();
        self.check_renewable(&inspection)?;
        let mut files = Vec::new();
        for (finding, path) in involved(&inspection) {
            if !finding.credential.is_ca() {
                files.push(files::key_of(path));
            }
            files.push(path.clone());
        }
        files.retain(|path| self.root.exists(path));
        files::back_up(&self.root, &files, &self.journal.backup_dir(&record.id))?;
        self.journal.prune_or_warn();
        Ok(Phase::Renewing { before: inspection.report, files })
    }

    /// Takes up a renewal that was cut short. Someone may have renewed by hand since, so the old
    /// backup is good only for what is broken now, and the operation then makes a new one.
    pub(super) fn recover(
        &self,
        record: &Record,
        before: &Report,
        backed_up: &[String],
    ) -> anyhow::Result<Phase> {
        let inspection = self.inspect();
        let paths_of_cas: Vec<_> = involved(&inspection)
            .filter(|(finding, _)| finding.credential.is_ca())
            .map(|(_, path)| path)
            .collect();
        for path in backed_up.iter().filter(|path| !path.ends_with(".key")) {
            let has_key = backed_up.contains(&files::key_of(path)) && !paths_of_cas.contains(&path);
            if !files::is_whole(&self.root, path, has_key) {
                tracing::warn!(path, "restoring a file that was left broken");
                self.put_back(record, path)?;
            }
        }
        if renewal::covered(&self.inspect().report).ne(renewal::covered(before)) {
            self.journal.owe(Component::STATIC_PODS)?;
        }
        Ok(Phase::BackingUp)
    }

    /// The outer error is for a backup that could not be put back.
    pub(super) async fn renew_or_restore(
        &self,
        record: &Record,
        before: &Report,
        backed_up: &[String],
    ) -> anyhow::Result<anyhow::Result<Phase>> {
        let renewed = async {
            self.renew(record, before).await?;
            files::sync(&self.root, backed_up)?;
            self.journal.owe(Component::STATIC_PODS)
        };
        Ok(match renewed.await {
            Ok(()) if record.action == Action::RenewOnly => Ok(Phase::Succeeded),
            Ok(()) => Ok(Phase::restart_dependents()),
            Err(error) => {
                files::restore(&self.root, backed_up, &self.journal.backup_dir(&record.id))?;
                Err(anyhow!("the backup was restored: {error:#}"))
            }
        })
    }

    /// How long kubeadm makes a certificate last is the cluster's setting, so the leaf that expires
    /// first is renewed alone to learn it. One that already lasts longer is then left as it is.
    async fn renew(&self, record: &Record, before: &Report) -> anyhow::Result<()> {
        let inspection = self.inspect();
        let leaf = |(credential, _)| {
            let old = certificate_of(before, credential)?;
            Some(Leaf { credential, path: path_of(&inspection, credential)?, old })
        };
        let mut leaves: Vec<_> = renewal::covered(before).filter_map(leaf).collect();
        leaves.sort_by_key(|leaf| leaf.old.not_after);
        let (first, rest) = leaves.split_first().context("kubeadm has nothing to renew here")?;
        let given = self.reissue(record, before, &first.target(), &leaves[..1]).await?;

        let due = &rest[..rest.partition_point(|leaf| leaf.old.not_after < given)];
        for leaf in &rest[due.len()..] {
            tracing::info!("{} is kept, since kubeadm would not extend it", leaf.credential);
        }
        // `all` would reach for the certificates of an etcd that is not kubeadm's.
        if due.len() == rest.len() && due.iter().any(|leaf| leaf.credential.is_for_etcd()) {
            self.reissue(record, before, "all", &leaves).await?;
            return Ok(());
        }
        for leaf in due {
            self.reissue(record, before, &leaf.target(), std::slice::from_ref(leaf)).await?;
        }
        Ok(())
    }

    /// Runs kubeadm once, checks its work on these leaves, and gives the date that it gave them.
    async fn reissue(
        &self,
        record: &Record,
        before: &Report,
        target: &str,
        leaves: &[Leaf<'_>],
    ) -> anyhow::Result<i64> {
        let lock = self.journal.lock.try_clone()?;
        let ca = before.path(Credential::KUBERNETES_CA);
        let folder = ca.as_deref().and_then(|ca| ca.strip_suffix("/ca.crt"));
        let remarks =
            kubeadm::renew(&self.permits.kubeadm, &self.root, folder, target, lock).await?;
        let after = self.inspect().report;
        for (credential, old) in before.certificates().filter(|(ca, _)| ca.is_kubeadms_ca()) {
            ensure!(certificate_of(&after, credential) == Some(*old), "{credential} changed");
        }
        let mut given = i64::MAX;
        for leaf in leaves {
            let new = certificate_of(&after, leaf.credential).filter(|new| *new != leaf.old);
            let new = new.with_context(|| {
                let failure = format!("the date of {} did not move forward", leaf.credential);
                kubeadm::with_remarks(&failure, &remarks)
            })?;
            if new.not_after < leaf.old.not_after {
                tracing::info!("{} is kept, since kubeadm would shorten it", leaf.credential);
                self.put_back(record, leaf.path)?;
            }
            given = given.min(new.not_after);
        }
        Ok(given)
    }

    /// Restores one file, with its key if the backup has that.
    fn put_back(&self, record: &Record, path: &str) -> anyhow::Result<()> {
        let backup = self.journal.backup_dir(&record.id);
        let mut pair = vec![files::key_of(path), path.to_owned()];
        pair.retain(|path| files::in_backup(&backup, path).exists());
        files::restore(&self.root, &pair, &backup)
    }
}

impl Leaf<'_> {
    fn target(&self) -> String {
        self.credential.kubeadm_name().unwrap_or_default().to_owned()
    }
}

/// The leaves that kubeadm renews here and the CAs that sign them, each with its file.
pub fn involved(inspection: &Inspection) -> impl Iterator<Item = (&Finding, &String)> {
    let report = &inspection.report;
    let renews_etcd = renewal::covered(report).any(|(credential, _)| credential.is_for_etcd());
    report.findings.iter().zip(&inspection.paths).filter(move |(finding, _)| {
        let credential = finding.credential;
        (credential.is_kubeadms_ca() || credential.is_renewable())
            && (renews_etcd || !credential.is_for_etcd())
    })
}

fn certificate_of(report: &Report, credential: Credential) -> Option<Certificate> {
    report.finding(credential)?.state.certificate().copied()
}

fn path_of(inspection: &Inspection, credential: Credential) -> Option<&str> {
    let mut found = inspection.report.findings.iter().zip(&inspection.paths);
    let (_, path) = found.find(|(finding, _)| finding.credential == credential)?;
    Some(path)
}
