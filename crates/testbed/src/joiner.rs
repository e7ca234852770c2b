//! A caller of the Enrolment service with a key of its own, and no agent behind it.

use std::sync::Arc;

use notafter_model::enrolment::token::JoinToken;
use notafter_proto::{self as pb, enrol_request::Credential};
use notafter_transport::join::{Connection, JoinError};
use rustls::sign::SigningKey;
use rustls_pki_types::PrivateKeyDer;

use super::crypto;

#[derive(Clone)]
pub struct Joiner {
    pub name: String,
    pub port: u16,
    pub role: pb::Role,
    pub token: String,
    pub key_pem: String,
    pub key: Arc<dyn SigningKey>,
}

impl Joiner {
    /// A worker that is to be called on this port of the address it calls from. With 0, it dials out.
    pub fn new(name: &str, token: &str, port: u16) -> Self {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let key = PrivateKeyDer::try_from(pair.serialize_der()).unwrap();
        Self {
            name: name.into(),
            port,
            role: pb::Role::Worker,
            token: token.into(),
            key_pem: pair.serialize_pem(),
            key: crypto().key_provider.load_private_key(key).unwrap(),
        }
    }

    pub async fn connect(&self, api: &str) -> Result<Connection, JoinError> {
        let pins = self.token.parse::<JoinToken>().unwrap().pins;
        Connection::open(&api.parse().unwrap(), &pins).await
    }

    pub fn enrol_request(&self, connection: &Connection) -> pb::EnrolRequest {
        pb::EnrolRequest {
            credential: Some(Credential::JoinToken(self.token.clone())),
            node_name: self.name.clone(),
            role: self.role.into(),
            endpoint: Some(pb::AgentEndpoint {
                host: String::new(),
                port: self.port.into(),
                dials_out: self.port == 0,
            }),
            key: Some(connection.challenge.prove(&self.key).unwrap()),
        }
    }

    pub async fn enrol(&self, api: &str) -> Result<pb::EnrolResponse, JoinError> {
        let connection = self.connect(api).await?;
        connection.enrol(self.enrol_request(&connection)).await
    }

    /// With `successor`, it renews for that one's key.
    pub async fn check_in(
        &self,
        api: &str,
        successor: Option<&Self>,
    ) -> Result<pb::CheckInResponse, JoinError> {
        let connection = self.connect(api).await?;
        let pb::EnrolRequest { key, endpoint, .. } = self.enrol_request(&connection);
        let new_key = successor.map(|next| connection.challenge.prove(&next.key).unwrap());
        connection.check_in(pb::CheckInRequest { key, endpoint, new_key, new_name: None }).await
    }
}
