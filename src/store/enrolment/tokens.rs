//! Join tokens, of which only a hash is stored. One changes only under its cluster's lock.

use std::time::Duration;

use futures::FutureExt;
use notafter_model::{
    enrolment::{admission::Terms, ids::TokenId},
    fleet::names::ClusterName,
    ledger::EventKind,
    time::{DAY, rfc3339},
};
use serde_json::json;

use super::Enrolments;
use crate::store::{
    change::{Author, Change, Written},
    database::Call,
    error::{Error, Result},
    queries,
    rows::{parse, sql_time, stamp},
    session::Session,
};

/// How long after it expired a token is still listed, and is refused by name.
const KEPT_FOR: Duration = DAY.saturating_mul(30);

pub struct NewToken {
    pub id: TokenId,
    pub secret_hash: String,
    pub cluster: ClusterName,
    pub control_plane: bool,
    pub lifetime: Duration,
    pub max_uses: Option<u32>,
}

pub struct Token {
    pub id: TokenId,
    pub(super) secret_hash: String,
    pub cluster: ClusterName,
    pub created_by: String,
    pub terms: Terms,
}

pub(super) enum Which<'a> {
    /// Of the whole fleet, if `None`.
    OfCluster(Option<&'a ClusterName>),
    Named(TokenId),
    WithSecrets(&'a [&'a str]),
}

/// By cluster, oldest first.
pub(super) async fn select(session: &mut Session, which: Which<'_>) -> Result<Vec<Token>> {
    let (cluster, id, secret_hashes) = match which {
        Which::OfCluster(cluster) => (cluster.map(ClusterName::as_str), None, None),
        Which::Named(id) => (None, Some(id.to_string()), None),
        Which::WithSecrets(hashes) => (None, None, Some(hashes)),
    };
    let rows = sqlx::query!(
        "SELECT t.id, c.name, t.secret_hash, t.control_plane, t.created_by, t.created_at, t.expires_at,
                t.max_uses, t.uses, t.revoked
         FROM join_tokens t JOIN clusters c ON c.id = t.cluster_id
         WHERE ($1::text IS NULL OR c.name = $1) AND ($2::text IS NULL OR t.id = $2)
           AND ($3::text[] IS NULL OR t.secret_hash = ANY($3))
         ORDER BY c.name, t.created_at",
        cluster,
        id,
        secret_hashes as _
    );
    let mut tokens = Vec::new();
    for row in rows.fetch_all(session.db()).await? {
        tokens.push(Token {
            id: parse(&row.id)?,
            secret_hash: row.secret_hash,
            cluster: parse(&row.name)?,
            created_by: row.created_by,
            terms: Terms {
                control_plane: row.control_plane,
                created_at: stamp(row.created_at),
                expires_at: stamp(row.expires_at),
                max_uses: row.max_uses.map(i64::unsigned_abs),
                uses: row.uses.unsigned_abs(),
                revoked: row.revoked,
            },
        });
    }
    Ok(tokens)
}

impl Enrolments {
    pub async fn create_token(&self, actor: &str, token: &NewToken) -> Result<Token> {
        Change::make(&self.0, Author::Operator(actor), Call::Change, |change| {
            create(change, actor, token).boxed()
        })
        .await
    }

    pub async fn tokens(&self, cluster: Option<&ClusterName>) -> Result<Vec<Token>> {
        let read = |mut session: Session| async move {
            if cluster.is_some() {
                queries::clusters(&mut session, cluster).await?;
            }
            select(&mut session, Which::OfCluster(cluster)).await
        };
        self.0.read(read).await
    }

    pub async fn revoke_token(&self, actor: &str, id: TokenId) -> Result<Token> {
        Change::make(&self.0, Author::Operator(actor), Call::Change, |change| {
            revoke(change, id).boxed()
        })
        .await
    }
}

async fn named(change: &mut Change<'_>, id: TokenId) -> Result<Token> {
    let found = select(&mut change.session, Which::Named(id)).await?.pop();
    found.ok_or_else(|| {
        Error::NotFound(format!("there is no token {id}; see `notafter token list`"))
    })
}

async fn create(change: &mut Change<'_>, actor: &str, token: &NewToken) -> Result<Token> {
    let cluster = change.lock_cluster(&token.cluster).await?;
    let expires_at = change.now + token.lifetime;
    sqlx::query!(
        "WITH forgotten AS (DELETE FROM join_tokens WHERE cluster_id = $2 AND expires_at < $8)
         INSERT INTO join_tokens (id, cluster_id, secret_hash, control_plane, created_by, created_at, expires_at, max_uses)
         VALUES ($1, $2, $3, $4, $5, now(), $6, $7)",
        token.id.to_string(),
        cluster.lease.cluster,
        token.secret_hash,
        token.control_plane,
        actor,
        sql_time(expires_at),
        token.max_uses.map(i64::from),
        sql_time(change.now - KEPT_FOR)
    )
    .execute(change.session.db())
    .await?;
    change.wrote(Written::Aside);
    let details = json!({
        "token": token.id,
        "controlPlane": token.control_plane,
        "expiresAt": rfc3339::from_seconds(expires_at.seconds()),
        "maxUses": token.max_uses,
    });
    change.record(&cluster, EventKind::TokenCreated, details);
    named(change, token.id).await
}

async fn revoke(change: &mut Change<'_>, id: TokenId) -> Result<Token> {
    let cluster = named(change, id).await?.cluster;
    let cluster = change.lock_cluster(&cluster).await?;
    let revoked = sqlx::query!(
        "UPDATE join_tokens SET revoked = true WHERE id = $1 AND NOT revoked",
        id.to_string()
    );
    if revoked.execute(change.session.db()).await?.rows_affected() > 0 {
        change.wrote(Written::Aside);
        change.record(&cluster, EventKind::TokenRevoked, json!({"token": id}));
    }
    named(change, id).await
}
