//! Takes one step from phase to phase. A phase is stored before it begins, and is safe to begin
//! again.

use std::sync::Arc;

use anyhow::{anyhow, bail};
use notafter_model::{operations::Action, text};

use super::{
    Runner,
    journal::{Phase, Record},
};

/// Fails only if it can't leave the node in a known state or record that it has. The step then
/// counts as running, so the controller keeps the lock.
pub async fn carry_out(runner: Arc<Runner>, mut record: Record) -> anyhow::Result<()> {
    if let Phase::Renewing { before, files } = &record.phase {
        record.phase = runner.recover(&record, before, files)?;
        runner.journal.save(&record)?;
    }
    loop {
        let next = match record.phase.clone() {
            Phase::Succeeded | Phase::Failed(_) => return Ok(()),
            // Its owner has restarted the agent without the flag.
            _ if !runner.allows(record.consent) => Err(anyhow!(record.consent.refusal())),
            Phase::BackingUp => runner.back_up(&record),
            Phase::Renewing { before, files } => {
                runner.renew_or_restore(&record, &before, &files).await?
            }
            Phase::Repairing => repair(&runner, &mut record).await,
            Phase::RestartingDependents { done, current } => {
                runner.restart_dependent(&record, done, current).await
            }
            Phase::Restarting { component, old } => {
                runner.restart(&mut record, component, old).await
            }
            Phase::RestartingKubelet => runner.restart_kubelet(&record).await.map(|skipped| {
                record.skipped = skipped;
                Phase::Succeeded
            }),
        };
        record.phase =
            next.unwrap_or_else(|error| Phase::Failed(text::clean(&format!("{error:#}"))));
        runner.journal.save(&record)?;
        announce(&record);
    }
}

async fn repair(runner: &Runner, record: &mut Record) -> anyhow::Result<Phase> {
    use Action::*;
    record.ensure_unexpired()?;
    match record.action {
        SignCas => runner.sign_cas(record)?,
        InstallCas => runner.install_cas(record)?,
        PublishCa | RestartAddons => record.skipped = runner.publish(record).await?,
        RescueKubelet | ReviveKubelet => {
            runner.install_kubelet_certificate(record)?;
            return Ok(Phase::RestartingKubelet);
        }
        RewriteResources | CheckStoredKeys => runner.rotate(record).await?,
        MakeKey | AddKey | PromoteKey | RemoveOldKeys => {
            runner.rotate(record).await?;
            return Ok(Phase::restart_dependents());
        }
        action => bail!("its record is damaged, since {action} has no such phase"),
    }
    Ok(Phase::Succeeded)
}

fn announce(record: &Record) {
    let action = record.action.as_str();
    match &record.phase {
        Phase::Renewing { .. } => tracing::info!("renewing the certificates"),
        Phase::RestartingDependents { current: Some(restart), .. } => {
            tracing::info!("restarting {}", text::clean(&restart.pod));
        }
        Phase::Restarting { component, old: Some(_) } => tracing::info!("restarting {component}"),
        Phase::RestartingKubelet => tracing::info!("restarting the kubelet"),
        Phase::Failed(error) => tracing::error!(action, error, "the step failed"),
        Phase::Succeeded => tracing::info!(action, "the step succeeded"),
        _ => {}
    }
}
