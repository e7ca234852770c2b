//! Serves gRPC over mutual TLS, to the callers that are allowed.

use std::sync::Arc;

use axum::{Router, extract::Request, middleware::Next};
use tonic::{Status, server::NamedService, service::Routes};
use tracing::{Instrument, field::Empty};

use crate::{identity::Identity, telemetry};

const HEALTH: &str = "grpc.health.v1.Health";
/// What [`router`] adds to every server. They only read.
pub const STANDARD_SERVICES: [&str; 3] =
    [HEALTH, "grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection"];

/// Adds health and reflection to the routes of the service `S`. `authorize` sees every call first,
/// with the method's path.
pub async fn router<S: NamedService>(
    routes: Routes,
    authorize: fn(&Identity, &str) -> Result<(), Status>,
) -> anyhow::Result<Router> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<S>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(notafter_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(S::NAME)
            .with_service_name(HEALTH)
    };
    let routes = routes
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    let guard = move |request: Request, next: Next| async move {
        let caller = request.extensions().get::<Arc<Identity>>();
        let caller = caller.ok_or_else(|| Status::unauthenticated("no client certificate"));
        let method = request.uri().path();
        if let Err(refusal) = caller.and_then(|caller| authorize(caller, method)) {
            return refusal.into_http();
        }
        let method = notafter_model::text::clean(method.trim_start_matches('/'));
        let span =
            tracing::info_span!("rpc", otel.name = method, otel.kind = "server", trace_id = Empty);
        let parent = request.headers().get(telemetry::TRACEPARENT);
        telemetry::resume(&span, parent.and_then(|header| header.to_str().ok()));
        next.run(request).instrument(span).await
    };
    Ok(routes.prepare().into_axum_router().layer(axum::middleware::from_fn(guard)))
}
