//! Starts a cluster's scheduled cycles and carries out its accepted one.
//!
//! It keeps nothing in memory: each turn reads the stored cycle, takes the next action and records
//! it. So a restart or a new owner goes on from the same place with the same operation id.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::sleep;
use tracing::Instrument;

use super::{Agents, Obstacle, Operation, Peer, Reason, STEP_TIME, Step};
use crate::{
    maintenance::{Cycle, Progress, Request},
    model::{Cluster, Lease, Policy},
    ports::{StoreError, Tracer},
    registry::Registry,
    time::{Clock, MINUTE, Timestamp},
};

const POLL: Duration = Duration::from_millis(500);
/// A component that was just restarted elsewhere can make this node's probes fail for a moment.
const GATE_TRIES: u32 = 6;
const GATE_RETRY: Duration = Duration::from_secs(3);
/// After a step expires, its agent has this long to say that it has stopped.
const CONFIRMATION_TIME: Duration = Duration::from_secs(2 * 60);
/// Between tries for one of the `maxConcurrent` places.
const PLACE_RETRY: Duration = Duration::from_secs(15);

#[async_trait]
pub trait CycleStore: Send + Sync {
    /// Whether a scheduled cycle could start now without passing `maxConcurrent`.
    async fn has_room(&self) -> Result<bool, StoreError>;

    /// Accepts a scheduled cycle if one is still due and there is room; or, given a refusal,
    /// records it as a failed cycle. Says whether anything changed.
    async fn begin(&self, lease: Lease, refusal: Option<Obstacle>) -> Result<bool, StoreError>;

    async fn advance(&self, lease: Lease, cycle: &str, by: Progress) -> Result<(), StoreError>;
}

pub struct Driver {
    pub policy: Policy,
    pub agents: Arc<dyn Agents>,
    pub store: Arc<dyn CycleStore>,
    pub clock: Arc<dyn Clock>,
    pub tracer: Arc<dyn Tracer>,
}

impl Driver {
    /// When [`Self::turn`] next has something to do, unless the cluster changes first.
    pub(crate) fn next_turn(&self, cluster: &Cluster) -> Option<Timestamp> {
        let active = cluster.maintenance.active_cycle().map(|_| self.clock.now());
        active.or_else(|| cluster.maintenance.next_start(&self.policy))
    }

    /// Takes one action. Says whether it changed the stored cluster.
    pub(crate) async fn turn(&self, cluster: &Cluster, registry: &Registry) -> bool {
        let nodes = registry.control_plane(cluster.lease);
        let nodes: Vec<Peer> =
            nodes.iter().map(|it| (it.name.clone(), it.address.clone())).collect();
        let stored = match cluster.maintenance.active_cycle() {
            None => self.begin(cluster, &nodes).await,
            Some(cycle) => {
                let id = cycle.request.id.as_str();
                let span = tracing::info_span!("renewal", cluster = %cluster.name, cycle = id, trace_id = tracing::field::Empty);
                self.tracer.resume(&span, cycle.request.traceparent.as_deref());
                let progress = self.progress(cluster, cycle, &nodes).instrument(span).await;
                self.store.advance(cluster.lease, id, progress).await.map(|()| true)
            }
        };
        let changed = stored.unwrap_or_else(|error| {
            tracing::warn!(cluster = %cluster.name, %error, "cannot record renewal progress");
            false
        });
        if !changed {
            sleep(PLACE_RETRY).await;
        }
        changed
    }

    async fn begin(&self, cluster: &Cluster, nodes: &[Peer]) -> Result<bool, StoreError> {
        if !self.store.has_room().await? {
            return Ok(false);
        }
        let refusal = self.plan(cluster, nodes, &Request::default()).await.err();
        self.store.begin(cluster.lease, refusal).await
    }

    async fn plan(
        &self,
        cluster: &Cluster,
        nodes: &[Peer],
        request: &Request,
    ) -> Result<Vec<Step>, Obstacle> {
        let renew_before = self.clock.now() + self.policy.renewal_threshold;
        super::plan(&*self.agents, &cluster.name, nodes, request, renew_before).await
    }

    async fn progress(&self, cluster: &Cluster, cycle: &Cycle, nodes: &[Peer]) -> Progress {
        let index = cycle.steps_done;
        let next = match (&cycle.plan, cycle.step(index), cycle.step_expires_at) {
            (None, ..) => self.plan(cluster, nodes, &cycle.request).await.map(Progress::Planned),
            (Some(plan), None, _) => {
                let reason = if plan.is_empty() { Reason::Unchanged } else { Reason::Renewed };
                Ok(Progress::Ended { reason, detail: String::new() })
            }
            (Some(plan), Some(_), None) => {
                let is_gone = |step: &&Step| {
                    !nodes.iter().any(|it| (&it.0, &it.1) == (&step.node, &step.address))
                };
                let gate = match plan[index..].iter().find(is_gone) {
                    Some(step) => Err(Obstacle::new(
                        Reason::GateFailed,
                        "it was removed or changed during the cycle",
                    )
                    .on(&step.node)),
                    None if cycle.request.rescue => Ok(()),
                    None => self.gate(cluster, nodes).await,
                };
                let expires_at = self.clock.now() + STEP_TIME;
                gate.map(|()| Progress::StepStarted { index, expires_at })
            }
            (_, Some(step), Some(expires_at)) => {
                let id = format!("{}-{index}", cycle.request.id);
                let skipped = self.follow(cluster, step, &id, expires_at).await;
                skipped.map(|skipped| Progress::StepDone { index, skipped })
            }
        };
        next.unwrap_or_else(|Obstacle { reason, detail }| Progress::Ended { reason, detail })
    }

    async fn gate(&self, cluster: &Cluster, nodes: &[Peer]) -> Result<(), Obstacle> {
        let check = || async {
            for node in nodes {
                let health = self.agents.health(&cluster.name, node).await;
                let passed = health.map_err(|it| it.detail).and_then(|health| health.gate());
                passed.map_err(|why| Obstacle::new(Reason::GateFailed, why).on(&node.0))?;
            }
            Ok(())
        };
        for _ in 1..GATE_TRIES {
            if check().await.is_ok() {
                return Ok(());
            }
            sleep(GATE_RETRY).await;
        }
        check().await
    }

    async fn follow(
        &self,
        cluster: &Cluster,
        step: &Step,
        id: &str,
        expires_at: Timestamp,
    ) -> Result<Vec<super::Component>, Obstacle> {
        // A successor that comes late gives the agent its time too.
        let give_up = (expires_at + CONFIRMATION_TIME).max(self.clock.now() + MINUTE);
        loop {
            let last = match self.agents.operate(&cluster.name, step, id, expires_at).await {
                Ok(Operation::Succeeded { skipped }) => return Ok(skipped),
                Ok(Operation::Failed(why)) => {
                    return Err(Obstacle::new(Reason::OperationFailed, why).on(&step.node));
                }
                Ok(Operation::Running) => "it is still running past its expiry".to_owned(),
                Err(why) => why,
            };
            if self.clock.now() >= give_up {
                let detail = format!("the agent has not confirmed that it stopped: {last}");
                return Err(Obstacle::new(Reason::Unconfirmed, detail).on(&step.node));
            }
            sleep(POLL).await;
        }
    }
}
