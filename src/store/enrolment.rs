//! Who is trusted: join tokens, enrolled nodes, signers and revocations.

mod book;
mod revocation;
mod tokens;
mod visits;

use std::sync::Arc;

use futures::FutureExt;
use notafter_model::{
    enrolment::Standing,
    fleet::names::{ClusterName, NodeName},
};

pub use self::{
    tokens::{NewToken, Token},
    visits::{Answer, Errand, Member, Pass, Visit},
};
use super::{
    change::{Author, Change, Written},
    database::{Call, Database, Pool},
    error::Result,
    rows::{sql_time, standing},
    session::Session,
    trust::Trust,
};
use crate::identity::signer::Signer;

#[derive(Clone)]
pub struct Enrolments(Arc<Database>);

impl Enrolments {
    pub(super) fn new(database: Arc<Database>) -> Self {
        Self(database)
    }

    pub fn trust(&self) -> &Trust {
        &self.0.trust
    }

    /// For a caller that can't wait for the fleet's next pull.
    pub async fn refresh_trust(&self) -> Result<()> {
        let refresh = |session: Session| async move {
            let mut session = session.snapshot().await?;
            let revision = self.0.history.check(&mut session).await?.marks.revision;
            self.0.trust.update(&mut session, revision).await?;
            session.commit().await
        };
        self.0.call(Call::Revision, Pool::Core, refresh).await
    }

    /// Makes every replica trust it, and forgets those that have expired.
    pub async fn add_signer(&self, signer: &Signer) -> Result<()> {
        let add = || {
            Change::make(&self.0, Author::Enrolment, Call::Change, |change| {
                insert_signer(change, signer).boxed()
            })
        };
        self.0.patiently(add).await?;
        self.refresh_trust().await
    }

    /// A node that is not registered has no enrolment and no revocation.
    pub async fn standing(&self, cluster: &ClusterName, node: &NodeName) -> Result<Standing> {
        let query = sqlx::query!(
            "SELECT n.enrolment_id, n.enrolled_until, n.revoked_at
             FROM nodes n JOIN clusters c ON c.id = n.cluster_id WHERE c.name = $1 AND n.name = $2",
            cluster.as_str(),
            node.as_str()
        );
        let read =
            |mut session: Session| async move { Ok(query.fetch_optional(session.db()).await?) };
        let row = self.0.call(Call::Revision, Pool::Core, read).await?;
        Ok(row.map_or(Standing::HandIssued, |row| {
            standing(row.enrolment_id.as_deref(), row.enrolled_until, row.revoked_at)
        }))
    }
}

async fn insert_signer(change: &mut Change<'_>, signer: &Signer) -> Result<()> {
    sqlx::query!(
        "WITH expired AS (DELETE FROM signers WHERE expires_at < now())
         INSERT INTO signers (certificate, created_at, expires_at)
         SELECT $1, now(), $2 WHERE NOT EXISTS (SELECT FROM signers WHERE certificate = $1)",
        &*signer.certificate,
        sql_time(signer.expires_at)
    )
    .execute(change.session.db())
    .await?;
    change.wrote(Written::Fleet);
    Ok(())
}
