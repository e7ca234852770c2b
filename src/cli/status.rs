use clap::Args;
use notafter_actors::names::ClusterName;
use notafter_proto as pb;
use serde_json::{Value, json};

use super::{
    Found, Result,
    client::{Connection, or_all},
    output::{self, Output, count},
};

/// The table shows this many. JSON has them all.
const SHOWN: usize = 200;

/// Show what needs attention, worst first
#[derive(Args)]
#[command(after_help = "Examples:\n  notafter status\n  notafter status prod -o json")]
pub struct Status {
    cluster: Option<ClusterName>,
    #[command(flatten)]
    output: Output,
}

impl Status {
    pub async fn run(self, connection: &Connection) -> Result {
        let mut client = connection.open().await?;
        let mut pages =
            client.status(pb::StatusRequest { cluster: or_all(self.cluster) }).await?.into_inner();
        let mut status = pb::StatusResponse::default();
        while let Some(page) = pages.message().await? {
            status.problems.extend(page.problems);
            status = pb::StatusResponse { problems: status.problems, ..page };
        }
        self.output.print(|| json(&status), || text(&status))?;
        Ok(Found::problem_if(!status.problems.is_empty()))
    }
}

fn text(status: &pb::StatusResponse) -> String {
    let fleet = format!(
        "{} with {}",
        count(status.cluster_count, "cluster"),
        count(status.node_count, "joined node")
    );
    let total = status.problems.len();
    if total == 0 {
        return match status.cluster_count {
            0 => "Nothing is watched yet. Add a cluster with `notafter cluster add` or `notafter apply`.".into(),
            _ => format!("Nothing needs attention in {fleet}."),
        };
    }
    let rows = status.problems.iter().take(SHOWN).map(|it| {
        let place = output::or_dash(format!("{}/{}", it.cluster, it.node).trim_matches('/'));
        [it.severity.clone(), place, it.summary.clone(), it.next_step.clone()]
    });
    let more = if total > SHOWN {
        format!(" These are the worst {SHOWN}; `-o json` has them all.")
    } else {
        String::new()
    };
    format!(
        "{}\n\n{} in {fleet}.{more}",
        output::table(&["SEVERITY", "WHERE", "PROBLEM", "NEXT STEP"], rows),
        count(total as u64, "problem")
    )
}

fn json(status: &pb::StatusResponse) -> Value {
    let problems = status.problems.iter().map(|it| {
        output::compact(json!({
            "severity": it.severity, "kind": it.kind, "cluster": it.cluster, "node": it.node, "credential": it.credential,
            "summary": it.summary, "nextStep": it.next_step, "notAfter": output::time(it.not_after),
        }))
    });
    json!({"clusters": status.cluster_count, "nodes": status.node_count, "problems": problems.collect::<Value>()})
}
