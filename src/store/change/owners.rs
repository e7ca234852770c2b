//! Gives clusters their owners, and the fleet its leader. The change must hold the fleet's lock.

use notafter_model::schedule::ownership;

use super::{Change, Written};
use crate::store::error::Result;

impl Change<'_> {
    /// For new clusters, and moves no other.
    pub(super) async fn assign_owners(&mut self) -> Result<()> {
        self.move_clusters(true).await
    }

    pub async fn rebalance(&mut self) -> Result<()> {
        self.move_clusters(false).await
    }

    async fn move_clusters(&mut self, only_unowned: bool) -> Result<()> {
        let db = self.session.db();
        let replicas =
            sqlx::query_scalar!("SELECT id FROM replicas ORDER BY id").fetch_all(&mut *db).await?;
        let owners =
            sqlx::query!("SELECT id, owner FROM clusters ORDER BY id").fetch_all(&mut *db).await?;
        let owners: Vec<_> = owners.into_iter().map(|row| (row.id, row.owner)).collect();
        let (clusters, new_owners): (Vec<_>, Vec<_>) =
            ownership::rebalance(&replicas, &owners).into_iter().unzip();
        // This lock waits for a batch of results, and not for an edit.
        let moved = sqlx::query!(
            "UPDATE clusters c SET owner = move.owner, epoch = c.epoch + 1
             FROM (SELECT id FROM clusters WHERE id = ANY($1) AND (owner IS NULL OR NOT $3)
                   ORDER BY id FOR NO KEY UPDATE) locked
             JOIN unnest($1::bigint[], $2::bigint[]) AS move (id, owner) USING (id)
             WHERE c.id = move.id",
            &clusters,
            &new_owners,
            only_unowned
        );
        let moved = moved.execute(&mut *db).await?.rows_affected();
        let elected = sqlx::query!(
            "UPDATE fleet SET leader = $1 WHERE leader IS NULL OR leader <> ALL($2)",
            replicas.first(),
            &replicas
        );
        let elected = elected.execute(db).await?.rows_affected();
        if moved + elected > 0 {
            self.wrote(Written::Fleet);
        }
        Ok(())
    }
}
