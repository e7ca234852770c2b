//! One accept loop for every listener: HTTP or gRPC, with or without TLS, within limits.

mod fleet_port;
mod room;

use std::{collections::VecDeque, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
pub use axum::Router;
use axum::response::IntoResponse;
use http::{HeaderMap, StatusCode, header};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    signal::unix::{SignalKind, signal},
    sync::Semaphore,
    task::JoinHandle,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};
use tokio_rustls::{Accept, StartHandshake, server::TlsStream};
use tower::ServiceExt;

pub use self::fleet_port::{LinkHost, Stranger};
use crate::{
    identity::Identity,
    tls::{self, TlsDir},
    tunnel::{BoxStream, Stream, neighbour::caller_hello},
};

/// For the handshake and the first request.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than any scrape interval in use, so that Prometheus keeps its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(150);
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// Connections past the limit that are kept at one time, to be refused or to have a probe answered.
const OVERFLOW: usize = 128;
/// Time enough for a probe to ask and be answered. After it, a connection past the limit gives way
/// to a newer one, so a full backlog clears in a second.
const OVERFLOW_GRACE: Duration = Duration::from_millis(125);
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
/// Answered past the limit too. Otherwise slow clients could get the process killed.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];
const MAX_STREAMS: u32 = 128;

pub struct Listener {
    socket: TcpListener,
    pub tls: Option<Arc<TlsDir>>,
    max_connections: usize,
}

impl Listener {
    /// `name` is the setting or flag that gave the address.
    pub fn bind(
        name: &str,
        address: SocketAddr,
        tls: Option<Arc<TlsDir>>,
        max_connections: usize,
    ) -> anyhow::Result<Self> {
        let bind = || {
            let (socket, address) = socket_for(address)?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(1024)
        };
        let socket = bind()
            .with_context(|| format!("cannot listen on {address}; free it or change {name}"))?;
        tracing::info!(name, address = %socket.local_addr()?, "listening");
        Ok(Self { socket, tls, max_connections })
    }

    /// Never ends. A request over mutual TLS carries the caller's `Arc<Identity>` as an extension.
    pub async fn serve(self, routes: Router) {
        let places = Arc::new(Semaphore::new(self.max_connections));
        let refusing = refusing(self.max_connections, &routes);
        let mut overflow = Overflow::default();
        loop {
            let (stream, _) = self.accept().await;
            let tls = self.tls.clone();
            match places.clone().try_acquire_owned() {
                Ok(place) => {
                    let connection = greet(stream, tls, routes.clone());
                    tokio::spawn(async move {
                        connection.await;
                        drop(place);
                    });
                }
                Err(_) => overflow.admit(greet(stream, tls, refusing.clone())).await,
            }
        }
    }

    async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self.socket.accept().await {
                Ok((stream, peer)) => {
                    let _ = stream.set_nodelay(true);
                    // A peer that stops reading would otherwise hold its place for ever.
                    let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, 60_000);
                    return (stream, peer);
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }
}

/// The connections past the limit, oldest first.
#[derive(Default)]
struct Overflow(VecDeque<(Instant, JoinHandle<()>)>);

impl Overflow {
    async fn admit(&mut self, connection: impl Future<Output = ()> + Send + 'static) {
        self.0.retain(|(_, task)| !task.is_finished());
        if self.0.len() == OVERFLOW
            && let Some((admitted, oldest)) = self.0.pop_front()
        {
            sleep_until(admitted + OVERFLOW_GRACE).await;
            oldest.abort();
        }
        let task = tokio::spawn(async { drop(timeout(REFUSAL_TIMEOUT, connection).await) });
        self.0.push_back((Instant::now(), task));
    }
}

/// The routes for a connection past the limit.
fn refusing(limit: usize, routes: &Router) -> Router {
    let refuse = async move |headers: HeaderMap| {
        let message =
            format!("this server already has its limit of {limit} connections; try again");
        let content_type = headers.get(header::CONTENT_TYPE);
        if content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc")) {
            return tonic::Status::resource_exhausted(message).into_http();
        }
        let close = [(header::CONNECTION, "close")];
        (StatusCode::SERVICE_UNAVAILABLE, close, message + "\n").into_response()
    };
    let mut refusing = Router::new().fallback(refuse);
    for path in PROBES {
        refusing = refusing.route_service(path, routes.clone().into_service());
    }
    refusing
}

/// `[::]` means every address of both families, also on a kernel that has only IPv4.
fn socket_for(address: SocketAddr) -> std::io::Result<(TcpSocket, SocketAddr)> {
    if address.is_ipv4() {
        return Ok((TcpSocket::new_v4()?, address));
    }
    match TcpSocket::new_v6() {
        Ok(socket) => {
            rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
            Ok((socket, address))
        }
        Err(_) if address.ip().is_unspecified() => socket_for(([0; 4], address.port()).into()),
        Err(error) => Err(error),
    }
}

async fn greet(stream: TcpStream, tls: Option<Arc<TlsDir>>, routes: Router) {
    let peer = stream.peer_addr().ok();
    match tls {
        Some(tls) => answer(Box::new(stream), peer, tls, routes).await,
        None => converse(Box::new(stream), None, routes).await,
    }
}

/// Serves one connection over TLS. It has no `peer` if it came through a link.
pub async fn answer(
    mut stream: BoxStream,
    peer: Option<SocketAddr>,
    tls: Arc<TlsDir>,
    routes: Router,
) {
    let material = tls.refreshed().await;
    let is_ours = |name: &str| material.identity.is_agent_named(name);
    let deadline = Instant::now() + GREETING_TIMEOUT;
    let hello = match timeout_at(deadline, caller_hello(&mut stream, is_ours)).await {
        Ok(Ok(hello)) => hello,
        Ok(Err(error)) => return hang_up(stream, peer, error).await,
        Err(_) => return,
    };
    let handshake = StartHandshake::from_parts(hello, stream).into_stream(material.server.clone());
    if let Some(stream) = finish_handshake(handshake, peer, deadline).await {
        let identity = Identity::of_peer(stream.get_ref().1);
        converse(Box::new(stream), identity.map(Arc::new), routes).await;
    }
}

async fn finish_handshake<S: Stream>(
    handshake: Accept<S>,
    peer: Option<SocketAddr>,
    deadline: Instant,
) -> Option<TlsStream<S>> {
    match timeout_at(deadline, handshake.into_fallible()).await.ok()? {
        Ok(stream) => Some(stream),
        Err((error, stream)) => {
            hang_up(stream, peer, error).await;
            None
        }
    }
}

async fn hang_up(mut stream: impl Stream, peer: Option<SocketAddr>, error: std::io::Error) {
    if tls::error_in(&error).is_some() {
        tracing::warn!(?peer, %error, "a TLS handshake failed");
        // Closing with data unread sends a reset, which can overtake the alert that says why.
        let _ =
            timeout(REFUSAL_TIMEOUT, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    }
}

async fn converse(stream: BoxStream, peer: Option<Arc<Identity>>, routes: Router) {
    let asked = tokio::sync::Notify::new();
    let service =
        hyper::service::service_fn(|mut request: http::Request<hyper::body::Incoming>| {
            asked.notify_one();
            if let Some(peer) = &peer {
                request.extensions_mut().insert(peer.clone());
            }
            routes.clone().oneshot(request)
        });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .max_concurrent_streams(MAX_STREAMS);
    let silent = async {
        if timeout(GREETING_TIMEOUT, asked.notified()).await.is_ok() {
            std::future::pending().await
        }
    };
    tokio::select! {
        _ = builder.serve_connection(TokioIo::new(stream), service) => {}
        () = silent => {}
    }
}

/// Starts listening for SIGTERM and SIGINT now, and ends at the first.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// `HOST:PORT`, `:PORT` for every interface, or an IP address alone if there is a default port.
pub fn parse_address(text: &str, default_port: Option<u16>) -> Result<SocketAddr, String> {
    let text = text.trim();
    let spelled_out = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    let bare = || Some(SocketAddr::new(text.parse().ok()?, default_port?));
    spelled_out
        .parse()
        .ok()
        .or_else(bare)
        .ok_or_else(|| "expected IP:PORT, such as 0.0.0.0:9464".into())
}
