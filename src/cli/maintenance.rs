//! Renewal, the lock, and etcd key rotations.

use std::time::Duration;

use anyhow::Context;
use clap::{Args, Subcommand};
use notafter_actors::{maintenance::RotationState, names::ClusterName};
use notafter_proto as pb;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    Found, Result,
    client::{Client, Connection, or_all},
    output::{self, Confirmation, Output, moment, relative},
};
use crate::wire;

const POLL: Duration = Duration::from_millis(250);
/// How long `renew` goes on waiting while no controller answers.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(120);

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
        let mut client = connection.open().await?;
        self.confirmation
            .ask(format_args!("Renewing restarts the control plane of {}. Go on?", self.cluster))?;
        let request = pb::RenewRequest {
            cluster: self.cluster.to_string(),
            force: self.force,
            rescue: self.rescue,
        };
        let mut cycle = client.renew(request).await?.into_inner();
        output::note(format_args!(
            "Cycle {} was accepted. It goes on if you stop waiting.",
            cycle.id
        ));
        let (mut answered_at, mut announced) = (Instant::now(), None);
        while cycle.ended_at.is_none() {
            sleep(POLL).await;
            match get(&mut client, &self.cluster).await {
                Ok(maintenance) => {
                    answered_at = Instant::now();
                    let own = maintenance.cycles.into_iter().find(|it| it.id == cycle.id);
                    cycle =
                        own.context("the cycle is no longer listed; see `notafter audit list`")?;
                }
                Err(error) if answered_at.elapsed() > OUTAGE_PATIENCE => return Err(error),
                Err(_) => client = connection.open().await.unwrap_or(client),
            }
            if let Some(step) = cycle
                .steps
                .get(cycle.steps_done as usize)
                .filter(|_| announced.replace(cycle.steps_done) != Some(cycle.steps_done))
            {
                output::note(format_args!(
                    "Step {} of {}: {} on {}",
                    cycle.steps_done + 1,
                    cycle.steps.len(),
                    step.action,
                    step.node
                ));
            }
        }
        self.output.print(
            || cycle_json(&cycle),
            || format!("Cycle {} {}: {}", cycle.id, cycle.state, result(&cycle)),
        )?;
        Ok(Found::problem_if(cycle.state != "succeeded"))
    }
}

async fn get(client: &mut Client, cluster: &ClusterName) -> Result<pb::Maintenance> {
    Ok(client
        .get_maintenance(pb::GetMaintenanceRequest { cluster: cluster.to_string() })
        .await?
        .into_inner())
}

/// Show a cluster's renewal cycles and lock, or release the lock
#[derive(Subcommand)]
#[command(after_help = "Example:\n  notafter maintenance show prod")]
pub enum Maintenance {
    /// Show the schedule, the lock, the last cycles and the last etcd key rotation
    #[command(after_help = "Example:\n  notafter maintenance show prod")]
    Show {
        cluster: ClusterName,
        #[command(flatten)]
        output: Output,
    },
    /// Release a lock that a failed cycle or a rotation still holds, once its work has stopped
    #[command(after_help = "Example:\n  notafter maintenance release prod --cycle 3f9a1c07b2e4")]
    Release {
        cluster: ClusterName,
        /// The id of the cycle or rotation that holds it
        #[arg(long, value_name = "ID")]
        cycle: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl Maintenance {
    pub async fn run(self, connection: &Connection) -> Result {
        let mut client = connection.open().await?;
        match self {
            Self::Show { cluster, output } => {
                let maintenance = get(&mut client, &cluster).await?;
                output.print(|| json(&maintenance), || describe(&maintenance))?;
            }
            Self::Release { cluster, cycle, confirmation } => {
                confirmation.ask(format_args!(
                    "Have you seen, on the nodes, that the work of {cycle} has stopped?"
                ))?;
                client
                    .release_lock(pb::ReleaseLockRequest {
                        cluster: cluster.to_string(),
                        holder: cycle,
                    })
                    .await?;
                output::print(format_args!("Released the lock of {cluster}."))?;
            }
        }
        Ok(Found::Fine)
    }
}

/// Record an etcd encryption key rotation that other tooling runs
#[derive(Subcommand)]
#[command(
    after_help = "Example:\n  notafter rotation report prod --state running --phase re-encrypt"
)]
pub enum Rotation {
    /// Report how it stands. It holds the cluster's lock until it succeeds
    #[command(
        after_help = "Example:\n  notafter rotation report prod --state running --phase re-encrypt"
    )]
    Report {
        cluster: ClusterName,
        /// running, succeeded or failed
        #[arg(long)]
        state: RotationState,
        /// Only a new phase counts as progress
        #[arg(long, value_name = "NAME")]
        phase: Option<String>,
    },
}

impl Rotation {
    pub async fn run(self, connection: &Connection) -> Result {
        let Self::Report { cluster, state, phase } = self;
        let request = pb::ReportRotationRequest {
            cluster: cluster.to_string(),
            state: state.to_string(),
            phase,
        };
        let rotation = connection
            .open()
            .await?
            .report_rotation(request)
            .await?
            .into_inner()
            .rotation
            .unwrap_or_default();
        output::print(format_args!("Rotation {} of {cluster}: {}.", rotation.id, rotation.state))
            .map(|()| Found::Fine)
    }
}

fn result(cycle: &pb::Cycle) -> String {
    let mut text = match (&*cycle.reason, &*cycle.detail) {
        ("", _) => format!("{} of {} steps done", cycle.steps_done, cycle.steps.len()),
        ("unchanged", _) => "unchanged, since nothing was due".into(),
        (reason, "") => reason.to_owned(),
        (reason, detail) => format!("{detail} ({reason})"),
    };
    if !cycle.skipped.is_empty() {
        text += &format!(
            "; with no manifest, so neither checked nor restarted: {}",
            cycle.skipped.join(", ")
        );
    }
    text
}

fn describe(it: &pb::Maintenance) -> String {
    let lock = match (&*it.lock_holder, it.lock_retained) {
        ("", _) => "free".into(),
        (holder, false) => format!("held by {holder}"),
        (holder, true) => format!(
            "retained by {holder}; once its work has stopped: notafter maintenance release {} --cycle {holder}",
            it.cluster
        ),
    };
    let rotation = it.rotation.as_ref().map(|it| {
        format!(
            "{} {}, phase {}, since {}",
            it.id,
            it.state,
            output::or_dash(&it.phase),
            relative(Some(it.progress_at))
        )
    });
    let facts = [
        ("Renewal:", or_all(wire::decode_mode(it.renewal))),
        ("Next check due:", moment(it.due_at)),
        ("Lock:", lock),
        ("etcd key rotation:", rotation.unwrap_or("none recorded".into())),
    ];
    let cycles = it.cycles.iter().map(|cycle| {
        let trigger = if cycle.scheduled { "schedule" } else { "operator" };
        [
            cycle.id.clone(),
            cycle.state.clone(),
            trigger.into(),
            moment(Some(cycle.accepted_at)),
            result(cycle),
        ]
    });
    let cycles = output::table(&["CYCLE", "STATE", "STARTED BY", "ACCEPTED", "RESULT"], cycles);
    format!("{}\n\n{cycles}", output::table(&[], facts.map(|(name, value)| [name.into(), value])))
}

fn cycle_json(it: &pb::Cycle) -> Value {
    output::compact(json!({
        "id": it.id, "state": it.state, "scheduled": it.scheduled, "reason": it.reason, "detail": it.detail,
        "acceptedAt": output::time(Some(it.accepted_at)), "endedAt": output::time(it.ended_at),
        "steps": it.steps.iter().map(|step| json!({"node": step.node, "action": step.action})).collect::<Value>(),
        "stepsDone": it.steps_done, "skipped": it.skipped,
    }))
}

fn json(it: &pb::Maintenance) -> Value {
    let rotation = it.rotation.as_ref().map(|it| json!({"id": it.id, "state": it.state, "phase": it.phase, "progressAt": output::time(Some(it.progress_at))}));
    output::compact(json!({
        "cluster": it.cluster, "renewal": wire::decode_mode(it.renewal), "dueAt": output::time(it.due_at),
        "lock": (!it.lock_holder.is_empty()).then(|| json!({"holder": it.lock_holder, "retained": it.lock_retained})),
        "cycles": it.cycles.iter().map(cycle_json).collect::<Value>(), "rotation": rotation,
    }))
}
