//! One HTTP/2 connection to a peer whose role has been verified.
//!
//! tonic's own channel would hide the peer's certificate, whose names and date we need.

use std::{
    io,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use notafter_actors::{
    inspection::{Failure, FailureKind},
    names::Address,
    task::Task,
    text,
};
use tokio::{
    io::{AsyncRead, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use tonic::{Code, Status, body::Body};

use crate::{
    pki::{Identity, tls::TlsDir},
    telemetry,
};

/// A peer that answers no ping for this long is gone, however long its work may take.
const PING: Duration = Duration::from_secs(30);

/// The connection closes when the last clone is dropped.
#[derive(Clone)]
pub struct Channel {
    sender: http2::SendRequest<Body>,
    authority: http::uri::Authority,
    pub peer: Arc<Identity>,
    refusal: Arc<OnceLock<String>>,
    _driver: Arc<Task>,
}

impl Channel {
    /// `role` is the DNS SAN that the peer must have. The caller sets the deadline.
    pub async fn connect(tls: &TlsDir, address: &Address, role: &str) -> Result<Self, Failure> {
        let failure = |kind, error: &(dyn std::error::Error + 'static)| {
            Failure::new(kind, &format!("{address}: {}", text::error_chain(error)))
        };
        let unreachable = |error: io::Error| match error.kind() {
            io::ErrorKind::InvalidData => failure(FailureKind::Identity, &error),
            _ => failure(FailureKind::Unreachable, &error),
        };
        let wrong_role =
            || Failure::new(FailureKind::Identity, &format!("{address} is not {role}"));
        let name = role.to_owned().try_into().map_err(|_| wrong_role())?;
        let authority =
            address.as_str().parse().map_err(|it| failure(FailureKind::Unreachable, &it))?;

        let stream = TcpStream::connect(address.as_str()).await.map_err(unreachable)?;
        let _ = stream.set_nodelay(true);
        let stream = TlsConnector::from(tls.current().client.clone())
            .connect(name, stream)
            .await
            .map_err(unreachable)?;
        let peer =
            stream.get_ref().1.peer_certificates().and_then(|chain| Identity::of(chain.first()?));
        let peer = Arc::new(peer.filter(|peer| peer.is(role)).ok_or_else(wrong_role)?);

        let (reader, writer) = tokio::io::split(stream);
        let refusal = Arc::<OnceLock<String>>::default();
        let stream = tokio::io::join(AlertCatcher { reader, alert: refusal.clone() }, writer);
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(PING).keep_alive_timeout(PING);
        let handshake = builder.handshake(TokioIo::new(stream)).await;
        let (sender, connection) =
            handshake.map_err(|it| failure(FailureKind::Unreachable, &it))?;
        let _driver = Arc::new(Task::spawn(async { drop(connection.await) }));
        Ok(Self { sender, authority, peer, refusal, _driver })
    }

    /// What a failed call on this channel means.
    pub fn explain(&self, status: &Status) -> Failure {
        if let Some(alert) = self.refusal.get() {
            return Failure::new(
                FailureKind::Identity,
                &format!("it refused our identity: {alert}"),
            );
        }
        let kind = match status.code() {
            Code::Unimplemented => FailureKind::Unimplemented,
            Code::FailedPrecondition => FailureKind::WrongNode,
            Code::PermissionDenied | Code::Unauthenticated => FailureKind::Identity,
            Code::OutOfRange => FailureKind::BadReply,
            _ if std::error::Error::source(status).is_some() => FailureKind::Unreachable,
            _ => FailureKind::AgentError,
        };
        Failure::new(
            kind,
            if status.message().is_empty() {
                status.code().description()
            } else {
                status.message()
            },
        )
    }
}

impl tower::Service<http::Request<Body>> for Channel {
    type Response = http::Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.sender.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let mut uri = request.uri().clone().into_parts();
        (uri.scheme, uri.authority) =
            (Some(http::uri::Scheme::HTTPS), Some(self.authority.clone()));
        *request.uri_mut() = http::Uri::from_parts(uri).unwrap_or_default();
        if let Some(context) = telemetry::traceparent().and_then(|it| it.parse().ok()) {
            request.headers_mut().insert(telemetry::TRACEPARENT, context);
        }
        Box::pin(self.sender.send_request(request))
    }
}

/// In TLS 1.3 a server refuses a client's certificate after the handshake looks done, and hyper
/// then reports only a closed connection. This keeps the alert.
struct AlertCatcher<R> {
    reader: R,
    alert: Arc<OnceLock<String>>,
}

impl<R: AsyncRead + Unpin> AsyncRead for AlertCatcher<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.reader).poll_read(context, into);
        if let Poll::Ready(Err(error)) = &read
            && error.kind() == io::ErrorKind::InvalidData
        {
            let _ = self.alert.set(error.to_string());
        }
        read
    }
}
