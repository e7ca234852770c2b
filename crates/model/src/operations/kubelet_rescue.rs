//! Plans new client certificates for the kubelets that can no longer ask for one.

use super::{
    Action, Component, EndReason, Gate, Life, Member, Obstacle, Peer, Step, Surveyed,
    survey::no_control_plane,
};
use crate::{
    credentials::{Conflict, Credential, Report},
    names::NodeName,
    time::Timestamp,
};

/// The kubelet needs each of these that the node has, at its next start if not before.
pub const CLIENT_CERTIFICATES: [Credential; 2] =
    [Credential::KUBELET_CLIENT, Credential::KUBELET_KUBECONFIG];

/// In two parts, since a control plane that is down needs its kubelets before it has an API.
#[derive(Debug, Default)]
pub struct Steps {
    pub before_api: Vec<Step>,
    pub with_api: Vec<Step>,
}

/// Whether the kubelet's certificate has expired, or could never have worked.
pub fn is_needed(report: &Report, now: Timestamp) -> bool {
    let mut findings = CLIENT_CERTIFICATES.iter().filter_map(|own| report.finding(*own));
    findings.any(|finding| {
        let is_unusable = matches!(
            finding.conflict,
            Some(Conflict::WrongKey | Conflict::NoKey | Conflict::WrongIssuer)
        );
        let certificate = finding.state.certificate();
        is_unusable || certificate.is_some_and(|found| found.not_after <= now.seconds())
    })
}

/// Waiting for every silent worker would hold up a rescue, for nodes that may need nothing.
pub fn is_worth_asking(member: &Member, only: Option<&NodeName>) -> bool {
    member.is_control_plane
        || only
            .map_or(!member.was_silent || member.kubelet_had_expired, |name| *name == member.peer.0)
}

/// For `only` that node, or for all that need it.
pub fn plan(surveyed: &[Surveyed], only: Option<&NodeName>) -> Result<Vec<Step>, Obstacle> {
    let is_meant = |node: &&Surveyed| only.is_none_or(|name| *name == node.member.peer.0);
    let meant: Vec<_> = surveyed.iter().filter(is_meant).collect();
    if let Some(name) = only {
        let absent = || Obstacle::new(EndReason::NodeNotReady, "it is no joined node").on(name);
        meant.first().ok_or_else(absent)?.ready()?;
    }
    let signer = signer(surveyed)?;
    let mut answers = surveyed.iter().filter_map(|node| node.ready().ok());
    if let Some(((name, _), _)) = answers.find(|(_, survey)| survey.has_expired) {
        let why = "the control plane has expired too, so use `notafter renew --rescue`";
        return Err(Obstacle::new(EndReason::NodeNotReady, why).on(name));
    }
    let Steps { before_api, with_api } = steps(meant.iter().copied(), Some(signer));
    let plan = [before_api, with_api].concat();
    if plan.iter().all(Step::is_missed) {
        let mut known = meant.iter().filter(|node| node.member.kubelet_had_expired);
        known.try_for_each(|node| node.ready().map(drop))?;
    }
    Ok(plan)
}

/// What `renew --rescue` adds. It refuses nothing: a kubelet that it can't reach is a missed step.
pub fn after_a_rescue(surveyed: &[Surveyed]) -> Steps {
    steps(surveyed.iter(), signer(surveyed).ok())
}

/// A control-plane node that may sign, and has the key to.
pub(super) fn signer(surveyed: &[Surveyed]) -> Result<&Peer, Obstacle> {
    let mut why_not = no_control_plane();
    for node in surveyed.iter().filter(|node| node.member.is_control_plane) {
        why_not = match node.ready() {
            Ok((peer, survey)) if survey.signs_kubelets => return Ok(peer),
            Ok(((name, _), _)) => {
                let why = "the CA is external, so no node has the key to sign with";
                Obstacle::new(EndReason::CaWithoutKey, why).on(name)
            }
            Err(obstacle) => obstacle,
        };
    }
    Err(why_not)
}

pub(super) fn steps<'a>(nodes: impl Iterator<Item = &'a Surveyed>, signer: Option<&Peer>) -> Steps {
    let mut steps = Steps::default();
    // Last, so that a kubelet that failed before holds up no other.
    let mut retries = Vec::new();
    for Surveyed { member, survey } in nodes {
        let peer = &member.peer;
        let is_owed = survey.as_ref().is_ok_and(|survey| survey.owed.contains(&Component::Kubelet));
        let has_expired = survey
            .as_ref()
            .map_or(member.kubelet_had_expired, |survey| survey.kubelet == Life::Expired);
        let rescue = Step::new(peer, Gate::NodeAnswers, Action::RescueKubelet);
        match signer.filter(|_| survey.is_ok()) {
            _ if !has_expired && is_owed => {
                retries.push(Step::new(peer, Gate::NodeAnswers, Action::RestartKubelet));
            }
            _ if !has_expired => {}
            None => steps.with_api.push(rescue.missed()),
            Some(signer) if member.is_control_plane => {
                let revive = Step::new(peer, Gate::Open, Action::ReviveKubelet);
                steps.before_api.push(revive.supplied_by(signer));
                steps.with_api.insert(0, Step::new(peer, Gate::Open, Action::RestartKubelet));
            }
            Some(signer) => steps.with_api.push(rescue.supplied_by(signer)),
        }
    }
    steps.with_api.extend(retries);
    steps
}
