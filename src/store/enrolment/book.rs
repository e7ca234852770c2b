//! The rows of the nodes that one batch of visits concerns, read once and written once.

use std::collections::{BTreeMap, HashMap};

use notafter_model::{
    enrolment::{
        Standing,
        admission::{Enrolment, Seat},
        ids::KeyHash,
        refusal::Refusal,
    },
    fleet::{
        Cluster, Undecodable,
        names::{ClusterName, NodeName},
    },
    time::rfc3339::precise,
};
use serde_json::json;
use time::OffsetDateTime;

use crate::store::{
    change::{Change, Written},
    error::Result,
    released,
    rows::{column, parse, select_nodes, stamp},
};

pub type Place = (ClusterName, NodeName);

/// What a visit has done to a node. Each takes in those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Nothing,
    RowOnly,
    Inspection,
    /// What earlier inspections found no longer counts.
    NewTarget,
}

struct Entry {
    seat: Seat,
    is_decodable: bool,
    /// Hearing from it is a reason to inspect it.
    is_in_doubt: bool,
    effect: Effect,
}

pub struct Book {
    entries: BTreeMap<Place, Entry>,
    /// Of the clusters in which a name is wanted.
    node_counts: HashMap<ClusterName, usize>,
}

struct KeyRow {
    id: i64,
    cluster: String,
    self_registered: bool,
    enrolment_id: Option<String>,
    enrolled_control_plane: Option<bool>,
    enrolled_until: Option<OffsetDateTime>,
    key_hash: Option<String>,
    previous_key_hash: Option<String>,
    announced_address: Option<String>,
    moves_until: Option<OffsetDateTime>,
}

impl KeyRow {
    fn enrolment(&self) -> Option<Enrolment> {
        Some(Enrolment {
            id: self.enrolment_id.as_ref()?.parse().ok()?,
            control_plane: self.enrolled_control_plane?,
            key: self.key_hash.as_ref()?.parse().ok()?,
            previous_key: self.previous_key_hash.as_ref().and_then(|key| key.parse().ok()),
            expires_at: stamp(self.enrolled_until?),
            announced: self.announced_address.as_ref()?.parse().ok()?,
            moves_until: stamp(self.moves_until?),
        })
    }
}

impl Book {
    /// Of the nodes that have one of these names or keys.
    pub async fn read(change: &mut Change<'_>, wanted: &[Place], keys: &[String]) -> Result<Self> {
        let cluster_names = column(wanted, |(cluster, _)| cluster.as_str());
        let key_rows = sqlx::query_as!(
            KeyRow,
            "SELECT n.id, c.name AS cluster, n.self_registered, n.enrolment_id, n.enrolled_control_plane,
                    n.enrolled_until, n.key_hash, n.previous_key_hash, n.announced_address, n.moves_until
             FROM nodes n JOIN clusters c ON c.id = n.cluster_id
             WHERE n.id = ANY(ARRAY(
                 SELECT (SELECT nodes.id FROM nodes JOIN clusters ON clusters.id = cluster_id
                         WHERE clusters.name = wanted.cluster AND nodes.name = wanted.name)
                 FROM unnest($1::text[], $2::text[]) AS wanted (cluster, name)
                 UNION SELECT id FROM nodes WHERE key_hash = ANY($3) OR previous_key_hash = ANY($3)))",
            &cluster_names as _,
            column(wanted, |(_, name)| name.as_str()) as _,
            keys
        );
        let key_rows = key_rows.fetch_all(change.session.db()).await?;
        let key_rows: HashMap<_, _> = key_rows.into_iter().map(|row| (row.id, row)).collect();
        let ids: Vec<_> = key_rows.keys().copied().collect();

        let mut entries = BTreeMap::new();
        let policy = &change.database.policy;
        for row in
            select_nodes!("WHERE n.id = ANY($1)", &ids).fetch_all(change.session.db()).await?
        {
            let node = row.decode();
            let key_row = &key_rows[&node.id];
            let is_live = node.is_inspection_available(policy, change.now);
            let entry = Entry {
                is_decodable: node.undecodable != Some(Undecodable::Registration),
                is_in_doubt: node.is_polled(policy)
                    && (!is_live || node.agent_identity_expiry.is_some()),
                effect: Effect::Nothing,
                seat: Seat {
                    address: node.address,
                    role: node.role,
                    is_live,
                    self_registered: key_row.self_registered,
                    revoked_at: match node.standing {
                        Standing::Revoked { at } => Some(at),
                        Standing::HandIssued | Standing::Enrolled { .. } => None,
                    },
                    enrolment: key_row.enrolment(),
                },
            };
            entries.insert((parse(&key_row.cluster)?, node.name), entry);
        }

        let counts = sqlx::query!(
            r#"SELECT name, (SELECT count(*) FROM nodes WHERE cluster_id = c.id) AS "count!"
               FROM clusters c WHERE name = ANY($1)"#,
            &cluster_names as _
        );
        let mut node_counts = HashMap::new();
        for row in counts.fetch_all(change.session.db()).await? {
            node_counts.insert(parse(&row.name)?, row.count.try_into().unwrap_or(usize::MAX));
        }
        Ok(Self { entries, node_counts })
    }

    pub fn holder_of(&self, key: KeyHash) -> Option<Place> {
        let holds =
            |entry: &Entry| entry.seat.enrolment.as_ref().is_some_and(|held| held.knows(key));
        self.entries.iter().find(|(_, entry)| holds(entry)).map(|(place, _)| place.clone())
    }

    pub fn seat(&self, place: &Place) -> Result<Option<&Seat>, Refusal> {
        match self.entries.get(place) {
            Some(entry) if !entry.is_decodable => Err(Refusal::Undecodable),
            entry => Ok(entry.map(|entry| &entry.seat)),
        }
    }

    pub fn is_revoked(&self, place: &Place) -> bool {
        self.entries.get(place).is_some_and(|entry| entry.seat.revoked_at.is_some())
    }

    pub fn is_in_doubt(&self, place: &Place) -> bool {
        self.entries.get(place).is_some_and(|entry| entry.is_in_doubt)
    }

    pub fn node_count(&self, cluster: &ClusterName) -> usize {
        self.node_counts.get(cluster).copied().unwrap_or_default()
    }

    pub fn put(&mut self, place: Place, seat: Seat, effect: Effect) {
        if let Some(entry) = self.entries.get_mut(&place) {
            entry.seat = seat;
            entry.effect = entry.effect.max(effect);
            return;
        }
        *self.node_counts.entry(place.0.clone()).or_default() += 1;
        self.entries.insert(place, Entry { seat, is_decodable: true, is_in_doubt: false, effect });
    }

    /// `locked` has every cluster in which something was put.
    pub async fn write(
        self,
        change: &mut Change<'_>,
        locked: &BTreeMap<ClusterName, Cluster>,
    ) -> Result<()> {
        let mut rows = Vec::new();
        for ((cluster, name), Entry { seat, effect, .. }) in self.entries {
            let Some((cluster, enrolment)) = locked.get(&cluster).zip(seat.enrolment) else {
                continue;
            };
            match effect {
                Effect::Nothing => continue,
                Effect::RowOnly => change.wrote(Written::Aside),
                Effect::Inspection | Effect::NewTarget => change.save(cluster),
            }
            let revision_from = |least| if effect >= least { cluster.revision } else { 0 };
            let (role, later_role) = released::role_columns(seat.role);
            let row = json!({
                "cluster_id": cluster.lease.cluster,
                "name": name,
                "address": seat.address,
                "role": role,
                "later_role": later_role,
                "revision": revision_from(Effect::Inspection),
                "target_revision": revision_from(Effect::NewTarget),
                "self_registered": seat.self_registered,
                "enrolment_id": enrolment.id,
                "enrolled_control_plane": enrolment.control_plane,
                "enrolled_until": precise(enrolment.expires_at),
                "key_hash": enrolment.key,
                "previous_key_hash": enrolment.previous_key,
                "announced_address": enrolment.announced,
                "moves_until": precise(enrolment.moves_until),
            });
            rows.push(row.to_string());
        }
        if rows.is_empty() {
            return Ok(());
        }
        sqlx::query!(
            "INSERT INTO nodes AS n (joined, discovered, joined_trigger, cluster_id, name, address, role, later_role,
                                     revision, target_revision, self_registered, enrolment_id, enrolled_control_plane,
                                     enrolled_until, key_hash, previous_key_hash, announced_address, moves_until)
             SELECT true, false, now(), cluster_id, name, address, role, later_role,
                    revision, target_revision, self_registered, enrolment_id, enrolled_control_plane,
                    enrolled_until, key_hash, previous_key_hash, announced_address, moves_until
             FROM unnest($1::text[]) AS document, jsonb_populate_record(NULL::nodes, document::jsonb)
             ON CONFLICT (cluster_id, name) DO UPDATE SET
                 address = excluded.address, role = excluded.role, later_role = excluded.later_role,
                 revision = GREATEST(n.revision, excluded.revision),
                 target_revision = GREATEST(n.target_revision, excluded.target_revision),
                 agent_identity_expiry = CASE WHEN n.enrolment_id = excluded.enrolment_id THEN n.agent_identity_expiry END,
                 revoked_at = NULL, enrolment_id = excluded.enrolment_id,
                 enrolled_control_plane = excluded.enrolled_control_plane, enrolled_until = excluded.enrolled_until,
                 key_hash = excluded.key_hash, previous_key_hash = excluded.previous_key_hash,
                 announced_address = excluded.announced_address, moves_until = excluded.moves_until",
            &rows
        )
        .execute(change.session.db())
        .await?;
        Ok(())
    }
}
