//! What `latency.watch` has seen of each kind's objects.

use std::collections::HashMap;

use sqlx::types::Json;

use super::{Call, Result, Store, rows::column};
use crate::latency::tracker::Seen;

impl Store {
    /// `None` if the kind has never been listed. Kinds that are not in `watched` are forgotten.
    pub async fn seen_objects(
        &self,
        kind: &str,
        watched: &[String],
    ) -> Result<Option<HashMap<String, Seen>>> {
        Call::Latency.run(async {
            let mut session = self.session().await?;
            sqlx::query!("DELETE FROM latency_kinds WHERE kind <> ALL($1)", watched).execute(session.db()).await?;
            let listed = sqlx::query!("SELECT kind FROM latency_kinds WHERE kind = $1", kind).fetch_optional(session.db()).await?;
            let rows = sqlx::query!(r#"SELECT uid, state AS "state: Json<Seen>" FROM latency_objects WHERE kind = $1"#, kind);
            let rows = rows.fetch_all(session.db()).await?;
            Ok(listed.map(|_| rows.into_iter().map(|row| (row.uid, row.state.0)).collect()))
        }).await
    }

    /// An object with no state is gone.
    pub async fn save_objects(&self, kind: &str, objects: &[(&str, Option<&Seen>)]) -> Result<()> {
        let save = sqlx::query!(
            "WITH listed AS (INSERT INTO latency_kinds VALUES ($1) ON CONFLICT DO NOTHING),
                  given AS (SELECT * FROM unnest($2::text[], $3::jsonb[]) AS u (uid, state)),
                  gone AS (DELETE FROM latency_objects WHERE kind = $1 AND uid IN (SELECT uid FROM given WHERE state IS NULL))
             INSERT INTO latency_objects SELECT $1, uid, state FROM given WHERE state IS NOT NULL
             ON CONFLICT (kind, uid) DO UPDATE SET state = excluded.state",
            kind,
            column(objects, |it| it.0) as _,
            column(objects, |it| it.1.map(Json)) as _,
        );
        Call::Latency
            .run(async { Ok(save.execute(self.session().await?.db()).await.map(drop)?) })
            .await
    }
}
