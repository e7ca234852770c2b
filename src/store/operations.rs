//! What operators ask of a cluster's lock: an operation, a release, or a rotation's report.

use std::sync::Arc;

use notafter_model::{
    fleet::{Cluster, names::ClusterName},
    ledger::EventKind,
    operations::{Maintenance, Refusal, Request, RotationState},
    time::Timestamp,
};
use notafter_transport::telemetry;
use serde_json::json;

use super::{
    change::{Author, Change},
    database::{Call, Database},
    error::Result,
};

#[derive(Clone)]
pub struct Operations(Arc<Database>);

/// Random, so that no agent takes a new database's operation for one that it has already run.
pub(super) fn new_id() -> String {
    format!("{:012x}", fastrand::u64(..1 << 48))
}

impl Operations {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self(database)
    }

    /// Gives the request its id.
    pub async fn accept(
        &self,
        actor: &str,
        name: &ClusterName,
        request: Request,
    ) -> Result<Cluster> {
        let request = Request { id: new_id(), traceparent: telemetry::traceparent(), ..request };
        self.maintain(actor, name, None, |maintenance, now| {
            maintenance.accept(request.clone(), now)
        })
        .await
    }

    pub async fn release_lock(
        &self,
        actor: &str,
        name: &ClusterName,
        holder: &str,
    ) -> Result<Cluster> {
        let event = (EventKind::LockReleased, json!({"holder": holder}));
        self.maintain(actor, name, Some(event), |maintenance, _| maintenance.release(holder)).await
    }

    pub async fn report_rotation(
        &self,
        actor: &str,
        name: &ClusterName,
        state: RotationState,
        phase: Option<&str>,
    ) -> Result<Cluster> {
        self.maintain(actor, name, None, |maintenance, now| {
            maintenance.report_rotation(state, phase, &new_id(), now).map(drop)
        })
        .await
    }

    /// `event` is recorded after those that the edit amounts to.
    async fn maintain(
        &self,
        actor: &str,
        name: &ClusterName,
        event: Option<(EventKind, serde_json::Value)>,
        edit: impl Fn(&mut Maintenance, Timestamp) -> Result<(), Refusal> + Sync,
    ) -> Result<Cluster> {
        let event = &event;
        let edit = &edit;
        Change::make(&self.0, Author::Operator(actor), Call::Change, |change| {
            Box::pin(async move {
                let mut cluster = change.lock_cluster(name).await?;
                change.maintain(&mut cluster, edit).await?;
                if let Some((kind, details)) = event {
                    change.record(&cluster, *kind, details.clone());
                }
                Ok(cluster)
            })
        })
        .await
    }
}
