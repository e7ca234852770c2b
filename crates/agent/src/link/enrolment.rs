//! Gets the node its own identity, and keeps it fresh.
//!
//! Before the node has an identity, a refusal ends the agent. After that nothing does: it serves
//! what it has stored, says what is wrong, and tries again.

mod calls;
mod credential;
mod flags;
mod key;
mod lease;
mod state;

use std::{convert::Infallible, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use notafter_model::{
    fleet::names::{Address, NodeName},
    text,
};
use notafter_transport::{
    clock,
    join::{self, Cause, Connection, JoinError},
    serve::{Listener, Router},
    tls::{self, TlsDir},
};
use tokio::{sync::watch, time::sleep};

pub use self::flags::JoinFlags;
use self::{
    calls::Member,
    credential::{Credential, Source},
    lease::{SLOW_RETRY, URGENT_RETRY},
    state::{Held, StateDir},
};
use super::dial_out::{Reach, stay_linked};
use crate::{host::root::Root, inspect::Scope};

/// Handshakes that began with the old identity end before we tell the controller to retire it.
const HANDOVER: Duration = Duration::from_secs(1);
/// How often a node looks for a new token: after a call that failed, and otherwise.
const URGENT_POLL: Duration = Duration::from_secs(2);
const IDLE_POLL: Duration = Duration::from_secs(30);

pub struct Joining {
    controller: Address,
    node: NodeName,
    source: Source,
    state_dir: PathBuf,
    advertise: Option<String>,
    way: Way,
}

/// How the controller reaches the agent.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Listens,
    DialsOut,
    /// It dials out, and is also the way to the rest of its cluster.
    Relays,
}

struct Enrolled {
    member: Member,
    held: Held,
    /// The same, for the link.
    latest: watch::Sender<Held>,
}

impl Joining {
    /// Ends only if it can't start. It needs the controller for that only if the node has no identity.
    pub async fn serve(
        self,
        root: Root,
        scope: Scope,
        listen: SocketAddr,
        max_connections: usize,
        routes: Router,
    ) -> anyhow::Result<()> {
        let Self { controller, node, source, state_dir, advertise, way } = self;
        let listening = (way == Way::Listens).then(|| with_known_port(listen)).transpose()?;
        let bind = |address| Listener::bind("--listen", address, None, max_connections);
        let bind = || listening.map(bind).transpose();
        let relay_root = (way == Way::Relays).then(|| root.clone());
        let state = Arc::new(StateDir::open(&state_dir)?);
        let member = Member { controller, node, source, state, listening, advertise, root, scope };
        let (listener, held) = match member.state.held(&member.node)? {
            Some(held) if held.lease.node == member.node.as_str() => (bind()?, held),
            Some(held) => (bind()?, take_new_name(&member, &held).await?),
            None => enrol_first(&member, bind).await?,
        };

        let tls = TlsDir::mutual(&member.state.current())?;
        let (controller, (latest, current)) =
            (member.controller.clone(), watch::channel(held.clone()));
        let dial = async || {
            let Held { key, ca_bundle, .. } = current.borrow().clone();
            let pins = state::pins_of(&ca_bundle).unwrap_or_default();
            join::link(&controller, &pins, &key.signer, way == Way::Relays).await
        };
        let answering = async {
            match listener {
                Some(mut listener) => {
                    listener.tls = Some(tls);
                    listener.serve(routes).await
                }
                None => stay_linked(&controller, Reach { tls, routes, relay_root }, dial).await,
            }
        };
        tokio::select! {
            () = answering => Ok(()),
            never = Enrolled { member, held, latest }.keep_fresh() => match never {},
        }
    }
}

/// A cloned disk must not use the original's identity, so the controller has to confirm the name.
async fn take_new_name(member: &Member, held: &Held) -> anyhow::Result<Held> {
    member.check_in(held).await.map_err(|JoinError { message, .. }| {
        anyhow!(
            "--state-dir holds the identity of {}, and the controller did not confirm that it is now {}: {message}",
            text::quoted(&held.lease.node),
            member.node
        )
    })
}

/// The controller has to be told which port stands for 0.
fn with_known_port(listen: SocketAddr) -> anyhow::Result<SocketAddr> {
    if listen.port() != 0 {
        return Ok(listen);
    }
    let chosen = std::net::TcpListener::bind(listen).and_then(|socket| socket.local_addr());
    chosen.with_context(|| format!("cannot listen on {listen}; change --listen"))
}

async fn enrol_first(
    member: &Member,
    bind: impl Fn() -> anyhow::Result<Option<Listener>>,
) -> anyhow::Result<(Option<Listener>, Held)> {
    let controller = &member.controller;
    let mut failures = 0;
    loop {
        let credential = member.credential().await.context(
            "this node has yet to enrol, with a token from `notafter token create` or its pod's",
        )?;
        let attempt = async {
            let connection = Connection::open(controller, &credential.pins).await?;
            // No sooner, or a probe of the port would pass. No later, or the controller's first
            // inspection could find it closed.
            let listener = bind()?;
            let held = member.enrol(&connection, &credential).await?;
            Ok((listener, held))
        };
        let JoinError { cause, message } = match attempt.await {
            Ok(enrolled) => return Ok(enrolled),
            Err(error) => error,
        };
        match cause {
            Cause::Unavailable | Cause::Blocked => {
                tracing::warn!(%controller, error = message, "cannot enrol yet; trying again");
            }
            Cause::WrongCa => bail!(
                "{controller} is not under the pinned CA, so the token was not sent; \
                 check --join and any --controller-ca, or make a token there with `notafter token create`"
            ),
            Cause::Unrecognised | Cause::Refused => {
                bail!("{controller} refused to enrol {}: {message}", member.node)
            }
            Cause::Local => bail!("cannot enrol: {message}"),
        }
        sleep(retry_delay(cause, &mut failures, URGENT_RETRY)).await;
    }
}

impl Enrolled {
    async fn keep_fresh(mut self) -> Infallible {
        let mut failures = 0;
        loop {
            let offered = self.member.credential().await.ok();
            match self.check_in_or_enrol(offered.as_ref()).await {
                Ok(held) => {
                    let has_new_key = held.key.pem != self.held.key.pem;
                    self.latest.send_replace(held.clone());
                    (self.held, failures) = (held, 0);
                    let due = self.held.lease.next_check_in(clock::now());
                    self.wait(if has_new_key { HANDOVER } else { due }, IDLE_POLL, offered).await;
                }
                Err(JoinError { cause, message }) => {
                    let longest = self.held.lease.longest_retry(clock::now());
                    self.report(cause, &message);
                    let delay = retry_delay(cause, &mut failures, longest);
                    self.wait(delay, URGENT_POLL, offered).await;
                }
            }
        }
    }

    async fn check_in_or_enrol(&self, offered: Option<&Credential>) -> Result<Held, JoinError> {
        let turned_away = match self.member.check_in(&self.held).await {
            Err(error) if error.cause == Cause::Unrecognised => error,
            answered => return answered,
        };
        let Some(credential) = offered else { return Err(turned_away) };
        let connection = Connection::open(&self.member.controller, &credential.pins).await?;
        self.member.enrol(&connection, credential).await.map_err(|error| JoinError {
            cause: if error.cause == Cause::Refused { Cause::Unrecognised } else { error.cause },
            message: format!("{}. Enrolling failed: {}", turned_away.message, error.message),
        })
    }

    fn report(&self, cause: Cause, error: &str) {
        let controller = &self.member.controller;
        let expired = clock::now().seconds() >= self.held.lease.expires_at;
        let trouble = match cause {
            Cause::WrongCa => "the controller is under no CA that this node trusts",
            Cause::Unrecognised => "the controller has turned this node away",
            Cause::Refused | Cause::Blocked | Cause::Unavailable | Cause::Local => {
                tracing::warn!(%controller, error, expired, "cannot check in; trying again");
                return;
            }
        };
        tracing::error!(%controller, error, "{trouble}; put a new token in --token-file");
    }

    /// Ends early if the owner gives a new token, since a node learns that it was revoked only by
    /// calling. Timers stand still while a machine is suspended, so the wall clock ends it too.
    async fn wait(&self, duration: Duration, poll: Duration, offered: Option<Credential>) {
        let (end, mut left) = (clock::now() + duration, duration);
        while left > poll {
            sleep(poll).await;
            if self.member.credential().await.is_ok_and(|given| Some(given) != offered) {
                return;
            }
            left = (left - poll).min(end.since(clock::now()));
        }
        sleep(left).await;
    }
}

/// A refusal is asked about again only slowly, since an operator has to act first.
fn retry_delay(cause: Cause, failures: &mut u32, longest: Duration) -> Duration {
    let chance = tls::chance();
    let delay = match cause {
        Cause::Unavailable | Cause::Local => lease::retry_delay(*failures, longest, chance),
        Cause::Unrecognised => lease::retry_delay(u32::MAX, SLOW_RETRY, chance),
        Cause::Refused | Cause::Blocked | Cause::WrongCa => {
            lease::retry_delay(u32::MAX, longest, chance)
        }
    };
    *failures = failures.saturating_add(1);
    delay
}
