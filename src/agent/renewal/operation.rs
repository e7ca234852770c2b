//! Takes one operation from phase to phase. A phase is stored before it begins, and is safe to
//! begin again.

use std::{fs, path::Path, process::Stdio, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use notafter_actors::{
    catalog::Role,
    inspection::Report,
    renewal::{self, Action, Component},
    text,
    time::Timestamp,
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Renewer,
    annotate::annotate,
    files,
    journal::{Phase, Record},
    probe,
};
use crate::{
    node::{self, manifest::Manifest, processes},
    wire,
};

const KUBEADM_TIMEOUT: Duration = Duration::from_secs(180);
/// What kubeadm itself allows a control-plane component to come up.
const RESTART_TIMEOUT: Duration = Duration::from_secs(240);
const POLL: Duration = Duration::from_millis(250);

/// Fails only if it can't leave the node in a known state or record that it has. The operation
/// then counts as running, so the controller keeps the lock.
pub async fn carry_out(renewer: Arc<Renewer>, mut record: Record) -> anyhow::Result<()> {
    while !record.has_ended() {
        let next = match record.phase.clone() {
            Phase::Renewing { before, files } => {
                renewer.renew_or_restore(&record, &before, &files).await?
            }
            Phase::Restarting { component, old } => {
                renewer.restart(&mut record, component, old).await
            }
            _ => renewer.back_up(&record),
        };
        record.phase =
            next.unwrap_or_else(|error| Phase::Failed(text::clean(&format!("{error:#}"))));
        renewer.journal.save(&record)?;
        match &record.phase {
            Phase::Renewing { .. } => tracing::info!("renewing the certificates"),
            Phase::Restarting { component, old: Some(_) } => {
                tracing::info!("restarting {component}")
            }
            Phase::Failed(error) => tracing::error!(error, "the renewal failed"),
            Phase::Succeeded => tracing::info!("the renewal succeeded"),
            _ => {}
        }
    }
    Ok(())
}

fn ensure_unexpired(record: &Record) -> anyhow::Result<()> {
    ensure!(Timestamp::now() < record.expires_at, "the operation expired");
    Ok(())
}

impl Renewer {
    fn back_up(&self, record: &Record) -> anyhow::Result<Phase> {
        ensure_unexpired(record)?;
        self.survey()?;
        let node::Inspection { report: before, paths, .. } =
            node::inspect(&self.root, Some(Role::ControlPlane), None);
        let ours = before.findings.iter().zip(paths).filter(|(it, path)| {
            (it.credential.is_ca() || it.credential.is_renewable())
                && path.starts_with("/etc/kubernetes/")
        });
        let with_keys = ours.flat_map(|(_, path)| [files::key_of(&path), path]);
        let files: Vec<_> = with_keys.filter(|path| self.root.exists(path)).collect();
        files::back_up(&self.root, &files, &self.journal.backup_dir(&record.id))?;
        self.journal.prune_backups()?;
        Ok(Phase::Renewing { before, files })
    }

    /// The outer error is for a backup that could not be put back.
    async fn renew_or_restore(
        &self,
        record: &Record,
        before: &Report,
        paths: &[String],
    ) -> anyhow::Result<anyhow::Result<Phase>> {
        let restore = || files::restore(&self.root, paths, &self.journal.backup_dir(&record.id));
        // An earlier try may have been cut short in the middle of a file. If it was not, the files
        // may be newer than the backup: someone may have renewed them by hand while we were down.
        let started = self.journal.backup_dir(&record.id).join("kubeadm-started");
        let inspect = || node::inspect(&self.root, Some(Role::ControlPlane), None).report;
        if started.exists() {
            let now = inspect();
            let is_readable = |(credential, _)| now.certificates().any(|it| it.0 == credential);
            if !renewal::covered(before).all(is_readable) || !files::keys_fit(&self.root, paths) {
                restore()?;
            } else if renewal::covered(&now).ne(renewal::covered(before)) {
                self.journal.set_owed(Component::ALL)?;
            }
        }
        if let Err(expired) = ensure_unexpired(record) {
            return Ok(Err(expired));
        }
        let renewed = async {
            files::replace(&started, &started.with_extension("new"), b"", None)?;
            self.run_kubeadm(before).await?;
            verify(before, &inspect())?;
            files::sync(&self.root, paths)?;
            self.journal.set_owed(Component::ALL)
        };
        Ok(match renewed.await {
            Ok(()) if record.action == Action::RenewOnly => Ok(Phase::Succeeded),
            Ok(()) => Ok(Phase::restart(Component::Etcd)),
            Err(error) => {
                restore()?;
                Err(anyhow!("the backup was restored: {error:#}"))
            }
        })
    }

    async fn run_kubeadm(&self, before: &Report) -> anyhow::Result<()> {
        let covered: Vec<_> = renewal::covered(before).map(|(credential, _)| credential).collect();
        // `all` would reach for the certificates of an etcd that is not kubeadm's.
        let targets = match covered.iter().any(|it| it.is_for_etcd()) {
            true => vec!["all".to_owned()],
            false => covered.iter().map(|it| kubeadm_name(*it)).collect(),
        };
        for target in targets {
            let mut command = tokio::process::Command::new(&self.kubeadm);
            command.args(["certs", "renew", &target]);
            if self.root.path() != Path::new("/") {
                command.arg("--rootfs").arg(self.root.path());
            }
            // With the lock as its input, a kubeadm that outlives us holds off our successor.
            command
                .stdin(self.journal.lock.try_clone()?)
                .stdout(Stdio::null())
                .stderr(Stdio::piped());
            let child = command
                .kill_on_drop(true)
                .spawn()
                .with_context(|| format!("cannot run {}", self.kubeadm.display()))?;
            let output = timeout(KUBEADM_TIMEOUT, child.wait_with_output())
                .await
                .context("kubeadm did not finish")??;
            if !output.status.success() {
                let stderr = String::from_utf8_lossy(&output.stderr);
                let mut lines = stderr.lines();
                let line = lines.clone().find(|line| line.starts_with("error")).or(lines.next());
                bail!("kubeadm failed ({}): {}", output.status, line.unwrap_or_default());
            }
        }
        Ok(())
    }

    async fn restart(
        &self,
        record: &mut Record,
        component: Component,
        old: Option<Vec<processes::Identity>>,
    ) -> anyhow::Result<Phase> {
        let is_etcd = component == Component::Etcd;
        let following = Component::ALL
            .iter()
            .find(|it| **it > component)
            .filter(|_| record.action != Action::RestartEtcd);
        match (Manifest::read(&self.root, component).map_err(anyhow::Error::msg)?, old) {
            // A rescue reports it with the rest.
            (None, _) if record.action == Action::RestartEtcd => {}
            (None, _) => record.skipped.push(component),
            (Some(manifest), _) if is_etcd && record.action == Action::RestartRest => {
                wait(record, "etcd is not healthy", async || probe::component(&manifest).await)
                    .await?;
            }
            (Some(manifest), None) => {
                ensure_unexpired(record)?;
                // The controller's gate may be minutes old by now.
                if is_etcd && record.action == Action::RenewAndRestart {
                    let can_spare = async || {
                        wire::decode_members(probe::etcd_members(&self.root, &manifest).await?)
                            .can_spare_one()
                    };
                    wait(record, "etcd was not restarted", can_spare).await?;
                }
                return Ok(Phase::Restarting {
                    component,
                    old: Some(self.processes(component, &manifest)),
                });
            }
            (Some(manifest), Some(old)) => {
                ensure_unexpired(record)?;
                self.rewrite(component, &manifest, &record.id)?;
                let replaced = async || {
                    let now = self.processes(component, &manifest);
                    let one_gone = old.is_empty() || old.iter().any(|it| !now.contains(it));
                    let replaced = one_gone && now.iter().any(|it| !old.contains(it));
                    replaced.then_some(()).ok_or_else(|| "is the kubelet running?".to_owned())
                };
                wait(record, &format!("{component} was not restarted"), replaced).await?;
                if record.action == Action::RestartEtcd {
                    return Ok(Phase::Succeeded);
                }
                wait(record, &format!("{component} is not healthy"), async || {
                    probe::component(&manifest).await
                })
                .await?;
            }
        }
        let mut owed = self.journal.owed()?;
        owed.retain(|it| *it != component);
        self.journal.set_owed(&owed)?;
        Ok(following.map_or(Phase::Succeeded, |next| Phase::restart(*next)))
    }

    fn processes(&self, component: Component, manifest: &Manifest) -> Vec<processes::Identity> {
        let own = manifest.flag(processes::telling_flag(component));
        let all = processes::list(&self.root).unwrap_or_default();
        all.iter()
            .filter(|process| process.is(component, own))
            .map(|process| process.identity)
            .collect()
    }

    fn rewrite(
        &self,
        component: Component,
        manifest: &Manifest,
        operation: &str,
    ) -> anyhow::Result<()> {
        let path = self.root.locate(&Manifest::path(component))?;
        // Beside the folder and not in it, where the kubelet could take it for a second pod.
        let scratch = path
            .parent()
            .and_then(Path::parent)
            .context("no folder above the manifests")?
            .join(".notafter-manifest");
        let annotated = annotate(&manifest.text, operation)?;
        if annotated == manifest.text {
            return Ok(());
        }
        files::replace(&path, &scratch, annotated.as_bytes(), Some(&fs::metadata(&path)?))
    }
}

fn kubeadm_name(credential: notafter_actors::catalog::Credential) -> String {
    use notafter_actors::catalog::Credential::*;
    let is_kubeconfig = matches!(credential, Admin | SuperAdmin | ControllerManager | Scheduler);
    format!("{credential}{}", if is_kubeconfig { ".conf" } else { "" })
}

fn verify(before: &Report, after: &Report) -> anyhow::Result<()> {
    let now = |credential| after.finding(credential).and_then(|it| it.state.certificate());
    for (credential, old) in before.certificates().filter(|(it, _)| it.is_ca()) {
        ensure!(now(credential) == Some(old), "{credential} changed");
    }
    for (credential, old) in renewal::covered(before) {
        ensure!(
            now(credential).is_some_and(|new| new.not_after > old),
            "the date of {credential} did not move forward"
        );
    }
    Ok(())
}

async fn wait<F>(record: &Record, failure: &str, check: impl Fn() -> F) -> anyhow::Result<()>
where
    F: Future<Output = Result<(), String>>,
{
    let deadline = Instant::now() + RESTART_TIMEOUT.min(record.expires_at.since(Timestamp::now()));
    loop {
        match check().await {
            Ok(()) => return Ok(()),
            Err(why) if Instant::now() >= deadline => bail!("{failure}: {why}"),
            Err(_) => sleep(POLL).await,
        }
    }
}
