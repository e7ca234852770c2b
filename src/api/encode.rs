//! The model's types as the fleet API gives them.

use notafter_actors::{
    attention::{self, Problem},
    maintenance::Cycle,
    model::{Cluster, Node, Policy},
    names::ClusterName,
    time::Timestamp,
};
use notafter_proto as pb;

use crate::{store::ClusterView, wire};

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn cluster(view: &ClusterView) -> pb::Cluster {
    let cluster = &view.cluster;
    pb::Cluster {
        name: cluster.name.to_string(),
        kubeconfig_secret: text(cluster.kubeconfig_secret.as_ref()),
        renewal: wire::encode_mode(cluster.maintenance.mode()),
        csr: cluster.csr_enabled,
        discovered: cluster.discovered,
        node_count: view.nodes,
        owner: text(view.owner.as_ref()),
        csr_snapshot: cluster.csr.snapshot.filter(|_| cluster.csr_enabled).map(|it| {
            pb::CsrSnapshot {
                pending: it.counts.pending,
                failed: it.counts.failed,
                denied: it.counts.denied,
                oldest_pending_at: it.counts.oldest_pending.map(Timestamp::seconds),
                observed_at: it.observed_at.seconds(),
            }
        }),
        csr_error: text(cluster.csr.error.as_ref().filter(|_| cluster.csr_enabled)),
    }
}

pub fn node(cluster: &ClusterName, node: &Node, policy: &Policy) -> pb::Node {
    let now = Timestamp::now();
    let report =
        node.observation.as_ref().map(|it| wire::encode_report(&it.report)).unwrap_or_default();
    let failure = node.attempt.as_ref().and_then(|attempt| attempt.failure.as_ref());
    pb::Node {
        cluster: cluster.to_string(),
        name: node.name.to_string(),
        address: node.address.to_string(),
        role: wire::encode_role(node.role),
        joined: node.joined,
        discovered: node.discovered,
        health: attention::health(node, policy, now).to_string(),
        attempted_at: node.attempt.as_ref().map(|attempt| attempt.at.seconds()),
        failure: failure
            .map(|it| pb::Failure { kind: it.kind.to_string(), detail: it.detail().to_owned() }),
        next_attempt_at: node.next_attempt(policy, now).map(Timestamp::seconds),
        observed_at: node.observation.as_ref().map(|observation| observation.at.seconds()),
        layout: report.layout,
        notes: report.notes,
        credentials: report.credentials,
        agent_identity_not_after: node.agent_identity_expiry.map(Timestamp::seconds),
    }
}

/// With only the credential that expires first.
pub fn listed_node(cluster: &ClusterName, listed: &Node, policy: &Policy) -> pb::Node {
    let mut node = node(cluster, listed, policy);
    let first = node
        .credentials
        .drain(..)
        .filter(|it| it.not_after.is_some())
        .min_by_key(|it| it.not_after);
    pb::Node { credentials: first.into_iter().collect(), ..node }
}

pub fn problem(problem: &Problem) -> pb::Problem {
    pb::Problem {
        severity: problem.severity.to_string(),
        kind: problem.kind.to_string(),
        cluster: text(problem.cluster.as_ref()),
        node: text(problem.node.as_ref()),
        credential: text(problem.credential),
        summary: problem.summary.clone(),
        next_step: problem.next_step.clone(),
        not_after: problem.not_after,
    }
}

pub fn cycle(cycle: &Cycle) -> pb::Cycle {
    let steps = cycle.plan.iter().flatten();
    pb::Cycle {
        id: cycle.request.id.clone(),
        state: cycle.state().to_string(),
        scheduled: cycle.request.scheduled,
        accepted_at: cycle.accepted_at.seconds(),
        ended_at: cycle.end.as_ref().map(|end| end.at.seconds()),
        reason: text(cycle.end.as_ref().map(|end| end.reason)),
        detail: text(cycle.end.as_ref().map(|end| &end.detail)),
        steps: steps
            .map(|it| pb::CycleStep { node: it.node.to_string(), action: it.action.to_string() })
            .collect(),
        steps_done: cycle.steps_done as u32,
        skipped: cycle.skipped.clone(),
    }
}

pub fn maintenance(cluster: &Cluster, policy: &Policy) -> pb::Maintenance {
    let maintenance = &cluster.maintenance;
    pb::Maintenance {
        cluster: cluster.name.to_string(),
        renewal: wire::encode_mode(maintenance.mode()),
        due_at: maintenance
            .due(policy)
            .filter(|_| policy.scheduled_renewal)
            .map(Timestamp::seconds),
        lock_holder: text(maintenance.lock.as_ref().map(|lock| &lock.holder)),
        lock_retained: maintenance.is_lock_retained(),
        cycles: maintenance.cycles.iter().map(cycle).collect(),
        rotation: maintenance.rotation.as_ref().map(|it| pb::Rotation {
            id: it.id.clone(),
            state: it.state.to_string(),
            phase: it.phase.clone(),
            progress_at: it.progress_at.seconds(),
        }),
    }
}
