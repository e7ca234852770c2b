//! The model's types as the fleet API gives them.

use notafter_model::{
    enrolment::Standing,
    fleet::{
        Cluster, Node, Policy,
        names::{ClusterName, NodeName},
        silence::Silence,
    },
    health::{Facts, Health, Problem, assess},
    operations::Operation,
    time::Timestamp,
};
use notafter_proto as pb;
use notafter_transport::{clock, wire};

use crate::store::ClusterView;

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn cluster(view: &ClusterView) -> pb::Cluster {
    let cluster = &view.cluster;
    let objects = cluster.watched_objects();
    let labels = cluster.all_labels();
    let copied = labels.iter().filter(|label| !cluster.labels.iter().any(|own| own == *label));
    let now = clock::now();
    let next_window = cluster.windows.next_span(now).map(|span| span.start);
    pb::Cluster {
        name: cluster.name.to_string(),
        kubeconfig_secret: text(cluster.kubeconfig_secret.as_ref()),
        renewal: wire::encode_mode(cluster.maintenance.mode()),
        csr: cluster.csr_enabled,
        csr_approval: cluster.csr_approval,
        windows: cluster.windows.texts(),
        next_window_at: next_window.filter(|opens| *opens > now).map(Timestamp::seconds),
        window_open: next_window == Some(now),
        discovered: cluster.discovered,
        labels: labels.iter().map(|(name, value)| (name.into(), value.into())).collect(),
        copied_labels: copied.map(|(name, _)| name.into()).collect(),
        node_count: view.nodes,
        owner: text(view.owner.as_ref()),
        csr_snapshot: cluster.csr.snapshot.filter(|_| cluster.csr_enabled).map(|snapshot| {
            pb::CsrSnapshot {
                pending: snapshot.counts.pending,
                failed: snapshot.counts.failed,
                denied: snapshot.counts.denied,
                oldest_pending_at: snapshot.counts.oldest_pending.map(Timestamp::seconds),
                observed_at: snapshot.observed_at.seconds(),
            }
        }),
        tls_secrets: cluster.tls_secrets.iter().map(ToString::to_string).collect(),
        certificates_attempted_at: objects
            .and_then(|state| state.attempted_at)
            .map(Timestamp::seconds),
        certificates_error: text(objects.and_then(|state| state.known.failure.as_ref())),
        certificates: cluster.objects_enabled,
        csr_error: text(cluster.csr.error.as_ref().filter(|_| cluster.csr_enabled)),
    }
}

pub fn node(cluster: &Cluster, shown: &Node, policy: &Policy) -> pb::Node {
    let now = clock::now();
    let verdict = assess(Facts::Node(cluster, shown), policy, now);
    let problems = problems(&verdict.problems, now);
    let mut node = pb::Node { problems, ..node_facts(cluster, shown, verdict.health, policy, now) };
    // A listing leaves the default paths out, to stay small.
    if let Some(observation) = &shown.observation {
        for (credential, finding) in node.credentials.iter_mut().zip(&observation.report.findings) {
            credential.path = observation.report.path(finding.credential).unwrap_or_default();
        }
    }
    node
}

/// The credential that expires first leads, since callers of 0.1.0 were given that one alone.
pub fn listed_node(cluster: &Cluster, listed: &Node, policy: &Policy) -> pb::Node {
    let now = clock::now();
    let health = assess(Facts::Node(cluster, listed), policy, now).health;
    let mut node = node_facts(cluster, listed, health, policy, now);
    let first_expiry = listed.first_expiry();
    if let Some(first) = node.credentials.iter().position(|each| each.not_after == first_expiry) {
        node.credentials[..=first].rotate_right(1);
    }
    node
}

fn node_facts(
    cluster: &Cluster,
    node: &Node,
    health: Health,
    policy: &Policy,
    now: Timestamp,
) -> pb::Node {
    let report = node
        .observation
        .as_ref()
        .map(|observation| wire::encode_report(&observation.report))
        .unwrap_or_default();
    let failure = node.attempt.as_ref().and_then(|attempt| attempt.failure.as_ref());
    pb::Node {
        cluster: cluster.name.to_string(),
        name: node.name.to_string(),
        address: node.address.to_string(),
        role: wire::encode_role(node.role),
        joined: node.joined,
        discovered: node.discovered,
        health: health.to_string(),
        attempted_at: node.attempt.as_ref().map(|attempt| attempt.at.seconds()),
        failure: failure.map(|failure| pb::Failure {
            kind: failure.kind.to_string(),
            detail: failure.detail().to_owned(),
        }),
        next_attempt_at: node.next_attempt(policy, now).map(Timestamp::seconds),
        observed_at: node.observation.as_ref().map(|observation| observation.at.seconds()),
        layout: report.layout,
        notes: report.notes,
        credentials: report.credentials.into_iter().filter(|each| !each.stand_in).collect(),
        agent_identity_not_after: node.identity_expiry().map(Timestamp::seconds),
        enrolled: matches!(node.standing, Standing::Enrolled { .. }),
        revoked_at: match node.standing {
            Standing::Revoked { at } => Some(at.seconds()),
            Standing::HandIssued | Standing::Enrolled { .. } => None,
        },
        problems: Vec::new(),
        dates_only: node.observation.is_some() && !report.cross_checked,
    }
}

pub fn problems(problems: &[Problem], now: Timestamp) -> Vec<pb::Problem> {
    let encode = |problem: &Problem| pb::Problem {
        severity: problem.severity.to_string(),
        kind: problem.kind().to_string(),
        cluster: text(problem.subject.cluster.as_ref()),
        node: text(problem.subject.node.as_ref()),
        credential: text(problem.credential()),
        summary: problem.summary(now),
        next_step: problem.next_step(),
        not_after: problem.deadline(),
        path: problem.path().unwrap_or_default(),
        object_kind: text(problem.object().map(|troubled| troubled.kind)),
        object: text(problem.object().map(|troubled| &troubled.object.name)),
        silence: problem.silence.as_deref().map(silence_terms),
    };
    problems.iter().map(encode).collect()
}

pub fn silence(cluster: &ClusterName, node: Option<&NodeName>, silence: &Silence) -> pb::Silence {
    pb::Silence { cluster: cluster.to_string(), node: text(node), ..silence_terms(silence) }
}

fn silence_terms(silence: &Silence) -> pb::Silence {
    pb::Silence {
        since: silence.since.seconds(),
        until: silence.until.seconds(),
        reason: silence.reason.clone(),
        actor: silence.actor.clone(),
        ..Default::default()
    }
}

pub fn cycle(cycle: &Operation) -> pb::Cycle {
    let steps = cycle.steps().iter();
    pb::Cycle {
        id: cycle.request.id.clone(),
        state: cycle.state().to_string(),
        scheduled: cycle.request.scheduled,
        accepted_at: cycle.accepted_at.seconds(),
        ended_at: cycle.end.as_ref().map(|end| end.at.seconds()),
        reason: text(cycle.end.as_ref().map(|end| end.reason)),
        detail: text(cycle.end.as_ref().map(|end| &end.detail)),
        steps: steps
            .map(|step| pb::CycleStep {
                node: step.node.to_string(),
                action: step.action.to_string(),
                missed: step.is_missed(),
            })
            .collect(),
        steps_done: cycle.steps_done() as u32,
        skipped: cycle.skipped(),
        kind: cycle.request.kind.to_string(),
        advice: cycle.advice(),
    }
}

pub fn maintenance(cluster: &Cluster, policy: &Policy) -> pb::Maintenance {
    let maintenance = &cluster.maintenance;
    pb::Maintenance {
        cluster: cluster.name.to_string(),
        renewal: wire::encode_mode(maintenance.mode()),
        due_at: cluster
            .renewal_due(policy)
            .filter(|_| policy.scheduled_renewal)
            .map(Timestamp::seconds),
        lock_holder: text(maintenance.lock.as_ref().map(|lock| &lock.holder)),
        lock_retained: maintenance.is_lock_retained(),
        cycles: maintenance.operations.iter().map(cycle).collect(),
        rotation: maintenance.rotation.as_ref().map(|rotation| pb::Rotation {
            id: rotation.id.clone(),
            state: rotation.state.to_string(),
            phase: rotation.phase.clone(),
            progress_at: rotation.progress_at.seconds(),
        }),
    }
}
