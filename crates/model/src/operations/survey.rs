//! The fresh look at each node from which a repair is planned. It holds no key and no certificate.

use super::{Component, EndReason, Obstacle, Peer};
use crate::{closed_set, credentials::Credential};

/// A node that an operation may have a step for.
#[derive(Debug, Clone)]
pub struct Member {
    pub peer: Peer,
    pub is_control_plane: bool,
    /// Both are by its last inspection.
    pub was_silent: bool,
    pub kubelet_had_expired: bool,
}

/// An agent fills in only what the repair in question needs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RepairSurvey {
    pub authorities: Vec<Authority>,
    /// The worst of the leaves that kubeadm renews.
    pub leaves: Life,
    /// Of the kubelet's client certificate.
    pub kubelet: Life,
    /// It has the key of the CA that signs kubelets' certificates.
    pub signs_kubelets: bool,
    /// Its components run on a leaf or a CA that has expired.
    pub has_expired: bool,
    pub runs_etcd: bool,
    /// Those that an earlier operation did not get as far as restarting.
    pub owed: Vec<Component>,
    /// It signed the CAs again, and the cluster has not been told yet.
    pub is_unpublished: bool,
    pub encryption: Encryption,
}

/// One of the cluster's CAs, as a node holds it. Dates are in Unix seconds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Authority {
    pub credential: Credential,
    /// A digest of its subject and public key, which an extension keeps.
    pub id: String,
    pub not_after: i64,
    /// When the first of its copies on the node ends.
    pub copies_until: i64,
    pub has_key: bool,
}

closed_set! {
    #[derive(Default)]
    #[strum(serialize_all = "snake_case")]
    pub enum Life {
        #[default]
        Lasting,
        /// It ends when its CA does, or did before that was extended.
        CutShort,
        Expired,
    }
}

/// An API server's encryption configuration, by names alone.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Encryption {
    pub groups: Vec<KeyGroup>,
    /// How many the cluster has, by its own account.
    pub api_servers: u32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyGroup {
    /// Its provider and its resources.
    pub scope: String,
    /// The first is the one that it writes with.
    pub key_names: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Surveyed {
    pub member: Member,
    pub survey: Result<RepairSurvey, Obstacle>,
}

pub(super) type Ready<'a> = (&'a Peer, &'a RepairSurvey);

impl Surveyed {
    pub(super) fn ready(&self) -> Result<Ready<'_>, Obstacle> {
        let peer = &self.member.peer;
        let survey = self.survey.as_ref().map_err(|obstacle| obstacle.clone().on(&peer.0))?;
        Ok((peer, survey))
    }
}

/// At least one, and only if none of them refuses.
pub(super) fn whole_control_plane(surveyed: &[Surveyed]) -> Result<Vec<Ready<'_>>, Obstacle> {
    let nodes = surveyed.iter().filter(|node| node.member.is_control_plane);
    let ready: Vec<_> = nodes.map(Surveyed::ready).collect::<Result<_, _>>()?;
    if ready.is_empty() { Err(no_control_plane()) } else { Ok(ready) }
}

pub(super) fn no_control_plane() -> Obstacle {
    Obstacle::new(EndReason::NoControlPlane, "it has no joined control-plane node")
}
