//! This replica's copy of the signers and the revoked keys. It is brought up to date before the fleet
//! is, so no node is called on an older copy than its own row.

use std::sync::Arc;

use notafter_model::fleet::Revision;
use notafter_transport::revocations::Revocations;
use parking_lot::Mutex;

use super::{error::Result, session::Session};
use crate::identity::signer::Signers;

#[derive(Default)]
pub struct Trust {
    pub revocations: Revocations,
    loaded: Mutex<Loaded>,
}

#[derive(Default)]
struct Loaded {
    revision: Revision,
    /// Changes whenever either table does.
    version: String,
    signers: Arc<Signers>,
}

impl Trust {
    pub fn signers(&self) -> Arc<Signers> {
        self.loaded.lock().signers.clone()
    }

    /// `session` is a snapshot, in which the fleet has this revision.
    pub(super) async fn update(&self, session: &mut Session, revision: Revision) -> Result<()> {
        let version = sqlx::query_scalar!(
            r#"SELECT concat_ws(' ', s.*, r.*) AS "version!"
               FROM (SELECT count(*), max(created_at) FROM signers WHERE expires_at > now()) s,
                    (SELECT count(*), max(revoked_at) FROM revoked_identities) r"#
        );
        let version = version.fetch_one(session.db()).await?;
        if self.loaded.lock().version == version {
            return Ok(());
        }
        let signers =
            sqlx::query_scalar!("SELECT certificate FROM signers WHERE expires_at > now()");
        let signers = signers.fetch_all(session.db()).await?;
        let signers = Arc::new(Signers::new(signers.into_iter().map(Into::into).collect()));
        let revoked = sqlx::query_scalar!("SELECT key_hash FROM revoked_identities");
        let revoked = revoked.fetch_all(session.db()).await?;

        let mut loaded = self.loaded.lock();
        if revision >= loaded.revision {
            self.revocations.replace(revoked.iter().filter_map(|key| key.parse().ok()).collect());
            *loaded = Loaded { revision, version, signers };
        }
        Ok(())
    }
}
