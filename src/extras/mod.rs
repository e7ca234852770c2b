//! The features that are not about certificates. Only the wiring imports them.

pub mod apiserver_audit_logs;
pub mod change_latency;
mod webhook;

use std::sync::Arc;

use axum::Router;

/// Every webhook that is on.
pub fn webhooks(audit_logs: Option<Arc<apiserver_audit_logs::Caches>>) -> Router {
    let for_audit_logs = audit_logs.map(apiserver_audit_logs::admit::routes);
    change_latency::admit::routes().merge(for_audit_logs.unwrap_or_default())
}
