//! What runs on a node.

use notafter_proto::Role;

use crate::{
    baselines::{self, Call},
    report::{MIB, Target::*, figure, heading, median_milliseconds, plain},
    testbed::{
        controller::Bed,
        process::{Run, notafter},
        tree::{Tree, YEAR},
    },
};

pub fn check_and_agent(_: usize) {
    heading("One control-plane node");
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let ours =
        median_milliseconds(51, || notafter().args(["check", "--root", &tree.root()]).run().ok());
    let kubeadm = median_milliseconds(21, || {
        tree.kubeadm("certs check-expiration --config /kubeadm.yaml").ok()
    });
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
}
