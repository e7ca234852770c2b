//! The problems of the controller itself.

use std::time::Duration;

use super::{Assessment, Fault, Holder, Remedy};
use crate::time::{DAY, Timestamp};

const IDENTITY_WARNING: Duration = DAY.saturating_mul(14);

#[derive(Debug, Clone)]
pub struct ControllerFacts {
    pub identities: OwnIdentities,
    /// Why the leader can't list the management cluster's Secrets.
    pub cluster_discovery_failure: Option<String>,
    /// Why the database takes none of this replica's writes.
    pub write_failure: Option<String>,
}

/// When our own TLS material expires.
#[derive(Debug, Clone, Copy)]
pub struct OwnIdentities {
    pub controller: Timestamp,
    pub authority: Option<Timestamp>,
}

impl Assessment<'_> {
    pub(super) fn controller(&mut self, facts: &ControllerFacts) {
        self.identity(Holder::Controller, facts.identities.controller, Remedy::ReissueIdentity);
        if let Some(expiry) = facts.identities.authority {
            self.identity(Holder::Authority, expiry, Remedy::ReissueIdentity);
        }
        if let Some(cause) = facts.cluster_discovery_failure.as_deref() {
            let fault = Fault::ClusterDiscoveryFailed { cause: cause.into() };
            self.warn(fault, Remedy::CheckManagementAccess);
        }
        if let Some(cause) = facts.write_failure.as_deref() {
            self.warn(Fault::DatabaseUnwritable { cause: cause.into() }, Remedy::CheckDatabase);
        }
    }

    pub(super) fn identity(&mut self, holder: Holder, expiry: Timestamp, remedy: Remedy) {
        if self.is_past(expiry - IDENTITY_WARNING) {
            let fault = Fault::IdentityExpiring { holder, not_after: expiry.seconds() };
            self.warn(fault, remedy);
        }
    }
}
