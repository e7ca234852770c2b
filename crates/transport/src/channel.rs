//! One HTTP/2 connection to a peer whose role has been verified.
//!
//! tonic's own channel would hide the peer's certificate, whose names and date we need.

mod packing;
#[cfg(test)]
mod tests;

use std::{
    error::Error,
    io,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioIo, TokioTimer};
use notafter_model::{
    credentials::{Failure, FailureKind},
    fleet::names::Address,
    text,
};
use rustls::{CertificateError, ClientConfig, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncWriteExt, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{Code, Status, body::Body};

use self::packing::Packing;
use crate::{
    executor::UntilEnded,
    identity::{Identity, IdentityRole},
    telemetry,
    tls::{self, TlsDir},
    tunnel::BoxStream,
};

/// A peer that answers no ping for this long is gone, however long its work may take.
const PING: Duration = Duration::from_secs(30);

/// The connection closes when the last clone is dropped, or any of them hangs up.
#[derive(Clone)]
pub struct Channel {
    sender: http2::SendRequest<Body>,
    authority: http::uri::Authority,
    pub peer: Arc<Identity>,
    refusal: Arc<OnceLock<String>>,
    ended: CancellationToken,
    _driver: Arc<AbortOnDropHandle<()>>,
}

/// Why a peer gave no reply.
#[derive(Debug)]
pub enum CallError {
    /// The peer's certificate is from our CA, but not for the role that was asked for.
    WrongRole(Failure),
    /// The peer's certificate is from no issuer that we trust for it.
    UnknownIssuer(Failure),
    Other(Failure),
}

impl CallError {
    fn new(address: &Address, kind: FailureKind, cause: &(dyn Error + 'static)) -> Self {
        Self::Other(Failure::new(kind, &format!("{address}: {}", text::error_chain(cause))))
    }

    fn of_handshake(address: &Address, error: &io::Error) -> Self {
        let Some(cause) = tls::error_in(error) else {
            return Self::new(address, FailureKind::Unreachable, error);
        };
        let failed = Self::new(address, FailureKind::Identity, error);
        match cause {
            rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            ) => Self::WrongRole(failed.into()),
            rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
                Self::UnknownIssuer(failed.into())
            }
            _ => failed,
        }
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::WrongRole(failure)
            | CallError::UnknownIssuer(failure)
            | CallError::Other(failure) => failure,
        }
    }
}

pub async fn dial(address: &Address) -> Result<BoxStream, CallError> {
    let connected = TcpStream::connect(address.as_str()).await;
    let stream =
        connected.map_err(|error| CallError::new(address, FailureKind::Unreachable, &error))?;
    let _ = stream.set_nodelay(true);
    Ok(Box::new(stream))
}

async fn secure(
    stream: BoxStream,
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
) -> io::Result<TlsStream<Packing>> {
    let handshake = TlsConnector::from(config).connect(name, Packing::new(stream));
    match handshake.into_fallible().await {
        Ok(mut secured) => {
            secured.get_mut().0.end_handshake();
            Ok(secured)
        }
        Err((error, mut stream)) => {
            // The alert that tells the peer why is still held.
            stream.end_handshake();
            let _ = stream.flush().await;
            Err(error)
        }
    }
}

impl Channel {
    /// The peer must have `role`. The caller sets the deadline.
    pub async fn connect(
        tls: &Arc<TlsDir>,
        address: &Address,
        role: &IdentityRole,
    ) -> Result<Self, CallError> {
        let stream = dial(address).await?;
        Self::over(stream, tls.refreshed().await.client.clone(), address, role).await
    }

    /// As [`Self::connect`], over any stream to `address`, and trusting what `config` trusts.
    pub async fn over(
        stream: BoxStream,
        config: Arc<ClientConfig>,
        address: &Address,
        role: &IdentityRole,
    ) -> Result<Self, CallError> {
        let unreachable = |cause: &(dyn Error + 'static)| {
            CallError::new(address, FailureKind::Unreachable, cause)
        };
        let wrong_role = || {
            let detail = format!("{address} is not {role}");
            CallError::WrongRole(Failure::new(FailureKind::Identity, &detail))
        };
        let name = ServerName::try_from(role.to_string()).map_err(|_| wrong_role())?;
        let authority = address.as_str().parse().map_err(|error| unreachable(&error))?;

        let secured = secure(stream, config, name).await;
        let stream = secured.map_err(|error| CallError::of_handshake(address, &error))?;
        let peer = Identity::of_peer(stream.get_ref().1).filter(|peer| peer.is(role));
        let peer = Arc::new(peer.ok_or_else(wrong_role)?);

        let (reader, writer) = tokio::io::split(stream);
        let refusal = Arc::<OnceLock<String>>::default();
        let stream = tokio::io::join(AlertCatcher { reader, alert: refusal.clone() }, writer);
        let ended = CancellationToken::new();
        let mut builder = http2::Builder::new(UntilEnded(ended.clone()));
        builder.timer(TokioTimer::new()).keep_alive_interval(PING).keep_alive_timeout(PING);
        let handshake = builder.handshake(TokioIo::new(stream)).await;
        let (sender, connection) = handshake.map_err(|error| unreachable(&error))?;
        let _driver =
            Arc::new(AbortOnDropHandle::new(tokio::spawn(async { drop(connection.await) })));
        Ok(Self { sender, authority, peer, refusal, ended, _driver })
    }

    /// Ends every clone's calls at once. It skips the farewells of HTTP/2 and TLS, which the peer
    /// would only return.
    pub fn hang_up(&self) {
        self.ended.cancel();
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
            _ if status.source().is_some() => FailureKind::Unreachable,
            _ => FailureKind::AgentError,
        };
        match status.message() {
            "" => Failure::new(kind, status.code().description()),
            message => Failure::new(kind, message),
        }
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
        uri.scheme = Some(http::uri::Scheme::HTTPS);
        uri.authority = Some(self.authority.clone());
        *request.uri_mut() = http::Uri::from_parts(uri).unwrap_or_default();
        if let Some(context) = telemetry::traceparent().and_then(|context| context.parse().ok()) {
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
            && tls::error_in(error).is_some()
        {
            let _ = self.alert.set(error.to_string());
        }
        read
    }
}
