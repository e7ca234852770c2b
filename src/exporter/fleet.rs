//! Writes the fleet's series straight from a snapshot of the registry, family by family.
//!
//! Label values are checked names and closed sets, so none needs escaping.

use std::{collections::VecDeque, io, sync::Arc};

use bytes::Bytes;
use notafter_actors::{
    inspection::Finding,
    maintenance::{CycleState, RotationState},
    model::{Cluster, LeftOut, Node, Policy},
    registry::Snapshot,
    time::{DAY, Timestamp},
};

use super::families::{PREFIX, header};
use crate::pki::tls::Material;

pub const CHUNK_BYTES: usize = 256 << 10;
/// More than the longest node's lines, so that a chunk never grows.
const CHUNK_SLACK: usize = 16 << 10;

pub struct Scrape {
    pub snapshot: Snapshot,
    pub policy: Policy,
    pub tls: Arc<Material>,
    pub collected: bool,
    pub now: Timestamp,
}

struct Output<'a> {
    chunk: Vec<u8>,
    emit: &'a mut dyn FnMut(Bytes) -> io::Result<()>,
    /// Reused once the socket is done with them, since fresh memory costs a page fault for each 4 KiB.
    emitted: VecDeque<Bytes>,
}

impl Output<'_> {
    #[inline]
    fn push(&mut self, text: &str) {
        self.chunk.extend_from_slice(text.as_bytes());
    }

    #[inline]
    fn sample(&mut self, parts: &[&str], value: i64) {
        parts.iter().for_each(|part| self.push(part));
        self.push(itoa::Buffer::new().format(value));
        self.chunk.push(b'\n');
    }

    #[inline]
    fn emit_if_full(&mut self) -> io::Result<()> {
        if self.chunk.len() < CHUNK_BYTES {
            return Ok(());
        }
        let spare = self.emitted.pop_front_if(|oldest| oldest.is_unique()).map(Vec::from);
        let mut next = spare.unwrap_or_else(|| Vec::with_capacity(CHUNK_BYTES + CHUNK_SLACK));
        next.clear();
        let full = Bytes::from(std::mem::replace(&mut self.chunk, next));
        self.emitted.push_back(full.clone());
        (self.emit)(full)
    }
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
        let mut out = Output {
            chunk: Vec::with_capacity(CHUNK_BYTES + CHUNK_SLACK),
            emit,
            emitted: VecDeque::new(),
        };
        self.certificates(&mut out)?;
        self.csrs(&mut out)?;
        self.maintenance(&mut out)?;
        self.controller(&mut out);
        (out.emit)(out.chunk.into())
    }

    fn age(&self, since: Timestamp) -> i64 {
        self.now.since(since).as_secs() as i64
    }

    fn certificates(&self, out: &mut Output) -> io::Result<()> {
        let (policy, now) = (&self.policy, self.now);
        self.per_credential(out, "certificate_not_after_timestamp_seconds", |it, _| {
            Some(it.state.certificate()?.not_after)
        })?;
        self.per_credential(out, "certificate_required", |it, _| Some(it.required.into()))?;
        self.per_credential(out, "certificate_observation_available", |it, at| {
            Some((it.state.certificate().is_some() && policy.is_fresh(at, now)).into())
        })?;
        self.per_credential(out, "certificate_restart_pending", |it, _| {
            it.restart_pending.then_some(1)
        })?;
        self.per_node(out, "certificate_inspection_available", |out, start, node| {
            out.sample(
                &[start, node.name.as_str(), "\"} "],
                node.is_inspection_available(policy, now).into(),
            );
        })?;
        self.per_node(out, "certificate_observation_age_seconds", |out, start, node| {
            out.sample(
                &[start, node.name.as_str(), "\"} "],
                node.observation.as_ref().map_or(-1, |it| self.age(it.at)),
            );
        })?;
        self.per_cluster(out, "agent_identity_not_after_timestamp_seconds", "", |_, nodes| {
            one(nodes
                .iter()
                .filter_map(|node| node.agent_identity_expiry)
                .min()
                .map(Timestamp::seconds))
        })?;
        self.per_cluster(out, "discovery_failed", "", |cluster, _| {
            one(cluster.discovery.error.as_ref().map(|_| 1))
        })?;
        self.per_cluster(out, "discovery_nodes_left_out", "reason", |cluster, _| {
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
        self.per_cluster(out, "serving_csr_count", "state", |cluster, _| {
            let states = counts(cluster)
                .map(|it| [("pending", it.pending), ("failed", it.failed), ("denied", it.denied)]);
            states.into_iter().flatten().map(|(state, count)| (state, count as i64)).collect()
        })?;
        self.per_cluster(out, "serving_csr_oldest_pending_age_seconds", "", |cluster, _| {
            one(counts(cluster).map(|it| it.oldest_pending.map_or(0, |at| self.age(at))))
        })?;
        self.per_cluster(out, "serving_csr_observation_age_seconds", "", |cluster, _| {
            one(cluster
                .csr_enabled
                .then(|| cluster.csr.snapshot.map_or(-1, |it| self.age(it.observed_at))))
        })
    }

    fn maintenance(&self, out: &mut Output) -> io::Result<()> {
        self.per_cluster(out, "renewal_state", "state", |cluster, _| {
            let latest = cluster.maintenance.cycles.first().map(|cycle| cycle.state().as_str());
            one_hot(CycleState::ALL.iter().map(|it| it.as_str()), latest)
        })?;
        self.per_cluster(out, "renewal_overdue_seconds", "", |cluster, _| {
            one(Some(cluster.maintenance.overdue(&self.policy, self.now).as_secs() as i64))
        })?;
        self.per_cluster(out, "renewal_active_seconds", "", |cluster, _| {
            one(Some(
                cluster.maintenance.active_cycle().map_or(0, |cycle| self.age(cycle.accepted_at)),
            ))
        })?;
        self.per_cluster(out, "renewal_mutation_lock_retained", "", |cluster, _| {
            one(Some(cluster.maintenance.is_lock_retained().into()))
        })?;
        self.per_cluster(out, "etcd_key_rotation_state", "state", |cluster, _| {
            let latest =
                cluster.maintenance.rotation.as_ref().map(|rotation| rotation.state.as_str());
            one_hot(RotationState::ALL.iter().map(|it| it.as_str()), latest)
        })?;
        self.per_cluster(out, "etcd_key_rotation_progress_age_seconds", "", |cluster, _| {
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
        samples: impl Fn(&Cluster, &[Arc<Node>]) -> Samples,
    ) -> io::Result<()> {
        out.push(&header(name));
        let label = if label.is_empty() { String::new() } else { format!("\",{label}=\"") };
        for (cluster, nodes) in &self.snapshot.clusters {
            for (labelled, value) in samples(cluster, nodes) {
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

    /// `write` gets the line up to the node's name.
    fn per_node(
        &self,
        out: &mut Output,
        name: &str,
        write: impl Fn(&mut Output, &str, &Node),
    ) -> io::Result<()> {
        out.push(&header(name));
        for (cluster, nodes) in &self.snapshot.clusters {
            let start = format!("{PREFIX}{name}{{tenant_cluster=\"{}\",node=\"", cluster.name);
            for node in nodes {
                write(out, &start, node);
                out.emit_if_full()?;
            }
        }
        Ok(())
    }

    fn per_credential(
        &self,
        out: &mut Output,
        name: &str,
        value: impl Fn(&Finding, Timestamp) -> Option<i64>,
    ) -> io::Result<()> {
        self.per_node(out, name, |out, start, node| {
            let Some(observation) = &node.observation else { return };
            for finding in &observation.report.findings {
                if let Some(value) = value(finding, observation.at) {
                    out.sample(
                        &[
                            start,
                            node.name.as_str(),
                            "\",credential=\"",
                            finding.credential.as_str(),
                            "\"} ",
                        ],
                        value,
                    );
                }
            }
        })
    }
}
