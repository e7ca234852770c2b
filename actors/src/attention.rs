//! What needs an operator, and what to do next: the judgement behind `status` and the fleet page.
//!
//! It follows the alerts without their holds. What can't be seen is always a problem.

use std::time::Duration;

use crate::{
    catalog::{Credential, Layout},
    closed_set,
    inspection::{FailureKind, Finding},
    maintenance::{CycleState, RotationState},
    model::{Cluster, LeftOut, Node, Policy},
    names::{ClusterName, NodeName},
    time::{DAY, HOUR, Timestamp, relative, roughly},
};

pub const IDENTITY_WARNING: Duration = DAY.saturating_mul(14);
const CSR_PENDING_LIMIT: Duration = Duration::from_secs(900);
const CSR_OBSERVATION_LIMIT: Duration = Duration::from_secs(300);
const STUCK_AFTER: Duration = HOUR.saturating_mul(2);

closed_set! {
    pub enum Severity {
        Critical = "critical",
        Warning = "warning",
    }
}

closed_set! {
    /// Within one severity, the worst first.
    pub enum Kind {
        Expiring = "expiring",
        RenewalFailed = "renewal_failed",
        RotationFailed = "rotation_failed",
        LockRetained = "lock_retained",
        MissingOrInvalid = "missing_or_invalid",
        NotInspected = "not_inspected",
        RestartPending = "restart_pending",
        IdentityExpiring = "identity_expiring",
        RenewalStuck = "renewal_stuck",
        RotationStuck = "rotation_stuck",
        RenewalOverdue = "renewal_overdue",
        CsrFailed = "csr_failed",
        CsrStale = "csr_stale",
        CsrUnobserved = "csr_unobserved",
        DiscoveryFailed = "discovery_failed",
        NodesLeftOut = "nodes_left_out",
        NoNodes = "no_nodes",
    }
}

closed_set! {
    pub enum Health {
        Critical = "critical",
        Unknown = "unknown",
        Expiring = "expiring",
        Incomplete = "incomplete",
        Ok = "ok",
        NotJoined = "not-joined",
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub severity: Severity,
    pub kind: Kind,
    /// `None` for a problem of the controller itself.
    pub cluster: Option<ClusterName>,
    pub node: Option<NodeName>,
    pub credential: Option<Credential>,
    pub not_after: Option<i64>,
    pub summary: String,
    pub next_step: String,
}

impl Problem {
    fn new(kind: Kind, summary: impl Into<String>, next_step: impl Into<String>) -> Self {
        let failed = matches!(kind, Kind::RenewalFailed | Kind::RotationFailed);
        Self {
            severity: if failed { Severity::Critical } else { Severity::Warning },
            kind,
            cluster: None,
            node: None,
            credential: None,
            not_after: None,
            summary: summary.into(),
            next_step: next_step.into(),
        }
    }
}

pub fn sort_worst_first(problems: &mut [Problem]) {
    problems.sort_by(|a, b| {
        let key = |it: &Problem| (it.severity, it.kind, it.not_after);
        key(a).cmp(&key(b)).then_with(|| (&a.cluster, &a.node).cmp(&(&b.cluster, &b.node)))
    });
}

/// `expires in 3d` or `expired 2h ago`.
pub fn expiry_phrase(not_after: i64, now: Timestamp) -> String {
    let at = Timestamp::from_seconds(not_after);
    format!("{} {}", if at > now { "expires" } else { "expired" }, relative(at, now))
}

/// How urgent a certificate's date is, if at all.
pub fn urgency(
    credential: Credential,
    not_after: i64,
    warning_days: u32,
    now: Timestamp,
) -> Option<Severity> {
    let within = |days: u32| not_after < (now + DAY * days).seconds();
    if credential.critical_days().is_some_and(within) {
        Some(Severity::Critical)
    } else {
        within(credential.warning_days(warning_days)).then_some(Severity::Warning)
    }
}

pub fn health(node: &Node, policy: &Policy, now: Timestamp) -> Health {
    let report = node.observation.iter().map(|observation| &observation.report);
    let dates = report.clone().flat_map(|report| report.certificates());
    let worst =
        dates.filter_map(|(it, at)| urgency(it, at.not_after, policy.warning_days, now)).min();
    let flawed = report.flat_map(|it| &it.findings).any(|it| it.is_lacking() || it.restart_pending);
    match worst {
        _ if !node.joined => Health::NotJoined,
        Some(Severity::Critical) => Health::Critical,
        _ if !node.is_inspection_available(policy, now) => Health::Unknown,
        Some(Severity::Warning) => Health::Expiring,
        None if flawed => Health::Incomplete,
        None => Health::Ok,
    }
}

pub fn of_identity(what: &str, expiry: Timestamp, now: Timestamp) -> Option<Problem> {
    (expiry < now + IDENTITY_WARNING).then(|| Problem {
        not_after: Some(expiry.seconds()),
        ..Problem::new(
            Kind::IdentityExpiring,
            format!("{what} {}", expiry_phrase(expiry.seconds(), now)),
            "replace it with `notafter pki issue`; runbook: NVKEIdentityExpiring",
        )
    })
}

pub fn of_node(
    cluster: &ClusterName,
    node: &Node,
    policy: &Policy,
    now: Timestamp,
) -> Vec<Problem> {
    if !node.joined {
        return Vec::new();
    }
    let seen = node.is_inspection_available(policy, now);
    let layout = node.observation.as_ref().and_then(|it| it.report.layout);
    let findings = node.observation.iter().flat_map(|it| &it.report.findings);
    let mut problems: Vec<_> = findings
        .flat_map(|finding| of_finding(cluster, layout, finding, seen, policy, now))
        .collect();
    if !seen {
        problems.push(not_inspected(cluster, node, policy, now));
    }
    problems.extend(
        node.agent_identity_expiry.and_then(|at| of_identity("the agent's identity", at, now)),
    );
    for problem in &mut problems {
        (problem.cluster, problem.node) = (Some(cluster.clone()), Some(node.name.clone()));
    }
    problems
}

fn of_finding(
    cluster: &ClusterName,
    layout: Option<Layout>,
    finding: &Finding,
    seen: bool,
    policy: &Policy,
    now: Timestamp,
) -> Vec<Problem> {
    let credential = finding.credential;
    let mut problems = Vec::new();
    if let Some(&crate::inspection::Certificate { not_after, .. }) = finding.state.certificate()
        && let Some(severity) = urgency(credential, not_after, policy.warning_days, now)
    {
        let caveat = if seen { "" } else { ", when last seen" };
        let summary = format!("{credential} {}{caveat}", expiry_phrase(not_after, now));
        let remedy = remedy(cluster, layout, credential, not_after <= now.seconds());
        let problem = Problem::new(Kind::Expiring, summary, remedy);
        problems.push(Problem { severity, not_after: Some(not_after), ..problem });
    }
    if let Some(reason) = finding.state.reason().filter(|_| finding.required) {
        problems.push(Problem::new(
            Kind::MissingOrInvalid,
            format!("{credential} is {}: {}", finding.state.as_str(), reason.explanation()),
            "run `sudo notafter check` on the node",
        ));
    }
    if finding.restart_pending {
        problems.push(Problem::new(
            Kind::RestartPending,
            format!("{credential} was renewed, but its process still runs on the old certificate"),
            format!("restart kube-{credential}; runbook: NVKECertificateRestartPending"),
        ));
    }
    problems.into_iter().map(|it| Problem { credential: Some(credential), ..it }).collect()
}

fn remedy(
    cluster: &ClusterName,
    layout: Option<Layout>,
    credential: Credential,
    expired: bool,
) -> String {
    if let Some(layout @ (Layout::K3s | Layout::Rke2)) = layout
        && !credential.is_ca()
    {
        return format!("restart {layout} on the node, which renews it");
    }
    match credential {
        _ if credential.is_self_rotating() => {
            "check the kubelet's log and CSRs; runbook: NVKEKubeletCertificateExpiring".into()
        }
        Credential::KubeletSelfSigned => "runbook: The kubelet's self-signed certificate".into(),
        Credential::KubeletKubeconfig => "runbook: A certificate embedded in kubelet.conf".into(),
        _ if credential.is_ca() => "plan a CA rotation; runbook: A CA is expiring".into(),
        _ if !credential.is_renewable() => "runbook: NVKECertificateExpiring".into(),
        _ if expired => format!("notafter renew {cluster} --rescue"),
        _ => format!("notafter renew {cluster} --force"),
    }
}

fn not_inspected(cluster: &ClusterName, node: &Node, policy: &Policy, now: Timestamp) -> Problem {
    let inspect = format!("notafter inspect {cluster}/{}", node.name);
    let (summary, first) = match node.attempt.as_ref().map(|it| (it.at, &it.failure)) {
        None => ("not inspected yet".to_owned(), ""),
        Some((at, None)) if policy.is_fresh(at, now) => {
            ("not inspected since its address or role changed".to_owned(), "")
        }
        Some((at, None)) => (format!("last inspected {}", relative(at, now)), ""),
        Some((_, Some(failure))) => (
            format!("cannot be inspected ({}): {}", failure.kind, failure.detail()),
            match failure.kind {
                FailureKind::Unreachable | FailureKind::Timeout => {
                    "check the agent and the route to it, then: "
                }
                FailureKind::Identity => "check the agent's TLS directory, then: ",
                FailureKind::WrongNode => "correct the node's address, then: ",
                FailureKind::Unimplemented => "upgrade the agent, then: ",
                FailureKind::BadReply | FailureKind::AgentError => "read the agent's log, then: ",
            },
        ),
    };
    let next_step = match policy.monitoring {
        true => format!("{first}{inspect}"),
        false => "turn credentialMonitoring.enabled on".into(),
    };
    Problem::new(Kind::NotInspected, summary, next_step)
}

pub fn of_cluster(
    cluster: &Cluster,
    joined_nodes: u64,
    policy: &Policy,
    now: Timestamp,
) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut add = |kind, summary: String, next_step: &str| {
        let next_step = next_step.replace("CLUSTER", cluster.name.as_str());
        problems.push(Problem {
            cluster: Some(cluster.name.clone()),
            ..Problem::new(kind, summary, next_step)
        });
    };
    of_maintenance(cluster, policy, now, &mut add);
    if cluster.csr_enabled && policy.monitoring {
        of_csrs(cluster, now, &mut add);
    }
    if let Some(error) = &cluster.discovery.error {
        let next_step = "check the tenant's API server and that its kubeconfig may watch Nodes";
        add(Kind::DiscoveryFailed, format!("its nodes can't be discovered: {error}"), next_step);
    }
    for (reason, count) in &cluster.discovery.left_out {
        let next_step = match reason {
            LeftOut::MaxNodes => "raise tenants.discovery.maxNodes if these nodes are real",
            LeftOut::AddressNotAllowed => {
                "widen tenants.discovery.allowedNetworks if these addresses are right"
            }
            LeftOut::NoAddress => "check why these Nodes have no InternalIP",
        };
        add(
            Kind::NodesLeftOut,
            format!("discovery left out {count} of its nodes ({reason})"),
            next_step,
        );
    }
    if joined_nodes == 0 {
        let next_step = "notafter node add CLUSTER/NODE --address HOST --role ROLE";
        add(Kind::NoNodes, "it has no joined nodes, so nothing is inspected".into(), next_step);
    }
    problems
}

fn of_maintenance(
    cluster: &Cluster,
    policy: &Policy,
    now: Timestamp,
    add: &mut impl FnMut(Kind, String, &str),
) {
    const SHOW: &str = "notafter maintenance show CLUSTER";
    let maintenance = &cluster.maintenance;
    if let Some(cycle) = maintenance.cycles.first() {
        let age = now.since(cycle.accepted_at);
        match &cycle.end {
            Some(end) if cycle.state() == CycleState::Failed => {
                add(Kind::RenewalFailed, format!("renewal failed: {}", end.detail), SHOW);
            }
            None if age > STUCK_AFTER => {
                add(Kind::RenewalStuck, format!("renewal has run for {}", roughly(age)), SHOW);
            }
            _ => {}
        }
    }
    let overdue = maintenance.overdue(policy, now);
    if policy.scheduled_renewal && overdue > HOUR {
        add(Kind::RenewalOverdue, format!("renewal is {} overdue", roughly(overdue)), SHOW);
    }
    if let Some(lock) = maintenance.lock.as_ref().filter(|lock| lock.retained) {
        let release = "once its work has stopped: notafter maintenance release CLUSTER --cycle";
        let summary = format!("it is still locked by {}, which failed", lock.holder);
        add(Kind::LockRetained, summary, &format!("{release} {}", lock.holder));
    }
    if let Some(rotation) = &maintenance.rotation {
        let idle = now.since(rotation.progress_at);
        if rotation.state == RotationState::Failed {
            add(
                Kind::RotationFailed,
                "etcd key rotation failed".into(),
                "runbook: NVKEEtcdKeyRotationFailed",
            );
        } else if rotation.state == RotationState::Running && idle > STUCK_AFTER {
            let summary = format!("etcd key rotation has made no progress for {}", roughly(idle));
            add(Kind::RotationStuck, summary, "runbook: NVKEEtcdKeyRotationStuck");
        }
    }
}

fn of_csrs(cluster: &Cluster, now: Timestamp, add: &mut impl FnMut(Kind, String, &str)) {
    const LIST: &str =
        "kubectl get csr --field-selector spec.signerName=kubernetes.io/kubelet-serving";
    let stale = match cluster.csr.snapshot {
        None => Some("they have not been read yet".to_owned()),
        Some(it) if now.since(it.observed_at) > CSR_OBSERVATION_LIMIT => {
            Some(format!("they were last read {}", relative(it.observed_at, now)))
        }
        Some(_) => None,
    };
    if let Some(why) = cluster.csr.error.as_ref().map(ToString::to_string).or(stale) {
        let next_step = match cluster.csr.error {
            Some(crate::csr::ReadError::NoKubeconfig) => {
                "notafter cluster set CLUSTER --kubeconfig-secret NS/NAME, or --csr off"
            }
            _ => "notafter inspect CLUSTER",
        };
        add(Kind::CsrUnobserved, format!("its CSRs can't be seen: {why}"), next_step);
    }
    let Some(counts) = cluster.csr.snapshot.map(|snapshot| snapshot.counts) else { return };
    if counts.failed + counts.denied > 0 {
        let summary =
            format!("kubelet-serving CSRs: {} failed, {} denied", counts.failed, counts.denied);
        add(Kind::CsrFailed, summary, LIST);
    }
    if let Some(age) =
        counts.oldest_pending.map(|at| now.since(at)).filter(|age| *age > CSR_PENDING_LIMIT)
    {
        add(
            Kind::CsrStale,
            format!("a kubelet-serving CSR has been pending for {}", roughly(age)),
            LIST,
        );
    }
}
