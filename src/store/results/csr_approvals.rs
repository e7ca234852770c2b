//! Puts an approval in the ledger before the API server is asked, and its outcome afterwards.

use notafter_model::{
    enrolment::Standing,
    fleet::{Lease, Node, csr::listing::Approval},
    ledger::csrs::{self, ApprovalEnd},
};

use crate::store::{change::Change, error::Result};

/// Writes nothing, which forbids the approval, if the cluster has changed against it since it was judged.
pub async fn begin(change: &mut Change<'_>, lease: Lease, approval: &Approval) -> Result<()> {
    let mut cluster = change.lock_owned(lease).await?;
    let nodes = change.nodes(&cluster, &[approval.node.as_str()]).await?;
    let is_trusted =
        |node: &Node| node.joined && !matches!(node.standing, Standing::Revoked { .. });
    let is_free = cluster.maintenance.lock.is_none() && cluster.open_csr_approval.is_none();
    if cluster.csr_approval && nodes.iter().any(is_trusted) && is_free {
        change.entries.push(csrs::event(&cluster.name, approval, None));
        cluster.open_csr_approval = Some(approval.clone().into());
        change.save(&cluster);
    }
    Ok(())
}

pub async fn end(change: &mut Change<'_>, lease: Lease, uid: &str, end: ApprovalEnd) -> Result<()> {
    let mut cluster = change.lock_owned(lease).await?;
    if let Some(approval) = cluster.open_csr_approval.take_if(|open| open.uid == uid) {
        change.entries.push(csrs::event(&cluster.name, &approval, Some(end)));
        change.save(&cluster);
    }
    Ok(())
}
