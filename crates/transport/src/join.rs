//! A node's connections to the controller. Nothing is sent until the controller is verified.

mod pinned;
mod proxy;

use std::{
    io,
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use notafter_model::{enrolment::ids::KeyHash, fleet::names::Address, text};
use notafter_proto::{self as pb, enrolment_client::EnrolmentClient};
use rustls::{AlertDescription, CertificateError, pki_types::ServerName, sign::SigningKey};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Status, body::Body};

use crate::{
    identity::{Identity, IdentityRole},
    proof::{Challenge, ENROLMENT_ALPN},
    tls,
    tunnel::{BoxStream, LINK_ALPN, greeting},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The controller closes the connection by then.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 1 << 20;
const NO_ENROLMENT: &str =
    "it offers no enrolment; --join takes the fleet API of a controller newer than 0.1.0";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cause {
    /// The peer is under none of the pinned CAs.
    WrongCa,
    /// The token or the key is unknown, expired, used up or revoked.
    Unrecognised,
    /// Asking again won't help.
    Refused,
    /// An operator has to act first.
    Blocked,
    /// No answer, or one that may be different next time.
    Unavailable,
    /// The node's own fault, such as a full disk.
    Local,
}

#[derive(Debug)]
pub struct JoinError {
    pub cause: Cause,
    pub message: String,
}

impl JoinError {
    pub fn unavailable(message: &str) -> Self {
        Self { cause: Cause::Unavailable, message: text::clean(message) }
    }

    fn of_handshake(error: &io::Error) -> Self {
        use rustls::Error::{AlertReceived, InvalidCertificate};
        match tls::error_in(error) {
            Some(InvalidCertificate(CertificateError::UnknownIssuer)) => {
                Self { cause: Cause::WrongCa, message: "its CA is not the pinned one".into() }
            }
            Some(AlertReceived(AlertDescription::NoApplicationProtocol)) => {
                Self::unavailable(NO_ENROLMENT)
            }
            Some(InvalidCertificate(_)) => Self::unavailable(&format!(
                "{error}; check this node's clock, and the controller's identity"
            )),
            Some(_) => Self::unavailable(&format!("{error}; is this the fleet API's port?")),
            None => Self::unavailable(&error.to_string()),
        }
    }
}

impl From<Status> for JoinError {
    fn from(status: Status) -> Self {
        let cause = match status.code() {
            Code::Unauthenticated => Cause::Unrecognised,
            Code::InvalidArgument | Code::PermissionDenied | Code::AlreadyExists => Cause::Refused,
            Code::FailedPrecondition => Cause::Blocked,
            _ => Cause::Unavailable,
        };
        let message = match status.message() {
            "" => status.code().description(),
            message => message,
        };
        Self { cause, message: text::clean(message) }
    }
}

impl From<anyhow::Error> for JoinError {
    fn from(error: anyhow::Error) -> Self {
        Self { cause: Cause::Local, message: format!("{error:#}") }
    }
}

/// It closes when it is dropped.
pub struct Connection {
    sender: http2::SendRequest<Body>,
    pub challenge: Challenge,
    /// This end's address.
    pub local_ip: IpAddr,
    _driver: AbortOnDropHandle<()>,
}

/// A connection whose peer has shown that it is the controller.
struct Verified {
    stream: BoxStream,
    challenge: Challenge,
    local_ip: IpAddr,
}

impl Verified {
    /// The peer must be under a CA whose key is one of `pins`.
    async fn open(address: &Address, pins: &[KeyHash], protocol: &[u8]) -> Result<Self, JoinError> {
        let connector = TlsConnector::from(Arc::new(pinned::client_config(pins, protocol)?));
        let opened = timeout(CONNECT_TIMEOUT, Self::shake_hands(address, connector)).await;
        opened.map_err(|_| no_answer())?.map_err(|error| JoinError::of_handshake(&error))
    }

    async fn shake_hands(address: &Address, connector: TlsConnector) -> io::Result<Self> {
        let role = IdentityRole::Controller;
        let name = ServerName::try_from(role.to_string()).map_err(io::Error::other)?;
        let stream = proxy::connect(address).await?;
        stream.set_nodelay(true)?;
        let local_ip = stream.local_addr()?.ip();
        let stream = connector.connect(name, stream).await?;
        let session = stream.get_ref().1;
        // The handshake accepts a wildcard, which grants no role.
        if !Identity::of_peer(session).is_some_and(|peer| peer.is(&role)) {
            return Err(io::Error::other("it is not the controller"));
        }
        if session.alpn_protocol().is_none() {
            return Err(io::Error::other(NO_ENROLMENT));
        }
        let challenge = Challenge::of(session).map_err(io::Error::other)?;
        Ok(Self { stream: Box::new(stream), challenge, local_ip })
    }
}

/// Gives a stream for [`crate::tunnel::carry`].
pub async fn link(
    address: &Address,
    pins: &[KeyHash],
    key: &Arc<dyn SigningKey>,
    relays: bool,
) -> Result<BoxStream, JoinError> {
    let Verified { mut stream, challenge, .. } = Verified::open(address, pins, LINK_ALPN).await?;
    let offer = greeting::offer(&mut stream, challenge.prove(key)?, relays);
    match timeout(CONNECT_TIMEOUT, offer).await.map_err(|_| no_answer())? {
        Ok(None) => Ok(stream),
        Ok(Some(refusal)) => Err(JoinError::unavailable(&refusal)),
        Err(error) => Err(JoinError::of_handshake(&error)),
    }
}

impl Connection {
    /// The peer must be the controller, under a CA whose key is one of `pins`.
    pub async fn open(address: &Address, pins: &[KeyHash]) -> Result<Self, JoinError> {
        let Verified { stream, challenge, local_ip } =
            Verified::open(address, pins, ENROLMENT_ALPN).await?;
        let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await;
        let (sender, connection) =
            handshake.map_err(|error| JoinError::unavailable(&error.to_string()))?;
        let _driver = AbortOnDropHandle::new(tokio::spawn(async { drop(connection.await) }));
        Ok(Self { sender, challenge, local_ip, _driver })
    }

    pub async fn enrol(&self, request: pb::EnrolRequest) -> Result<pb::EnrolResponse, JoinError> {
        let reply = timeout(CALL_TIMEOUT, self.client().enrol(request)).await;
        Ok(reply.map_err(|_| no_answer())??.into_inner())
    }

    pub async fn check_in(
        &self,
        request: pb::CheckInRequest,
    ) -> Result<pb::CheckInResponse, JoinError> {
        let reply = timeout(CALL_TIMEOUT, self.client().check_in(request)).await;
        Ok(reply.map_err(|_| no_answer())??.into_inner())
    }

    fn client(&self) -> EnrolmentClient<Sender> {
        let origin = http::Uri::from_static("https://controller.notafter.internal");
        EnrolmentClient::with_origin(Sender(self.sender.clone()), origin)
            .max_decoding_message_size(MAX_REPLY_BYTES)
    }
}

fn no_answer() -> JoinError {
    JoinError::unavailable("no answer in time")
}

struct Sender(http2::SendRequest<Body>);

impl tower::Service<http::Request<Body>> for Sender {
    type Response = http::Response<hyper::body::Incoming>;
    type Error = hyper::Error;
    type Future = futures::future::BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}
