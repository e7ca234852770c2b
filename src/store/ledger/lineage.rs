//! The names that a node had before. An event is never rewritten, so a node's history is pieced
//! together from the events of its renamings.

use crate::store::{error::Result, session::Session};

/// A node had this name between these two sequences of the cluster's chain, and not at either.
pub struct FormerName {
    pub cluster: String,
    pub name: String,
    pub after: i64,
    pub before: i64,
}

/// An empty `cluster` stands for all, and an empty `node` has no former names.
pub async fn former_names(
    session: &mut Session,
    cluster: &str,
    node: &str,
) -> Result<Vec<FormerName>> {
    if node.is_empty() {
        return Ok(Vec::new());
    }
    // What a name's earlier bearer did before it was renamed is that node's history.
    let query = sqlx::query_as!(
        FormerName,
        r#"WITH RECURSIVE held (cluster, name, after, before) AS (
               SELECT cluster, $2::text COLLATE "C", 0::bigint, sequence + 1
               FROM credential_audit_heads WHERE $1 = '' OR cluster = $1
             UNION
               SELECT e.cluster, former COLLATE "C",
                      (SELECT COALESCE(max(sequence), 0) FROM credential_audit_events
                       WHERE cluster = e.cluster AND node = former AND sequence < e.sequence - 1
                         AND kind = 'node_renamed' AND starts_with(details, '{"to"')),
                      e.sequence - 1
               FROM held JOIN credential_audit_events e ON e.cluster = held.cluster AND e.node = held.name
                      AND e.sequence > held.after AND e.sequence < held.before AND e.kind = 'node_renamed',
                    substring(e.details FROM '^\{"from":"(.*)"\}$') AS former
               WHERE former IS NOT NULL)
           SELECT cluster AS "cluster!", name AS "name!", after AS "after!", before AS "before!"
           FROM held WHERE name <> $2"#,
        cluster,
        node
    );
    Ok(query.fetch_all(session.db()).await?)
}
