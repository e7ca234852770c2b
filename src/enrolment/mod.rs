//! The Enrolment service: all that a caller with no identity can reach.

mod accounts;
mod authorities;
mod desk;
mod endpoint;
mod issuer;

use std::sync::Arc;

use axum::{Router, body::Body, extract::Request as HttpRequest, middleware::map_request};
use http_body_util::Limited;
use ipnet::IpNet;
use notafter_model::enrolment::{admission::Caller, ids::EnrolmentId, token::JoinToken};
use notafter_proto::{
    self as pb,
    enrol_request::Credential,
    enrolment_server::{Enrolment, EnrolmentServer},
};
use notafter_transport::{proof::ProvenKey, serve::Stranger, tls::TlsDir, wire};
use tonic::{Request, Response, Status, service::Routes};

use self::{accounts::Accounts, desk::Desk, issuer::Issuer};
use crate::{
    config,
    identity::{files, secrets},
    kubernetes::tenant::Tenants,
    store::{
        Store,
        enrolment::{Errand, Member, Pass, Visit},
    },
};

const MAX_REQUEST_BYTES: usize = 16 << 10;

struct Service {
    tls: Arc<TlsDir>,
    accounts: Accounts,
    desk: Desk,
    issuer: Issuer,
    allowed_networks: Option<Vec<IpNet>>,
}

pub fn router(
    store: &Store,
    tls: Arc<TlsDir>,
    tenants: Arc<Tenants>,
    settings: &config::Enrolment,
) -> Router {
    let service = Service {
        tls,
        accounts: Accounts::new(store.queries.clone(), tenants),
        desk: Desk::open(store.enrolments.clone(), settings.max_nodes),
        issuer: Issuer::new(store.enrolments.clone(), settings.identity_lifetime),
        allowed_networks: settings.allowed_networks.clone(),
    };
    let server = EnrolmentServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES);
    // tonic limits each message, but would read any number of them.
    let bound = async |request: HttpRequest| {
        request.map(|body| Body::new(Limited::new(body, 2 * MAX_REQUEST_BYTES)))
    };
    Routes::new(server).prepare().into_axum_router().layer(map_request(bound))
}

fn open<T>(request: Request<T>) -> Result<(Stranger, T), Status> {
    let stranger = request.extensions().get().copied();
    Ok((stranger.ok_or_else(|| Status::internal("the caller is unknown"))?, request.into_inner()))
}

fn proven(stranger: &Stranger, proof: Option<&pb::KeyProof>) -> Result<ProvenKey, Status> {
    let key = proof.and_then(|proof| stranger.challenge.verify(proof));
    key.ok_or_else(|| {
        Status::invalid_argument("the request does not prove a P-256 key on this connection")
    })
}

fn invalid(error: impl ToString) -> Status {
    Status::invalid_argument(error.to_string())
}

fn cannot_issue(error: anyhow::Error) -> Status {
    tracing::warn!(error = format!("{error:#}"), "cannot issue a node's identity");
    desk::unavailable()
}

impl Service {
    fn caller(
        &self,
        stranger: &Stranger,
        key: &ProvenKey,
        endpoint: Option<pb::AgentEndpoint>,
    ) -> Result<Caller, Status> {
        let address = endpoint::address(endpoint, stranger.ip, self.allowed_networks.as_deref())?;
        Ok(Caller { key: key.hash, address, expires_at: self.issuer.next_expiry() })
    }

    async fn identity(
        &self,
        member: &Member,
        key: &ProvenKey,
    ) -> Result<pb::IssuedIdentity, Status> {
        self.issuer.issue(member, key).await.map_err(cannot_issue)
    }

    fn membership(&self, member: &Member) -> pb::Membership {
        let material = self.tls.current();
        pb::Membership {
            cluster: member.cluster.to_string(),
            node_name: member.name.to_string(),
            role: wire::encode_role(member.seat.role),
            address: member.seat.address.to_string(),
            ca_bundle: material
                .authorities
                .iter()
                .map(|ca| files::encode_certificate(ca))
                .collect(),
        }
    }
}

#[tonic::async_trait]
impl Enrolment for Service {
    async fn enrol(
        &self,
        request: Request<pb::EnrolRequest>,
    ) -> Result<Response<pb::EnrolResponse>, Status> {
        let (stranger, request) = open(request)?;
        let name = request.node_name.parse().map_err(invalid)?;
        let key = proven(&stranger, request.key.as_ref())?;
        let mut caller = self.caller(&stranger, &key, request.endpoint)?;
        let pass = match &request.credential {
            Some(Credential::JoinToken(text)) => {
                let token: JoinToken = text.parse().map_err(invalid)?;
                Pass::Token { secret_hash: secrets::hash(&token) }
            }
            Some(Credential::ServiceAccount(account)) => {
                let (cluster, role) = self.accounts.vouch(account, &name).await?;
                // The review may have taken much of a short life.
                caller.expires_at = self.issuer.next_expiry();
                Pass::Vouched { cluster, role }
            }
            None => return Err(invalid("give a join token or a service account token")),
        };
        let (role, id) = (wire::decode_role(request.role), EnrolmentId(secrets::random()?));
        let errand = Errand::Enrol { pass, name, role, id };
        self.issuer.prepare().await.map_err(cannot_issue)?;
        let member = self.desk.ask(Visit { caller, errand }).await?;
        let identity = self.identity(&member, &key).await?;
        tracing::info!(cluster = %member.cluster, node = %member.name, "a node enrolled");
        let membership = self.membership(&member);
        Ok(Response::new(pb::EnrolResponse {
            membership: Some(membership),
            identity: Some(identity),
        }))
    }

    async fn check_in(
        &self,
        request: Request<pb::CheckInRequest>,
    ) -> Result<Response<pb::CheckInResponse>, Status> {
        let (stranger, request) = open(request)?;
        let key = proven(&stranger, request.key.as_ref())?;
        let new_key = request.new_key.map(|proof| proven(&stranger, Some(&proof))).transpose()?;
        let caller = self.caller(&stranger, &key, request.endpoint)?;
        let new_name = request.new_name.map(|name| name.parse()).transpose();
        let new_name = new_name.map_err(invalid)?;
        let errand = Errand::CheckIn { new_key: new_key.as_ref().map(|key| key.hash), new_name };
        let member = self.desk.ask(Visit { caller, errand }).await?;
        let identity = match &new_key {
            Some(new_key) => Some(self.identity(&member, new_key).await?),
            None => None,
        };
        Ok(Response::new(pb::CheckInResponse {
            membership: Some(self.membership(&member)),
            identity,
        }))
    }
}
