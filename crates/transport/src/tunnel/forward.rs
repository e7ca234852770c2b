//! The link from one replica to another. Both show the controller's identity.

use std::{io, net::SocketAddr, sync::Arc};

use rustls::{ClientConfig, pki_types::ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{FORWARD_ALPN, Link};
use crate::{
    identity::{Identity, IdentityRole},
    tls::TlsDir,
};

pub async fn connect(tls: &Arc<TlsDir>, replica: SocketAddr) -> io::Result<Link> {
    let role = IdentityRole::Controller;
    let name = ServerName::try_from(role.to_string()).map_err(io::Error::other)?;
    let mut config = ClientConfig::clone(&tls.refreshed().await.client);
    config.alpn_protocols = vec![FORWARD_ALPN.to_vec()];
    let stream = TcpStream::connect(replica).await?;
    stream.set_nodelay(true)?;
    let stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await?;
    if !Identity::of_peer(stream.get_ref().1).is_some_and(|peer| peer.is(&role)) {
        return Err(io::Error::other("it is not a controller"));
    }
    Link::over(Box::new(stream)).await
}
