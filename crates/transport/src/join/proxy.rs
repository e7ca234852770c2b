//! The way to the controller: straight there, or as `HTTPS_PROXY` and `NO_PROXY` say.

use std::io;

use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::Matcher,
};
use notafter_model::{names::Address, text};
use tokio::net::TcpStream;
use tower::ServiceExt;

/// No error shows the proxy's password.
pub async fn connect(controller: &Address) -> io::Result<TcpStream> {
    let target: http::Uri = format!("https://{controller}").parse().map_err(io::Error::other)?;
    let Some(proxy) = Matcher::from_env().intercept(&target) else {
        return TcpStream::connect(controller.as_str()).await;
    };
    let host = proxy.uri().host().unwrap_or_default();
    if proxy.uri().scheme() != Some(&http::uri::Scheme::HTTP) {
        return Err(io::Error::other(format!("the proxy {host} must be an http:// one")));
    }
    let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    match tunnel.oneshot(target).await {
        Ok(stream) => Ok(stream.into_inner()),
        Err(error) => {
            Err(io::Error::other(format!("the proxy {host}: {}", text::error_chain(&error))))
        }
    }
}
