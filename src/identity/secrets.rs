//! The secrets of join tokens.

use notafter_model::enrolment::token::JoinToken;
use notafter_transport::tls;
use sha2::{Digest, Sha256};
use tonic::Status;

pub fn random<const N: usize>() -> Result<[u8; N], Status> {
    let mut bytes = [0; N];
    let filled = tls::provider().secure_random.fill(&mut bytes);
    filled.map(|()| bytes).map_err(|_| Status::internal("the system gave no random numbers"))
}

/// All that is stored of it. The secret is random, so a slower hash would add nothing.
pub fn hash(token: &JoinToken) -> String {
    hex::encode(Sha256::new().chain_update(token.id.0).chain_update(token.secret).finalize())
}
