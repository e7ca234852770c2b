//! The fleet in figures, for the fleet page, from one pass over the nodes.

use std::collections::{BTreeMap, HashMap};

use notafter_actors::{
    attention::Health,
    model::{ClusterId, NodeId},
    time::Timestamp,
};

use super::{Call, Result, Store};

/// The timeline's last bar holds this week and all later ones.
pub const TIMELINE_WEEKS: i32 = 53;

#[derive(Default)]
pub struct Overview {
    pub clusters: HashMap<ClusterId, Tally>,
    /// Nodes by the week of their first expiry. Week -1 is the past.
    pub weeks: BTreeMap<i32, Week>,
}

#[derive(Default, Clone, Copy)]
pub struct Week {
    pub seen: u64,
    /// Nodes whose date is only the last one known.
    pub unseen: u64,
}

/// A cluster's joined nodes.
#[derive(Default, Clone)]
pub struct Tally {
    pub by_health: BTreeMap<Health, u64>,
    pub unseen: u64,
    pub first_expiry: Option<i64>,
    pub first_identity_expiry: Option<Timestamp>,
}

/// Nodes of one cluster that are alike, with the first expiry of each that has one.
pub struct Group<I> {
    pub health: Health,
    pub unseen: bool,
    pub identity_expiry: Option<Timestamp>,
    pub first_expiries: I,
}

impl Overview {
    pub fn add(
        &mut self,
        cluster: ClusterId,
        groups: impl IntoIterator<Item = Group<impl IntoIterator<Item = Option<i64>>>>,
        now: Timestamp,
    ) {
        let tally = self.clusters.entry(cluster).or_default();
        for Group { health, unseen, identity_expiry, first_expiries } in groups {
            tally.first_identity_expiry =
                tally.first_identity_expiry.into_iter().chain(identity_expiry).min();
            for first in first_expiries {
                *tally.by_health.entry(health).or_default() += 1;
                tally.unseen += u64::from(unseen);
                let Some(first) = first else { continue };
                tally.first_expiry = tally.first_expiry.into_iter().chain([first]).min();
                let week = first.saturating_sub(now.seconds()).div_euclid(7 * 86_400);
                let week = self
                    .weeks
                    .entry(week.clamp(-1, (TIMELINE_WEEKS - 1).into()) as i32)
                    .or_default();
                *if unseen { &mut week.unseen } else { &mut week.seen } += 1;
            }
        }
    }
}

impl Store {
    /// Judges each node as `attention::health` does.
    pub async fn overview(&self, clusters: &[ClusterId], now: Timestamp) -> Result<Overview> {
        let limits = self.limits(now);
        let groups = sqlx::query!(
            r#"SELECT cluster_id, NOT seen AS "unseen!",
                      CASE WHEN critical_at < $2 THEN 0 WHEN NOT seen THEN 1
                           WHEN first_expiry < $3 OR first_rotating_expiry < $4 THEN 2
                           WHEN flawed THEN 3 ELSE 4 END AS "health!",
                      min(agent_identity_expiry) AS identity,
                      array_agg(LEAST(first_expiry, first_rotating_expiry)) AS "firsts!: Vec<Option<i64>>"
               FROM (SELECT *, is_seen(nodes, $5, $6) AS seen
                     FROM nodes WHERE joined AND cluster_id = ANY($1)) n
               GROUP BY 1, 2, 3"#,
            clusters,
            limits.now,
            limits.warning,
            limits.rotating_warning,
            limits.fresh_from,
            limits.fresh_until
        );
        let groups = Call::Read
            .run(async { Ok(groups.fetch_all(self.session().await?.db()).await?) })
            .await?;
        let mut overview = Overview::default();
        for row in groups {
            let group = Group {
                health: Health::ALL[row.health as usize],
                unseen: row.unseen,
                identity_expiry: row.identity.map(super::rows::stamp),
                first_expiries: row.firsts,
            };
            overview.add(row.cluster_id, [group], now);
        }
        Ok(overview)
    }

    /// The joined nodes of these clusters that expire first.
    pub async fn first_to_expire(&self, clusters: &[ClusterId], limit: i64) -> Result<Vec<NodeId>> {
        let query = sqlx::query_scalar!(
            "SELECT id FROM nodes WHERE cluster_id = ANY($1) AND joined AND LEAST(first_expiry, first_rotating_expiry) IS NOT NULL
             ORDER BY LEAST(first_expiry, first_rotating_expiry), id LIMIT $2",
            clusters, limit
        );
        Call::Read.run(async { Ok(query.fetch_all(self.session().await?.db()).await?) }).await
    }

    /// Up to `limit` each of these clusters' critical nodes, unseen ones and incomplete ones.
    pub async fn troubled(
        &self,
        clusters: &[ClusterId],
        now: Timestamp,
        limit: i64,
    ) -> Result<Vec<NodeId>> {
        let limits = self.limits(now);
        let query = sqlx::query_scalar!(
            r#"WITH joined AS (SELECT id, critical_at, flawed, is_seen(nodes, $3, $4) AS seen
                               FROM nodes WHERE cluster_id = ANY($1) AND joined)
               (SELECT id AS "id!" FROM joined WHERE critical_at < $2 ORDER BY critical_at, id LIMIT $5)
               UNION (SELECT id FROM joined WHERE NOT seen ORDER BY critical_at, id LIMIT $5)
               UNION (SELECT id FROM joined WHERE flawed ORDER BY id LIMIT $5)"#,
            clusters,
            limits.now,
            limits.fresh_from,
            limits.fresh_until,
            limit
        );
        Call::Read.run(async { Ok(query.fetch_all(self.session().await?.db()).await?) }).await
    }

    /// Nodes whose name or address holds `text`.
    pub async fn search(
        &self,
        text: &str,
        cluster: Option<ClusterId>,
        limit: i64,
    ) -> Result<Vec<NodeId>> {
        let query = sqlx::query_scalar!(
            "SELECT id FROM nodes WHERE (strpos(name, $1) > 0 OR strpos(address, $1) > 0)
               AND ($2::bigint IS NULL OR cluster_id = $2) ORDER BY name, id LIMIT $3",
            text,
            cluster,
            limit
        );
        Call::Read.run(async { Ok(query.fetch_all(self.session().await?.db()).await?) }).await
    }
}
