//! Looks at the nodes afresh, and has the planner of an operation's kind list its steps.

use std::time::Duration;

use futures::{StreamExt, stream};
use notafter_model::{
    fleet::{Cluster, Policy},
    operations::{
        Consent, Member, Obstacle, OperationKind, Request, Step, Surveyed, ca_extension,
        key_rotation, kubelet_rescue, renewal,
    },
    time::Timestamp,
};

use crate::ports::Agents;

const SURVEYS_AT_ONCE: usize = 128;

pub struct Planning<'a> {
    pub agents: &'a dyn Agents,
    pub cluster: &'a Cluster,
    pub members: &'a [Member],
}

impl Planning<'_> {
    /// Changes nothing, so it serves a dry run too.
    pub async fn plan(
        &self,
        request: &Request,
        policy: &Policy,
        now: Timestamp,
    ) -> Result<Vec<Step>, Obstacle> {
        let renew_before =
            now + policy.renewal_threshold + self.delay_by_windows(request, policy, now);
        let only = request.node.as_ref();
        let kubelets = || {
            self.survey(Consent::KubeletRescue, |member| {
                kubelet_rescue::is_worth_asking(member, only)
            })
        };
        match request.kind {
            OperationKind::Renewal => self.renewal(request, renew_before).await,
            OperationKind::Rescue => {
                let steps = self.renewal(request, renew_before).await?;
                Ok(renewal::with_kubelets(steps, kubelet_rescue::after_a_rescue(&kubelets().await)))
            }
            OperationKind::KubeletRescue => kubelet_rescue::plan(&kubelets().await, only),
            OperationKind::CaExtension => {
                let behind = self.cluster.maintenance.nodes_behind();
                let takes_part = |member: &Member| {
                    !request.scheduled || member.is_control_plane || behind.contains(&member.peer.0)
                };
                let surveyed = self.survey(Consent::CaExtension, takes_part).await;
                ca_extension::plan(&surveyed, request, &behind, now)
            }
            OperationKind::KeyRotation => key_rotation::plan(&self.api_servers().await),
        }
    }

    /// How much later than usual the next scheduled check will come. What would fall due by then is
    /// renewed now.
    fn delay_by_windows(&self, request: &Request, policy: &Policy, now: Timestamp) -> Duration {
        let next_check = now + policy.renewal_interval;
        match self.cluster.windows.next_open(next_check) {
            opens if request.scheduled && opens != Timestamp::NEVER => opens.since(next_check),
            _ => Duration::ZERO,
        }
    }

    pub(super) async fn api_servers(&self) -> Vec<Surveyed> {
        self.survey(Consent::KeyRotation, |member| member.is_control_plane).await
    }

    async fn renewal(&self, request: &Request, before: Timestamp) -> Result<Vec<Step>, Obstacle> {
        let mut surveyed = Vec::new();
        for Member { peer, .. } in self.members.iter().filter(|member| member.is_control_plane) {
            let survey = self.agents.survey(&self.cluster.name, peer).await;
            surveyed.push((peer.clone(), survey.map_err(|obstacle| obstacle.on(&peer.0))?));
        }
        renewal::plan(&surveyed, request, before)
    }

    /// In name order.
    async fn survey(&self, consent: Consent, is_asked: impl Fn(&Member) -> bool) -> Vec<Surveyed> {
        let asked: Vec<_> =
            self.members.iter().filter(|member| is_asked(member)).cloned().collect();
        let ask = |member: Member| async move {
            let survey = self.agents.survey_repair(&self.cluster.name, &member, consent).await;
            Surveyed { member, survey }
        };
        let mut surveyed: Vec<_> =
            stream::iter(asked).map(ask).buffer_unordered(SURVEYS_AT_ONCE).collect().await;
        surveyed.sort_by(|left, right| left.member.peer.0.cmp(&right.member.peer.0));
        surveyed
    }
}
