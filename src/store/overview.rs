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

impl Store {
    /// Judges each node as `attention::health` does.
    pub async fn overview(&self, cluster: Option<ClusterId>, now: Timestamp) -> Result<Overview> {
        let limits = self.limits(now);
        let groups = sqlx::query!(
            r#"SELECT cluster_id, NOT seen AS "unseen!", count(*) AS "nodes!", min(first) AS first,
                      min(agent_identity_expiry) AS identity,
                      CASE WHEN first < $2 THEN -1 WHEN first >= $2 THEN LEAST((first - $2) / 604800, $6::int) END::int AS week,
                      CASE WHEN critical_at < $2 THEN 0 WHEN NOT seen THEN 1
                           WHEN first_expiry < $3 OR first_rotating_expiry < $4 THEN 2
                           WHEN flawed THEN 3 ELSE 4 END AS "health!"
               FROM (SELECT *, LEAST(first_expiry, first_rotating_expiry) AS first,
                            (failure_kind IS NULL AND attempted_at >= $5) IS TRUE AS seen
                     FROM nodes WHERE joined AND ($1::bigint IS NULL OR cluster_id = $1)) n
               GROUP BY 1, 2, 6, 7"#,
            cluster,
            limits.now,
            limits.warning,
            limits.rotating_warning,
            limits.stale,
            TIMELINE_WEEKS - 1
        );
        let groups = Call::Read
            .run(async { Ok(groups.fetch_all(self.session().await?.db()).await?) })
            .await?;
        let mut overview = Overview::default();
        for group in groups {
            let (tally, nodes) =
                (overview.clusters.entry(group.cluster_id).or_default(), group.nodes as u64);
            *tally.by_health.entry(Health::ALL[group.health as usize]).or_default() += nodes;
            tally.unseen += if group.unseen { nodes } else { 0 };
            tally.first_expiry = tally.first_expiry.into_iter().chain(group.first).min();
            tally.first_identity_expiry = tally
                .first_identity_expiry
                .into_iter()
                .chain(group.identity.map(super::rows::stamp))
                .min();
            if let Some(week) = group.week.map(|week| overview.weeks.entry(week).or_default()) {
                *if group.unseen { &mut week.unseen } else { &mut week.seen } += nodes;
            }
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

    /// Joined nodes of these clusters that can't be seen.
    pub async fn unseen(
        &self,
        clusters: &[ClusterId],
        now: Timestamp,
        limit: i64,
    ) -> Result<Vec<NodeId>> {
        let query = sqlx::query_scalar!(
            "SELECT id FROM nodes WHERE cluster_id = ANY($1) AND joined AND (failure_kind IS NULL AND attempted_at >= $2) IS NOT TRUE
             ORDER BY critical_at, id LIMIT $3",
            clusters, self.limits(now).stale, limit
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
