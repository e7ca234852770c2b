//! Nodes as they are registered, without what was seen of them.

use std::collections::BTreeMap;

use notafter_model::fleet::{
    ClusterId,
    names::NodeName,
    spec::{NodeSpec, Registered},
};

use super::Queries;
use crate::store::{error::Result, released, session::Session};

/// The cluster's nodes, or the one with this name.
pub(in crate::store) async fn registered(
    session: &mut Session,
    cluster: ClusterId,
    name: Option<&NodeName>,
) -> Result<BTreeMap<NodeName, Registered>> {
    let rows = sqlx::query!(
            "SELECT id, name, address, role, later_role, joined, discovered, self_registered, enrolment_id FROM nodes
             WHERE cluster_id = $1 AND ($2::text IS NULL OR name = $2)",
            cluster,
            name.map(NodeName::as_str)
        );
    let mut nodes = BTreeMap::new();
    for row in rows.fetch_all(session.db()).await? {
        let name = row.name.parse().unwrap_or_else(|_| NodeName::placeholder(row.id));
        let role = released::stored_role(&row.role, row.later_role.as_deref()).parse().ok();
        let spec = row.address.parse().ok().zip(role).map(|(address, role)| NodeSpec {
            name: name.clone(),
            address,
            role,
            joined: row.joined,
        });
        let registered = Registered {
            id: row.id,
            spec,
            discovered: row.discovered,
            self_registered: row.self_registered,
            enrolled: row.enrolment_id.is_some(),
        };
        nodes.insert(name, registered);
    }
    Ok(nodes)
}

impl Queries {
    pub async fn registered(&self, cluster: ClusterId) -> Result<BTreeMap<NodeName, Registered>> {
        let read = |mut session| async move { registered(&mut session, cluster, None).await };
        self.database.read(read).await
    }
}
