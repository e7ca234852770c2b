//! Changes the fleet while things break, and then checks what must hold. `make soak` runs it for longer.

use std::collections::{BTreeMap, BTreeSet};

use notafter_testbed::{
    controller::Bed, postgres, process::Run, proxy::Proxy, simulator::Simulator, wait_eq,
};
use rustix::process::Signal;

use crate::replicas::owned;

const CLUSTERS: [&str; 4] = ["a", "b", "c", "d"];
const MAX_GROWTH_BYTES: f64 = (64 << 20) as f64;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn no_fault_loses_an_acknowledged_change_or_brings_back_a_removed_node() {
    let (seed, rounds) = (setting("FAULT_SEED", 1), setting("FAULT_ROUNDS", 5));
    println!("FAULT_SEED={seed}");
    let (mut random, mut bed) = (fastrand::Rng::with_seed(seed), Bed::new());
    let (agents, proxies) =
        (Simulator::start(&bed, CLUSTERS), [(); 3].map(|()| Proxy::to(bed.postgres.port)));
    let mut controllers = proxies.each_ref().map(|proxy| {
        bed.launch(bed.command("").env("NOTAFTER_DATABASE_URL", postgres::url(proxy.port))).ready()
    });
    CLUSTERS
        .iter()
        .for_each(|name| drop(controllers[0].cli(&format!("cluster add {name} --csr off")).ok()));
    let memory_at_start = controllers[0].process.memory("VmRSS");

    // Whether each node must be there. One whose last change was not acknowledged may or may not be.
    let mut expected = BTreeMap::<String, Option<bool>>::new();
    let mut faults = [0, 1, 2, 3, 4];
    for round in 0..rounds as usize {
        if round % faults.len() == 0 {
            random.shuffle(&mut faults);
        }
        let (fault, victim) = (faults[round % faults.len()], random.usize(..3));
        for step in 0..12 {
            let present = expected
                .iter()
                .filter(|(_, state)| **state == Some(true))
                .map(|(name, _)| name.clone());
            let (node, adds) =
                match random.choice(present.collect::<Vec<_>>()).filter(|_| random.u8(..3) == 0) {
                    Some(node) => (node, false),
                    None => (
                        format!(
                            "{}/{}-{round}-{step}",
                            CLUSTERS[random.usize(..4)],
                            ["fine", "slow", "wrong", "dead", "flap"][random.usize(..5)]
                        ),
                        true,
                    ),
                };
            let address = if node.contains("dead") { "127.0.0.1:1" } else { agents.address(step) };
            let words = if adds {
                format!("node add {node} --address {address} --role worker")
            } else {
                format!("node remove {node}")
            };
            // The fault strikes while a change is under way, through the victim if that can answer.
            let through =
                if step == 3 && fault != 1 { victim } else { (victim + 1 + random.usize(..2)) % 3 };
            let mut change = controllers[through].client(&words).background();
            if step == 3 {
                std::thread::sleep(std::time::Duration::from_millis(random.u64(..60)));
                match fault {
                    0 => controllers[victim].kill(),
                    1 => controllers[victim].process.signal(Signal::STOP),
                    2 => proxies[victim].swallow(true),
                    3 => drop(controllers[victim].process.stop(Signal::TERM)),
                    _ => bed.postgres.stop(),
                }
            }
            expected.insert(node, (change.wait() == Some(0)).then_some(adds));
            if (step, fault) == (4, 4) {
                bed.postgres.start();
            }
        }
        if rounds > 5 && random.bool() && fault != 4 {
            // Long enough for the victim's lease to run out.
            wait_eq(
                || (1..3).map(|next| owned(&controllers[(victim + next) % 3]).len()).sum::<usize>(),
                CLUSTERS.len(),
            );
        }
        match fault {
            0 | 3 => controllers[victim].restart(),
            1 => controllers[victim].process.signal(Signal::CONT),
            _ => proxies[victim].swallow(false),
        }
        // One that was cut off refuses edits until its next heartbeat, which can outlast whole rounds.
        wait_eq(|| controllers[victim].cli("cluster set a --csr off").code, 0);
    }

    wait_eq(
        || bed.postgres.sql("SELECT count(*) FROM nodes WHERE served_revision < revision"),
        "0",
    );
    let names = bed
        .postgres
        .sql("SELECT c.name || '/' || n.name FROM nodes n JOIN clusters c ON c.id = n.cluster_id");
    let stored: BTreeSet<_> = names.lines().collect();
    for (node, state) in &expected {
        assert!(
            state.is_none_or(|present| present == stored.contains(&**node)),
            "{node} should be {state:?}"
        );
    }
    assert!(
        expected.values().flatten().count() > expected.len() / 2,
        "few changes were acknowledged"
    );

    let exported = |start: &str| {
        let all = controllers
            .iter()
            .flat_map(|controller| controller.metrics().0)
            .filter_map(|(series, value)| Some(format!("{} {value}", series.strip_prefix(start)?)));
        let mut all: Vec<_> = all.collect();
        all.sort();
        all.join("\n")
    };
    wait_eq(|| exported("renewal_mutation_lock_retained "), "a 0\nb 0\nc 0\nd 0");
    let in_database = |value: &str, from: &str| {
        bed.postgres.sql(&format!("SELECT concat_ws(' ', c.name, n.name, {value}) FROM nodes n JOIN clusters c ON c.id = n.cluster_id {from} ORDER BY 1"))
    };
    wait_eq(
        || exported("certificate_inspection_available "),
        in_database("(failure_kind IS NULL)::int", ""),
    );
    let dates = in_database(
        "f ->> 'credential', f #>> '{state,available,not_after}'",
        ", json_array_elements(report -> 'findings') f",
    );
    wait_eq(|| exported("certificate_not_after_timestamp_seconds "), dates);
    wait_eq(|| controllers[0].cli("audit verify").code, 0);
    for controller in &controllers {
        assert!(controller.process.memory("VmHWM") < memory_at_start + MAX_GROWTH_BYTES);
    }
}
