//! The fleet API's port, which people with an identity share with nodes that have none.
//!
//! A connection waits in a lobby until it has said which it is. Only a verified identity takes one of
//! the listener's places, and the rest have a room and a rate of their own.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::Router;
use futures::future::BoxFuture;
use hyper::{body::Incoming, server::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::{ServerConfig, server::Acceptor};
use tokio::{
    net::TcpStream,
    sync::{Notify, Semaphore},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_rustls::{LazyConfigAcceptor, StartHandshake, server::TlsStream};
use tonic::Status;
use tower::ServiceExt;

use super::{
    GREETING_TIMEOUT, Listener, REFUSAL_TIMEOUT, converse, finish_handshake, refusing,
    room::{Place, Room},
};
use crate::{
    identity::{Identity, IdentityRole},
    proof::{Challenge, ENROLMENT_ALPN},
    revocations::Revocations,
    tls::TlsDir,
    tunnel::{self, Connector, FORWARD_ALPN, LINK_ALPN, greeting::Offer},
};

const LOBBY: usize = 1024;
/// Time enough to read a hello that has arrived. Accepting waits for it, so a burst evicts no one unheard.
const LOBBY_GRACE: Duration = Duration::from_millis(250);
const LOBBY_POLL: Duration = Duration::from_millis(10);
/// Those that have said they have an identity, and have yet to prove it.
const CLAIMANTS: usize = 512;
const STRANGERS: usize = 512;
/// Most of a stay. If newcomers could evict those whom a busy replica is slow to answer, none would finish.
const STRANGER_GRACE: Duration = Duration::from_secs(15);
const STRANGER_STAY: Duration = Duration::from_secs(20);
/// Between strangers' handshakes, each of which costs us a signature.
const HANDSHAKE_SPACING: Duration = Duration::from_millis(1);
const CALLS_PER_STRANGER: usize = 4;
const STRANGER_WINDOW_BYTES: u32 = 64 << 10;
/// Each cluster's watches of its API server may be among them.
const FORWARDED_STREAMS: u32 = 65_536;
const REVOKED: &str = "this identity was revoked; issue a new one with `notafter pki issue`";

/// A caller with no identity. Each of its requests carries this as an extension.
#[derive(Clone, Copy)]
pub struct Stranger {
    pub ip: IpAddr,
    pub challenge: Challenge,
}

/// What a replica does with agents' links.
pub struct LinkHost {
    pub take: Arc<dyn Fn(Offer) -> BoxFuture<'static, ()> + Send + Sync>,
    /// To another replica.
    pub lend: Connector,
}

struct FleetPort {
    links: LinkHost,
    tls: Arc<TlsDir>,
    revocations: Revocations,
    places: Semaphore,
    fleet: Router,
    refusing: Router,
    claimants: Arc<Room>,
    strangers: Arc<Room>,
    next_handshake: Mutex<Instant>,
    enrolment: Router,
}

impl Listener {
    /// Never ends. A caller with no certificate can only call `enrolment`, or offer a link.
    pub async fn serve_fleet(
        self,
        tls: Arc<TlsDir>,
        revocations: Revocations,
        fleet: Router,
        enrolment: Router,
        links: LinkHost,
    ) {
        let lobby = Room::new(LOBBY, LOBBY_GRACE);
        let port = Arc::new(FleetPort {
            links,
            tls,
            revocations,
            places: Semaphore::new(self.max_connections),
            refusing: refusing(self.max_connections, &fleet),
            fleet,
            claimants: Room::new(CLAIMANTS, Duration::ZERO),
            strangers: Room::new(STRANGERS, STRANGER_GRACE),
            next_handshake: Mutex::new(Instant::now()),
            enrolment,
        });
        loop {
            let (stream, peer) = self.accept().await;
            let peer = canonical(peer);
            let in_lobby = loop {
                match lobby.enter(peer.ip(), Instant::now()) {
                    Some(place) => break place,
                    None => sleep(LOBBY_POLL).await,
                }
            };
            tokio::spawn(port.clone().receive(stream, peer, in_lobby));
        }
    }
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

impl FleetPort {
    async fn receive(
        self: Arc<Self>,
        stream: TcpStream,
        peer: SocketAddr,
        in_lobby: Place,
    ) -> Option<()> {
        let hello = timeout(GREETING_TIMEOUT, LazyConfigAcceptor::new(Acceptor::default(), stream));
        let start = in_lobby.during(hello).await?.ok()?.ok()?;
        drop(in_lobby);
        let claimant = || self.claimants.enter(peer.ip(), Instant::now());
        let is_offered_alone = |protocol: &&[u8]| {
            start.client_hello().alpn().is_some_and(|offered| offered.eq([*protocol]))
        };
        match [ENROLMENT_ALPN, LINK_ALPN, FORWARD_ALPN].into_iter().find(is_offered_alone) {
            None => self.serve_identity(start, peer, claimant()?).await,
            Some(FORWARD_ALPN) => self.serve_replica(start, peer, claimant()?).await,
            Some(protocol) => {
                let place = self.strangers.enter(peer.ip(), Instant::now())?;
                let visit = self.serve_stranger(start, protocol, peer.ip());
                place.during(timeout(STRANGER_STAY, visit)).await?.ok()?
            }
        }
    }

    async fn serve_replica(
        &self,
        start: StartHandshake<TcpStream>,
        peer: SocketAddr,
        as_claimant: Place,
    ) -> Option<()> {
        let handshake = async {
            let mut config = ServerConfig::clone(&self.tls.refreshed().await.server);
            config.alpn_protocols = vec![FORWARD_ALPN.to_vec()];
            let deadline = Instant::now() + GREETING_TIMEOUT;
            finish_handshake(start.into_stream(Arc::new(config)), Some(peer), deadline).await
        };
        let stream = as_claimant.during(handshake).await??;
        let caller = Identity::of_peer(stream.get_ref().1);
        let caller = caller.filter(|caller| caller.is(&IdentityRole::Controller))?;
        drop(as_claimant);
        tokio::select! {
            biased;
            () = self.revocations.of(caller.key) => None,
            ended = tunnel::carry(Box::new(stream), self.links.lend.clone(), FORWARDED_STREAMS) => {
                ended.ok()
            }
        }
    }

    async fn serve_identity(
        &self,
        start: StartHandshake<TcpStream>,
        peer: SocketAddr,
        as_claimant: Place,
    ) -> Option<()> {
        let handshake = async {
            let config = self.tls.refreshed().await.server.clone();
            let deadline = Instant::now() + GREETING_TIMEOUT;
            finish_handshake(start.into_stream(config), Some(peer), deadline).await
        };
        let stream = Box::new(as_claimant.during(handshake).await??);
        let peer = Arc::new(Identity::of_peer(stream.get_ref().1)?);
        let key = peer.key;
        let refusal = if self.revocations.contains(key) {
            let refuse = async || Status::unauthenticated(REVOKED).into_http::<axum::body::Body>();
            Router::new().fallback(refuse)
        } else if let Ok(_place) = self.places.try_acquire() {
            drop(as_claimant);
            tokio::select! {
                () = converse(stream, Some(peer), self.fleet.clone()) => {}
                () = self.revocations.of(key) => {}
            }
            return Some(());
        } else {
            self.refusing.clone()
        };
        as_claimant
            .during(timeout(REFUSAL_TIMEOUT, converse(stream, Some(peer), refusal)))
            .await?
            .ok()
    }

    async fn serve_stranger(
        &self,
        start: StartHandshake<TcpStream>,
        protocol: &[u8],
        ip: IpAddr,
    ) -> Option<()> {
        sleep_until(self.turn_to_shake_hands()).await;
        let config = self.tls.refreshed().await.for_strangers(protocol).ok()?;
        let stream = timeout(GREETING_TIMEOUT, start.into_stream(config)).await.ok()?.ok()?;
        let challenge = Challenge::of(stream.get_ref().1).ok()?;
        if protocol == LINK_ALPN {
            let here = canonical(stream.get_ref().0.local_addr().ok()?);
            (self.links.take)(Offer::read(Box::new(stream), challenge, here).await?).await;
            return Some(());
        }
        self.serve_enrolment(stream, Stranger { ip, challenge }).await
    }

    async fn serve_enrolment(
        &self,
        stream: TlsStream<TcpStream>,
        stranger: Stranger,
    ) -> Option<()> {
        let (calls, too_many) = (AtomicUsize::new(0), Notify::new());
        let service = hyper::service::service_fn(|mut request: http::Request<Incoming>| {
            request.extensions_mut().insert(stranger);
            let is_allowed = calls.fetch_add(1, Relaxed) < CALLS_PER_STRANGER;
            if !is_allowed {
                too_many.notify_one();
            }
            if is_allowed { self.enrolment.clone() } else { Router::new() }.oneshot(request)
        });
        let connection = http2::Builder::new(TokioExecutor::new())
            .max_concurrent_streams(CALLS_PER_STRANGER as u32)
            .initial_connection_window_size(STRANGER_WINDOW_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        tokio::select! {
            ended = connection => ended.ok(),
            () = too_many.notified() => None,
        }
    }

    fn turn_to_shake_hands(&self) -> Instant {
        let now = Instant::now();
        let mut next = self.next_handshake.lock();
        // Those who were evicted leave their turns unused, which must not add up.
        let turn = (*next).clamp(now, now + HANDSHAKE_SPACING * STRANGERS as u32);
        *next = turn + HANDSHAKE_SPACING;
        turn
    }
}
