//! The same fleet inspected directly, and then behind each cluster's relays.

use std::{sync::Arc, thread::sleep, time::Duration};

use futures::{FutureExt, StreamExt, stream};
use notafter_model::enrolment::token::JoinToken;
use notafter_proto::Role;
use notafter_testbed::{
    controller::{Bed, Controller},
    joiner::Joiner,
    postgres::Postgres,
    simulator::Simulator,
};
use notafter_transport::{
    join,
    tunnel::{self, Connector, Destination, Unopened, relay::Neighbours},
};
use tokio::runtime::Runtime;

use crate::{
    baselines::Call,
    fleet::{apply, spin_until},
    report::{Target::*, figure, heading, milliseconds, plain},
};

const CLUSTER_SIZE: usize = 100;
const RELAYS_PER_CLUSTER: usize = 3;
/// As many as the agent takes.
const STREAMS: u32 = 256;

pub fn measure(nodes: usize) {
    let clusters = nodes.div_ceil(CLUSTER_SIZE);
    heading(&format!("{nodes} nodes behind the relays of {clusters} clusters"));
    let names: Vec<_> = (0..clusters).map(|number| format!("tenant-{number}")).collect();
    let bed = Bed::on(Postgres::new(true));
    let (agents, mut controller) = (Simulator::start(&bed, &names), bed.controller(""));
    let call = |number: usize| Call {
        cluster: names[number / CLUSTER_SIZE].clone(),
        node: format!("worker-300-{number}"),
        address: agents.address(number).to_owned(),
        role: if number % CLUSTER_SIZE < 3 { Role::ControlPlane } else { Role::Worker },
    };
    let rate_of = |inspect_all: &mut dyn FnMut()| {
        let (before, since) = (agents.calls(), bed.postgres.sql("SELECT now()"));
        inspect_all();
        spin_until(|| agents.calls() >= before + nodes as u64);
        let stored = format!("SELECT count(*) FROM nodes WHERE observed_at > '{since}'");
        spin_until(|| bed.postgres.sql(&stored) == nodes.to_string());
        nodes as f64 / agents.since_first_call().as_secs_f64()
    };
    let restart_with_all_due = |controller: &mut Controller| {
        controller.kill();
        bed.postgres.sql("UPDATE nodes SET next_attempt_at = now() WHERE name LIKE 'worker-%'");
        bed.postgres.sql("VACUUM ANALYZE");
        controller.relaunch();
    };
    rate_of(&mut || apply(&controller, &(0..nodes).map(call).collect::<Vec<_>>()));
    let direct = rate_of(&mut || restart_with_all_due(&mut controller));
    plain("Inspected directly", direct, "nodes/s");

    let runtime = Runtime::new().unwrap();
    start_relays(&runtime, &controller, &names);
    let linked = (clusters * RELAYS_PER_CLUSTER).to_string();
    let wait_for_links_after = |version: &str| {
        let count = format!("SELECT count(holder) FROM links WHERE version > {version}");
        spin_until(|| {
            sleep(Duration::from_millis(200));
            bed.postgres.sql(&count) == linked
        });
    };
    wait_for_links_after("0");
    let relayed = rate_of(&mut || {
        let newest = bed.postgres.sql("SELECT max(version) FROM links");
        restart_with_all_due(&mut controller);
        let back = milliseconds(|| wait_for_links_after(&newest));
        figure("Until every relay is back after a restart", back / 1000.0, "s", AtMost(30.0));
    });
    plain("Inspected through relays, as they link again", relayed, "nodes/s");
    figure("That rate / the direct one", relayed / direct * 100.0, "%", AtLeast(60.0));
    let peak = controller.process.memory("VmHWM") / nodes as f64 / 1024.0;
    figure("Peak memory, for a node", peak, "KiB", AtMost(16.0));
}

fn start_relays(runtime: &Runtime, controller: &Controller, clusters: &[String]) {
    let mut relays = Vec::new();
    for cluster in clusters {
        let token = controller.cli(&format!("token create {cluster}")).ok();
        let relay = |number| (cluster, Joiner::new(&format!("relay-{number}"), token.trim(), 0));
        relays.extend((0..RELAYS_PER_CLUSTER).map(relay));
    }
    runtime.block_on(stream::iter(relays).for_each_concurrent(64, async |(cluster, relay)| {
        relay.enrol(&controller.api).await.unwrap();
        tokio::spawn(stay_linked(relay, controller.api.clone(), carrying_to_agents_of(cluster)));
    }));
}

/// The agent's own way to its neighbours, with no node of its own to answer for.
fn carrying_to_agents_of(cluster: &str) -> Connector {
    let cluster = cluster.parse().unwrap();
    Arc::new(move |wanted| {
        let neighbours = Neighbours::of(&cluster).unwrap();
        let connect = async move {
            match wanted.destination {
                Destination::Agent(address) => neighbours.connect(&address).await,
                _ => Err(Unopened::Refused("a simulated relay only relays".into())),
            }
        };
        connect.boxed()
    })
}

async fn stay_linked(relay: Joiner, api: String, connector: Connector) {
    let (api, pins) = (api.parse().unwrap(), relay.token.parse::<JoinToken>().unwrap().pins);
    loop {
        if let Ok(stream) = join::link(&api, &pins, &relay.key, true).await {
            let _ = tunnel::carry(stream, connector.clone(), STREAMS).await;
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(500..4000))).await;
    }
}
