//! One accept loop for every listener: HTTP or gRPC, with or without TLS, within limits.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{Router, response::IntoResponse};
use http::{HeaderMap, StatusCode, header};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    signal::unix::{SignalKind, signal},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use crate::pki::{Identity, tls::TlsDir};

/// For the handshake and the first request.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than any scrape interval in use, so that Prometheus keeps its connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(150);
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// Connections past the limit that are told so at one time. Any more are just closed.
const REFUSALS: usize = 16;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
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
        let (places, refusals) =
            (Arc::new(Semaphore::new(self.max_connections)), Arc::new(Semaphore::new(REFUSALS)));
        let limit = self.max_connections;
        let refuse = Router::new().fallback(async move |headers: HeaderMap| {
            let message =
                format!("this server already has its limit of {limit} connections; try again\n");
            match headers
                .get(header::CONTENT_TYPE)
                .is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"))
            {
                true => tonic::Status::resource_exhausted(message.trim())
                    .into_http::<axum::body::Body>(),
                false => {
                    (StatusCode::SERVICE_UNAVAILABLE, [(header::CONNECTION, "close")], message)
                        .into_response()
                }
            }
        });
        loop {
            let stream = match self.socket.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(250)).await;
                    continue;
                }
            };
            let (permit, routes, lifetime) = match places.clone().try_acquire_owned() {
                Ok(permit) => (permit, routes.clone(), Duration::MAX),
                Err(_) => match refusals.clone().try_acquire_owned() {
                    Ok(permit) => (permit, refuse.clone(), REFUSAL_TIMEOUT),
                    Err(_) => continue,
                },
            };
            let connection = timeout(lifetime, greet(stream, self.tls.clone(), routes));
            tokio::spawn(async move { drop((connection.await, permit)) });
        }
    }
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
    let _ = stream.set_nodelay(true);
    // A peer that stops reading would otherwise hold its place for ever.
    let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, 60_000);
    let Some(tls) = tls else { return converse(stream, None, routes).await };
    let handshake = TlsAcceptor::from(tls.current().server.clone()).accept(stream).into_fallible();
    match timeout(GREETING_TIMEOUT, handshake).await {
        Ok(Ok(stream)) => {
            let peer =
                stream.get_ref().1.peer_certificates().and_then(|it| Identity::of(it.first()?));
            converse(stream, peer.map(Arc::new), routes).await;
        }
        Ok(Err((error, mut stream))) if error.kind() == std::io::ErrorKind::InvalidData => {
            tracing::warn!(peer = ?stream.peer_addr().ok(), %error, "a TLS handshake failed");
            // Closing with data unread sends a reset, which can overtake the alert that says why.
            let _ = timeout(REFUSAL_TIMEOUT, tokio::io::copy(&mut stream, &mut tokio::io::sink()))
                .await;
        }
        _ => {}
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Option<Arc<Identity>>,
    routes: Router,
) {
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
