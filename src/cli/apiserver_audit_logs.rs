//! `notafter audit-logs`: reads hosted API servers' audit logs back, with the caller's kubeconfig.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use kube::Client;
use notafter_model::{text, time::Timestamp};
use notafter_transport::{
    runtime::{Threads, block_on},
    telemetry::LogFormat,
};
use serde_json::{Value, json};

use super::{
    Found, Result,
    output::{self, Output},
};
use crate::{
    extras::apiserver_audit_logs::read_back::{self, Listed, MOUNT_PATH, Reader, Restoration},
    kubernetes::management::Management,
};

const HEADER: [&str; 5] = ["SNAPSHOT", "POD", "TAKEN", "CRASH", "STATE"];

/// Read back the audit logs of hosted API servers
#[derive(Subcommand)]
#[command(after_help = "Example:\n  notafter audit-logs list clusters-prod")]
pub enum AuditLogs {
    List(List),
    Restore(Restore),
}

/// List a namespace's snapshots, each with its pod and crash
#[derive(Args)]
#[command(after_help = "Example:\n  notafter audit-logs list clusters-prod")]
pub struct List {
    /// The hosted control plane's namespace
    namespace: String,
    #[command(flatten)]
    cluster: Kubeconfig,
    #[command(flatten)]
    output: Output,
}

/// Print, or create, a claim from a snapshot and a pod that mounts it
#[derive(Args)]
#[command(after_help = "Examples:\n  notafter audit-logs restore SNAPSHOT\n  \
    notafter audit-logs restore SNAPSHOT -n clusters-prod --apply")]
pub struct Restore {
    snapshot: String,
    /// The snapshot's namespace [default: the kubeconfig's, else the only one that has it]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Create the two objects instead of printing them
    #[arg(long)]
    apply: bool,
    /// The reader's image, which needs sleep and tar
    #[arg(long, default_value = "busybox")]
    image: String,
    /// The user and group that it reads as
    #[arg(long, value_name = "UID", default_value_t = 1001)]
    user: u32,
    /// The new claim's StorageClass [default: that of the claim that was snapshotted]
    #[arg(long, value_name = "NAME")]
    storage_class: Option<String>,
    #[command(flatten)]
    cluster: Kubeconfig,
}

#[derive(Args)]
struct Kubeconfig {
    /// The management cluster's [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A context other than the current one
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Kubeconfig {
    async fn connect(&self) -> Result<Client> {
        Ok(Management::as_user(self.kubeconfig.as_deref(), self.context.clone()).await?.client)
    }
}

impl AuditLogs {
    pub fn run(self) -> Result {
        block_on(Threads::One, "notafter-cli", LogFormat::Text, async {
            match self {
                Self::List(list) => list.run().await?,
                Self::Restore(restore) => restore.run().await?,
            }
            Ok(Found::Fine)
        })
    }
}

impl List {
    async fn run(self) -> Result<()> {
        let snapshots = read_back::list(&self.cluster.connect().await?, &self.namespace).await?;
        let table = || {
            if snapshots.is_empty() {
                return format!("There are no snapshots of audit logs in {}.", self.namespace);
            }
            output::table(&HEADER, snapshots.iter().map(row))
        };
        self.output.print(|| snapshots.iter().map(json).collect(), table)
    }
}

fn row(snapshot: &Listed) -> [String; 5] {
    let state = match &snapshot.error {
        Some(error) => format!("{}: {error}", snapshot.state),
        None => snapshot.state.to_owned(),
    };
    let taken = output::relative(snapshot.taken_at.map(Timestamp::seconds));
    [snapshot.name.clone(), output::or_dash(&snapshot.pod), taken, occasion(snapshot), state]
}

/// `restart 3, exit 137, OOMKilled, 2027-01-14T09:47:45Z`.
fn occasion(snapshot: &Listed) -> String {
    let Some(crash) = &snapshot.crash else {
        return if snapshot.is_final { "none, its pod went" } else { "-" }.into();
    };
    let mut parts = vec![format!("restart {}", crash.restarts)];
    parts.extend(crash.exit_code.map(|code| format!("exit {code}")));
    parts.extend(crash.reason.as_deref().map(text::clean));
    parts.extend(time(crash.finished_at));
    parts.join(", ")
}

fn json(snapshot: &Listed) -> Value {
    let crash = snapshot.crash.as_ref().map(|crash| {
        output::compact(json!({
            "restarts": crash.restarts,
            "exitCode": crash.exit_code,
            "reason": crash.reason,
            "finishedAt": time(crash.finished_at),
        }))
    });
    output::compact(json!({
        "name": snapshot.name,
        "pod": snapshot.pod,
        "claim": snapshot.claim,
        "takenAt": time(snapshot.taken_at),
        "state": snapshot.state,
        "error": snapshot.error,
        "final": snapshot.is_final,
        "crash": crash,
    }))
}

fn time(at: Option<Timestamp>) -> Option<String> {
    output::time(at.map(Timestamp::seconds))
}

impl Restore {
    async fn run(self) -> Result<()> {
        let client = self.cluster.connect().await?;
        let reader =
            Reader { image: self.image, user: self.user, storage_class: self.storage_class };
        let plan =
            read_back::plan(&client, self.namespace.as_deref(), &self.snapshot, &reader).await?;
        if self.apply {
            plan.apply(&client).await?;
            let made = format!("The claim and the pod {} exist. To get the logs:", plan.name);
            return output::print(format_args!("{made}\n\n{}", next_steps(&plan)));
        }
        let claim = serde_saphyr::to_string(&plan.claim)?;
        let pod = serde_saphyr::to_string(&plan.pod)?;
        output::print(format_args!("{claim}---\n{}", pod.trim_end()))?;
        let advice = "Apply these, or repeat the command with --apply. Then:";
        output::note(format_args!("{advice}\n\n{}", next_steps(&plan)));
        Ok(())
    }
}

fn next_steps(Restoration { namespace, name, .. }: &Restoration) -> String {
    let steps = [
        format!("wait --for condition=Ready --timeout 10m pod/{name}"),
        format!("cp {name}:{MOUNT_PATH} ./logs"),
        format!("delete pod/{name} persistentvolumeclaim/{name}"),
    ];
    steps.map(|step| format!("  kubectl -n {namespace} {step}")).join("\n")
}
