//! Lists a tenant's kubelet-serving CSRs a page at a time, and approves those that may be.

mod approver;
mod calls;
mod contents;
mod surroundings;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use kube::{Client, api::ListParams};
use notafter_actors::ports::CsrReader;
use notafter_model::{
    fleet::{
        Cluster, Node,
        csr::{
            ReadError, Reading,
            listing::{Decision, Listing},
            request::{Request, Stage},
            review::Review,
        },
    },
    time::rfc3339,
};
use notafter_transport::clock;
use serde::Deserialize;

use self::approver::Approver;
use super::{Tenants, connection::Connection, pages};
use crate::kubernetes::management;

const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const SIGNER: &str = "kubernetes.io/kubelet-serving";
/// A thousand pages take about a minute. An answer much later than this would be stale already.
const DEADLINE: Duration = Duration::from_secs(240);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    creation_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Csr {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    request: Option<String>,
    signer_name: String,
    username: String,
    groups: Option<Vec<String>>,
    usages: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    certificate: Option<String>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
}

/// What a poll would do if approval were on.
pub struct Preview {
    pub decisions: Vec<Decision>,
    pub review: Review,
}

#[async_trait]
impl CsrReader for Tenants {
    async fn read(&self, cluster: &Cluster, nodes: &[Arc<Node>]) -> Result<Reading, ReadError> {
        in_time(async {
            let (connection, mut listing) = self.list_csrs(cluster, cluster.csr_approval).await?;
            let approver = Approver { cluster, connection: &connection, recorder: &self.recorder };
            let settled = match &cluster.open_csr_approval {
                Some(open) => approver.settle(open).await,
                None => Ok(()),
            };
            let check_rights = cluster.csr_requested > cluster.csr.served
                || !cluster.csr.review.missing_rights.is_empty();
            let mut decisions = match settled {
                _ if !cluster.csr_approval => Vec::new(),
                Ok(()) => approver.decide(&mut listing, nodes, check_rights).await,
                Err(hold) => listing.decide(Err(hold)),
            };
            approver.carry_out(&mut decisions).await;
            Ok(listing.conclude(&decisions))
        })
        .await
    }
}

impl Tenants {
    /// Approves nothing, so any replica may do it.
    pub async fn preview_approval(
        &self,
        cluster: &Cluster,
        nodes: &[Arc<Node>],
    ) -> Result<Preview, ReadError> {
        in_time(async {
            let (connection, mut listing) = self.list_csrs(cluster, true).await?;
            let approver = Approver { cluster, connection: &connection, recorder: &self.recorder };
            let decisions = approver.decide(&mut listing, nodes, true).await;
            Ok(Preview { review: listing.conclude(&decisions).review, decisions })
        })
        .await
    }

    async fn list_csrs(
        &self,
        cluster: &Cluster,
        is_approving: bool,
    ) -> Result<(Connection, Listing), ReadError> {
        let connection = self.connect(cluster).await?;
        let failure = |error| ReadError::Failed(management::describe_untrusted(&error));
        let listing = list(&connection.client, is_approving).await.map_err(failure)?;
        Ok((connection, listing))
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T, ReadError>>) -> Result<T, ReadError> {
    let late = || ReadError::Failed(format!("the list did not end in {DEADLINE:?}"));
    tokio::time::timeout(DEADLINE, work).await.unwrap_or_else(|_| Err(late()))
}

async fn list(client: &Client, is_approving: bool) -> kube::Result<Listing> {
    let params =
        ListParams::default().fields(&format!("spec.signerName={SIGNER}")).limit(pages::LARGEST);
    let now = clock::now();
    let add = |listing: &mut Listing, Csr { metadata, spec, status }| {
        let request = Request {
            name: metadata.name,
            uid: metadata.uid,
            created: metadata.creation_timestamp.as_deref().and_then(rfc3339::parse),
            stage: status.stage(),
            user: spec.username,
            groups: spec.groups.unwrap_or_default(),
            usages: spec.usages.unwrap_or_default(),
        };
        // An administrator's kubeconfig could approve for any signer, so don't rest on the selector.
        let encoded = spec.request.filter(|_| spec.signer_name == SIGNER);
        listing.add(request, is_approving.then_some(|| contents::read(&encoded?)), now);
    };
    pages::fold(client, CSRS, params, add).await
}

impl Status {
    fn stage(&self) -> Stage {
        let has = |kind| self.conditions.iter().flatten().any(|condition| condition.r#type == kind);
        if has("Denied") {
            Stage::Denied
        } else if has("Failed") {
            Stage::Failed
        } else if self.certificate.as_ref().is_some_and(|issued| !issued.is_empty()) {
            Stage::Issued
        } else if has("Approved") {
            Stage::Approved
        } else {
            Stage::Undecided
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// An API server that gives these answers in turn.
    async fn count_from(answers: Vec<(u16, serde_json::Value)>) -> kube::Result<u64> {
        let mut answers = answers.into_iter();
        let server = tower::service_fn(move |_| {
            let (status, body) = answers.next().unwrap();
            std::future::ready(http::Response::builder().status(status).body(body.to_string()))
        });
        Ok(list(&Client::new(server, ""), false).await?.conclude(&[]).counts.pending)
    }

    fn page(pending: usize, token: &str) -> (u16, serde_json::Value) {
        (200, json!({"metadata": {"continue": token}, "items": vec![json!({}); pending]}))
    }

    #[tokio::test]
    async fn a_tenants_own_words_are_not_passed_on() {
        let refusal = json!({"kind": "Status", "code": 401, "message": "Bearer s3cret"});
        let why =
            management::describe_untrusted(&count_from(vec![(401, refusal)]).await.unwrap_err());
        assert!(why.contains("401 Unauthorized") && !why.contains("s3cret"), "{why}");
    }

    #[tokio::test]
    async fn only_a_whole_list_is_counted() {
        let failure = |code| (code, json!({"kind": "Status", "status": "Failure", "code": code}));
        assert_eq!(count_from(vec![page(2, "a"), page(0, "b"), page(1, "")]).await.unwrap(), 3);
        assert_eq!(
            count_from(vec![page(2, "a"), failure(410), page(1, "c"), page(4, "")]).await.unwrap(),
            5
        );
        assert!(count_from(vec![page(2, "a"), failure(500)]).await.is_err());
        assert!(count_from(vec![failure(410); 4]).await.is_err());
        assert!(count_from(vec![(200, json!({"metadata": {}}))]).await.is_err());
    }
}
