//! From kubeadm's files, through an agent and the database, to `/metrics`.

use std::{fs, io::Read, net::TcpStream};

use notafter_testbed::{
    controller::{Bed, Controller, Metrics},
    http, items, postgres,
    process::{Run, command, notafter},
    proxy::Proxy,
    read, seconds,
    simulator::Simulator,
    temp_dir,
    tree::{TEN_DAYS, Tree, YEAR},
    wait_until, write,
};
use rustix::process::Signal;

#[test]
fn a_nodes_dates_reach_prometheus_and_no_key_goes_anywhere() {
    let (bed, tree) = (Bed::new(), Tree::new(TEN_DAYS));
    let agent = bed.agent("prod", &tree, "");
    let controller = bed
        .launch(
            bed.command("")
                .env("NOTAFTER_DATABASE_URL", bed.postgres.url() + "&sslpassword=passphrase")
                .env("RUST_LOG", "trace")
                .env("CERT_RENEWAL_INTERVAL", "1h"),
        )
        .ready();
    controller.process.wait_for_log("CERT_RENEWAL_INTERVAL is set but never read");
    let node = controller.add("prod/cp-1", &agent.address);
    controller.cli("cluster set prod --csr on").ok();

    let text = controller.get("/metrics").1;
    let metrics = Metrics::parse(&text);
    for (name, date) in tree.dates() {
        assert_eq!(
            metrics.get(&format!("certificate_not_after_timestamp_seconds prod cp-1 {name}")),
            Some(seconds(&date) as f64)
        );
        assert_eq!(
            metrics.get(&format!("certificate_observation_available prod cp-1 {name}")),
            Some(1.0)
        );
    }
    assert_eq!(metrics.get("certificate_required prod cp-1 super-admin"), Some(0.0));
    assert_eq!(metrics.get("serving_csr_observation_age_seconds prod"), Some(-1.0));
    assert_eq!(seconds(&node["nextAttemptAt"]) - seconds(&node["attemptedAt"]), 3600);
    controller.cli("node show prod/cp-1").says(&tree.fingerprint("/etc/kubernetes/admin.conf"));
    controller
        .cli("status")
        .exits(1)
        .says("apiserver expires in")
        .says("kubeadm certs renew all")
        .says("it has no kubeconfig");

    let remarks = command("promtool").words("check metrics").feed(&text).stderr;
    assert!(
        remarks.lines().all(|line| line.starts_with("nvke_controller_serving_csr_count ")),
        "{remarks}"
    );
    let packed = http()
        .get(format!("http://{}/metrics", controller.web))
        .header("accept-encoding", "gzip")
        .send()
        .unwrap();
    let mut unpacked = String::new();
    flate2::read::GzDecoder::new(packed).read_to_string(&mut unpacked).unwrap();
    assert_eq!(Metrics::parse(&unpacked).stored(), metrics.stored());

    let everything =
        [text, bed.postgres.dump(""), controller.process.log(), agent.process.log()].concat();
    for trace in ["-BEGIN", "LS0tLS1CRUdJTi", "MII", "system:node", "passphrase"] {
        assert!(!everything.contains(trace), "{trace}");
    }
}

#[test]
fn a_failed_attempt_keeps_the_dates_and_a_missing_file_is_retried_soon() {
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let (mut agent, controller) = (bed.agent("prod", &tree, ""), bed.controller(""));
    controller.add("prod/cp-1", &agent.address);
    controller.cli("status").exits(0).says("Nothing needs attention");
    let wait = || {
        let node = controller.node("prod/cp-1");
        seconds(&node["nextAttemptAt"]) - seconds(&node["attemptedAt"])
    };

    fs::remove_file(tree.at("/etc/kubernetes/pki/etcd/peer.crt")).unwrap();
    controller.cli("inspect prod").exits(0);
    let mut expected = controller.metrics().stored();
    assert_eq!(expected.get("certificate_observation_available prod cp-1 etcd-peer"), Some(0.0));
    assert_eq!(
        (expected.get("certificate_not_after_timestamp_seconds prod cp-1 etcd-peer"), wait()),
        (None, 60)
    );

    agent.kill();
    controller.cli("inspect prod/cp-1").exits(1).says("unreachable");
    assert_eq!(
        expected.0.insert("certificate_inspection_available prod cp-1".into(), 0.0),
        Some(1.0)
    );
    assert_eq!((controller.metrics().stored(), wait()), (expected, 120));
    controller.cli("status").exits(1).says("cannot be inspected").says("etcd-peer is missing");
}

#[test]
fn a_control_plane_registered_as_a_worker_is_a_problem_everywhere() {
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let (agent, controller) = (bed.agent("prod", &tree, ""), bed.controller(""));
    controller.cli("cluster add prod --csr off").ok();
    controller.cli(&format!("node add prod/cp-1 --address {} --role worker", agent.address)).ok();
    controller.wait_metric("node_role_wrong prod cp-1", 1.0);
    controller.cli("status").exits(1).says("its role is wrong").says("the role control-plane");
    assert!(controller.get("/clusters/prod/nodes/cp-1").1.contains("its role is wrong"));
    assert!(controller.metric("certificate_required prod cp-1 apiserver").is_some());
}

#[test]
fn a_workers_faults_are_named_everywhere_and_cost_no_series_while_it_is_healthy() {
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let (ca, other_ca) =
        ("/etc/kubernetes/pki/ca.crt", read(tree.at("/etc/kubernetes/pki/etcd/ca.crt")));
    let only_a_workers = "-type f ! -name kubelet.conf ! -path */pki/ca.crt -delete";
    command("find").arg(tree.at("/etc/kubernetes")).words(only_a_workers).run().ok();
    let (agent, controller) = (bed.agent("prod", &tree, ""), bed.controller(""));
    controller.cli("cluster add prod --csr off").ok();
    controller.cli(&format!("node add prod/w-1 --address {} --role worker", agent.address)).ok();
    controller.wait_metric("certificate_inspection_available prod w-1", 1.0);
    assert_eq!(controller.get("/metrics").1.matches("node=\"w-1\"").count(), 8);
    controller.cli("node show prod/w-1").says(ca);

    write(tree.at(ca), other_ca);
    controller.cli("inspect prod").ok();
    let client = "/var/lib/kubelet/pki/kubelet-client-current.pem";
    controller.cli("status").exits(1).says("kubelet-client is unusable").says(client);
    assert!(controller.get("/clusters/prod/nodes/w-1").1.contains(client));
    assert_eq!(controller.metrics().after("certificate_unusable"), ["prod w-1 kubelet-client"]);
}

#[test]
fn an_agent_of_0_1_0_answers_for_an_etcd_host_and_is_said_to_check_less() {
    let bed = Bed::new();
    let (agents, controller) = (Simulator::start(&bed, ["prod"]), bed.controller(""));
    controller.cli("cluster add prod --csr off").ok();
    controller.cli(&format!("node add prod/a --address {} --role etcd", agents.address(0))).ok();
    controller.wait_metric("certificate_inspection_available prod a", 1.0);
    controller.cli("node show prod/a").says("reads only dates");
    assert!(controller.get("/clusters/prod/nodes/a").1.contains("reads only dates"));
}

#[test]
fn every_reply_is_checked() {
    let bed = Bed::new();
    let (agents, controller) = (Simulator::start(&bed, ["prod"]), bed.controller(""));
    for (name, kind, wait) in [
        ("wrong", Some("bad_reply"), 60),
        ("old", Some("unimplemented"), 3600),
        ("rude", Some("agent_error"), 60),
        ("newer", None, 3600),
    ] {
        let node = controller.add(&format!("prod/{name}"), agents.address(0));
        assert_eq!(
            (
                node["failure"]["kind"].as_str(),
                seconds(&node["nextAttemptAt"]) - seconds(&node["attemptedAt"])
            ),
            (kind, wait)
        );
        assert_eq!(
            controller.metric(&format!("certificate_inspection_available prod {name}")),
            Some(kind.is_none().into())
        );
    }
    controller.process.wait_for_log("from-the-future");
    assert!(!controller.get("/metrics").1.contains("from-the-future"));
    assert!(!(bed.postgres.dump("") + &controller.process.log()).contains("MIIEvQ"));
}

#[test]
fn after_a_kill_the_same_series_come_back_whole_and_nothing_is_polled() {
    let mut bed = Bed::new();
    let (agents, mut controller) = (Simulator::start(&bed, ["prod"]), bed.controller(""));
    controller.add("prod/a", agents.address(0));
    controller.add("prod/wrong", agents.address(0));
    let (before, shown) = (controller.metrics().stored(), controller.node("prod/wrong"));

    controller.kill();
    bed.postgres.stop();
    controller.relaunch();
    wait_until("/healthz", || controller.get("/healthz").0 == 200);
    assert_eq!(["/readyz", "/metrics", "/"].map(|path| controller.get(path).0), [503; 3]);
    bed.postgres.start();
    controller.wait_ready();
    wait_until("the cluster to be taken", || controller.metrics().stored() == before);
    controller.add("prod/b", agents.address(0));
    assert_eq!((agents.calls(), controller.node("prod/wrong")), (3, shown));
}

#[test]
fn a_removed_node_is_gone_from_the_next_scrape_and_its_late_reply_is_dropped() {
    let bed = Bed::new();
    let (agents, controller) = (Simulator::start(&bed, ["prod"]), bed.controller(""));
    controller.add("prod/slow-1", agents.address(0));
    controller.cli("inspect prod --no-wait").ok();
    wait_until("the call to be in flight", || agents.calls() == 2);
    controller.cli("node remove prod/slow-1").ok();
    assert!(!controller.get("/metrics").1.contains("slow-1"));
    // As slow and started later, so it ends later.
    controller.add("prod/slow-2", agents.address(0));
    assert_eq!(controller.metrics().after("certificate_inspection_available"), ["prod slow-2"]);
    controller
        .cli(&format!("node add prod/silent --address {} --role worker", agents.address(0)))
        .ok();
    let mut waiting = controller.client("inspect prod/silent").background();
    wait_until("the request", || {
        bed.postgres.sql("SELECT count(requested_trigger) FROM nodes") == "1"
    });
    controller.cli("node remove prod/silent").ok();
    assert_eq!(waiting.wait(), Some(1));
    controller.cli("cluster remove prod").ok();
    assert!(!controller.get("/metrics").1.contains("prod"));
}

#[test]
fn with_monitoring_off_the_stored_series_stay_and_go_stale() {
    let bed = Bed::new();
    let (agents, mut first) = (Simulator::start(&bed, ["prod"]), bed.controller(""));
    first.add("prod/a", agents.address(0));
    first.cli(&format!("node add prod/silent --address {} --role worker", agents.address(0))).ok();
    wait_until("the call to be in flight", || agents.calls() == 2);
    assert_eq!(first.process.stop(Signal::TERM), Some(0));

    let off = bed
        .controller("credentialMonitoring.enabled=false credentialMonitoring.observationMaxAge=1s");
    off.wait_metric("certificate_observation_available prod a admin", 0.0);
    assert!(off.metric("certificate_not_after_timestamp_seconds prod a admin").is_some());
    off.cli("inspect prod").exits(2).says("monitoring is off");
    assert_eq!((agents.calls(), off.node("prod/silent").get("attemptedAt")), (2, None));
}

#[test]
fn without_its_database_it_serves_the_last_state_and_then_recovers() {
    let bed = Bed::new();
    let (agents, proxy) = (Simulator::start(&bed, ["prod"]), Proxy::to(bed.postgres.port));
    let controller =
        bed.launch(bed.command("").env("NOTAFTER_DATABASE_URL", postgres::url(proxy.port))).ready();
    controller.add("prod/a", agents.address(0));
    let before = controller.metrics().stored();

    proxy.swallow(true);
    assert_eq!(controller.metric("credential_metrics_collection_success"), Some(0.0));
    // Scrapes are slow now, so they can be made to overlap.
    wait_until("a ninth scrape to be refused", || {
        std::thread::scope(|scope| {
            let scrapes = [(); 9].map(|()| scope.spawn(|| controller.get("/metrics")));
            scrapes.into_iter().any(|scrape| {
                scrape.join().unwrap()
                    == (503, "8 scrapes are already under way; try again\n".into())
            })
        })
    });
    controller.cli("cluster add other").exits(2).says("the database is unavailable");
    assert_eq!(controller.metrics().stored(), before);
    proxy.swallow(false);
    controller.wait_metric("credential_metrics_collection_success", 1.0);
    wait_until("an inspection", || controller.cli("inspect prod").code == 0);
}

#[test]
fn a_database_that_takes_no_writes_does_not_look_healthy() {
    let bed = Bed::new();
    let (agents, controller) = (Simulator::start(&bed, ["prod"]), bed.controller(""));
    controller.add("prod/a", agents.address(0));
    bed.postgres.sql(
        "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
         CREATE TRIGGER no_room BEFORE UPDATE OF attempted_at ON nodes EXECUTE FUNCTION no_room()",
    );
    controller.cli("inspect prod --no-wait").ok();
    controller.wait_metric("credential_metrics_collection_success", 0.0);
    bed.postgres.sql("DROP TRIGGER no_room ON nodes");
    controller.wait_metric("credential_metrics_collection_success", 1.0);
}

#[test]
fn a_success_from_a_wrong_clock_or_an_old_role_does_not_count() {
    let bed = Bed::new();
    let (agents, mut first) = (Simulator::start(&bed, ["prod"]), bed.controller(""));
    first.add("prod/ahead", agents.address(0));
    first.add("prod/moved", agents.address(0));
    first.kill();
    bed.postgres.sql("UPDATE nodes SET attempted_at = now() + '30 days', next_attempt_at = now() + '31 days' WHERE name = 'ahead'");
    let mut off = bed.controller("credentialMonitoring.enabled=false");
    let moved = format!(
        "clusters: [{{name: prod, csr: off, nodes: [{{name: moved, address: '{}', role: worker}}]}}]",
        agents.address(0)
    );
    off.client("apply -f -").feed(&moved).ok();
    off.cli("status").exits(1).says("last inspected in 2").says("address or role changed");
    let available = |it: &Controller| {
        ["ahead", "moved"]
            .map(|node| it.metric(&format!("certificate_inspection_available prod {node}")))
    };
    assert_eq!(available(&off), [Some(0.0); 2]);
    off.kill();
    first.restart();
    wait_until("both to be inspected", || available(&first) == [Some(1.0); 2]);
}

#[test]
fn with_no_settings_it_runs_a_database_of_its_own_which_survives_a_kill() {
    let home = temp_dir();
    let start = || {
        let mut command = notafter();
        command.arg("controller").env("XDG_STATE_HOME", home.path());
        command
    };
    let mut controller = Controller::launch(&mut start(), "").ready();
    let server = controller.api.clone();
    let cli = |words: &str| {
        notafter().env("XDG_STATE_HOME", home.path()).words(words).args(["--server", &server]).run()
    };
    cli("cluster add prod").ok();
    start().run().exits(2).says("another controller uses");
    controller.restart();
    assert_eq!(
        (
            items(&cli("cluster list -o json").json()).len(),
            controller.metric("renewal_state prod unknown")
        ),
        (1, Some(1.0))
    );
    assert_eq!(controller.process.stop(Signal::INT), Some(0));
    assert!(!home.path().join("notafter/postgres/postmaster.pid").exists());
}

#[test]
fn past_its_limit_of_connections_it_refuses_clearly() {
    let bed = Bed::new();
    let controller = bed.controller("");
    let connect = || TcpStream::connect(&controller.web).unwrap();
    let mut idle: Vec<_> = (0..63).map(|_| connect()).collect();
    wait_until("a refusal", || {
        idle.push(connect());
        controller.get("/metrics")
            == (503, "this server already has its limit of 64 connections; try again\n".into())
    });
    drop(idle);
    wait_until("room", || controller.get("/metrics").0 == 200);
}
