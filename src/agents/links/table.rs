//! A replica's copy of the stored links.

use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
};

use notafter_model::{enrolment::ids::EnrolmentId, names::ClusterName};

use crate::store::links::{Digest, StoredLink};

/// An agent stays in it while its link is down, so its cluster is not dialled by mistake meanwhile.
#[derive(Default)]
pub struct Table {
    /// `None` until it has been loaded.
    pub digest: Option<Digest>,
    pub holders: HashSet<SocketAddr>,
    holder_of: HashMap<EnrolmentId, Option<SocketAddr>>,
    relays: HashMap<ClusterName, Vec<EnrolmentId>>,
}

impl Table {
    pub fn new(digest: Digest, rows: Vec<StoredLink>) -> Self {
        let mut table = Self { digest: Some(digest), ..Self::default() };
        for StoredLink { enrolment, cluster, relays, holder } in rows {
            table.holders.extend(holder);
            table.holder_of.insert(enrolment, holder);
            if relays {
                table.relays.entry(cluster).or_default().push(enrolment);
            }
        }
        table
    }

    pub fn has(&self, enrolment: EnrolmentId) -> bool {
        self.holder_of.contains_key(&enrolment)
    }

    /// The replica that last said it holds this link, which may have died since.
    pub fn holder(&self, enrolment: EnrolmentId) -> Option<SocketAddr> {
        *self.holder_of.get(&enrolment)?
    }

    pub fn relays_of(&self, cluster: &ClusterName) -> &[EnrolmentId] {
        self.relays.get(cluster).map_or(&[], Vec::as_slice)
    }
}
