//! The two messages with which a link begins.

use std::{io, net::SocketAddr};

use notafter_model::enrolment::ids::KeyHash;
use notafter_proto::{KeyProof, LinkRequest, LinkResponse};
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{BoxStream, Link};
use crate::proof::Challenge;

const MAX_MESSAGE_BYTES: u16 = 1024;

/// A caller that holds `key` wants a link. Nothing says yet that the key is a node's.
pub struct Offer {
    pub key: KeyHash,
    pub relays: bool,
    /// Our end of the connection, where other replicas can find this one.
    pub here: SocketAddr,
    stream: BoxStream,
}

impl Offer {
    pub(crate) async fn read(
        mut stream: BoxStream,
        challenge: Challenge,
        here: SocketAddr,
    ) -> Option<Self> {
        let request: LinkRequest = receive(&mut stream).await.ok()?;
        let key = challenge.verify(&request.key?)?.hash;
        Some(Self { key, relays: request.relays, here, stream })
    }

    pub async fn accept(mut self) -> io::Result<Link> {
        send(&mut self.stream, &LinkResponse::default()).await?;
        Link::over(self.stream).await
    }

    pub async fn refuse(mut self, refusal: String) {
        let _ = send(&mut self.stream, &LinkResponse { refusal }).await;
    }
}

/// The agent's side. It gives the refusal, if there was one.
pub(crate) async fn offer(
    stream: &mut BoxStream,
    key: KeyProof,
    relays: bool,
) -> io::Result<Option<String>> {
    send(stream, &LinkRequest { key: Some(key), relays }).await?;
    let response: LinkResponse = receive(stream).await?;
    Ok(Some(response.refusal).filter(|refusal| !refusal.is_empty()))
}

async fn send(stream: &mut BoxStream, message: &impl Message) -> io::Result<()> {
    let body = message.encode_to_vec();
    let length = u16::try_from(body.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes()[..], &body].concat()).await?;
    stream.flush().await
}

async fn receive<M: Message + Default>(stream: &mut BoxStream) -> io::Result<M> {
    let length = stream.read_u16().await?;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::Error::other(format!("its greeting is over {MAX_MESSAGE_BYTES} bytes")));
    }
    let mut body = vec![0; length.into()];
    stream.read_exact(&mut body).await?;
    M::decode(&body[..]).map_err(io::Error::other)
}
