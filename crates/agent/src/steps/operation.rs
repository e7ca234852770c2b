//! Takes one operation from phase to phase. A phase is stored before it begins, and is safe to
//! begin again.

use std::sync::Arc;

use notafter_model::text;

use super::{
    Renewer,
    journal::{Phase, Record},
};

/// Fails only if it can't leave the node in a known state or record that it has. The operation
/// then counts as running, so the controller keeps the lock.
pub async fn carry_out(renewer: Arc<Renewer>, mut record: Record) -> anyhow::Result<()> {
    if let Phase::Renewing { before, files } = &record.phase {
        record.phase = renewer.recover(&record, before, files)?;
        renewer.journal.save(&record)?;
    }
    loop {
        let next = match record.phase.clone() {
            Phase::BackingUp => renewer.back_up(&record),
            Phase::Renewing { before, files } => {
                renewer.renew_or_restore(&record, &before, &files).await?
            }
            Phase::RestartingDependents { done, current } => {
                renewer.restart_dependent(&record, done, current).await
            }
            Phase::Restarting { component, old } => {
                renewer.restart(&mut record, component, old).await
            }
            Phase::Succeeded | Phase::Failed(_) => return Ok(()),
        };
        record.phase =
            next.unwrap_or_else(|error| Phase::Failed(text::clean(&format!("{error:#}"))));
        renewer.journal.save(&record)?;
        announce(&record.phase);
    }
}

fn announce(phase: &Phase) {
    match phase {
        Phase::Renewing { .. } => tracing::info!("renewing the certificates"),
        Phase::RestartingDependents { current: Some(restart), .. } => {
            tracing::info!("restarting {}", text::clean(&restart.pod));
        }
        Phase::Restarting { component, old: Some(_) } => tracing::info!("restarting {component}"),
        Phase::Failed(error) => tracing::error!(error, "the renewal failed"),
        Phase::Succeeded => tracing::info!("the renewal succeeded"),
        _ => {}
    }
}
