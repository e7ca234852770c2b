//! Admission webhooks. None ever refuses: on any trouble the object goes through as it came.

use std::{sync::Arc, time::Duration};

use axum::{Json, Router, extract::DefaultBodyLimit, routing::post};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::StatusCode;
use kube::{
    api::DynamicObject,
    core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};
use metrics::{Counter, counter};
use notafter_model::{closed_set, text};
use notafter_transport::telemetry;
use serde_json::{Value, json};
use tracing::{Instrument, field::Empty};

/// An object and its old version, each as large as the API server takes.
const MAX_REVIEW_BYTES: usize = 7 << 20;
/// Inside the ten seconds that the chart gives us, so that our warning reaches the user.
const DEADLINE: Duration = Duration::from_secs(7);

pub type Request = AdmissionRequest<DynamicObject>;

/// Edits a copy of the object, or says what the trouble is.
pub type Mutation = Result<Option<DynamicObject>, String>;

closed_set! {
    #[strum(serialize_all = "snake_case")]
    enum AdmissionResult {
        Patched,
        Unchanged,
        Error,
    }
}

impl AdmissionResult {
    fn counter(self, webhook: &'static str) -> Counter {
        const NAME: &str = "nvke_controller_webhook_admissions_total";
        counter!(NAME, "webhook" => webhook, "result" => self.as_str())
    }
}

/// The webhook at `/name`.
pub fn route<F>(
    name: &'static str,
    mutate: impl Fn(Arc<Request>) -> F + Clone + Send + Sync + 'static,
) -> Router
where
    F: Future<Output = Mutation> + Send,
{
    for result in AdmissionResult::ALL {
        result.counter(name).increment(0);
    }
    let handler = move |body: Bytes| async move {
        let Some(request) = parse(&body).map(Arc::new) else {
            AdmissionResult::Error.counter(name).increment(1);
            return Err((StatusCode::BAD_REQUEST, "expected an AdmissionReview\n"));
        };
        let span = tracing::info_span!("admission", webhook = name, trace_id = Empty);
        telemetry::resume(&span, None);
        let timed = tokio::time::timeout(DEADLINE, mutate(request.clone())).instrument(span).await;
        let mutation = timed.unwrap_or_else(|_| Err("it took too long".into()));
        Ok(Json(answer(name, &request, mutation)))
    };
    let routes = Router::new().route(&format!("/{name}"), post(handler));
    routes.layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
}

fn parse(body: &[u8]) -> Option<Request> {
    let review: AdmissionReview<DynamicObject> = serde_json::from_slice(body).ok()?;
    review.try_into().ok()
}

fn answer(webhook: &'static str, request: &Request, mutation: Mutation) -> Value {
    let (result, response) = respond(request, mutation).unwrap_or_else(|why| {
        let namespace = request.namespace.as_deref().map(text::clean);
        tracing::warn!(webhook, namespace, why, "admitted an object unchanged");
        let warning = text::clean(&format!("notafter left this object unchanged: {why}"));
        let mut response = AdmissionResponse::from(request);
        response.warnings = Some(vec![warning]);
        (AdmissionResult::Error, response)
    });
    result.counter(webhook).increment(1);
    review(response)
}

fn respond(
    request: &Request,
    mutation: Mutation,
) -> Result<(AdmissionResult, AdmissionResponse), String> {
    let response = AdmissionResponse::from(request);
    let Some(edited) = mutation?.filter(|edited| request.object.as_ref() != Some(edited)) else {
        return Ok((AdmissionResult::Unchanged, response));
    };
    // Both sides went through the same types, so the patch never mentions a field that those lack.
    let patch = json_patch::diff(&json!(request.object), &json!(edited));
    let response = response.with_patch(patch).map_err(|error| error.to_string())?;
    Ok((AdmissionResult::Patched, response))
}

/// kube would write the patch as a list of numbers, where the API specifies base64.
fn review(mut response: AdmissionResponse) -> Value {
    let patch = response.patch.take();
    let mut review = json!(response.into_review());
    if let Some(patch) = patch {
        review["response"]["patch"] = STANDARD.encode(patch).into();
    }
    review
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;

    use super::*;

    #[test]
    fn a_field_that_we_do_not_know_survives_the_patch() {
        let mut object = json!({
            "apiVersion": "example.com/v9",
            "kind": "Widget",
            "metadata": {
                "creationTimestamp": null,
                "fromTheFuture": {"a": 1},
                "ownerReferences": [
                    {"apiVersion": "v1", "kind": "A", "name": "a", "uid": "1", "novel": true},
                ],
            },
            "spec": {"big": u64::MAX, "empty": null},
            "extra": [1.5],
        });
        let body = json!({
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "request": {
                "uid": "7",
                "kind": {"group": "example.com", "version": "v9", "kind": "Widget"},
                "resource": {"group": "example.com", "version": "v9", "resource": "widgets"},
                "operation": "CREATE",
                "userInfo": {},
                "object": object,
                "alsoNew": 1,
            },
        });
        let request = parse(body.to_string().as_bytes()).unwrap();
        let mut edited = request.object.clone().unwrap();
        edited.annotations_mut().insert("ours".into(), "1".into());

        let response = answer("test", &request, Ok(Some(edited)))["response"].take();
        assert_eq!((&response["uid"], &response["allowed"]), (&json!("7"), &json!(true)));
        let patch = STANDARD.decode(response["patch"].as_str().unwrap()).unwrap();
        let patch: json_patch::Patch = serde_json::from_slice(&patch).unwrap();
        let mut expected = object.clone();
        expected["metadata"]["annotations"] = json!({"ours": "1"});
        json_patch::patch(&mut object, &patch).unwrap();
        assert_eq!(object, expected);
    }
}
