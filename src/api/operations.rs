//! The calls that start an operation, or say what one would do.

use notafter_actors::operation::Planning;
use notafter_model::operations::{
    Member, Operation, OperationKind, Request, ca_extension::MAX_DAYS,
};
use notafter_proto as pb;
use notafter_transport::clock;
use tonic::Status;

use super::{Api, decode, encode};
use crate::store;

impl Api {
    pub(super) async fn start_operation(
        &self,
        actor: &str,
        asked: pb::OperateRequest,
    ) -> Result<pb::Cycle, Status> {
        let request = decode_request(&asked)?;
        let cluster = self.store.queries.cluster(&decode::word(&asked.cluster)?).await?;
        cluster.maintenance.ensure_open_to(request.kind).map_err(store::Error::from)?;
        let now = clock::now();
        let nodes = self.store.queries.nodes_after(cluster.lease.cluster, "", i64::MAX).await?;
        let members = &Member::all(&nodes, now);
        // Unless it is a dry run, this is only to refuse before any lock is taken. The cluster's
        // owner makes the plan that counts.
        let planning = Planning { agents: &*self.agents, cluster: &cluster, members };
        let plan = planning.plan(&request, &self.policy, now).await.map_err(|why| {
            let name = &cluster.name;
            Status::failed_precondition(match request.kind {
                OperationKind::Renewal | OperationKind::Rescue => {
                    format!("{name} can't be renewed: {why}")
                }
                kind => format!("the {} of {name} is refused: {why}", kind.title()),
            })
        })?;
        if asked.dry_run {
            let planned = Operation { plan: Some(plan), ..Operation::accepted(request, now) };
            return Ok(pb::Cycle { state: String::new(), ..encode::cycle(&planned) });
        }
        let locked = self.store.operations.accept(actor, &cluster.name, request).await?;
        Ok(locked.maintenance.operations.first().map(encode::cycle).unwrap_or_default())
    }
}

fn decode_request(asked: &pb::OperateRequest) -> Result<Request, Status> {
    let kind = decode::word(&asked.kind)?;
    let node = asked.node.as_deref().map(decode::word).transpose()?;
    if node.is_some() && kind != OperationKind::KubeletRescue {
        return Err(Status::invalid_argument("only a kubelet rescue is for one node"));
    }
    if asked.days.is_some() && kind != OperationKind::CaExtension {
        return Err(Status::invalid_argument("only a CA extension takes days"));
    }
    if asked.days.is_some_and(|days| !(1..=MAX_DAYS).contains(&days)) {
        return Err(Status::invalid_argument(format!("days is from 1 to {MAX_DAYS}")));
    }
    Ok(Request { kind, force: asked.force, days: asked.days, node, ..Default::default() })
}
