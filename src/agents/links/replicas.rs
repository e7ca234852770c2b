//! One connection to each other replica that holds links, made when it is first needed.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use notafter_transport::{
    tls::TlsDir,
    tunnel::{Link, forward},
};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A replica that has died still holds links on paper, and must not cost every call a timeout.
const LEFT_ALONE: Duration = Duration::from_secs(2);

pub struct Replicas {
    tls: Arc<TlsDir>,
    known: Mutex<HashMap<SocketAddr, Arc<tokio::sync::Mutex<Replica>>>>,
}

#[derive(Default)]
struct Replica {
    link: Option<Link>,
    failed_at: Option<Instant>,
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.link.iter().for_each(Link::cut);
    }
}

impl Replicas {
    pub fn new(tls: Arc<TlsDir>) -> Self {
        Self { tls, known: Mutex::default() }
    }

    pub async fn link(&self, address: SocketAddr) -> Option<Link> {
        let replica = self.known.lock().entry(address).or_default().clone();
        let mut replica = replica.lock().await;
        if let Some(link) = replica.link.as_ref().filter(|link| !link.has_ended()) {
            return Some(link.clone());
        }
        if replica.failed_at.is_some_and(|failed_at| failed_at.elapsed() < LEFT_ALONE) {
            return None;
        }
        let connected = timeout(CONNECT_TIMEOUT, forward::connect(&self.tls, address)).await;
        match connected.unwrap_or_else(|late| Err(late.into())) {
            Ok(link) => {
                replica.failed_at = None;
                Some(replica.link.insert(link).clone())
            }
            Err(error) => {
                if replica.failed_at.replace(Instant::now()).is_none() {
                    tracing::warn!(%address, %error, "cannot reach a replica that held agents' links");
                }
                None
            }
        }
    }

    pub fn keep_only(&self, is_a_holder: impl Fn(SocketAddr) -> bool) {
        self.known.lock().retain(|address, _| is_a_holder(*address));
    }
}
