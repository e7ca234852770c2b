//! The families that come from nodes, which are nearly all of a scrape.
//!
//! The format wants a whole family at a time, and following every node's pointers once for each
//! would cost more than writing the text. So the first family copies what they all need.

use std::{cell::LazyCell, io, sync::Arc};

use notafter_actors::{
    catalog::Credential,
    model::{Node, Policy},
    registry::Snapshot,
    time::Timestamp,
};

use super::{
    families::{PREFIX, header},
    output::Output,
};

/// So that a large cluster's first lines are on their way before all of it has been copied.
const NODES_PER_TABLE: usize = 500;

/// Some of one cluster's nodes.
#[derive(Default)]
struct Table {
    rows: Vec<Row>,
    /// Each row's, one after the other.
    names: String,
    facts: Vec<Fact>,
    first_identity_expiry: Option<Timestamp>,
}

struct Row {
    name_bytes: u16,
    facts: u8,
    inspection_available: bool,
    age: i32,
}

struct Fact {
    credential: Credential,
    required: bool,
    found: bool,
    fresh: bool,
    restart_pending: bool,
    not_after: i64,
}

impl Table {
    fn new(nodes: &[Arc<Node>], policy: &Policy, now: Timestamp) -> Self {
        let mut table = Self { rows: Vec::with_capacity(nodes.len()), ..Self::default() };
        for node in nodes {
            let observation = node.observation.as_ref();
            let fresh = observation.is_some_and(|it| policy.is_fresh(it.at, now));
            let findings = observation.map_or(&[][..], |it| &it.report.findings);
            table.names.push_str(node.name.as_str());
            table.rows.push(Row {
                name_bytes: node.name.as_str().len() as u16,
                facts: findings.len() as u8,
                inspection_available: node.is_inspection_available(policy, now),
                age: observation
                    .map_or(-1, |it| now.since(it.at).as_secs().try_into().unwrap_or(i32::MAX)),
            });
            table.facts.extend(findings.iter().map(|finding| Fact {
                credential: finding.credential,
                required: finding.required,
                found: finding.state.certificate().is_some(),
                fresh,
                restart_pending: finding.restart_pending,
                not_after: finding.state.certificate().map_or(0, |it| it.not_after),
            }));
            table.first_identity_expiry =
                table.first_identity_expiry.into_iter().chain(node.agent_identity_expiry).min();
        }
        table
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

pub fn render(
    out: &mut Output,
    snapshot: &Snapshot,
    policy: &Policy,
    now: Timestamp,
) -> io::Result<()> {
    let tables = snapshot.clusters.iter().flat_map(|(cluster, nodes)| {
        let table = move |nodes| LazyCell::new(move || Table::new(nodes, policy, now));
        nodes.chunks(NODES_PER_TABLE).map(move |nodes| (cluster.name.as_str(), table(nodes)))
    });
    let tables = Tables(tables.collect());
    tables.per_credential(out, "certificate_not_after_timestamp_seconds", |it| {
        it.found.then_some(it.not_after)
    })?;
    tables.per_credential(out, "certificate_required", |it| Some(it.required.into()))?;
    tables.per_credential(out, "certificate_observation_available", |it| {
        Some((it.found && it.fresh).into())
    })?;
    tables
        .per_credential(out, "certificate_restart_pending", |it| it.restart_pending.then_some(1))?;
    tables.per_node(out, "certificate_inspection_available", |out, start, (node, row, _)| {
        out.sample(&[start, node, "\"} "], row.inspection_available.into());
    })?;
    tables.per_node(out, "certificate_observation_age_seconds", |out, start, (node, row, _)| {
        out.sample(&[start, node, "\"} "], row.age.into());
    })?;

    let name = "agent_identity_not_after_timestamp_seconds";
    out.push(&header(name));
    for tables in tables.0.chunk_by(|a, b| a.0 == b.0) {
        let cluster = tables[0].0;
        if let Some(expiry) = tables.iter().filter_map(|it| it.1.first_identity_expiry).min() {
            out.sample(&[PREFIX, name, "{tenant_cluster=\"", cluster, "\"} "], expiry.seconds());
            out.emit_if_full()?;
        }
    }
    Ok(())
}

impl<F: FnOnce() -> Table> Tables<'_, F> {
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
            Credential::ALL.iter().map(|it| format!("\",credential=\"{it}\"}} ")).collect();
        self.per_node(out, name, |out, start, (node, _, facts)| {
            for fact in facts {
                if let Some(value) = value(fact) {
                    out.sample(&[start, node, &ends[fact.credential as usize]], value);
                }
            }
        })
    }
}
