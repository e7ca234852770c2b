//! The manual and every operation on a cluster with real kubelets. `make test-cluster` runs this
//! in `scripts/cluster/sandbox`. Its arguments are the nodes.
//!
//! The scenarios share one cluster and build on each other, so they run in order.

#![allow(clippy::unwrap_used, reason = "a failure should stop the test")]

mod audit_logs;
mod drill;
mod enrolment;
mod install;
mod manual;
mod nodes;
mod renewal;
mod repairs;
mod serving;
mod traffic;

use std::time::Instant;

use self::{enrolment::Edge, manual::Shell, nodes::Cluster, renewal::Management};

fn main() {
    let names: Vec<_> = std::env::args().skip(1).collect();
    let cluster = &scenario("kubeadm makes the cluster", || Cluster::start(&names));
    let shell = &Shell::new(cluster);

    let port_forward = scenario("the controller installs as the manual says", || {
        install::controller(cluster, shell)
    });
    enrol(cluster, shell);
    scenario("hand-issued agents install as the manual says", || {
        install::hand_issued_agents(cluster, shell);
    });
    scenario("the DaemonSet sees a replaced kubelet certificate", || {
        install::replaced_kubelet_certificate(cluster, shell);
    });
    scenario("the DaemonSet reloads its identity", || install::reloaded_identity(cluster, shell));
    scenario("the unit installs as the manual says", || install::systemd_agents(cluster, shell));
    scenario("the drill gives its alerts", || drill::run(cluster, shell));
    drop(port_forward);
    // A run with one node must end within ten minutes.
    if names.len() == 1 {
        println!("audit logs: left out, since the cluster has one node");
    } else {
        scenario("a hosted API server's log outlives its crash and its pod", || {
            audit_logs::a_crash_leaves_its_log(cluster, shell);
        });
        scenario("an upgrade and a lost pod leave kas-config as it is", || {
            audit_logs::an_upgrade_rolls_nothing(cluster, shell);
        });
    }

    let management = &mut Management::take_over(cluster, shell);
    scenario("a renewal replaces every certificate in use", || renewal::renew(cluster, management));
    let mut lost_kubelets = Vec::new();
    if names.len() == 1 {
        println!("repairs: left out, since the cluster has one node");
    } else {
        repair(cluster, shell, management);
        lost_kubelets = vec![cluster.first(), cluster.last()];
    }
    scenario("a control plane that expired and rebooted is rescued", || {
        renewal::rescue(cluster, management, &lost_kubelets);
    });
}

fn enrol(cluster: &Cluster, shell: &Shell) {
    let edge =
        scenario("the DaemonSet enrols with a token", || Edge::enrol_with_a_token(cluster, shell));
    scenario("the control planes become relays", || edge.switch_to_relays());
    scenario("rebuilt nodes enrol with no secret", || edge.rebuild_with_no_secret());
    scenario("the unit takes over a pod's identity", || edge.hand_over_to_the_unit());
    edge.remove();
}

fn repair(cluster: &Cluster, shell: &Shell, management: &mut Management) {
    scenario("no repair runs until it is allowed", || repairs::allow(cluster, shell, management));
    scenario("an expired kubelet is rescued, through a crash", || {
        repairs::kubelet::rescue(cluster, management)
    });
    scenario("a kubelet's serving CSR is approved", || {
        traffic::unharmed(cluster, || {
            serving::a_kubelet_is_approved(cluster, shell, &management.controller);
        });
    });
    scenario("the CAs are extended, through crashes", || {
        repairs::authority::extend(cluster, management);
    });
    scenario("etcd's key is rotated, through crashes", || {
        repairs::encryption::rotate(cluster, management);
    });
    scenario("CAs that have expired are extended", || {
        repairs::authority::extend_expired(cluster, management);
    });
}

fn scenario<T>(name: &str, run: impl FnOnce() -> T) -> T {
    println!("{name} ...");
    let began = Instant::now();
    let result = run();
    println!("{name}: ok, in {} s", began.elapsed().as_secs());
    result
}
