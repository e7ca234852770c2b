//! For an agent that listens on no port: keeps a link to the controller, and carries its calls.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use notafter_model::names::Address;
use notafter_transport::{
    join::JoinError,
    serve,
    tls::{self, TlsDir},
    tunnel::{
        self, BoxStream, Connector, Destination, Unopened,
        relay::{CONNECT_TIMEOUT, Neighbours},
    },
};
use tokio::{
    io::duplex,
    net::TcpStream,
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use crate::{host::root::Root, inspect};

/// More wait at the controller. It bounds the memory that a relay can be made to use.
const MAX_STREAMS: u32 = 256;
const PIPE_BYTES: usize = 16 << 10;
const FIRST_RETRY: Duration = Duration::from_millis(500);
/// With the 16 s that it takes to give up a frozen replica, the agent is back within 30 s.
const LONGEST_RETRY: Duration = Duration::from_secs(8);

/// What the controller may reach through the link.
pub struct Reach {
    pub tls: Arc<TlsDir>,
    pub routes: serve::Router,
    /// Set with `--relay`, to find the API server in.
    pub relay_root: Option<Root>,
}

/// Never ends. `dial` makes one link, with the key that the node holds by then.
pub async fn stay_linked(
    controller: &Address,
    reach: Reach,
    dial: impl AsyncFn() -> Result<BoxStream, JoinError>,
) {
    #[cfg(target_env = "gnu")]
    if reach.relay_root.is_some() {
        tokio::spawn(notafter_transport::memory::keep_trimming_thread_cache());
    }
    let connector = reach.into_connector();
    let (mut delay, mut last_error) = (FIRST_RETRY, String::new());
    loop {
        match dial().await {
            Ok(stream) => {
                tracing::info!(%controller, "linked to the controller");
                let began = Instant::now();
                let ended = tunnel::carry(stream, connector.clone(), MAX_STREAMS).await;
                let error = ended.err().map(|error| error.to_string());
                tracing::warn!(%controller, error, "lost the link to the controller");
                last_error.clear();
                if began.elapsed() > LONGEST_RETRY {
                    delay = FIRST_RETRY;
                }
            }
            Err(JoinError { message, .. }) if message != last_error => {
                tracing::warn!(%controller, error = message, "cannot link; trying again");
                last_error = message;
            }
            Err(_) => {}
        }
        sleep(delay.mul_f64(0.5 + tls::chance() / 2.0)).await;
        delay = LONGEST_RETRY.min(delay * 2);
    }
}

/// Makes the connections that the controller asks for.
struct Carrier {
    reach: Reach,
    /// A dead mount can hold a thread for ever, and only this many may be lost that way.
    readers: Arc<Semaphore>,
}

impl Reach {
    fn into_connector(self) -> Connector {
        let readers = Arc::new(Semaphore::new(1));
        let carrier = Arc::new(Carrier { reach: self, readers });
        Arc::new(move |wanted| {
            let carrier = carrier.clone();
            async move { carrier.connect(wanted.destination).await }.boxed()
        })
    }
}

impl Carrier {
    async fn connect(&self, destination: Destination) -> Result<BoxStream, Unopened> {
        let Reach { tls, routes, relay_root } = &self.reach;
        let refused = |why: &str| Unopened::Refused(why.to_owned());
        match (destination, relay_root) {
            (Destination::Itself, _) => {
                let (near, far) = duplex(PIPE_BYTES);
                tokio::spawn(serve::answer(Box::new(far), None, tls.clone(), routes.clone()));
                Ok(Box::new(near))
            }
            (_, None) => Err(refused("this agent was started without --relay")),
            (Destination::Agent(address), Some(_)) => {
                let identity = &tls.refreshed().await.identity;
                let neighbours = identity.cluster().and_then(|own| Neighbours::of(own).ok());
                let neighbours = neighbours.ok_or_else(|| refused("it has no agent's identity"))?;
                neighbours.connect(&address).await
            }
            (Destination::ApiServer, Some(root)) => {
                let connected = timeout(CONNECT_TIMEOUT, to_api_server(root, &self.readers)).await;
                let connected = connected.map_err(|_| refused("the API server gave no answer"))?;
                connected.map_err(|error| Unopened::Refused(format!("{error:#}")))
            }
        }
    }
}

async fn to_api_server(root: &Root, readers: &Arc<Semaphore>) -> anyhow::Result<BoxStream> {
    let (root, permit) = (root.clone(), readers.clone().acquire_owned().await?);
    let reading = tokio::task::spawn_blocking(move || (inspect::api_server(&root), permit));
    let address = reading.await?.0?;
    let connected = TcpStream::connect(address.as_str()).await;
    let stream = connected.map_err(|error| anyhow::anyhow!("{address}: {error}"))?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}
