//! How an agent tells a relay that it is one of the cluster's, with no handshake.
//!
//! The relay sends a TLS hello that names its cluster and offers [`NEIGHBOUR`]. An agent of that
//! cluster answers [`IS_AGENT`], and the connection then starts afresh for the controller.
//! Any other server, an agent of 0.1.0 included, takes it for an ordinary hello.

use std::io;

use rustls::server::{Accepted, Acceptor};
use tokio::io::AsyncWriteExt;
use tokio_rustls::LazyConfigAcceptor;

use super::Stream;

pub(super) const NEIGHBOUR: &[u8] = b"notafter-neighbour/1";
/// It is no part of the hello, so a server can't give it by repeating what it was sent.
pub(super) const IS_AGENT: &[u8] = b"an agent of that cluster\n";

/// Gives the hello of the caller that is to be served. `is_ours` judges the name that a relay asks for.
pub async fn caller_hello(
    stream: &mut impl Stream,
    is_ours: impl Fn(&str) -> bool,
) -> io::Result<Accepted> {
    let first = next_hello(stream).await?;
    let hello = first.client_hello();
    let is_from_relay = hello.alpn().into_iter().flatten().any(|offered| offered == NEIGHBOUR);
    if !(is_from_relay && hello.server_name().is_some_and(is_ours)) {
        return Ok(first);
    }
    stream.write_all(IS_AGENT).await?;
    next_hello(stream).await
}

async fn next_hello(stream: &mut impl Stream) -> io::Result<Accepted> {
    Ok(LazyConfigAcceptor::new(Acceptor::default(), stream).await?.accepted)
}
