//! What runs on a node.

use std::{thread::sleep, time::Duration};

use notafter_proto::Role;
use notafter_testbed::{
    controller::Bed,
    process::{Run, notafter, notafter_agent},
    simulator::Simulator,
    tree::{Tree, YEAR},
    wait_eq, write,
};

use crate::{
    baselines::{self, Call},
    fleet::apply,
    report::{MIB, Target::*, figure, heading, milliseconds, plain, quantile},
};

pub fn check_and_agent(_: usize) {
    heading("One control-plane node");
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let check = || notafter().args(["check", "--root", &tree.root()]).run().ok();
    let check_expiration = || tree.kubeadm("certs check-expiration --config /kubeadm.yaml").ok();
    // In turn, so that a slow spell of the machine falls on both.
    let round = |_| (milliseconds(check), milliseconds(check_expiration));
    let (ours, kubeadm) = (0..101).map(round).unzip();
    let (ours, kubeadm) = (quantile(ours, 0.5), quantile(kubeadm, 0.5));
    plain("`notafter check`", ours, "ms");
    plain("  `kubeadm certs check-expiration`", kubeadm, "ms");
    figure("kubeadm / check", kubeadm / ours, "x", AtLeast(10.0));

    let agent = bed.agent("prod", &tree, "");
    let call = Call {
        cluster: "prod".into(),
        node: "cp-1".into(),
        address: agent.address.clone(),
        role: Role::ControlPlane,
    };
    baselines::bare_loop(&bed, &vec![call; 10_000], 1);
    figure(
        "Agent's memory after 10,000 inspections",
        agent.process.memory("VmRSS") / MIB,
        "MiB",
        AtMost(10.0),
    );
    plain("  of which not the binary's own pages", agent.process.memory("RssAnon") / MIB, "MiB");
    relay_memory(&bed, &tree);
}

/// The agent at its largest: it enrols, renews, answers for its own node and carries the others' calls.
fn relay_memory(bed: &Bed, tree: &Tree) {
    let controller = bed.controller("enrolment.identityLifetime=20s");
    controller.cli("cluster add prod --csr off").ok();
    let token = write(bed.at("token"), controller.cli("token create prod --control-plane").ok());
    let mut relay = notafter_agent();
    relay.args([
        "--join",
        &controller.api,
        "--token-file",
        &token,
        "--state-dir",
        &bed.at("state"),
    ]);
    let relay =
        relay.words("--node-name cp-1 --dial-out --relay --root").arg(tree.root()).background();
    relay.wait_for_log("linked");
    (0..100).for_each(|_| drop(controller.cli("inspect prod/cp-1").ok()));
    relay.wait_for_log("renewed");
    let resident = relay.memory("VmRSS") / MIB;
    figure("One that enrolled, dials out and has renewed", resident, "MiB", AtMost(10.0));

    let agents = Simulator::start(bed, ["prod"]);
    let worker = |number| Call {
        cluster: "prod".into(),
        node: format!("worker-300-{number}"),
        address: agents.address(number).to_owned(),
        role: Role::Worker,
    };
    apply(&controller, &(0..10_000).map(worker).collect::<Vec<_>>());
    wait_eq(|| bed.postgres.sql("SELECT count(observed_at) FROM nodes"), "10001");
    // A relay gives freed memory back at least once a minute.
    sleep(Duration::from_secs(61));
    let resident = relay.memory("VmRSS") / MIB;
    figure("The same, a minute after relaying 10,000 inspections", resident, "MiB", AtMost(10.0));
    plain("  of which not the binary's own pages", relay.memory("RssAnon") / MIB, "MiB");
    plain("  at its peak", relay.memory("VmHWM") / MIB, "MiB");
}
