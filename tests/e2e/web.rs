//! The fleet page, in headless Chromium. The screenshots stay in `target/tmp/screenshots`.

mod addresses;
pub mod browser;
mod live;
mod operations;
mod problems;

use notafter_testbed::{
    controller::{Bed, Controller},
    process::Run,
    simulator::Simulator,
    wait_eq,
};
use serde_json::{Value, json};

/// Of simulated workers, whose names say how they behave.
fn cluster(name: &str, agents: &Simulator, workers: impl IntoIterator<Item = String>) -> Value {
    let node =
        |(index, name)| json!({"name": name, "address": agents.address(index), "role": "worker"});
    let nodes: Value = workers.into_iter().enumerate().map(node).collect();
    json!({"name": name, "csr": false, "nodes": nodes})
}

fn numbered(start: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |number| format!("{start}-{number}"))
}

/// Waits until each node has been tried.
fn apply(bed: &Bed, controller: &Controller, clusters: &[Value]) {
    controller.client("apply -f -").feed(&json!({"clusters": clusters}).to_string()).ok();
    wait_eq(|| bed.postgres.sql("SELECT count(*) FROM nodes WHERE attempted_at IS NULL"), "0");
}

/// So that a page is made of what the owners stored, and not of the rows.
fn wait_for_tallies(bed: &Bed) {
    let untallied = "SELECT count(*) FROM clusters
        WHERE starts_with(tally_basis, concat_ws(' ', epoch, revision, '')) IS NOT TRUE";
    wait_eq(|| bed.postgres.sql(untallied), "0");
}
