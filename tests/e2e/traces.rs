//! One trace from the command to the agent, received by an OTLP server of ours.

use std::{collections::HashMap, sync::Arc};

use axum::{Router, routing::post};
use notafter_testbed::{
    controller::{Agent, Bed},
    process::{Run, notafter_agent},
    tree::{Tree, YEAR},
    wait_for,
};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    trace::v1::Span,
};
use parking_lot::Mutex;
use prost::Message;
use rustix::process::Signal;
use tokio::{net::TcpListener, runtime::Runtime};
use tonic::{Request, Response, Status};

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<HashMap<Vec<u8>, Span>>>);

impl Collector {
    fn keep(&self, request: ExportTraceServiceRequest) {
        let spans = request
            .resource_spans
            .into_iter()
            .flat_map(|resource| resource.scope_spans)
            .flat_map(|scope| scope.spans);
        self.0.lock().extend(spans.map(|span| (span.span_id.clone(), span)));
    }

    /// The trace's id, and the names from its root down to this span, once all have arrived.
    fn path_to(&self, name: &str) -> Option<(String, Vec<String>)> {
        let spans = self.0.lock();
        let mut path = vec![spans.values().find(|span| span.name.ends_with(name))?];
        while !path[0].parent_span_id.is_empty() {
            path.insert(0, spans.get(&path[0].parent_span_id)?);
        }
        let short = |span: &&Span| span.name.rsplit('/').next().unwrap().to_owned();
        Some((hex::encode(&path[0].trace_id), path.iter().map(short).collect()))
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.keep(request.into_inner());
        Ok(Response::new(Default::default()))
    }
}

#[test]
fn one_trace_follows_a_change_to_the_agent_across_a_restart() {
    let (runtime, collector) = (Runtime::new().unwrap(), Collector::default());
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let inbox = collector.clone();
    let receive = async move |body: bytes::Bytes| inbox.keep(Message::decode(body).unwrap());
    let routes = Router::new()
        .route("/v1/traces", post(receive))
        .fallback_service(TraceServiceServer::new(collector.clone()));
    runtime.spawn(axum::serve(listener, routes).into_future());
    let otel = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint), ("OTEL_BSP_SCHEDULE_DELAY", "100")];

    let bed = Bed::new();
    let tree = Tree::new(YEAR);
    let mut command = notafter_agent();
    command.envs(otel).env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    let agent = Agent::start(command, &bed.issue("agent --cluster prod"), &tree, "");
    let mut first =
        bed.launch(bed.command("credentialMonitoring.enabled=false").envs(otel)).ready();
    first.cli("cluster add prod --csr off").ok();
    first
        .client("node add prod/cp-1 --role worker --address")
        .arg(&agent.address)
        .envs(otel)
        .run()
        .ok();
    assert_eq!(first.process.stop(Signal::TERM), Some(0));

    let second =
        bed.launch(bed.command("log.format=json").envs(otel).env("RUST_LOG", "debug")).ready();
    let (trace, to_agent) =
        wait_for("the agent's span", || collector.path_to("InspectKubernetesCertificates"));
    assert_eq!(to_agent, ["command", "AddNode", "inspection", "InspectKubernetesCertificates"]);
    let stored = wait_for("the database's span", || collector.path_to("store_result"));
    assert_eq!(stored.1, ["command", "AddNode", "inspection", "store_result"]);
    let line: serde_json::Value = second.process.wait_for_log("inspected").parse().unwrap();
    assert_eq!(
        ["cluster", "node", "trace_id"].map(|key| &line["span"][key]),
        ["prod", "cp-1", &*trace]
    );
}
