//! Asks a tenant's API server which node an agent's service account token is from.

use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus},
    core::v1::Node,
};
use kube::{
    Api,
    api::{ListParams, PostParams},
};
use notafter_formats::tenant_kubeconfig;
use notafter_model::{
    credentials::Role,
    enrolment::ids::KeyHash,
    fleet::{Cluster, csr::ReadError, names::NodeName},
};
use notafter_transport::proof::certificate_key_hash;

use super::{Tenants, connection::Connection, nodes::role_of};
use crate::kubernetes::management::describe_untrusted;

const AUDIENCE: &str = "notafter";
const ACCOUNT: &str = "system:serviceaccount:kube-system:notafter-agent";
const NODE_NAME: &str = "authentication.kubernetes.io/node-name";

#[derive(Debug, PartialEq)]
pub enum ReviewError {
    /// We have no kubeconfig that can be used for it, for this reason.
    CannotAsk(String),
    /// It has expired, or is for another audience or cluster.
    NotValid,
    OtherAccount,
    /// It is bound to no pod on the node that was claimed.
    OtherNode,
    /// The node has not joined the cluster yet.
    NoSuchNode,
}

impl Tenants {
    /// The keys of the CAs that the cluster's kubeconfig trusts. `None` if it can't be read.
    pub async fn authority_keys(&self, cluster: &Cluster) -> Option<Vec<KeyHash>> {
        let access = tenant_kubeconfig::check(&self.find(cluster).await.ok()?.bytes).ok()?;
        Some(access.authorities.iter().flatten().filter_map(certificate_key_hash).collect())
    }

    /// Gives the role in the node's labels, which its kubelet may not set.
    ///
    /// With `only_under`, the token goes only to a server under one of those CAs. Any tenant can put
    /// another's CA into its kubeconfig, and must not be sent that one's tokens.
    pub async fn review_agent(
        &self,
        cluster: &Cluster,
        only_under: Option<&[KeyHash]>,
        token: &str,
        node: &NodeName,
    ) -> Result<Role, ReviewError> {
        let found = self.find(cluster).await.map_err(|error| match error {
            ReadError::NoKubeconfig => ReviewError::CannotAsk("it has no kubeconfig".into()),
            ReadError::Failed(why) => ReviewError::CannotAsk(why),
        })?;
        let connection = tenant_kubeconfig::check(&found.bytes).and_then(|mut access| {
            if let Some(keys) = only_under {
                let authorities = access.authorities.get_or_insert_default();
                authorities
                    .retain(|ca| certificate_key_hash(ca).is_some_and(|key| keys.contains(&key)));
            }
            Connection::with(access, self.route(cluster, &found))
        });
        let rejected = |_| ReviewError::CannotAsk("its kubeconfig was rejected".into());
        let client = connection.map_err(rejected)?.client;
        let failed = |error| ReviewError::CannotAsk(describe_untrusted(&error));

        let spec =
            TokenReviewSpec { audiences: Some(vec![AUDIENCE.into()]), token: Some(token.into()) };
        let review = TokenReview { spec, ..Default::default() };
        let reviews = Api::<TokenReview>::all(client.clone());
        let reviewed = reviews.create(&PostParams::default(), &review).await.map_err(failed)?;
        judge(reviewed.status.unwrap_or_default(), node)?;

        // A list, since the tenant's role does not allow a get.
        let named = ListParams::default().fields(&format!("metadata.name={node}"));
        let listed = Api::<Node>::all(client).list_metadata(&named).await.map_err(failed)?;
        listed.items.first().map(role_of).ok_or(ReviewError::NoSuchNode)
    }
}

fn judge(status: TokenReviewStatus, node: &NodeName) -> Result<(), ReviewError> {
    // An authenticator that knows nothing of audiences gives back the API server's own.
    let is_for_us = status.audiences.iter().flatten().any(|audience| audience == AUDIENCE);
    if status.authenticated != Some(true) || !is_for_us {
        return Err(ReviewError::NotValid);
    }
    let user = status.user.unwrap_or_default();
    if user.username.as_deref() != Some(ACCOUNT) {
        return Err(ReviewError::OtherAccount);
    }
    let bound_to = user.extra.unwrap_or_default().remove(NODE_NAME).unwrap_or_default();
    (bound_to == [node.as_str()]).then_some(()).ok_or(ReviewError::OtherNode)
}
