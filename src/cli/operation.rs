//! Starts an operation or prints its plan, and waits for as long as it makes progress.

use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use notafter_model::{
    operations::{Action, OperationKind, OperationState, STEP_TIME},
    time::MINUTE,
};
use notafter_proto as pb;
use tokio::time::{Instant, sleep};

use super::{
    Found, Result,
    client::{Client, Connection},
    maintenance,
    output::{self, Confirmation, Output},
};

const POLL: Duration = Duration::from_millis(250);
/// How long to go on waiting while no controller answers.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(120);
/// A step, with time for its gate before it and for its agent's last word after it.
const STALL_PATIENCE: Duration = STEP_TIME.saturating_add(MINUTE.saturating_mul(10));

/// The flags of every command that starts an operation.
#[derive(Args)]
pub struct Start {
    /// Ask the nodes and print the steps, but change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    output: Output,
}

impl Start {
    /// False where a script would change the cluster without having said yes.
    pub fn is_deliberate(&self) -> bool {
        self.dry_run || self.confirmation.is_given() || self.confirmation.will_ask()
    }

    pub async fn run(
        self,
        connection: &Connection,
        request: pb::OperateRequest,
        question: &str,
    ) -> Result {
        let cluster = &request.cluster.parse()?;
        let kind: OperationKind = request.kind.parse()?;
        let mut patient_client = connection.open_for_long_work().await?;
        if self.dry_run {
            let request = pb::OperateRequest { dry_run: true, ..request };
            let planned = patient_client.operate(request).await?.into_inner();
            self.output.print(|| maintenance::steps_json(&planned), || describe_plan(&planned))?;
            return Ok(Found::Fine);
        }
        self.confirmation.ask(question)?;
        let accepted = accept(&mut patient_client, kind, request).await?;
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
        self.output.print(|| maintenance::cycle_json(&cycle), || describe_end(&cycle))?;
        let left_a_kubelet =
            kind == OperationKind::KubeletRescue && cycle.steps.iter().any(|step| step.missed);
        Ok(Found::problem_if(
            left_a_kubelet || cycle.state.parse() != Ok(OperationState::Succeeded),
        ))
    }
}

/// A renewal goes by the call that a 0.1.0 replica knows too.
async fn accept(
    client: &mut Client,
    kind: OperationKind,
    request: pb::OperateRequest,
) -> Result<pb::Cycle> {
    let reply = match kind {
        OperationKind::Renewal | OperationKind::Rescue => {
            let pb::OperateRequest { cluster, force, .. } = request;
            let rescue = kind == OperationKind::Rescue;
            client.renew(pb::RenewRequest { cluster, force, rescue }).await
        }
        _ => client.operate(request).await,
    };
    Ok(reply?.into_inner())
}

fn describe_plan(planned: &pb::Cycle) -> String {
    if planned.steps.is_empty() {
        return "There is nothing to do.".into();
    }
    let row = |(number, step): (usize, &pb::CycleStep)| {
        let work = match step.action.parse::<Action>() {
            _ if step.missed => "nothing now, since it can't take part",
            action => action.map_or("", Action::doing),
        };
        [number.to_string(), step.node.clone(), step.action.clone(), work.to_owned()]
    };
    let header = ["STEP", "NODE", "ACTION", "WHAT IT WOULD DO"];
    format!(
        "{}\n\nNothing was changed.",
        output::table(&header, (1..).zip(&planned.steps).map(row))
    )
}

fn describe_end(cycle: &pb::Cycle) -> String {
    let mut text = format!("Cycle {} {}: {}", cycle.id, cycle.state, maintenance::result(cycle));
    if !cycle.advice.is_empty() {
        text += &format!("\n\nStill to do:\n- {}", cycle.advice.join("\n- "));
    }
    text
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
