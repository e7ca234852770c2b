//! Writes the fleet's series straight from a snapshot of the registry, family by family.
//!
//! Label values are checked names and closed sets, so none needs escaping.

use std::io;

use bytes::Bytes;
use notafter_actors::registry::Snapshot;
use notafter_model::{
    fleet::{
        Cluster, LeftOut, Policy,
        kubeconfig::Flaw,
        objects::{Object, ObjectKind},
    },
    health::OwnIdentities,
    operations::{OperationState, RotationState},
    time::{DAY, Timestamp},
};
use serde::Deserialize;

use super::{
    families::{PREFIX, header},
    nodes,
    output::Output,
    routing,
    summary::{MAX_LISTED_NODES, Summary},
    windows,
};

/// Which nodes get series of their own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Detail {
    #[default]
    Full,
    Summary,
}

pub struct Scrape {
    pub snapshot: Snapshot,
    pub detail: Detail,
    pub policy: Policy,
    pub identities: OwnIdentities,
    pub collected: bool,
    pub now: Timestamp,
}

/// A cluster's samples in one family, each with its value for the family's one other label.
type Samples = Vec<(&'static str, i64)>;

fn one<'a>(value: Option<i64>) -> Vec<(&'a str, i64)> {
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
        self.nodes(&mut out)?;
        self.joined_nodes(&mut out)?;
        self.relays(&mut out)?;
        routing::labels(&mut out, &self.snapshot)?;
        routing::silences(&mut out, &self.snapshot, self.now)?;
        self.discovery(&mut out)?;
        self.csrs(&mut out)?;
        self.objects(&mut out)?;
        self.kubeconfigs(&mut out)?;
        self.maintenance(&mut out)?;
        windows::render(&mut out, &self.snapshot, &self.policy, self.now)?;
        self.controller(&mut out);
        out.finish()
    }

    fn age(&self, since: Timestamp) -> i64 {
        self.now.since(since).as_secs() as i64
    }

    fn nodes(&self, out: &mut Output) -> io::Result<()> {
        let first_identity_expiries = match self.detail {
            Detail::Full => {
                let clusters = self.snapshot.clusters.iter();
                let all: Vec<_> =
                    clusters.map(|(cluster, nodes)| (cluster.name.as_str(), &nodes[..])).collect();
                let expiries = nodes::render(out, &all, &self.policy, self.now)?;
                routing::without_silenced_agents(expiries, &self.snapshot, self.now)
            }
            Detail::Summary => {
                let summary =
                    Summary::new(&self.snapshot, &self.policy, self.now, MAX_LISTED_NODES);
                nodes::render(out, &summary.listed(), &self.policy, self.now)?;
                summary.render(out)?;
                summary.first_identity_expiries()
            }
        };
        let expiries = first_identity_expiries.into_iter();
        let samples = expiries.map(|(cluster, expiry)| (cluster, one(Some(expiry.seconds()))));
        out.cluster_family("agent_identity_not_after_timestamp_seconds", "", samples)
    }

    fn joined_nodes(&self, out: &mut Output) -> io::Result<()> {
        let clusters = self.snapshot.clusters.iter();
        let counts =
            clusters.map(|(cluster, nodes)| (cluster.name.as_str(), one(Some(nodes.len() as i64))));
        out.cluster_family("joined_nodes", "", counts)
    }

    fn relays(&self, out: &mut Output) -> io::Result<()> {
        let clusters = self.snapshot.clusters.iter();
        let cut_off = clusters.filter(|(_, nodes)| nodes.iter().any(|node| node.lacks_a_relay()));
        let samples = cut_off.map(|(cluster, _)| (cluster.name.as_str(), one(Some(1))));
        out.cluster_family("cluster_relays_down", "", samples)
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
            let snapshot = cluster.csr.snapshot.filter(|_| cluster.csr_enabled)?;
            Some(snapshot.counts)
        };
        self.per_cluster(out, "serving_csr_count", "state", |cluster| {
            let Some(counts) = counts(cluster) else { return Samples::new() };
            vec![
                ("pending", counts.pending as i64),
                ("failed", counts.failed as i64),
                ("denied", counts.denied as i64),
            ]
        })?;
        self.per_cluster(out, "serving_csr_oldest_pending_age_seconds", "", |cluster| {
            let oldest_pending = counts(cluster).map(|counts| counts.oldest_pending);
            one(oldest_pending.map(|oldest| oldest.map_or(0, |at| self.age(at))))
        })?;
        self.per_cluster(out, "serving_csr_observation_age_seconds", "", |cluster| {
            let age = cluster.csr.snapshot.map_or(-1, |snapshot| self.age(snapshot.observed_at));
            one(cluster.csr_enabled.then_some(age))
        })
    }

    fn objects(&self, out: &mut Output) -> io::Result<()> {
        let warning_days = self.policy.warning_days;
        self.earliest_of_each_kind(
            out,
            "cluster_certificate_not_after_timestamp_seconds",
            |_, object| object.not_after(),
        )?;
        self.earliest_of_each_kind(
            out,
            "cluster_certificate_warning_timestamp_seconds",
            |_, object| Some(object.warns_from(warning_days).seconds()),
        )?;
        self.earliest_of_each_kind(
            out,
            "cluster_certificate_critical_timestamp_seconds",
            |kind, object| Some(object.critical_from(kind)?.seconds()),
        )?;
        self.per_cluster(out, "cluster_certificates_available", "", |cluster| {
            let tried = cluster.watched_objects().filter(|state| state.attempted_at.is_some());
            one(tried.map(|state| state.is_available(&self.policy, self.now).into()))
        })?;
        self.per_cluster(out, "cluster_certificates_forbidden", "kind", |cluster| {
            let forbidden =
                cluster.watched_objects().into_iter().flat_map(|state| state.known.forbidden());
            forbidden.map(|kind| (kind.as_str(), 1)).collect()
        })
    }

    fn earliest_of_each_kind(
        &self,
        out: &mut Output,
        name: &str,
        moment: impl Fn(ObjectKind, &Object) -> Option<i64>,
    ) -> io::Result<()> {
        self.per_cluster(out, name, "kind", |cluster| {
            let mut samples = Samples::new();
            for (kind, section) in
                cluster.watched_objects().into_iter().flat_map(|state| &state.known.sections)
            {
                let earliest =
                    section.objects.iter().filter_map(|object| moment(*kind, object)).min();
                samples.extend(earliest.map(|seconds| (kind.as_str(), seconds)));
            }
            samples
        })
    }

    fn kubeconfigs(&self, out: &mut Output) -> io::Result<()> {
        for (name, flaw) in [
            ("tenant_kubeconfig_unsafe", Flaw::ForbiddenField),
            ("tenant_kubeconfig_malformed", Flaw::Malformed),
        ] {
            self.per_cluster(out, name, "source", |cluster| {
                let rejected =
                    cluster.rejections.iter().filter(|(_, rejected)| rejected.flaw == flaw);
                rejected.map(|(source, _)| (source.as_str(), 1)).collect()
            })?;
        }
        Ok(())
    }

    fn maintenance(&self, out: &mut Output) -> io::Result<()> {
        self.per_cluster(out, "renewal_state", "state", |cluster| {
            let latest =
                cluster.maintenance.telling_cycle().map(|operation| operation.state().as_str());
            one_hot(OperationState::ALL.iter().map(|state| state.as_str()), latest)
        })?;
        self.per_cluster(out, "renewal_overdue_seconds", "", |cluster| {
            one(Some(cluster.renewal_lateness(&self.policy, self.now).as_secs() as i64))
        })?;
        self.per_cluster(out, "renewal_active_seconds", "", |cluster| {
            one(Some(
                cluster
                    .maintenance
                    .running_cycle()
                    .map_or(0, |operation| self.age(operation.stalled_since())),
            ))
        })?;
        self.per_cluster(out, "renewal_mutation_lock_retained", "", |cluster| {
            one(Some(cluster.maintenance.is_lock_retained().into()))
        })?;
        self.per_cluster(out, "etcd_key_rotation_state", "state", |cluster| {
            let latest =
                cluster.maintenance.rotation.as_ref().map(|rotation| rotation.state.as_str());
            one_hot(RotationState::ALL.iter().map(|state| state.as_str()), latest)
        })?;
        self.per_cluster(out, "etcd_key_rotation_progress_age_seconds", "", |cluster| {
            let running = cluster
                .maintenance
                .rotation
                .as_ref()
                .filter(|rotation| rotation.state == RotationState::Running);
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
            [("ca", self.identities.authority), ("controller", Some(self.identities.controller))]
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
        let clusters = self.snapshot.clusters.iter();
        let samples = clusters.map(|(cluster, _)| (cluster.name.as_str(), samples(cluster)));
        out.cluster_family(name, label, samples)
    }
}
