//! The calls that change a registered node, or show one cluster.

use notafter_model::health::{Facts, Health, assess, sort_worst_first};
use notafter_proto as pb;
use notafter_transport::{clock, wire};
use tonic::Status;

use super::{Api, decode, encode};
use crate::store::fleet::NodeEdit;

impl Api {
    pub(super) async fn edit_node(
        &self,
        actor: &str,
        request: pb::SetNodeRequest,
    ) -> Result<pb::Node, Status> {
        let (cluster, name) = decode::node_ref(&request.node.unwrap_or_default())?;
        let role = wire::decode_role(request.role);
        if role.is_none() && request.role != 0 {
            return Err(Status::invalid_argument("the role is control-plane, worker or etcd"));
        }
        let address = request.address.as_deref().map(decode::new_address).transpose()?;
        let edit = NodeEdit { address, role, joined: request.joined };
        let (cluster, node) = self.store.fleet.set_node(actor, &cluster, &name, &edit).await?;
        Ok(encode::node(&cluster, &node, &self.policy))
    }

    pub(super) async fn give_new_name(
        &self,
        actor: &str,
        request: pb::RenameNodeRequest,
    ) -> Result<pb::Node, Status> {
        let (cluster, old) = decode::node_ref(&request.node.unwrap_or_default())?;
        let new = decode::word(&request.new_name)?;
        let (cluster, node) = self.store.fleet.rename_node(actor, &cluster, &old, &new).await?;
        Ok(encode::node(&cluster, &node, &self.policy))
    }

    /// It takes the owner's tally where that holds, so a cluster's size costs little.
    pub(super) async fn describe_cluster(
        &self,
        name: &str,
    ) -> Result<pb::GetClusterResponse, Status> {
        let queries = &self.store.queries;
        let views = queries.counted_clusters(Some(&decode::word(name)?)).await?;
        let now = clock::now();
        let tally = queries.tallies(&views, now).await?.into_values().next();
        let view = &views[0];
        let facts = Facts::Cluster { cluster: &view.cluster, joined_nodes: view.joined_nodes };
        let mut problems = assess(facts, &self.policy, now).problems;
        sort_worst_first(&mut problems);
        let counts = tally.iter().flat_map(|tally| &tally.by_health);
        let not_joined = view.nodes.saturating_sub(view.joined_nodes);
        let counts =
            counts.chain([(&Health::NotJoined, &not_joined)]).filter(|(_, count)| **count > 0);
        let silences = &view.cluster.silences;
        let whole = silences.on(None, now);
        Ok(pb::GetClusterResponse {
            silence: whole.map(|silence| encode::silence(&view.cluster.name, None, silence)),
            silenced_nodes: silences.current(now).filter(|(node, _)| node.is_some()).count() as u64,
            cluster: Some(encode::cluster(view)),
            maintenance: Some(encode::maintenance(&view.cluster, &self.policy)),
            nodes_by_health: counts.map(|(health, count)| (health.to_string(), *count)).collect(),
            first_node_expiry: tally.as_ref().and_then(|tally| tally.first_expiry),
            problems: encode::problems(&problems, now),
        })
    }
}
