//! Admission webhooks. None ever refuses: on any trouble the object goes through as it came.

use std::{sync::Arc, time::Duration};

use axum::{Json, Router, extract::DefaultBodyLimit, routing::post};
use base64::{Engine, engine::general_purpose::STANDARD};
use metrics::counter;
use notafter_actors::text;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::{Instrument, field::Empty};

use crate::{audit_logs, latency::stamp, telemetry};

/// An object and its old version, each as large as the API server takes.
const MAX_REVIEW_BYTES: usize = 7 << 20;
/// Inside the ten seconds that the chart gives us, so that our warning reaches the user.
const DEADLINE: Duration = Duration::from_secs(7);

/// Objects stay untyped, so that a field we don't know is never dropped.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    uid: String,
    pub operation: String,
    pub kind: Kind,
    pub sub_resource: Option<String>,
    pub namespace: Option<String>,
    pub object: Value,
    pub old_object: Value,
    pub dry_run: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Kind {
    pub group: String,
    pub kind: String,
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

/// Edits a copy of the object, or says what the trouble is.
pub type Mutation = Result<Option<Value>, String>;

pub fn router(audit: Option<Arc<audit_logs::Caches>>) -> Router {
    let mut routes = route(Router::new(), "stamp-change", async |request| stamp::mutate(&request));
    if let Some(caches) = audit {
        let for_pods = caches.clone();
        routes = route(routes, "mutate-kas-audit-logs", move |request| {
            audit_logs::admit::pod(for_pods.clone(), request)
        });
        routes = route(routes, "mutate-kas-audit-log-config", move |request| {
            audit_logs::admit::config_map(caches.clone(), request)
        });
    }
    routes.layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
}

fn route<F>(
    routes: Router,
    name: &'static str,
    mutate: impl Fn(Arc<Request>) -> F + Clone + Send + Sync + 'static,
) -> Router
where
    F: Future<Output = Mutation> + Send,
{
    let count = move |result: &'static str, by| {
        counter!("nvke_controller_webhook_admissions_total", "webhook" => name, "result" => result)
            .increment(by)
    };
    ["patched", "unchanged", "error"].into_iter().for_each(|result| count(result, 0));
    let handler = move |body: bytes::Bytes| async move {
        let Ok(Review { request }) = serde_json::from_slice(&body) else {
            count("error", 1);
            return Err((http::StatusCode::BAD_REQUEST, "expected an AdmissionReview\n"));
        };
        let request = Arc::new(request);
        let span = tracing::info_span!("admission", webhook = name, trace_id = Empty);
        telemetry::resume(&span, None);
        let mutation =
            tokio::time::timeout(DEADLINE, mutate(request.clone())).instrument(span).await;
        let mut response = json!({"uid": request.uid, "allowed": true});
        match mutation.unwrap_or_else(|_| Err("it took too long".into())) {
            Ok(Some(edited)) if edited != request.object => {
                count("patched", 1);
                response["patchType"] = "JSONPatch".into();
                response["patch"] = STANDARD
                    .encode(json!(json_patch::diff(&request.object, &edited)).to_string())
                    .into();
            }
            Ok(_) => count("unchanged", 1),
            Err(why) => {
                count("error", 1);
                tracing::warn!(
                    webhook = name,
                    namespace = request.namespace.as_deref().map(text::clean),
                    why,
                    "admitted an object unchanged"
                );
                response["warnings"] =
                    json!([text::clean(&format!("notafter left this object unchanged: {why}"))]);
            }
        }
        Ok(Json(
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
        ))
    };
    routes.route(&format!("/{name}"), post(handler))
}

/// The map under `key`, made if it is absent or null.
pub fn map_at<'a>(parent: &'a mut Value, key: &str) -> Result<&'a mut Value, String> {
    let not_a_map = || format!("{key} is not a map");
    let child = parent.as_object_mut().ok_or_else(not_a_map)?.entry(key).or_insert(Value::Null);
    if child.is_null() {
        *child = json!({});
    }
    Some(child).filter(|child| child.is_object()).ok_or_else(not_a_map)
}
