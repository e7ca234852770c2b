//! Makes join tokens, and checks what is to be revoked.

use std::time::Duration;

use notafter_model::{
    enrolment::{
        ids::TokenId,
        refusal::Refusal,
        token::{JoinToken, MAX_PINS},
    },
    time::DAY,
};
use notafter_proto as pb;
use notafter_transport::{
    clock,
    identity::{Identity, IdentityRole},
    proof,
    tls::Material,
};
use tonic::Status;

use super::decode;
use crate::{
    identity::secrets,
    store::enrolment::{NewToken, Token},
};

const DEFAULT_LIFETIME: Duration = DAY;
const MAX_LIFETIME_DAYS: u32 = 3650;

/// The token to hand out, and what to store of it.
pub fn new_token(
    request: &pb::CreateTokenRequest,
    material: &Material,
) -> Result<(JoinToken, NewToken), Status> {
    let lifetime = request.lifetime_seconds.map_or(DEFAULT_LIFETIME, Duration::from_secs);
    if lifetime.is_zero() || lifetime > DAY * MAX_LIFETIME_DAYS {
        let rule = format!("a token lasts from one second to {MAX_LIFETIME_DAYS} days");
        return Err(Status::invalid_argument(rule));
    }
    if request.max_uses == Some(0) {
        return Err(Status::invalid_argument("a token has at least one use"));
    }
    let pins: Vec<_> =
        material.authorities.iter().filter_map(proof::certificate_key_hash).collect();
    if !(1..=MAX_PINS).contains(&pins.len()) {
        return Err(Status::failed_precondition(format!(
            "a token pins at most {MAX_PINS} CAs, and the controller's ca.crt has {}",
            pins.len()
        )));
    }
    let token = JoinToken { id: TokenId(secrets::random()?), secret: secrets::random()?, pins };
    let stored = NewToken {
        id: token.id,
        secret_hash: secrets::hash(&token),
        cluster: decode::word(&request.cluster)?,
        control_plane: request.control_plane,
        lifetime,
        max_uses: request.max_uses,
    };
    Ok((token, stored))
}

pub fn encode_token(token: &Token) -> pb::Token {
    let terms = &token.terms;
    let state = match terms.lapse(clock::now()) {
        None => "active",
        Some(Refusal::TokenRevoked) => "revoked",
        Some(Refusal::TokenUsedUp) => "used-up",
        Some(_) => "expired",
    };
    pb::Token {
        id: token.id.to_string(),
        cluster: token.cluster.to_string(),
        state: state.into(),
        control_plane: terms.control_plane,
        created_by: token.created_by.clone(),
        created_at: terms.created_at.seconds(),
        expires_at: terms.expires_at.seconds(),
        uses: terms.uses,
        max_uses: terms.max_uses,
    }
}

/// Refuses what revoking would not stop, and what would lock the caller out.
pub fn revocable(certificate: &[u8], caller: Option<&Identity>) -> Result<Identity, Status> {
    let identity =
        Identity::of(&certificate.into()).filter(|identity| !identity.roles().is_empty());
    let identity = identity
        .ok_or_else(|| Status::invalid_argument("that is not one of notafter's identities"))?;
    let refusal = if identity.is(&IdentityRole::Controller) {
        "agents would still accept a revoked controller; roll the CA over instead"
    } else if identity.roles().iter().any(|role| matches!(role, IdentityRole::Enrolled(_))) {
        "that is an enrolled node's identity; use `notafter node revoke`"
    } else if caller.is_some_and(|caller| caller.key == identity.key) {
        "that is the identity you are calling with; issue another operator's, and revoke this one with it"
    } else {
        return Ok(identity);
    };
    Err(Status::failed_precondition(refusal))
}
