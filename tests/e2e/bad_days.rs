//! A database that answers but takes no writes, one that is out of reach, and one that is busy.

use notafter_testbed::{
    chart,
    controller::{Bed, Controller},
    each, free_port, items,
    kubernetes::Kubernetes,
    postgres::{self, Postgres},
    process::{Process, Run, notafter},
    proxy::Proxy,
    simulator::Simulator,
    wait_eq, wait_until, write,
};
use rustix::process::Signal;
use serde_json::json;

use crate::replicas::owned;

const COLLECTED: &str = "credential_metrics_collection_success";

/// `break_it` and `mend_it` act on a quiet fleet, whose replicas write nothing but their leases.
fn shows_and_clears(cause: &str, break_it: fn(&Postgres), mend_it: fn(&Postgres)) {
    let bed = Bed::new();
    let agents = Simulator::start(&bed, ["prod"]);
    let replicas = bed.replicas(2);
    replicas[0].add("prod/cp-1", agents.address(0));

    break_it(&bed.postgres);
    for replica in &replicas {
        replica.wait_metric(COLLECTED, 0.0);
        replica.process.wait_for_log(cause);
        replica.cli("status").exits(1).says("takes no writes").says(cause);
        replica.cli("inspect prod").exits(2).says(cause);
        assert!(replica.get("/").1.contains(cause));
    }

    mend_it(&bed.postgres);
    for replica in &replicas {
        replica.wait_metric(COLLECTED, 1.0);
        replica.cli("status").exits(0);
        replica.cli("inspect prod").exits(0);
    }
}

#[test]
fn a_read_only_database_is_named() {
    shows_and_clears(
        "read-only",
        |postgres| postgres.set("default_transaction_read_only", "on"),
        |postgres| postgres.set("default_transaction_read_only", "off"),
    );
}

#[test]
fn a_missing_synchronous_standby_is_named() {
    shows_and_clears(
        "synchronous standby",
        |postgres| postgres.set("synchronous_standby_names", "absent"),
        |postgres| postgres.set("synchronous_standby_names", ""),
    );
}

/// Makes a write that `trigger` describes wait inside the database, until [`let_go`].
fn hold(postgres: &Postgres, trigger: &str) {
    postgres.sql(&format!(
        "CREATE TABLE go ();
         CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             WHILE NOT EXISTS (SELECT FROM go) LOOP PERFORM pg_sleep(0.05); END LOOP;
             RETURN NULL;
         END $$;
         CREATE {trigger} EXECUTE FUNCTION hold()"
    ));
}

fn wait_until_held(postgres: &Postgres) {
    let sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    wait_eq(|| postgres.sql(sleeping), "1");
}

fn let_go(postgres: &Postgres) {
    postgres.sql("INSERT INTO go DEFAULT VALUES");
}

#[test]
fn an_edit_whose_commit_gets_no_answer_says_that_its_outcome_is_unknown() {
    let mut bed = Bed::new();
    let controller = bed.controller("");
    let at_commit =
        "CONSTRAINT TRIGGER held AFTER INSERT ON clusters INITIALLY DEFERRED FOR EACH ROW";
    hold(&bed.postgres, at_commit);
    let mut edit = controller.client("cluster add prod").background();
    wait_until_held(&bed.postgres);
    bed.postgres.stop();
    assert_eq!(edit.wait(), Some(2));
    assert!(edit.log().contains("the outcome is unknown"), "{}", edit.log());

    let refused = controller.cli("cluster add lab").exits(2).says("try again");
    assert!(!refused.stderr.contains("unknown"), "{refused:?}");
}

#[test]
fn a_long_apply_delays_neither_other_clusters_nor_a_hand_over() {
    let bed = Bed::new();
    let agents = Simulator::start(&bed, ["a", "b", "big-1", "big-2"]);
    let [staying, mut leaving] = [(); 2].map(|()| bed.controller(""));
    for cluster in ["a", "b", "big-1", "big-2"] {
        staying.add(&format!("{cluster}/cp-1"), agents.address(0));
    }
    hold(&bed.postgres, "TRIGGER held AFTER INSERT ON nodes FOR EACH ROW WHEN (NEW.name = 'last')");
    let cluster = |name: &str, node: &str| json!({"name": name, "csr": false, "nodes": [{"name": node, "address": agents.address(0), "role": "worker"}]});
    let fleet = json!({"clusters": [cluster("big-1", "first"), cluster("big-2", "last")]});
    let file = write(bed.at("fleet.json"), fleet.to_string());
    let mut apply = staying.client(&format!("apply -f {file}")).background();
    wait_until_held(&bed.postgres);

    for cluster in ["a", "b"] {
        leaving.add(&format!("{cluster}/cp-2"), agents.address(0));
    }
    staying.cli("cluster add new --csr off").ok();
    assert_eq!(leaving.process.stop(Signal::TERM), Some(0));
    assert_eq!(owned(&staying), ["a", "b", "big-1", "big-2", "new"]);

    assert!(apply.is_running());
    let_go(&bed.postgres);
    assert_eq!(apply.wait(), Some(0), "{}", apply.log());
    staying.wait_metric("certificate_inspection_available big-2 last", 1.0);
}

#[test]
fn a_crowd_of_heavy_reads_takes_turns_and_starves_nothing() {
    let bed = Bed::new();
    let agents = Simulator::start(&bed, ["prod"]);
    let controller = bed.controller("");
    controller.add("prod/cp-1", agents.address(0));
    // Every read of the ledger's heads now waits, as it would on a ledger of millions.
    bed.postgres.sql(
        "CREATE TABLE go ();
         CREATE FUNCTION hold() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
             IF current_setting('transaction_read_only')::boolean THEN PERFORM pg_advisory_xact_lock_shared(1); END IF;
             RETURN true;
         END $$;
         ALTER TABLE credential_audit_heads RENAME TO heads;
         CREATE VIEW credential_audit_heads AS SELECT * FROM heads WHERE hold()",
    );
    let holder = "SELECT pg_advisory_lock(1); DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM go) LOOP PERFORM pg_sleep(0.05); END LOOP; END $$";
    std::thread::scope(|scope| {
        scope.spawn(|| bed.postgres.sql(holder));
        wait_until_held(&bed.postgres);
        let verify = |_| controller.client("audit verify").background();
        let mut crowd: Vec<Process> = (0..32).map(verify).collect();
        let reading = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory'";
        wait_eq(|| bed.postgres.sql(reading), "2");

        assert_eq!(controller.metric(COLLECTED), Some(1.0));
        controller.cli("status").exits(0);
        assert_eq!(bed.postgres.sql(reading), "2");
        let_go(&bed.postgres);
        for reader in &mut crowd {
            assert_eq!(reader.wait(), Some(0), "{}", reader.log());
        }
    });
}

#[test]
fn a_leader_that_is_cut_off_stops_leading_by_its_own_clock() {
    let (kubernetes, bed) = (Kubernetes::start(), Bed::new());
    let proxy = Proxy::to(bed.postgres.port);
    let values = json!({
        "tenants": {"discovery": {"clusters": true}},
        "latency": {"watch": [{"apiVersion": "apps/v1", "kind": "Deployment"}]},
    });
    let installed = chart::install(&kubernetes, &bed, &values);
    let launch = |port| {
        let mut command = notafter();
        let variables = installed.get_envs().filter_map(|(name, value)| Some((name, value?)));
        command.args(installed.get_args()).envs(variables);
        command.words(&format!("--set webhook.listen=127.0.0.1:{}", free_port()));
        bed.launch(command.env("NOTAFTER_DATABASE_URL", postgres::url(port))).ready()
    };
    let watching = |replica: &Controller| replica.metric("change_watch_up deployment.apps");
    let cut_off = launch(proxy.port);
    wait_eq(|| watching(&cut_off), Some(1.0));
    let successor = launch(bed.postgres.port);
    assert_eq!(watching(&successor), Some(0.0));

    proxy.swallow(true);
    wait_eq(|| watching(&successor), Some(1.0));
    assert_eq!(watching(&cut_off), Some(0.0));
    cut_off.process.wait_for_log("lead ran out");

    let metadata =
        json!({"name": "prod-kubeconfig", "labels": {"cluster.x-k8s.io/cluster-name": "prod"}});
    kubernetes.secret("default", metadata, "value", &kubernetes.least_kubeconfig());
    wait_until("the cluster", || !items(&successor.json("cluster list")).is_empty());
    proxy.swallow(false);
    cut_off.wait_metric(COLLECTED, 1.0);
    assert_eq!(each(&cut_off.json("cluster list"), "/name"), ["default.prod"]);
    assert_eq!(watching(&cut_off), Some(0.0));
}
