//! Writes the fleet's series straight from a snapshot of the registry, family by family.
//!
//! Label values are checked names and closed sets, so none needs escaping.

use std::{io, sync::Arc};

use bytes::Bytes;
use notafter_actors::{
    maintenance::{CycleState, RotationState},
    model::{Cluster, LeftOut, Policy},
    registry::Snapshot,
    time::{DAY, Timestamp},
};

use super::{
    families::{PREFIX, header},
    nodes,
    output::Output,
};
use crate::pki::tls::Material;

pub struct Scrape {
    pub snapshot: Snapshot,
    pub policy: Policy,
    pub tls: Arc<Material>,
    pub collected: bool,
    pub now: Timestamp,
}

/// A cluster's samples in one family, each with its value for the family's one other label.
type Samples = Vec<(&'static str, i64)>;

fn one(value: Option<i64>) -> Samples {
    value.map(|value| ("", value)).into_iter().collect()
}

fn one_hot(states: impl Iterator<Item = &'static str>, current: Option<&str>) -> Samples {
    ["unknown"]
        .into_iter()
        .chain(states)
        .map(|state| (state, (state == current.unwrap_or("unknown")).into()))
        .collect()
}

impl Scrape {
    pub fn render(&self, emit: &mut dyn FnMut(Bytes) -> io::Result<()>) -> io::Result<()> {
        let mut out = Output::new(emit);
        nodes::render(&mut out, &self.snapshot, &self.policy, self.now)?;
        self.discovery(&mut out)?;
        self.csrs(&mut out)?;
        self.maintenance(&mut out)?;
        self.controller(&mut out);
        out.finish()
    }

    fn age(&self, since: Timestamp) -> i64 {
        self.now.since(since).as_secs() as i64
    }

    fn discovery(&self, out: &mut Output) -> io::Result<()> {
        self.per_cluster(out, "discovery_failed", "", |cluster| {
            one(cluster.discovery.error.as_ref().map(|_| 1))
        })?;
        self.per_cluster(out, "discovery_nodes_left_out", "reason", |cluster| {
            let left_out = cluster.discovery.left_out.iter();
            left_out
                .map(|(reason, count): (&LeftOut, _)| (reason.as_str(), *count as i64))
                .collect()
        })
    }

    fn csrs(&self, out: &mut Output) -> io::Result<()> {
        let counts = |cluster: &Cluster| {
            cluster.csr.snapshot.filter(|_| cluster.csr_enabled).map(|it| it.counts)
        };
        self.per_cluster(out, "serving_csr_count", "state", |cluster| {
            let states = counts(cluster)
                .map(|it| [("pending", it.pending), ("failed", it.failed), ("denied", it.denied)]);
            states.into_iter().flatten().map(|(state, count)| (state, count as i64)).collect()
        })?;
        self.per_cluster(out, "serving_csr_oldest_pending_age_seconds", "", |cluster| {
            one(counts(cluster).map(|it| it.oldest_pending.map_or(0, |at| self.age(at))))
        })?;
        self.per_cluster(out, "serving_csr_observation_age_seconds", "", |cluster| {
            one(cluster
                .csr_enabled
                .then(|| cluster.csr.snapshot.map_or(-1, |it| self.age(it.observed_at))))
        })
    }

    fn maintenance(&self, out: &mut Output) -> io::Result<()> {
        self.per_cluster(out, "renewal_state", "state", |cluster| {
            let latest = cluster.maintenance.cycles.first().map(|cycle| cycle.state().as_str());
            one_hot(CycleState::ALL.iter().map(|it| it.as_str()), latest)
        })?;
        self.per_cluster(out, "renewal_overdue_seconds", "", |cluster| {
            one(Some(cluster.maintenance.overdue(&self.policy, self.now).as_secs() as i64))
        })?;
        self.per_cluster(out, "renewal_active_seconds", "", |cluster| {
            one(Some(
                cluster.maintenance.active_cycle().map_or(0, |cycle| self.age(cycle.accepted_at)),
            ))
        })?;
        self.per_cluster(out, "renewal_mutation_lock_retained", "", |cluster| {
            one(Some(cluster.maintenance.is_lock_retained().into()))
        })?;
        self.per_cluster(out, "etcd_key_rotation_state", "state", |cluster| {
            let latest =
                cluster.maintenance.rotation.as_ref().map(|rotation| rotation.state.as_str());
            one_hot(RotationState::ALL.iter().map(|it| it.as_str()), latest)
        })?;
        self.per_cluster(out, "etcd_key_rotation_progress_age_seconds", "", |cluster| {
            let running = cluster
                .maintenance
                .rotation
                .as_ref()
                .filter(|it| it.state == RotationState::Running);
            one(Some(running.map_or(0, |rotation| self.age(rotation.progress_at))))
        })
    }

    fn controller(&self, out: &mut Output) {
        for (name, value) in [
            (
                "certificate_warning_window_seconds",
                (DAY * self.policy.warning_days).as_secs() as i64,
            ),
            ("credential_monitoring_enabled", self.policy.monitoring.into()),
            ("renewal_automation_enabled", self.policy.scheduled_renewal.into()),
            ("credential_metrics_collection_success", self.collected.into()),
            ("tenant_clusters", self.snapshot.summary.cluster_count as i64),
        ] {
            out.sample(&[&header(name), PREFIX, name, " "], value);
        }
        let name = "identity_not_after_timestamp_seconds";
        out.push(&header(name));
        for (identity, expiry) in
            [("ca", self.tls.ca_expiry), ("controller", Some(self.tls.identity.expiry))]
        {
            if let Some(expiry) = expiry {
                out.sample(&[PREFIX, name, "{identity=\"", identity, "\"} "], expiry.seconds());
            }
        }
    }

    fn per_cluster(
        &self,
        out: &mut Output,
        name: &str,
        label: &str,
        samples: impl Fn(&Cluster) -> Samples,
    ) -> io::Result<()> {
        out.push(&header(name));
        let label = if label.is_empty() { String::new() } else { format!("\",{label}=\"") };
        for (cluster, _) in &self.snapshot.clusters {
            for (labelled, value) in samples(cluster) {
                out.sample(
                    &[
                        PREFIX,
                        name,
                        "{tenant_cluster=\"",
                        cluster.name.as_str(),
                        &label,
                        labelled,
                        "\"} ",
                    ],
                    value,
                );
            }
            out.emit_if_full()?;
        }
        Ok(())
    }
}
