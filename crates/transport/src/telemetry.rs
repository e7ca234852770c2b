//! Logs on standard error, and traces over OTLP where the standard variables ask for them.

use std::{collections::HashMap, io::IsTerminal, sync::OnceLock};

use anyhow::Context;
use notafter_model::closed_set;
use opentelemetry::{
    propagation::TextMapPropagator,
    trace::{TraceContextExt, TracerProvider},
};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{
    Layer,
    filter::{Targets, filter_fn},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

pub const TRACEPARENT: &str = "traceparent";

static PROVIDER: OnceLock<SdkTracerProvider> = OnceLock::new();

closed_set! {
    #[strum(serialize_all = "snake_case")]
    pub enum LogFormat {
        Text,
        Json,
    }
}

fn variable(name: &str) -> Option<String> {
    let names = ["TRACES_", ""].map(|infix| format!("OTEL_EXPORTER_OTLP_{infix}{name}"));
    names.iter().find_map(|name| unless_empty(name))
}

fn unless_empty(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|value| !value.is_empty())
}

/// Call once, inside the runtime.
pub fn init(service: &'static str, format: LogFormat) -> anyhow::Result<()> {
    let wanted: Targets = unless_empty("RUST_LOG")
        .as_deref()
        .unwrap_or("info")
        .parse()
        .context("RUST_LOG takes a level, or a list such as info,notafter=debug")?;
    // One filter for all layers. With one each, a library that only asks whether it may log can
    // cost us our next line.
    let filter = filter_fn(move |metadata| {
        let target = metadata.target();
        let level = metadata.level();
        if target.starts_with("notafter") {
            return metadata.is_span() || wanted.would_enable(target, level);
        }
        // Libraries print request bodies when they are verbose. Even as warnings, kube prints
        // whole Secrets, and sqlx the parameters of its URL.
        let most = if target.starts_with("sqlx") { Level::ERROR } else { Level::WARN };
        let is_safe = metadata.is_event() && *level <= most && !target.starts_with("kube");
        is_safe && wanted.would_enable(target, level)
    });
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let logs = match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let traces = variable("ENDPOINT").map(|_| provider(service)).transpose()?.map(|provider| {
        let tracer = PROVIDER.get_or_init(|| provider).tracer("notafter");
        tracing_opentelemetry::layer().with_tracer(tracer)
    });
    tracing_subscriber::registry().with(logs).with(traces).with(filter).try_init()?;
    Ok(())
}

fn provider(service: &'static str) -> anyhow::Result<SdkTracerProvider> {
    let exporter = match variable("PROTOCOL").as_deref() {
        Some("grpc") => SpanExporter::builder().with_tonic().build(),
        None | Some("http/protobuf") => SpanExporter::builder().with_http().build(),
        Some(_) => anyhow::bail!("set OTEL_EXPORTER_OTLP_PROTOCOL to grpc or http/protobuf"),
    };
    let exporter = exporter.context("cannot export traces; check OTEL_EXPORTER_OTLP_ENDPOINT")?;
    let name = std::env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| service.into());
    let resource = Resource::builder().with_service_name(name).build();
    Ok(SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource).build())
}

/// Sends the spans that are still buffered.
pub async fn flush() {
    if let Some(provider) = PROVIDER.get() {
        let _ = tokio::task::spawn_blocking(|| provider.shutdown()).await;
    }
}

/// Makes a span that has not been entered a child of `parent`, and fills its `trace_id` field.
pub fn resume(span: &Span, parent: Option<&str>) {
    if PROVIDER.get().is_none() {
        return;
    }
    if let Some(parent) = parent {
        let carrier = HashMap::from([(TRACEPARENT.to_owned(), parent.to_owned())]);
        let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
    }
    span.record(
        "trace_id",
        tracing::field::display(span.context().span().span_context().trace_id()),
    );
}

/// The W3C trace context of the current span, if traces are on.
pub fn traceparent() -> Option<String> {
    PROVIDER.get()?;
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut carrier);
    carrier.remove(TRACEPARENT)
}

/// Resumes `span` and gives its own W3C trace context, if traces are on.
pub fn resume_and_share(span: &Span, parent: Option<&str>) -> Option<Box<str>> {
    PROVIDER.get()?;
    resume(span, parent);
    span.in_scope(traceparent).map(Into::into)
}
