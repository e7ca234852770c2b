//! Objects that hold certificates inside a cluster.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

pub const VALIDATING: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
pub const MUTATING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// It matches no request, so the API server never calls it.
pub fn webhook(name: &str, policy: &str, bundle: &str) -> Value {
    json!({
        "name": name, "failurePolicy": policy, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": "https://127.0.0.1:1", "caBundle": STANDARD.encode(bundle)},
    })
}

pub fn configuration(name: &str, webhooks: impl IntoIterator<Item = Value>) -> Value {
    json!({"metadata": {"name": name}, "webhooks": webhooks.into_iter().collect::<Value>()})
}

pub fn crd(plural: &str, bundle: &str, description_bytes: usize) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "description": "x".repeat(description_bytes)}});
    let client = json!({"url": "https://127.0.0.1:1", "caBundle": STANDARD.encode(bundle)});
    json!({
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {
            "group": "example.com", "scope": "Cluster", "names": {"kind": format!("K{plural}"), "plural": plural},
            "versions": [
                {"name": "v1", "served": false, "storage": true, "schema": schema},
                {"name": "v2", "served": false, "storage": false, "schema": {"openAPIV3Schema": {"type": "object"}}},
            ],
            "conversion": {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}},
        },
    })
}
