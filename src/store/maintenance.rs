//! Changes to a cluster's lock, cycles and rotation, each with its ledger events.

use std::sync::Arc;

use async_trait::async_trait;
use notafter_actors::{
    change::{self, Kind},
    maintenance::{Maintenance, Progress, Refusal, Request, RotationState},
    model::{Cluster, Lease},
    names::ClusterName,
    ports::StoreError,
    renewal::{Obstacle, driver::CycleStore},
    time::Timestamp,
};
use serde_json::json;

use super::{Call, Error, Result, Store, change::Change, session::Session};
use crate::ledger::{self, AUTOMATIC};

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.to_string())
    }
}

/// Random, so that no agent takes a new database's cycle for one that it has already run.
fn new_id() -> String {
    format!("{:012x}", fastrand::u64(..1 << 48))
}

impl Change<'_> {
    async fn maintain(
        &mut self,
        cluster: &mut Cluster,
        edit: impl FnOnce(&mut Maintenance, Timestamp) -> Result<(), Refusal>,
    ) -> Result<()> {
        let before = cluster.maintenance.clone();
        edit(&mut cluster.maintenance, self.now)?;
        if cluster.maintenance == before {
            return Ok(());
        }
        for event in
            ledger::maintenance::events(cluster.name.as_str(), &before, &cluster.maintenance)
        {
            self.entries.push(event);
        }
        self.save(cluster).await
    }
}

impl Store {
    async fn maintain(
        &self,
        actor: &str,
        name: &ClusterName,
        also: Option<(ledger::Kind, serde_json::Value)>,
        edit: impl FnOnce(&mut Maintenance, Timestamp) -> Result<(), Refusal>,
    ) -> Result<Cluster> {
        Call::Change
            .run(async {
                let mut change = self.change(actor).await?;
                let mut cluster = change.lock_cluster(name).await?;
                change.maintain(&mut cluster, edit).await?;
                if let Some((kind, details)) = also {
                    change.entries.push(change.event(&cluster, kind, details));
                }
                change.commit().await.map(|()| cluster)
            })
            .await
    }

    /// Gives the request its id.
    pub async fn accept_cycle(
        &self,
        actor: &str,
        name: &ClusterName,
        request: Request,
    ) -> Result<Cluster> {
        let request =
            Request { id: new_id(), traceparent: crate::telemetry::traceparent(), ..request };
        self.maintain(actor, name, None, |it, now| it.accept(request, now)).await
    }

    pub async fn release_lock(
        &self,
        actor: &str,
        name: &ClusterName,
        holder: &str,
    ) -> Result<Cluster> {
        let event = (ledger::Kind::LockReleased, json!({"holder": holder}));
        self.maintain(actor, name, Some(event), |it, _| it.release(holder)).await
    }

    pub async fn report_rotation(
        &self,
        actor: &str,
        name: &ClusterName,
        state: RotationState,
        phase: Option<&str>,
    ) -> Result<Cluster> {
        self.maintain(actor, name, None, |it, now| {
            it.report_rotation(state, phase, &new_id(), now).map(drop)
        })
        .await
    }
}

/// The store as the owner of a renewal cycle uses it.
pub struct Cycles {
    pub store: Arc<Store>,
    pub max_concurrent: i64,
}

impl Cycles {
    async fn room(&self, session: &mut Session) -> Result<bool> {
        let active = sqlx::query_scalar!(
            r#"SELECT count(*) AS "count!" FROM clusters
               WHERE maintenance -> 'cycles' -> 0 @> '{"request": {"scheduled": true}, "end": null}'"#
        );
        Ok(active.fetch_one(session.db()).await? < self.max_concurrent)
    }
}

#[async_trait]
impl CycleStore for Cycles {
    async fn has_room(&self) -> Result<bool, StoreError> {
        Ok(Call::Read.run(async { self.room(&mut self.store.session().await?).await }).await?)
    }

    async fn begin(&self, lease: Lease, refusal: Option<Obstacle>) -> Result<bool, StoreError> {
        let begin = async {
            let mut change = self.store.change(AUTOMATIC).await?;
            let mut cluster = change.lock_owned(lease).await?;
            let is_due = cluster
                .maintenance
                .next_start(&self.store.policy)
                .is_some_and(|at| at <= change.now);
            let begins = is_due && self.room(&mut change.session).await?;
            if begins {
                change
                    .maintain(&mut cluster, |it, now| it.begin_scheduled(new_id(), refusal, now))
                    .await?;
            }
            change.commit().await.map(|()| begins)
        };
        Ok(Call::Change.run(begin).await?)
    }

    async fn advance(&self, lease: Lease, id: &str, by: Progress) -> Result<(), StoreError> {
        let advance = async {
            let mut change = self.store.change(AUTOMATIC).await?;
            let mut cluster = change.lock_owned(lease).await?;
            let Some(before) = cluster.maintenance.active_cycle().cloned() else {
                return change.roll_back().await;
            };
            let ends = matches!(by, Progress::Ended { .. });
            change
                .maintain(&mut cluster, |it, now| {
                    it.advance(id, by, now);
                    Ok(())
                })
                .await?;
            // An agent has been at work on this node, with whatever result.
            if let Some(step) =
                before.step_expires_at.and(before.step(before.steps_done)).filter(|_| change.dirty)
            {
                change.request_inspection(lease.cluster, Some(&step.node)).await?;
            }
            let (ended, now) = (ends && change.dirty, change.now);
            change.commit().await?;
            if ended && !before.request.scheduled {
                change::observe(Kind::RenewalRequested.as_str(), Ok(before.accepted_at), now);
            }
            Ok(())
        };
        Ok(Call::Change.run(advance).await?)
    }
}
