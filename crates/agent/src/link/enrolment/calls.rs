//! One try at each of the two calls, with what it gives stored before it returns.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use notafter_model::{
    credentials::Role,
    enrolment::ids::KeyHash,
    fleet::names::{Address, NodeName},
    text,
};
use notafter_proto as pb;
use notafter_transport::{
    clock,
    join::{Cause, Connection, JoinError},
    wire,
};

use super::{
    credential::{Credential, Source},
    key::Key,
    lease::Lease,
    state::{self, Held, StateDir},
};
use crate::{host::root::Root, inspect::Scope};

/// A dead mount under `--root` must not keep the node from enrolling, and being seen to be broken.
const ROLE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Member {
    pub controller: Address,
    pub node: NodeName,
    pub source: Source,
    pub state: Arc<StateDir>,
    /// `None` if it dials out.
    pub listening: Option<SocketAddr>,
    pub advertise: Option<String>,
    pub root: Root,
    pub scope: Scope,
}

/// Keeps a slow disk from holding up the calls that the agent serves.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    // Boxed, so that tokio's code for a task is not repeated for each closure.
    let work: Box<dyn FnOnce() -> anyhow::Result<T> + Send> = Box::new(work);
    tokio::task::spawn_blocking(work).await?
}

impl Member {
    pub async fn credential(&self) -> anyhow::Result<Credential> {
        let source = self.source.clone();
        off_thread(move || source.read()).await
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&StateDir) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let state = self.state.clone();
        off_thread(move || work(&state)).await
    }

    /// `connection` was opened with the credential's pins.
    pub async fn enrol(
        &self,
        connection: &Connection,
        credential: &Credential,
    ) -> Result<Held, JoinError> {
        let role = self.role().await.map(wire::encode_role).unwrap_or_default();
        let mut saved = self.on_disk(|state| Ok(state.enrolling_key())).await?;
        loop {
            let is_repeat = saved.is_some();
            let key = match saved.take() {
                Some(key) => key,
                None => self.on_disk(StateDir::new_enrolling_key).await?,
            };
            let request = pb::EnrolRequest {
                credential: Some(credential.secret.clone()),
                node_name: self.node.to_string(),
                role,
                endpoint: Some(self.endpoint(connection)),
                key: Some(connection.challenge.prove(&key.signer)?),
            };
            let reply = match connection.enrol(request).await {
                // The saved key may have enrolled before a crash, and been revoked since.
                Err(error) if is_repeat && error.cause == Cause::Unrecognised => continue,
                reply => reply?,
            };
            let membership = reply.membership.unwrap_or_default();
            let (cluster, address) =
                (text::clean(&membership.cluster), text::clean(&membership.address));
            let pins = credential.pins.clone();
            let held = self.store(key, membership, reply.identity, pins).await?;
            tracing::info!(cluster, node = %self.node, address, "enrolled");
            return Ok(held);
        }
    }

    /// Renews too, if that is due.
    pub async fn check_in(&self, held: &Held) -> Result<Held, JoinError> {
        let given = self.credential().await.map(|credential| credential.pins).ok();
        let given = given.unwrap_or_else(|| held.lease.replaced_pins.clone());
        let mut pins = state::pins_of(&held.ca_bundle).unwrap_or_default();
        // This is how a node comes back that was off while the CA was rolled over.
        pins.extend(given.iter().filter(|pin| !held.lease.replaced_pins.contains(pin)));
        let connection = Connection::open(&self.controller, &pins).await?;

        let new_key = Key::generate()?;
        let request = |key: &Key, renews: bool| {
            let prove = |key: &Key| connection.challenge.prove(&key.signer);
            anyhow::Ok(pb::CheckInRequest {
                key: Some(prove(key)?),
                endpoint: Some(self.endpoint(&connection)),
                new_key: renews.then(|| prove(&new_key)).transpose()?,
                new_name: Some(self.node.to_string()).filter(|name| *name != held.lease.node),
            })
        };
        let mut renews = held.lease.is_due(clock::now());
        let mut reply = connection.check_in(request(&held.key, renews)?).await;
        // The controller has forgotten the last renewal if its database was restored.
        if reply.as_ref().is_err_and(|error| error.cause == Cause::Unrecognised)
            && let Some(previous) = self.on_disk(|state| Ok(state.previous_key())).await?
        {
            renews = true;
            reply = match connection.check_in(request(&previous, renews)?).await {
                Err(error) if error.cause == Cause::Unrecognised => reply,
                second => second,
            };
        }
        let reply = reply?;
        let membership = reply.membership.unwrap_or_default();
        if renews {
            let renewed = self.store(new_key, membership, reply.identity, given).await?;
            tracing::info!("renewed this node's identity");
            return Ok(renewed);
        }

        let ca_bundle = checked_bundle(membership)?;
        let lease =
            Lease { node: self.node.to_string(), replaced_pins: given, ..held.lease.clone() };
        let updated = Held { key: held.key.clone(), ca_bundle, lease };
        if updated.ca_bundle != held.ca_bundle || updated.lease != held.lease {
            let copy = updated.clone();
            self.on_disk(move |state| state.update_trust(&copy)).await?;
        }
        tracing::info!("checked in with the controller");
        Ok(updated)
    }

    async fn store(
        &self,
        key: Key,
        membership: pb::Membership,
        identity: Option<pb::IssuedIdentity>,
        replaced_pins: Vec<KeyHash>,
    ) -> anyhow::Result<Held> {
        let identity = identity.context("the controller sent no identity")?;
        let (renew_in, life) = (identity.renew_in_seconds, identity.lifetime_seconds);
        let lease = Lease::new(self.node.as_str(), renew_in, life, clock::now());
        let lease = Lease { replaced_pins, ..lease };
        let held = Held { key, ca_bundle: checked_bundle(membership)?, lease };
        let copy = held.clone();
        self.on_disk(move |state| state.replace(&copy, &identity.certificate_chain)).await?;
        Ok(held)
    }

    /// None if the node's files don't show it, as before Kubernetes is installed.
    async fn role(&self) -> Option<Role> {
        let (root, scope, node) = (self.root.clone(), self.scope.clone(), self.node.clone());
        let inspect = off_thread(move || {
            let inspection = scope.inspect(&root, None, Some(node.as_str()));
            Ok(inspection.report.layout.map(|_| inspection.role))
        });
        tokio::time::timeout(ROLE_TIMEOUT, inspect).await.ok()?.ok()?
    }

    /// The controller can't go by where the call came from, which a load balancer hides.
    fn endpoint(&self, connection: &Connection) -> pb::AgentEndpoint {
        let Some(listening) = self.listening else {
            return pb::AgentEndpoint { dials_out: true, ..Default::default() };
        };
        let bound = listening.ip();
        let ip = if bound.is_unspecified() { connection.local_ip } else { bound };
        let host = self.advertise.clone().unwrap_or_else(|| ip.to_canonical().to_string());
        pb::AgentEndpoint { host, port: listening.port().into(), dials_out: false }
    }
}

fn checked_bundle(membership: pb::Membership) -> anyhow::Result<String> {
    state::pins_of(&membership.ca_bundle).context("the controller sent an unusable CA bundle")?;
    Ok(membership.ca_bundle)
}
