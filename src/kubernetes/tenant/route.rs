//! The way to a tenant's API server: through the cluster's relays if it has any, or else direct.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::{
    client::legacy::connect::{Connected, Connection, HttpConnector, dns::Name},
    rt::TokioIo,
};
use notafter_model::names::ClusterName;
use notafter_transport::tunnel::{BoxStream, Destination};
use tokio::net::lookup_host;
use tower::{BoxError, ServiceExt, service_fn};

use crate::agents::links::Links;

#[derive(Clone)]
pub struct Route {
    pub links: Arc<Links>,
    pub cluster: ClusterName,
    /// Of the Secret that holds the kubeconfig.
    pub namespace: Option<String>,
}

impl Route {
    /// A relay goes to the API server that its own node uses. TLS still verifies that as `server`.
    pub async fn connect(self, server: Uri) -> Result<Wire, BoxError> {
        let stream = match self.links.through_relays(&self.cluster, Destination::ApiServer).await {
            Some(relayed) => relayed.map_err(|failure| failure.detail().to_owned())?,
            None => {
                let resolver = service_fn(move |host| resolve(host, self.namespace.clone()));
                let mut tcp = HttpConnector::new_with_resolver(resolver);
                tcp.enforce_http(false);
                Box::new(tcp.oneshot(server).await?.into_inner())
            }
        };
        Ok(Wire(TokioIo::new(stream)))
    }
}

/// A host with no dot may be a Service beside the Secret, as HyperShift writes it.
async fn resolve(
    host: Name,
    namespace: Option<String>,
) -> io::Result<std::vec::IntoIter<SocketAddr>> {
    let host = host.as_str();
    if let Some(namespace) = namespace.filter(|_| !host.contains('.') && host != "localhost")
        && let Ok(service) = lookup_host((format!("{host}.{namespace}.svc"), 0)).await
    {
        return Ok(Vec::from_iter(service).into_iter());
    }
    Ok(Vec::from_iter(lookup_host((host, 0)).await?).into_iter())
}

/// Any stream, as the connection that hyper's client asks for.
pub struct Wire(TokioIo<BoxStream>);

impl Connection for Wire {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, into)
    }
}

impl Write for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
