//! Keeps the labels that are copied from Cluster API equal to their source.

use std::collections::BTreeMap;

use notafter_model::{
    fleet::{Cluster, labels::Labels, names::ClusterName},
    ledger::EventKind,
};
use serde_json::json;

use crate::store::{change::Change, error::Result};

type Wanted = BTreeMap<ClusterName, Labels>;

/// The names of the clusters that [`update`] would change, so that only those are locked.
pub async fn outdated(change: &mut Change<'_>, wanted: Option<&Wanted>) -> Result<Vec<String>> {
    let Some(wanted) = wanted else { return Ok(Vec::new()) };
    let names = sqlx::query_scalar!(
        "SELECT name FROM clusters WHERE copied_labels <> coalesce($1::jsonb -> name, '{}')",
        json!(wanted)
    );
    Ok(names.fetch_all(change.session.db()).await?)
}

pub fn update(change: &mut Change<'_>, cluster: &mut Cluster, wanted: &Wanted) {
    let labels = wanted.get(&cluster.name).cloned().unwrap_or_default();
    if cluster.copied_labels != labels {
        change.record(cluster, EventKind::ClusterChanged, json!({"copiedLabels": labels}));
        cluster.copied_labels = labels;
        change.save(cluster);
    }
}
