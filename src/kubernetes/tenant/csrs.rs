//! Counts a tenant's kubelet-serving CSRs, a page at a time.

use std::time::Duration;

use async_trait::async_trait;
use kube::{Client, api::ListParams};
use notafter_actors::ports::CsrReader;
use notafter_model::{
    fleet::{
        Cluster,
        csr::{Counts, ReadError},
    },
    time::rfc3339,
};
use serde::Deserialize;

use super::{Tenants, pages};
use crate::kubernetes::management;

/// A thousand pages take about a minute. An answer much later than this would be stale already.
const DEADLINE: Duration = Duration::from_secs(240);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    creation_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Csr {
    metadata: Metadata,
    status: Status,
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

#[async_trait]
impl CsrReader for Tenants {
    async fn read(&self, cluster: &Cluster) -> Result<Counts, ReadError> {
        let read = async {
            count(&self.connect(cluster).await?.client)
                .await
                .map_err(|error| ReadError::Failed(management::describe_untrusted(&error)))
        };
        let late = || ReadError::Failed(format!("the list did not end in {DEADLINE:?}"));
        tokio::time::timeout(DEADLINE, read).await.unwrap_or_else(|_| Err(late()))
    }
}

async fn count(client: &Client) -> kube::Result<Counts> {
    let params = ListParams::default()
        .fields("spec.signerName=kubernetes.io/kubelet-serving")
        .limit(pages::LARGEST);
    pages::fold(client, "/apis/certificates.k8s.io/v1/certificatesigningrequests", params, add)
        .await
}

fn add(counts: &mut Counts, csr: Csr) {
    let has =
        |kind| csr.status.conditions.iter().flatten().any(|condition| condition.r#type == kind);
    if has("Denied") {
        counts.denied += 1;
    } else if has("Failed") {
        counts.failed += 1;
    } else if csr.status.certificate.is_none_or(|issued| issued.is_empty()) {
        counts.pending += 1;
        let created = csr.metadata.creation_timestamp.as_deref().and_then(rfc3339::parse);
        counts.oldest_pending = counts.oldest_pending.into_iter().chain(created).min();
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
        Ok(count(&Client::new(server, "")).await?.pending)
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
