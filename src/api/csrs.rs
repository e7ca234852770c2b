//! What approving a cluster's CSRs would do.

use std::sync::Arc;

use notafter_model::fleet::csr::{listing::Decision, review::Reason};
use notafter_proto as pb;
use tonic::Status;

use super::{Api, decode};
use crate::kubernetes::tenant::csrs::Preview;

/// With the longest names, this many fill under half of a message.
const MAX_LISTED: usize = 500;

impl Api {
    pub(super) async fn preview_csrs(&self, name: &str) -> Result<pb::ReviewCsrsResponse, Status> {
        if !self.policy.monitoring {
            return Err(Status::failed_precondition(
                "monitoring is off, so nothing would be approved; turn credentialMonitoring.enabled on",
            ));
        }
        let queries = &self.store.queries;
        let cluster = queries.cluster(&decode::word(name)?).await?;
        let nodes = queries.joined_nodes(&cluster).await?;
        let nodes: Vec<_> = nodes.into_iter().map(Arc::new).collect();
        let Preview { mut decisions, review } =
            self.tenants.preview_approval(&cluster, &nodes).await.map_err(|why| {
                Status::failed_precondition(format!(
                    "the CSRs of {} can't be read: {why}",
                    cluster.name
                ))
            })?;

        decisions.sort_by_key(|decision| decision.outcome.is_err());
        let left = review.left.iter().map(|(reason, left)| pb::CsrsLeftPending {
            reason: reason.to_string(),
            count: left.count,
            explanation: reason.explanation().into(),
            next_step: reason.next_step(cluster.name.as_str()),
        });
        let lacks_a_right = !review.missing_rights.is_empty();
        Ok(pb::ReviewCsrsResponse {
            csrs: decisions.iter().take(MAX_LISTED).map(encode).collect(),
            left_pending: left.collect(),
            missing_rights: review.missing_rights.iter().map(ToString::to_string).collect(),
            rights_next_step: match lacks_a_right {
                true => Reason::RightMissing.next_step(cluster.name.as_str()),
                false => String::new(),
            },
        })
    }
}

fn encode(decision: &Decision) -> pb::ReviewedCsr {
    let csr = pb::ReviewedCsr {
        name: decision.csr.clone(),
        node: decision.node.as_ref().map(ToString::to_string).unwrap_or_default(),
        ..Default::default()
    };
    match &decision.outcome {
        Ok(approval) => pb::ReviewedCsr { approve: true, names: approval.names.clone(), ..csr },
        Err(hold) => {
            pb::ReviewedCsr { reason: hold.reason.to_string(), detail: hold.detail.clone(), ..csr }
        }
    }
}
