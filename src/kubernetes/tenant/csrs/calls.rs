//! What approval asks of a tenant's API server.

use http::Method;
use kube::{Client, api::ListParams};
use notafter_model::{
    fleet::csr::{listing::Approval, review::Right},
    ledger::csrs::ApprovalEnd,
};
use serde_json::{Value, json};

use super::{CSRS, SIGNER};
use crate::kubernetes::tenant::pages;

const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
/// Marks the approvals that are ours.
const CONDITION_REASON: &str = "NotafterApproved";

async fn send(client: &Client, method: Method, path: &str, body: &Value) -> kube::Result<Value> {
    let request = http::Request::builder()
        .method(method)
        .uri(path)
        .header(http::header::CONTENT_TYPE, "application/json")
        .body(body.to_string().into_bytes());
    pages::parse(&client.request_text(request.map_err(kube::Error::HttpError)?).await?)
}

pub async fn missing_rights(client: &Client) -> kube::Result<Vec<Right>> {
    let mut missing = Vec::new();
    'rights: for &right in Right::ALL {
        for attributes in ways_to_have(right) {
            let question = json!({"spec": {"resourceAttributes": attributes}});
            let answer = send(client, Method::POST, ACCESS_REVIEWS, &question).await?;
            if answer["status"]["allowed"] == true {
                continue 'rights;
            }
        }
        missing.push(right);
    }
    Ok(missing)
}

fn ways_to_have(right: Right) -> Vec<Value> {
    let certificates = "certificates.k8s.io";
    let for_signer = |name| {
        json!({
            "verb": "approve", "group": certificates, "resource": "signers", "name": name,
        })
    };
    let only_way = match right {
        Right::ApproveForSigner => return vec![for_signer(SIGNER), for_signer("kubernetes.io/*")],
        Right::UpdateApproval => json!({
            "verb": "update", "group": certificates,
            "resource": "certificatesigningrequests", "subresource": "approval",
        }),
        Right::ListNodes => json!({"verb": "list", "resource": "nodes"}),
        Right::ListServices => json!({"verb": "list", "resource": "services"}),
        Right::ListServiceCidrs => {
            json!({"verb": "list", "group": "networking.k8s.io", "resource": "servicecidrs"})
        }
        Right::GetApiServerEndpoints => json!({
            "verb": "get", "group": "discovery.k8s.io",
            "resource": "endpointslices", "namespace": "default", "name": "kubernetes",
        }),
    };
    vec![only_way]
}

/// The very request that was judged, as it is now. Its spec can't change while its UID stays.
pub struct Current(Value);

impl Current {
    /// `None` if it is gone. The role may list CSRs, but not get one.
    pub async fn fetch(client: &Client, approval: &Approval) -> kube::Result<Option<Self>> {
        let by_name = ListParams::default().fields(&format!("metadata.name={}", approval.csr));
        let find = |found: &mut Option<Self>, object: Value| {
            if object["metadata"]["uid"] == approval.uid.as_str() {
                *found = Some(Self(object));
            }
        };
        pages::fold(client, CSRS, by_name, find).await
    }

    fn conditions(&self) -> impl Iterator<Item = &Value> {
        self.0["status"]["conditions"].as_array().into_iter().flatten()
    }

    pub fn is_undecided(&self) -> bool {
        let decides = |condition: &Value| {
            matches!(condition["type"].as_str(), Some("Approved" | "Denied" | "Failed"))
        };
        !self.conditions().any(decides)
    }

    /// How an approval whose answer was lost turned out.
    pub fn end(found: Option<&Self>) -> ApprovalEnd {
        let is_ours = |condition: &Value| {
            condition["type"] == "Approved" && condition["reason"] == CONDITION_REASON
        };
        match found {
            None => ApprovalEnd::Unconfirmed,
            Some(current) if current.conditions().any(is_ours) => ApprovalEnd::Approved,
            Some(_) => ApprovalEnd::NotApproved,
        }
    }

    /// It names the object's version, so it fails if anyone has touched the request since.
    pub async fn approve(&self, client: &Client, name: &str, dry_run: bool) -> kube::Result<()> {
        let ours = json!({
            "type": "Approved", "status": "True", "reason": CONDITION_REASON,
            "message": "A registered node asked for its own names and addresses",
        });
        let conditions: Value = self.conditions().cloned().chain([ours]).collect();
        let approved = json!({
            "apiVersion": "certificates.k8s.io/v1",
            "kind": "CertificateSigningRequest",
            "metadata": self.0["metadata"],
            "spec": self.0["spec"],
            "status": {"conditions": conditions},
        });
        let query = if dry_run { "?dryRun=All" } else { "" };
        let path = format!("{CSRS}/{name}/approval{query}");
        send(client, Method::PUT, &path, &approved).await.map(drop)
    }
}
