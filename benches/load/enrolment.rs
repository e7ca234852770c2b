//! A whole fleet that enrols at one moment, and then renews at one moment, beside an operator.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use notafter_testbed::{
    controller::{Bed, Controller},
    joiner::Joiner,
    postgres::Postgres,
};
use notafter_transport::join::{Cause, JoinError};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{runtime::Runtime, time::sleep};

use crate::report::{MIB, heading, milliseconds, plain, quantile};

const NODES_PER_CLUSTER: usize = 100;
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);

pub fn measure(nodes: usize) {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    for clusters in [nodes.div_ceil(NODES_PER_CLUSTER), 1] {
        heading(&format!("{nodes} nodes of {clusters} clusters enrol at once"));
        storm(nodes, clusters);
    }
}

fn storm(nodes: usize, clusters: usize) {
    let bed = Bed::on(Postgres::new(true));
    let controller = bed.controller(&format!("tenants.discovery.maxNodes={nodes}"));
    let token = |cluster| {
        controller.cli(&format!("cluster add c{cluster} --csr off")).ok();
        controller.cli(&format!("token create c{cluster}")).ok()
    };
    let tokens: Vec<_> = (0..clusters).map(token).collect();
    // No agent listens, so each is inspected once and found unreachable.
    let joiner = |index: usize| Joiner::new(&format!("n{index}"), &tokens[index % clusters], 1);
    let joiners: Vec<_> = (0..nodes).map(|index| (joiner(index), joiner(index))).collect();
    let idle = (0..5).map(|_| milliseconds(|| controller.cli("cluster set c0").ok()));
    plain("An operator's edit, beforehand", quantile(idle.collect(), 0.5), "ms");

    all_at_once("Enrolling", &controller, &joiners, |(joiner, _), api| async move {
        joiner.enrol(&api).await.map(drop)
    });
    let count = |query| bed.postgres.sql(query).parse::<usize>().unwrap();
    assert_eq!(count("SELECT count(DISTINCT enrolment_id) FROM nodes"), nodes);
    assert_eq!(count("SELECT sum(uses) FROM join_tokens"), nodes);
    assert_eq!(
        count("SELECT count(*) FROM credential_audit_events WHERE kind = 'node_enrolled'"),
        nodes
    );

    all_at_once("Renewing", &controller, &joiners, |(joiner, successor), api| async move {
        joiner.check_in(&api, Some(&successor)).await.map(drop)
    });
    assert_eq!(count("SELECT count(previous_key_hash) FROM nodes"), nodes);
    controller.cli("audit verify").ok();
    plain("The controller's peak memory", controller.process.memory("VmHWM") / MIB, "MiB");
}

/// Each node tries again, with backoff and jitter, until it is answered.
fn all_at_once<F: Future<Output = Result<(), JoinError>> + Send>(
    name: &str,
    controller: &Controller,
    nodes: &[(Joiner, Joiner)],
    call: impl Fn((Joiner, Joiner), String) -> F + Copy + Send + 'static,
) {
    let (runtime, retries) = (Runtime::new().unwrap(), Arc::new(AtomicUsize::new(0)));
    let (began, cpu_before) = (Instant::now(), controller.process.cpu_seconds());
    let start = |node: &(Joiner, Joiner)| {
        let (node, api, retries) = (node.clone(), controller.api.clone(), retries.clone());
        runtime.spawn(async move {
            let mut backoff = Duration::from_secs(1);
            while let Err(error) = call(node.clone(), api.clone()).await {
                assert_eq!(error.cause, Cause::Unavailable, "{error:?}");
                retries.fetch_add(1, Relaxed);
                sleep(backoff.mul_f64(0.5 + fastrand::f64())).await;
                backoff = LONGEST_BACKOFF.min(backoff * 2);
            }
        })
    };
    let tasks: Vec<_> = nodes.iter().map(start).collect();
    let mut edits = Vec::new();
    while edits.is_empty() || tasks.iter().any(|task| !task.is_finished()) {
        edits.push(milliseconds(|| controller.cli("cluster set c0").ok()));
        std::thread::sleep(Duration::from_millis(200));
    }
    tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());

    let cpu = controller.process.cpu_seconds() - cpu_before;
    plain(&format!("{name}: until the last is answered"), began.elapsed().as_secs_f64(), "s");
    plain("  Calls that were made again", retries.load(Relaxed) as f64, "");
    plain("  The controller's CPU time for each node", cpu * 1000.0 / nodes.len() as f64, "ms");
    plain("  An operator's edit meanwhile, median", quantile(edits.clone(), 0.5), "ms");
    plain("  An operator's edit meanwhile, slowest", quantile(edits, 1.0), "ms");
}
