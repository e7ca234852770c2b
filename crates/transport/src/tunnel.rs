//! Connections carried inside another, which the far side opened. `link.proto` has the protocol.
//!
//! The same code carries them from a replica to an agent, and from one replica to another that
//! holds the agent's link.

pub mod forward;
pub mod greeting;
pub mod neighbour;
pub mod relay;

#[cfg(test)]
mod tests;

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::{body::Incoming, client, server, service::service_fn, upgrade};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use notafter_model::{enrolment::ids::EnrolmentId, names::Address, text};
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use crate::executor::UntilEnded;

/// Offered alone, it selects a link from an agent on the fleet API's port.
pub const LINK_ALPN: &[u8] = b"notafter-link/1";
/// The same for a replica that needs the links which another holds.
pub const FORWARD_ALPN: &[u8] = b"notafter-forward/1";

const TO: &str = "notafter-to";
const THROUGH: &str = "notafter-through";
const REASON: &str = "notafter-reason";
/// A link is given up after twice this, which leaves an agent time to be back within 30 s.
const PING: Duration = Duration::from_secs(8);
/// What the far side can make us hold, for one connection and for all of a link's.
const STREAM_WINDOW_BYTES: u32 = 128 << 10;
const LINK_WINDOW_BYTES: u32 = 2 << 20;
const COPY_BYTES: usize = 4 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

pub type BoxStream = Box<dyn Stream>;

#[derive(Debug, Clone, PartialEq)]
pub enum Destination {
    /// The agent at the other end of the link.
    Itself,
    /// Its cluster's. The relay knows where that is, and can't be told.
    ApiServer,
    Agent(Address),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Wanted {
    pub destination: Destination,
    /// Between replicas, the agent whose link is to carry it.
    pub through: Option<EnrolmentId>,
}

#[derive(Debug, PartialEq)]
pub enum Unopened {
    /// The link is of no use, and says nothing about the destination.
    LinkDown,
    Refused(String),
}

impl Wanted {
    fn to_request(&self) -> http::Result<Request<Body>> {
        let (to, authority) = match &self.destination {
            Destination::Itself => ("itself", "itself.invalid:1"),
            Destination::ApiServer => ("api-server", "api-server.invalid:1"),
            Destination::Agent(address) => ("agent", address.as_str()),
        };
        let mut request = Request::connect(authority).header(TO, to);
        if let Some(enrolment) = self.through {
            request = request.header(THROUGH, enrolment.to_string());
        }
        request.body(Body::empty())
    }

    fn of(request: &Request<Incoming>) -> Option<Self> {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let destination = match header(TO).filter(|_| request.method() == http::Method::CONNECT)? {
            "itself" => Destination::Itself,
            "api-server" => Destination::ApiServer,
            "agent" => Destination::Agent(request.uri().authority()?.as_str().parse().ok()?),
            _ => return None,
        };
        Some(Self { destination, through: header(THROUGH).and_then(|id| id.parse().ok()) })
    }
}

/// The end that opens connections.
#[derive(Clone)]
pub struct Link {
    sender: client::conn::http2::SendRequest<Body>,
    ended: CancellationToken,
}

impl Link {
    pub async fn over(stream: BoxStream) -> io::Result<Self> {
        let ended = CancellationToken::new();
        let mut builder = client::conn::http2::Builder::new(UntilEnded(ended.clone()));
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(PING)
            .keep_alive_timeout(PING)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(LINK_WINDOW_BYTES);
        let handshake = builder.handshake(TokioIo::new(stream)).await;
        let (sender, connection) = handshake.map_err(io::Error::other)?;
        let link = Self { sender, ended: ended.clone() };
        tokio::spawn(
            ended.clone().run_until_cancelled_owned(connection).map(move |_| ended.cancel()),
        );
        Ok(link)
    }

    pub async fn open(&self, wanted: &Wanted) -> Result<BoxStream, Unopened> {
        let request = wanted.to_request().map_err(|error| Unopened::Refused(error.to_string()))?;
        let response = self.sender.clone().send_request(request).await;
        let response = response.map_err(|_| Unopened::LinkDown)?;
        match response.status() {
            StatusCode::OK => {
                let upgraded = upgrade::on(response).await.map_err(|_| Unopened::LinkDown)?;
                Ok(Box::new(TokioIo::new(upgraded)))
            }
            StatusCode::SERVICE_UNAVAILABLE => Err(Unopened::LinkDown),
            _ => {
                let reason = response.headers().get(REASON).and_then(|value| value.to_str().ok());
                Err(Unopened::Refused(text::clean(reason.unwrap_or("it gave no reason"))))
            }
        }
    }

    /// Ends the connections that it carries too.
    pub fn cut(&self) {
        self.ended.cancel();
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }
}

/// Decides what the other end of a link may reach, by connecting to it or not.
pub type Connector =
    Arc<dyn Fn(Wanted) -> BoxFuture<'static, Result<BoxStream, Unopened>> + Send + Sync>;

/// The end that is asked for connections. It returns when the link is lost.
pub async fn carry(stream: BoxStream, connect: Connector, max_streams: u32) -> hyper::Result<()> {
    let service = service_fn(move |request| answer(request, connect.clone()));
    server::conn::http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING)
        .keep_alive_timeout(PING)
        .max_concurrent_streams(max_streams)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(LINK_WINDOW_BYTES)
        .max_send_buf_size(STREAM_WINDOW_BYTES as usize)
        .serve_connection(TokioIo::new(stream), service)
        .await
}

async fn answer(
    request: Request<Incoming>,
    connect: Connector,
) -> Result<Response<Body>, Infallible> {
    let opened = match Wanted::of(&request) {
        Some(wanted) => connect(wanted).await,
        None => Err(Unopened::Refused("the request names no destination that we know".into())),
    };
    let mut response = Response::new(Body::empty());
    match opened {
        Ok(mut far) => {
            tokio::spawn(async move {
                let mut near = TokioIo::new(upgrade::on(request).await.ok()?);
                copy_bidirectional_with_sizes(&mut near, &mut far, COPY_BYTES, COPY_BYTES)
                    .await
                    .ok()
            });
        }
        Err(Unopened::LinkDown) => *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE,
        Err(Unopened::Refused(reason)) => {
            *response.status_mut() = StatusCode::BAD_GATEWAY;
            if let Ok(reason) = HeaderValue::try_from(reason) {
                response.headers_mut().insert(REASON, reason);
            }
        }
    }
    Ok(response)
}
