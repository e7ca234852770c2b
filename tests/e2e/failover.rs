//! The database goes back in time, as after a failover to a standby that lagged, or a restore.

use std::{fs, path::Path};

use notafter_testbed::{
    controller::{Bed, Controller},
    each,
    process::Run,
    read,
    simulator::Simulator,
    tree::{TEN_DAYS, Tree, YEAR},
    wait_eq, wait_for, wait_until, write,
};
use serde_json::Value;

use crate::renewal;

const CLUSTERS: [&str; 2] = ["east", "west"];

/// `CLUSTER NODE` for each node whose last inspection worked, whichever replica exports it.
fn seen_nodes(replicas: &[Controller]) -> Vec<String> {
    let series = replicas.iter().flat_map(|replica| replica.metrics().0);
    let seen = series.filter(|(_, value)| *value == 1.0).map(|(name, _)| name);
    let node = |name: String| Some(name.strip_prefix("certificate_inspection_available ")?.into());
    let mut nodes: Vec<String> = seen.filter_map(node).collect();
    nodes.sort();
    nodes
}

/// The first that is an answer. Until the replica has a connection again, there is none.
fn first_status(controller: &Controller) -> Value {
    let answer = || Some(controller.cli("status -o json")).filter(|ran| ran.code != 2);
    wait_for("status to answer", answer).json()
}

#[test]
fn lost_edits_are_noticed_though_the_next_ones_reuse_their_revisions() {
    for count in [1, 2] {
        let mut bed = Bed::new();
        let agents = Simulator::start(&bed, ["east", "west", "lost", "heir"]);
        let replicas = bed.replicas(count);
        let (first, last) = (&replicas[0], &replicas[count - 1]);
        for cluster in CLUSTERS {
            first.add(&format!("{cluster}/removed"), agents.address(0));
        }
        let standby = bed.postgres.base_backup();
        for cluster in CLUSTERS {
            first.cli(&format!("node remove {cluster}/removed")).ok();
            first.add(&format!("{cluster}/lost"), agents.address(0));
        }
        first.add("lost/a", agents.address(0));

        bed.postgres.fail_over_to(standby);
        // As after the restore of a dump, the next cluster gets the lost one's id.
        bed.postgres.sql("SELECT setval('clusters_id_seq', 2)");
        wait_until("an edit to be taken", || last.cli("cluster add heir --csr off").code == 0);
        for cluster in ["east", "heir", "west"] {
            let add =
                format!("node add {cluster}/after --address {} --role worker", agents.address(0));
            wait_until("the node", || last.cli(&add).code == 0);
        }

        wait_eq(
            || seen_nodes(&replicas),
            ["east after", "east removed", "heir after", "west after", "west removed"],
        );
        assert_eq!(
            each(&first.json("node list"), "/name"),
            ["after", "removed", "after", "after", "removed"]
        );
        let kinds = each(&first.json("audit list east"), "/kind");
        assert_eq!(kinds.iter().filter(|kind| *kind == "history_changed").count(), 1, "{kinds:?}");
        first.cli("audit verify").exits(0);
        for replica in &replicas {
            replica.process.wait_for_log("history changed");
            replica.wait_metric("credential_metrics_collection_success", 1.0);
        }
    }
}

#[test]
fn a_lost_finding_is_never_taken_for_health_and_is_found_again() {
    for count in [1, 2] {
        let mut bed = Bed::new();
        let tree = Tree::new(YEAR);
        let agent = bed.agent("prod", &tree, "");
        let replicas = bed.replicas(count);
        replicas[0].add("prod/cp-1", &agent.address);
        replicas[0].cli("status").exits(0);
        let standby = bed.postgres.base_backup();
        write(tree.at("/brief.yaml"), read(tree.at("/kubeadm.yaml")).replace(YEAR, "1s"));
        tree.kubeadm("certs renew apiserver --config /brief.yaml").ok();
        for _ in 0..10 {
            replicas[0].cli("inspect prod").ok();
        }

        bed.postgres.fail_over_to(standby);
        for replica in replicas.iter().rev() {
            assert_ne!(each(&first_status(replica)["problems"], "/kind"), [""; 0]);
        }
        for replica in &replicas {
            wait_until("the finding", || {
                replica.cli("status").stdout.contains("apiserver expired")
            });
            replica.cli("inspect prod").ok();
        }
    }
}

#[test]
fn a_restart_of_the_database_is_no_change_of_history() {
    let mut bed = Bed::new();
    let agents = Simulator::start(&bed, ["prod"]);
    let replicas = bed.replicas(2);
    replicas[0].add("prod/cp-1", agents.address(0));
    let standby = bed.postgres.base_backup();
    bed.postgres.fail_over_to(standby);
    for replica in &replicas {
        assert_eq!(each(&first_status(replica)["problems"], "/kind"), [""; 0]);
        replica.wait_metric("credential_metrics_collection_success", 1.0);
        assert!(!replica.process.log().contains("history changed"));
    }
    assert_eq!(agents.calls(), 1);
}

#[test]
fn a_lost_lock_is_put_back_while_its_agent_is_still_at_work() {
    for count in [1, 2] {
        let mut bed = Bed::new();
        let tree = Tree::new(TEN_DAYS);
        let script = "echo >> runs; until [ -e go ]; do sleep 0.05; done; $kubeadm";
        let agent = renewal::agent(&bed, &tree, script);
        let replicas = bed.replicas(count);
        let last = &replicas[count - 1];
        last.add("prod/cp-1", &agent.address);
        let standby = bed.postgres.base_backup();
        let mut renew = last.client("renew prod").background();
        wait_until("kubeadm to be run", || Path::new(&tree.at("/runs")).exists());
        let holder = last.json("maintenance show prod")["lock"]["holder"].take();

        bed.postgres.fail_over_to(standby);
        wait_until("the lock", || {
            each(&first_status(last)["problems"], "/kind").contains(&"lock_retained".into())
        });
        assert_eq!(last.json("maintenance show prod")["lock"]["holder"], holder);
        last.cli("renew prod --force").exits(2).says("lock is held");
        assert_ne!(renew.wait(), Some(0), "{}", renew.log());
        assert_eq!(fs::read(tree.at("/runs")).unwrap(), b"\n");
        write(tree.at("/go"), "");
    }
}
