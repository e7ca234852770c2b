//! The families that come from nodes, which are nearly all of a scrape.
//!
//! The format wants a whole family at a time, and following every node's pointers once for each
//! would cost more than writing the text. So the first family copies what they all need.

use std::{cell::LazyCell, io, sync::Arc};

use notafter_model::{
    credentials::{Credential, Finding, Program, Role, ShortLife},
    fleet::{Node, Policy},
    health,
    time::Timestamp,
};

use super::{
    families::{PREFIX, header},
    output::Output,
};

/// So that a large cluster's first lines are on their way before all of it has been copied.
const NODES_PER_TABLE: usize = 500;

/// A cluster's name, and those of its nodes that get series.
pub type ClusterNodes<'a> = (&'a str, &'a [Arc<Node>]);

/// Some of one cluster's nodes.
struct Table {
    rows: Vec<Row>,
    /// Each row's, one after the other.
    names: String,
    facts: Vec<Fact>,
    first_identity_expiry: Option<Timestamp>,
    /// Whether it has a series in any family that most nodes are absent from.
    has_unusual: bool,
}

struct Row {
    name_bytes: u16,
    facts: u8,
    inspection_available: bool,
    is_fresh: bool,
    has_wrong_role: bool,
    age: i32,
}

impl Row {
    fn of(node: &Node, policy: &Policy, now: Timestamp) -> Self {
        let observation = node.observation.as_ref();
        let observed_at = observation.map(|observation| observation.at);
        let seconds_since = |at| now.since(at).as_secs().try_into().unwrap_or(i32::MAX);
        Self {
            name_bytes: node.name.as_str().len() as u16,
            facts: 0,
            inspection_available: node.is_inspection_available(policy, now),
            is_fresh: observed_at.is_some_and(|at| policy.is_fresh(at, now)),
            has_wrong_role: observation.is_some_and(|seen| seen.report.actual_role.is_some()),
            age: observed_at.map_or(-1, seconds_since),
        }
    }
}

struct Fact {
    credential: Credential,
    required: bool,
    found: bool,
    fresh: bool,
    restart_pending: bool,
    damaged: bool,
    unusable: bool,
    rotation_off: bool,
    short_life: Option<ShortLife>,
    not_after: i64,
}

impl Fact {
    /// Workers are nearly all of a fleet, so what they hold besides their own components'
    /// certificates, such as a copy of the CA, has series only while it is a problem.
    fn of(
        finding: &Finding,
        is_worker: bool,
        fresh: bool,
        is_a_problem: impl Fn() -> bool,
    ) -> Option<Self> {
        let credential = finding.credential;
        let is_always_shown = !is_worker
            || credential == Credential::EXTRA
            || matches!(credential.row().user, Some(Program::Kubelet | Program::KubeProxy));
        let certificate = finding.state.certificate();
        (is_always_shown || is_a_problem()).then(|| Self {
            credential,
            required: finding.required,
            found: certificate.is_some(),
            fresh,
            restart_pending: finding.restart_pending,
            damaged: !finding.required && finding.is_damaged(),
            unusable: finding.conflict.is_some(),
            // Until then the rules are quiet without it, since a rotating one's windows are narrower.
            rotation_off: finding.rotation_off && is_a_problem(),
            short_life: finding.short_life,
            not_after: certificate.map_or(0, |certificate| certificate.not_after),
        })
    }

    fn is_unusual(&self) -> bool {
        self.restart_pending
            || self.damaged
            || self.unusable
            || self.rotation_off
            || self.short_life.is_some()
    }
}

pub fn findings(node: &Node) -> &[Finding] {
    node.observation.as_ref().map_or(&[], |observation| &observation.report.findings)
}

impl Table {
    /// Nodes lie all over the heap. In a short loop the processor fetches many at once, so each
    /// pointer is followed in a loop of its own.
    fn new(nodes: &[Arc<Node>], policy: &Policy, now: Timestamp) -> Self {
        let first_identity_expiry =
            nodes.iter().filter_map(|node| node.agent_identity_expiry).min();
        let mut rows: Vec<_> = nodes.iter().map(|node| Row::of(node, policy, now)).collect();
        let mut names = String::with_capacity(rows.iter().map(|row| row.name_bytes as usize).sum());
        names.extend(nodes.iter().map(|node| node.name.as_str()));
        let all_findings = nodes.iter().flat_map(|node| findings(node));
        let dated = all_findings.filter(|finding| finding.state.certificate().is_some());
        let mut facts = Vec::with_capacity(dated.count());
        for (node, row) in nodes.iter().zip(&mut rows) {
            let is_worker = node.role == Role::Worker && !row.has_wrong_role;
            let earlier_facts = facts.len();
            for finding in findings(node) {
                let is_a_problem = || health::is_a_problem(finding, policy, now);
                facts.extend(Fact::of(finding, is_worker, row.is_fresh, is_a_problem));
            }
            row.facts = (facts.len() - earlier_facts) as u8;
        }
        let has_unusual =
            rows.iter().any(|row| row.has_wrong_role) || facts.iter().any(Fact::is_unusual);
        Self { rows, names, facts, first_identity_expiry, has_unusual }
    }

    fn nodes(&self) -> impl Iterator<Item = (&str, &Row, &[Fact])> {
        let (mut names, mut facts) = (&*self.names, &*self.facts);
        self.rows.iter().map(move |row| {
            let (name, own);
            (name, names) = names.split_at(row.name_bytes.into());
            (own, facts) = facts.split_at(row.facts.into());
            (name, row, own)
        })
    }
}

struct Tables<'a, F>(Vec<(&'a str, LazyCell<Table, F>)>);

/// Gives the earliest expiry of these agents' identities in each cluster, which it has read anyway.
pub fn render<'a>(
    out: &mut Output,
    clusters: &[ClusterNodes<'a>],
    policy: &Policy,
    now: Timestamp,
) -> io::Result<Vec<(&'a str, Timestamp)>> {
    let tables = clusters.iter().flat_map(|&(cluster, nodes)| {
        let table = move |nodes| LazyCell::new(move || Table::new(nodes, policy, now));
        nodes.chunks(NODES_PER_TABLE).map(move |nodes| (cluster, table(nodes)))
    });
    let tables = Tables(tables.collect());
    tables.per_credential(out, "certificate_not_after_timestamp_seconds", |fact| {
        fact.found.then_some(fact.not_after)
    })?;
    tables.per_credential(out, "certificate_required", |fact| Some(fact.required.into()))?;
    tables.per_credential(out, "certificate_observation_available", |fact| {
        Some((fact.found && fact.fresh).into())
    })?;
    tables.per_node(out, "certificate_inspection_available", |out, start, (node, row, _)| {
        out.sample(&[start, node, "\"} "], row.inspection_available.into());
    })?;
    tables.per_node(out, "certificate_observation_age_seconds", |out, start, (node, row, _)| {
        out.sample(&[start, node, "\"} "], row.age.into());
    })?;

    let mut first_identity_expiries = Vec::new();
    for tables in tables.0.chunk_by(|left, right| left.0 == right.0) {
        let cluster = tables[0].0;
        let expiries = tables.iter().filter_map(|(_, table)| table.first_identity_expiry);
        first_identity_expiries.extend(expiries.min().map(|expiry| (cluster, expiry)));
    }

    let mut unusual = tables;
    unusual.0.retain(|(_, table)| table.has_unusual);
    unusual.render_sparse_families(out)?;
    Ok(first_identity_expiries)
}

impl<F: FnOnce() -> Table> Tables<'_, F> {
    fn render_sparse_families(&self, out: &mut Output) -> io::Result<()> {
        self.per_credential(out, "certificate_restart_pending", |fact| {
            fact.restart_pending.then_some(1)
        })?;
        self.per_credential(out, "certificate_damaged", |fact| fact.damaged.then_some(1))?;
        self.per_credential(out, "certificate_unusable", |fact| fact.unusable.then_some(1))?;
        self.per_credential(out, "certificate_rotation_off", |fact| {
            fact.rotation_off.then_some(1)
        })?;
        self.per_credential(out, "certificate_lifetime_seconds", |fact| {
            fact.short_life.map(|life| life.seconds().into())
        })?;
        self.per_node(out, "node_role_wrong", |out, start, (node, row, _)| {
            if row.has_wrong_role {
                out.sample(&[start, node, "\"} "], 1);
            }
        })
    }

    /// `write` gets the line up to the node's name.
    fn per_node(
        &self,
        out: &mut Output,
        name: &str,
        write: impl Fn(&mut Output, &str, (&str, &Row, &[Fact])),
    ) -> io::Result<()> {
        out.push(&header(name));
        for (cluster, table) in &self.0 {
            let start = [PREFIX, name, "{tenant_cluster=\"", cluster, "\",node=\""].concat();
            for node in table.nodes() {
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
        value: impl Fn(&Fact) -> Option<i64>,
    ) -> io::Result<()> {
        let ends: Vec<_> =
            Credential::ALL.iter().map(|label| format!("\",credential=\"{label}\"}} ")).collect();
        self.per_node(out, name, |out, start, (node, _, facts)| {
            for fact in facts {
                if let Some(value) = value(fact) {
                    out.sample(&[start, node, &ends[fact.credential.index()]], value);
                }
            }
        })
    }
}
