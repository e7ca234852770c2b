//! The keys of hand-issued identities that are no longer accepted.

use std::{collections::HashSet, sync::Arc};

use notafter_model::enrolment::ids::KeyHash;
use tokio::sync::watch;

/// Its clones share one list.
#[derive(Clone, Default)]
pub struct Revocations(Arc<watch::Sender<HashSet<KeyHash>>>);

impl Revocations {
    pub fn replace(&self, keys: HashSet<KeyHash>) {
        self.0.send_replace(keys);
    }

    pub fn contains(&self, key: KeyHash) -> bool {
        self.0.borrow().contains(&key)
    }

    /// Ends once `key` is revoked.
    pub async fn of(&self, key: KeyHash) {
        drop(self.0.subscribe().wait_for(|keys| keys.contains(&key)).await);
    }
}
