//! Renewal cycles, the lock, and etcd key rotations.

use clap::Subcommand;
use notafter_model::{fleet::names::ClusterName, operations::RotationState};
use notafter_proto as pb;
use notafter_transport::wire;
use serde_json::{Value, json};

use super::{
    Found, Result,
    client::{Client, Connection, or_all},
    output::{self, Confirmation, Output, moment, relative},
    repairs::RunRotation,
};

pub async fn get(client: &mut Client, cluster: &ClusterName) -> Result<pb::Maintenance> {
    let request = pb::GetMaintenanceRequest { cluster: cluster.to_string() };
    Ok(client.get_maintenance(request).await?.into_inner())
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

/// Rotate etcd's encryption key, or record a rotation that other tooling runs
#[derive(Subcommand)]
#[command(after_help = "Example:\n  notafter rotation run prod --dry-run")]
pub enum Rotation {
    /// Give every API server a new key, rewrite what is encrypted, and remove the old key
    #[command(
        after_help = "Examples:\n  notafter rotation run prod --dry-run\n  notafter rotation run prod"
    )]
    Run(RunRotation),
    /// Report how other tooling's rotation stands. It holds the cluster's lock until it succeeds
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
        let (cluster, state, phase) = match self {
            Self::Run(run) => return run.run(connection).await,
            Self::Report { cluster, state, phase } => (cluster, state, phase),
        };
        let request = pb::ReportRotationRequest {
            cluster: cluster.to_string(),
            state: state.to_string(),
            phase,
        };
        let mut client = connection.open().await?;
        let maintenance = client.report_rotation(request).await?.into_inner();
        let rotation = maintenance.rotation.unwrap_or_default();
        output::print(format_args!("Rotation {} of {cluster}: {}.", rotation.id, rotation.state))?;
        Ok(Found::Fine)
    }
}

pub fn result(cycle: &pb::Cycle) -> String {
    let mut text = match (&*cycle.reason, &*cycle.detail) {
        ("", _) => format!("{} of {} steps done", cycle.steps_done, cycle.steps.len()),
        ("unchanged", _) => "unchanged, since nothing was due".into(),
        (reason, "") => reason.to_owned(),
        (reason, detail) => format!("{detail} ({reason})"),
    };
    if !cycle.skipped.is_empty() {
        text +=
            &format!("; not there, so neither checked nor restarted: {}", cycle.skipped.join(", "));
    }
    text
}

fn describe(maintenance: &pb::Maintenance) -> String {
    let lock = match (maintenance.lock_holder.as_str(), maintenance.lock_retained) {
        ("", _) => "free".into(),
        (holder, false) => format!("held by {holder}"),
        (holder, true) => format!(
            "retained by {holder}; once its work has stopped: \
             notafter maintenance release {} --cycle {holder}",
            maintenance.cluster
        ),
    };
    let rotation = match &maintenance.rotation {
        None => "none recorded".into(),
        Some(rotation) => {
            let phase = output::or_dash(&rotation.phase);
            let since = relative(Some(rotation.progress_at));
            format!("{} {}, phase {phase}, since {since}", rotation.id, rotation.state)
        }
    };
    let facts = [
        ["Renewal:".into(), or_all(wire::decode_mode(maintenance.renewal))],
        ["Next check due:".into(), moment(maintenance.due_at)],
        ["Lock:".into(), lock],
        ["etcd key rotation:".into(), rotation],
    ];
    let header = ["CYCLE", "STATE", "STARTED BY", "ACCEPTED", "KIND", "RESULT"];
    let cycles = output::table(&header, maintenance.cycles.iter().map(cycle_row));
    format!("{}\n\n{cycles}", output::table(&[], facts))
}

fn cycle_row(cycle: &pb::Cycle) -> [String; 6] {
    let trigger = if cycle.scheduled { "schedule" } else { "operator" };
    let accepted = moment(Some(cycle.accepted_at));
    [
        cycle.id.clone(),
        cycle.state.clone(),
        trigger.into(),
        accepted,
        output::or_dash(&cycle.kind).to_string(),
        result(cycle),
    ]
}

pub fn steps_json(cycle: &pb::Cycle) -> Value {
    let step = |step: &pb::CycleStep| {
        let missed = step.missed.then_some(true);
        output::compact(json!({"node": step.node, "action": step.action, "missed": missed}))
    };
    cycle.steps.iter().map(step).collect()
}

pub fn cycle_json(cycle: &pb::Cycle) -> Value {
    output::compact(json!({
        "id": cycle.id,
        "state": cycle.state,
        "scheduled": cycle.scheduled,
        "reason": cycle.reason,
        "detail": cycle.detail,
        "acceptedAt": output::time(Some(cycle.accepted_at)),
        "endedAt": output::time(cycle.ended_at),
        "kind": cycle.kind,
        "steps": steps_json(cycle),
        "stepsDone": cycle.steps_done,
        "skipped": cycle.skipped,
        "advice": (!cycle.advice.is_empty()).then_some(&cycle.advice),
    }))
}

pub fn json(maintenance: &pb::Maintenance) -> Value {
    let rotation = maintenance.rotation.as_ref().map(|rotation| {
        json!({
            "id": rotation.id,
            "state": rotation.state,
            "phase": rotation.phase,
            "progressAt": output::time(Some(rotation.progress_at)),
        })
    });
    let holder = &maintenance.lock_holder;
    let lock = json!({"holder": holder, "retained": maintenance.lock_retained});
    output::compact(json!({
        "cluster": maintenance.cluster,
        "renewal": wire::decode_mode(maintenance.renewal),
        "dueAt": output::time(maintenance.due_at),
        "lock": (!holder.is_empty()).then_some(lock),
        "cycles": maintenance.cycles.iter().map(cycle_json).collect::<Value>(),
        "rotation": rotation,
    }))
}
