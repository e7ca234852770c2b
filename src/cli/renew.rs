//! Starts a renewal cycle, and waits for as long as it makes progress.

use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use notafter_model::{
    fleet::names::ClusterName,
    operations::{OperationState, STEP_TIME},
    time::MINUTE,
};
use notafter_proto as pb;
use tokio::time::{Instant, sleep};

use super::{
    Found, Result,
    client::Connection,
    maintenance,
    output::{self, Confirmation, Output},
};

const POLL: Duration = Duration::from_millis(250);
/// How long to go on waiting while no controller answers.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(120);
/// A step, with time for its gate before it and for its agent's last word after it.
const STALL_PATIENCE: Duration = STEP_TIME.saturating_add(MINUTE.saturating_mul(10));

/// Renew a cluster's control-plane certificates, one node at a time, and wait for the cycle
#[derive(Args)]
#[command(after_help = "Examples:\n  notafter renew prod\n  notafter renew prod --force")]
pub struct Renew {
    cluster: ClusterName,
    /// Renew every control-plane node, due or not
    #[arg(long)]
    force: bool,
    /// For a control plane that has already expired: renew every node, and pass no health gate
    #[arg(long)]
    rescue: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    output: Output,
}

impl Renew {
    pub async fn run(self, connection: &Connection) -> Result {
        let cluster = &self.cluster;
        let mut patient_client = connection.open_for_long_work().await?;
        self.confirmation
            .ask(format_args!("Renewing restarts the control plane of {cluster}. Go on?"))?;
        let request = pb::RenewRequest {
            cluster: cluster.to_string(),
            force: self.force,
            rescue: self.rescue,
        };
        let accepted = patient_client.renew(request).await?.into_inner();
        let id = accepted.id.clone();
        output::note(format_args!("Cycle {id} was accepted. It goes on if you stop waiting."));

        // A client that failed is dropped, so the next look connects again.
        let mut kept_client = None;
        let look = async || {
            let mut client = match kept_client.take() {
                Some(client) => client,
                None => connection.open().await?,
            };
            let maintenance = maintenance::get(&mut client, cluster).await?;
            kept_client = Some(client);
            Ok(maintenance)
        };
        let cycle = wait_for_end(accepted, look).await?;
        self.output.print(
            || maintenance::cycle_json(&cycle),
            || format!("Cycle {id} {}: {}", cycle.state, maintenance::result(&cycle)),
        )?;
        Ok(Found::problem_if(cycle.state.parse() != Ok(OperationState::Succeeded)))
    }
}

async fn wait_for_end(
    mut cycle: pb::Cycle,
    mut look: impl AsyncFnMut() -> Result<pb::Maintenance>,
) -> Result<pb::Cycle> {
    let mut answered_at = Instant::now();
    let mut progressed_at = Instant::now();
    let mut announced = None;
    while cycle.ended_at.is_none() {
        ensure!(
            progressed_at.elapsed() < STALL_PATIENCE,
            "cycle {} has made no progress for {} minutes, and has not ended; \
             see `notafter maintenance show` and the controller's log",
            cycle.id,
            STALL_PATIENCE.as_secs() / 60
        );
        sleep(POLL).await;
        let maintenance = match look().await {
            Ok(maintenance) => maintenance,
            Err(error) if answered_at.elapsed() > OUTAGE_PATIENCE => return Err(error),
            Err(_) => continue,
        };
        answered_at = Instant::now();
        let own = maintenance.cycles.into_iter().find(|listed| listed.id == cycle.id);
        cycle = own.context("the cycle is no longer listed; see `notafter audit list`")?;
        if let Some(step) = cycle.steps.get(cycle.steps_done as usize)
            && announced != Some(cycle.steps_done)
        {
            announced = Some(cycle.steps_done);
            progressed_at = Instant::now();
            let number = cycle.steps_done + 1;
            let total = cycle.steps.len();
            output::note(format_args!(
                "Step {number} of {total}: {} on {}",
                step.action, step.node
            ));
        }
    }
    Ok(cycle)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Waits for a cycle of three steps, each of which takes `step_time`.
    async fn wait_with_steps_of(step_time: Duration) -> Result<pb::Cycle> {
        let began = Instant::now();
        let look = async || {
            sleep(MINUTE).await;
            let steps_done = began.elapsed().div_duration_f64(step_time) as u32;
            let cycle = pb::Cycle {
                steps: vec![Default::default(); 3],
                steps_done,
                ended_at: (steps_done == 3).then_some(0),
                ..Default::default()
            };
            Ok(pb::Maintenance { cycles: vec![cycle], ..Default::default() })
        };
        wait_for_end(pb::Cycle::default(), look).await
    }

    #[tokio::test(start_paused = true)]
    async fn slow_steps_are_waited_for_and_a_stalled_cycle_is_not() {
        assert_eq!(wait_with_steps_of(STEP_TIME).await.unwrap().steps_done, 3);
        let error = wait_with_steps_of(STEP_TIME * 2).await.unwrap_err();
        assert!(error.to_string().contains("no progress for 30 minutes"), "{error}");
    }
}
