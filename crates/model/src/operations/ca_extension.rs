//! Plans the signing of a cluster's CAs with a later date, and the moving of every copy.
//!
//! An old and a new certificate have one key and one subject, so any mixture of them works. A plan
//! follows from what the nodes hold now, so running it again finishes one that failed.

use std::time::Duration;

use super::{
    Action, Authority, Component, EndReason, Gate, Life, Obstacle, Peer, RepairSurvey, Request,
    Step, Surveyed, kubelet_rescue,
    survey::{Ready, whole_control_plane},
};
use crate::{
    names::NodeName,
    time::{HOUR, Timestamp},
};

pub const MAX_DAYS: u32 = 36_500;
/// So that repeating a command does not sign everything again for the sake of a few minutes.
const CLOSE_ENOUGH: Duration = HOUR;

struct Planner<'a> {
    surveyed: &'a [Surveyed],
    /// The node whose CAs the others get.
    source: Ready<'a>,
    signs: bool,
    steps: Vec<Step>,
}

/// `behind` are the nodes that the last extension missed. A scheduled request is for those alone.
pub fn plan(
    surveyed: &[Surveyed],
    request: &Request,
    behind: &[NodeName],
    now: Timestamp,
) -> Result<Vec<Step>, Obstacle> {
    let control_plane = whole_control_plane(surveyed)?;
    let wanted = request.ca_not_after(now);
    let source = source(&control_plane, wanted.is_some())?;
    for node in surveyed.iter().filter_map(|node| node.ready().ok()) {
        check_same_cas(node, source)?;
    }
    let ends_sooner = |wanted: Timestamp| {
        let is_short = |ca: &Authority| ca.not_after < (wanted - CLOSE_ENOUGH).seconds();
        source.1.authorities.iter().any(is_short)
    };
    let signs = wanted.is_some_and(ends_sooner);
    let mut planner = Planner { surveyed, source, signs, steps: Vec::new() };

    let unpublished = control_plane.iter().find(|(_, survey)| survey.is_unpublished);
    let publisher = unpublished.or(signs.then_some(&source)).filter(|_| !request.scheduled);
    if !request.scheduled {
        planner.add_control_plane(&control_plane, request.force)?;
    }
    // Before the workers, so that a node that joins meanwhile gets the new CA.
    planner.steps.extend(publisher.map(|(peer, _)| Step::new(peer, Gate::Open, Action::PublishCa)));
    // Last, so that a kubelet that failed before holds up nothing else.
    let mut retries = Vec::new();
    for node in surveyed.iter().filter(|node| !node.member.is_control_plane) {
        let peer = &node.member.peer;
        match node.ready() {
            Ok(worker) if worker.1.owed.contains(&Component::Kubelet) => retries.push(worker),
            Ok(worker) => planner.add_worker(worker)?,
            Err(refusal) if refusal.reason != EndReason::AgentUnreachable && !request.scheduled => {
                return Err(refusal);
            }
            Err(_) if publisher.is_some() || behind.contains(&peer.0) => {
                planner.steps.push(Step::new(peer, Gate::NodeAnswers, Action::InstallCas).missed());
            }
            Err(_) => {}
        }
    }
    let addons = publisher.map(|(peer, _)| Step::new(peer, Gate::Open, Action::RestartAddons));
    planner.steps.extend(addons);
    retries.into_iter().try_for_each(|worker| planner.add_worker(worker))?;
    Ok(planner.steps)
}

/// The first of those with the latest CAs.
fn source<'a>(control_plane: &[Ready<'a>], needs_keys: bool) -> Result<Ready<'a>, Obstacle> {
    let keyless = |survey: &'a RepairSurvey| survey.authorities.iter().find(|ca| !ca.has_key);
    let able = control_plane.iter().filter(|(_, survey)| !needs_keys || keyless(survey).is_none());
    let latest = able.rev().max_by_key(|(_, survey)| {
        survey.authorities.iter().map(|ca| i128::from(ca.not_after)).sum::<i128>()
    });
    latest.copied().ok_or_else(|| {
        let external = control_plane.iter().find_map(|(_, survey)| keyless(survey));
        let name = external.map_or("a CA", |ca| ca.credential.as_str());
        let why = format!("{name} is external: no node has its key, so its issuer must extend it");
        Obstacle::new(EndReason::CaWithoutKey, why)
    })
}

fn check_same_cas((peer, survey): Ready, (source, held): Ready) -> Result<(), Obstacle> {
    let differs = |ca: &&Authority| same_ca(held, ca).is_some_and(|other| other.id != ca.id);
    survey.authorities.iter().find(differs).map_or(Ok(()), |ca| {
        let why = format!("its {} has another key or subject than {}'s", ca.credential, source.0);
        Err(Obstacle::new(EndReason::NodeNotReady, why).on(&peer.0))
    })
}

fn same_ca<'a>(survey: &'a RepairSurvey, ca: &Authority) -> Option<&'a Authority> {
    survey.authorities.iter().find(|own| own.credential == ca.credential)
}

impl Planner<'_> {
    fn lacks_new_cas(&self, survey: &RepairSurvey) -> bool {
        let is_old = |ca: &Authority| {
            same_ca(self.source.1, ca).is_some_and(|latest| ca.copies_until < latest.not_after)
        };
        self.signs || survey.authorities.iter().any(is_old)
    }

    fn add(&mut self, peer: &Peer, gate: Gate, action: Action) {
        self.steps.push(Step::new(peer, gate, action));
    }

    fn add_control_plane(&mut self, nodes: &[Ready], is_forced: bool) -> Result<(), Obstacle> {
        let is_due = |(_, survey): &&Ready| self.lacks_new_cas(survey) || !survey.owed.is_empty();
        let due: Vec<_> = nodes.iter().filter(is_due).copied().collect();
        if due.is_empty() {
            return Ok(());
        }
        let is_rescue = is_forced || nodes.iter().any(|(_, survey)| survey.has_expired);
        if !is_rescue && nodes.len() == 2 && nodes.iter().any(|(_, survey)| survey.runs_etcd) {
            return Err(Obstacle::two_control_plane_nodes());
        }
        let source = self.source.0;
        if self.signs {
            self.add(source, Gate::Open, Action::SignCas);
        }
        for (peer, survey) in &due {
            if self.lacks_new_cas(survey) && !(self.signs && *peer == source) {
                self.steps
                    .push(Step::new(peer, Gate::Open, Action::InstallCas).supplied_by(source));
            }
        }
        if is_rescue { self.restart_together(nodes) } else { self.restart_in_turn(&due) }
    }

    /// A gate needs every control-plane Node Ready, and a restart needs its kubelet.
    fn rescue_kubelets_first(&mut self) -> Result<(), Obstacle> {
        let is_lost = |node: &&Surveyed| {
            let has_expired = |survey: &RepairSurvey| survey.kubelet == Life::Expired;
            node.member.is_control_plane && node.survey.as_ref().is_ok_and(has_expired)
        };
        let lost: Vec<_> = self.surveyed.iter().filter(is_lost).collect();
        if !lost.is_empty() {
            let signer = kubelet_rescue::signer(self.surveyed)?;
            let rescue = kubelet_rescue::steps(lost.into_iter(), Some(signer));
            self.steps.splice(..0, [rescue.before_api, rescue.with_api].concat());
        }
        Ok(())
    }

    fn restart_in_turn(&mut self, nodes: &[Ready]) -> Result<(), Obstacle> {
        for &(peer, survey) in nodes {
            let action = match survey.leaves {
                Life::Lasting => Action::RestartControlPlane,
                Life::CutShort | Life::Expired => Action::RenewAndRestart,
            };
            self.add(peer, Gate::ControlPlaneHealthy, action);
            self.add_kubelet((peer, survey), Gate::Open)?;
        }
        // A control plane that could not be restarted is not touched.
        self.steps[0].gate = Gate::ControlPlaneHealthy;
        self.rescue_kubelets_first()
    }

    /// As a rescue does, since etcd's members can't verify each other until all have the new CA.
    fn restart_together(&mut self, nodes: &[Ready]) -> Result<(), Obstacle> {
        for (peer, survey) in nodes {
            if survey.leaves != Life::Lasting {
                self.add(peer, Gate::Open, Action::RenewOnly);
            }
            if survey.kubelet != Life::Lasting {
                let revive = Step::new(peer, Gate::Open, Action::ReviveKubelet);
                self.steps.push(revive.supplied_by(kubelet_rescue::signer(self.surveyed)?));
            }
        }
        for action in [Action::RestartEtcd, Action::RestartRest, Action::RestartKubelet] {
            nodes.iter().for_each(|(peer, _)| self.add(peer, Gate::Open, action));
        }
        Ok(())
    }

    fn add_worker(&mut self, (peer, survey): Ready) -> Result<(), Obstacle> {
        if self.lacks_new_cas(survey) {
            let install = Step::new(peer, Gate::NodeAnswers, Action::InstallCas);
            self.steps.push(install.supplied_by(self.source.0));
        } else if !survey.owed.contains(&Component::Kubelet) {
            return Ok(());
        }
        self.add_kubelet((peer, survey), Gate::NodeAnswers)
    }

    fn add_kubelet(&mut self, (peer, survey): Ready, gate: Gate) -> Result<(), Obstacle> {
        self.steps.push(match survey.kubelet {
            Life::Lasting => Step::new(peer, gate, Action::RestartKubelet),
            Life::CutShort | Life::Expired => Step::new(peer, gate, Action::RescueKubelet)
                .supplied_by(kubelet_rescue::signer(self.surveyed)?),
        });
        Ok(())
    }
}
