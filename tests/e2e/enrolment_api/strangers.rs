//! What a caller with no identity can't do.

use std::{net::TcpStream, sync::Arc};

use futures::future::try_join_all;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use notafter_proto as pb;
use notafter_testbed::{controller::Bed, crypto, joiner::Joiner, simulator::roots};
use notafter_transport::{join::Cause, proof::ENROLMENT_ALPN};
use rustls::ClientConfig;
use tokio_rustls::TlsConnector;
use tonic::{Code, Status, body::Body};

use super::{RUNTIME, assert_refused, enrol, token};

/// The status of an empty call, or `None` if the connection was refused.
async fn call(bed: &Bed, api: &str, alpn: &[&[u8]], method: &str) -> Option<Code> {
    let config = ClientConfig::builder_with_provider(crypto().into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let mut config = config.with_root_certificates(roots(bed)).with_no_client_auth();
    config.alpn_protocols = alpn.iter().map(|name| name.to_vec()).collect();
    let stream = tokio::net::TcpStream::connect(api).await.unwrap();
    let name = "controller.notafter.internal".try_into().unwrap();
    let stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await.ok()?;
    let (mut sender, connection) =
        http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.ok()?;
    tokio::spawn(connection);
    let empty_message = http_body_util::Full::new(bytes::Bytes::from_static(&[0; 5]));
    let request = http::Request::post(format!("https://controller/{method}"))
        .header("content-type", "application/grpc")
        .body(Body::new(empty_message));
    let reply = sender.send_request(request.unwrap()).await.ok()?;
    Some(Status::from_header_map(reply.headers()).map_or(Code::Ok, |status| status.code()))
}

#[test]
fn a_caller_with_no_identity_reaches_nothing_but_enrolment() {
    const LIST: &str = "notafter.v1.Fleet/ListClusters";
    let bed = Bed::new();
    let controller = bed.controller("");
    let outcome = |alpn, method| RUNTIME.block_on(call(&bed, &controller.api, alpn, method));
    assert_eq!(
        outcome(&[ENROLMENT_ALPN], "notafter.v1.Enrolment/Enrol"),
        Some(Code::InvalidArgument)
    );
    for method in [LIST, "grpc.health.v1.Health/Check"] {
        assert_eq!(outcome(&[ENROLMENT_ALPN], method), Some(Code::Unimplemented));
    }
    assert_eq!(outcome(&[b"h2"], LIST), None);
    assert_eq!(outcome(&[ENROLMENT_ALPN, b"h2"], LIST), None);
}

#[test]
fn a_connection_takes_a_few_small_calls_with_proofs_of_its_own() {
    let bed = Bed::new();
    let controller = bed.controller("");
    let joiner = Joiner::new("n", &token(&controller, "prod"), 1);
    RUNTIME.block_on(async {
        let connection = joiner.connect(&controller.api).await.unwrap();
        let good = || joiner.enrol_request(&connection);
        let of_another = joiner.enrol_request(&joiner.connect(&controller.api).await.unwrap());
        assert_refused(connection.enrol(of_another).await, Cause::Refused, "on this connection");
        let large = pb::EnrolRequest { node_name: "n".repeat(17 << 10), ..good() };
        assert_refused(connection.enrol(large).await, Cause::Unavailable, "16384");
        let nowhere = pb::EnrolRequest { endpoint: None, ..good() };
        assert_refused(connection.enrol(nowhere).await, Cause::Refused, "port");
        connection.enrol(good()).await.unwrap();
        assert_eq!(connection.enrol(good()).await.unwrap_err().cause, Cause::Unavailable);
    });
}

#[test]
fn more_idle_strangers_than_the_api_has_places_keep_no_one_out() {
    let bed = Bed::new();
    let controller = bed.controller("");
    let joiner = Joiner::new("n", &token(&controller, "prod"), 1);
    let _silent: Vec<_> = (0..150).map(|_| TcpStream::connect(&controller.api).unwrap()).collect();
    let greeted = (0..150).map(|_| joiner.connect(&controller.api));
    let _idle = RUNTIME.block_on(try_join_all(greeted)).unwrap();
    controller.cli("cluster list").ok();
    enrol(&joiner, &controller).unwrap();
}
