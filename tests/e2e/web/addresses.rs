//! What the page answers to addresses that are wrong, or no longer right.

use std::thread;

use notafter_testbed::{
    controller::{Bed, Controller},
    http,
    process::{Run, command},
    wait_eq, wait_until,
};

use super::browser::Browser;

#[test]
fn each_wrong_address_is_explained_and_the_page_is_locked_down_and_can_be_turned_off() {
    let bed = Bed::new();
    let controller = bed.controller("credentialMonitoring.enabled=false");
    let reply = http().get(format!("http://{}/", controller.web)).send().unwrap();
    let policy = reply.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none'; script-src 'self';"), "{policy}");
    assert!(reply.text().unwrap().contains("Nothing is watched yet"));

    for cluster in ["prod", "old"] {
        controller.cli(&format!("cluster add {cluster} --csr off")).ok();
    }
    for node in ["prod/kept", "prod/gone", "prod/first", "old/cp-1"] {
        let rest = "--address 127.0.0.1:1 --role worker --not-joined";
        controller.cli(&format!("node add {node} {rest}")).ok();
    }
    controller.cli("node remove prod/gone").ok();
    controller.cli("node rename prod/first second").ok();
    controller.cli("cluster remove old").ok();

    let mut browser = Browser::start();
    for (path, status, words) in [
        ("/clusters/prod/", 200, "Monitoring is off"),
        ("/clusters/prod/nodes/kept/", 200, "Monitoring is off"),
        ("/search?q=kept", 200, "Monitoring is off"),
        ("/certificates?page=18446744073709551615", 200, "No known certificate"),
        ("/clusters/prod/nodes/gone", 404, "The node prod/gone was removed"),
        ("/clusters/prod/nodes/first", 404, "was renamed to prod/second"),
        ("/clusters/old", 404, "The cluster old was removed"),
        ("/clusters/old/nodes/cp-1", 404, "The cluster old was removed"),
        ("/clusters/prod/nodes/typo", 404, "there is no node prod/typo"),
        ("/clusters/%3Cb%3E", 404, "is not a valid cluster name"),
        ("/clusters/%FF", 404, "is not valid text"),
        ("/?labels=env%3Dlvie", 404, "no cluster matches env=lvie"),
        ("/?page=two", 400, "\"two\" is no page number"),
        ("/clusters/prod?after=%3Cb%3E", 400, "is not a valid node name"),
        ("/nodes?state=fine", 400, "is not one of: critical, unknown"),
        ("/certificates?fingerprint=xyz", 400, "8 to 64 hex digits"),
    ] {
        assert_eq!(controller.get(path).0, status, "{path}");
        browser.open(&controller, path);
        browser.shows("main", &[words]);
    }

    slow_pages_leave_a_turn_to_the_first(&bed, &controller);

    let off = bed.controller("web.enabled=false");
    assert_eq!((off.get("/").0, off.get("/metrics").0), (404, 200));
}

/// A cluster's page reads the ledger, and the first page does not.
fn slow_pages_leave_a_turn_to_the_first(bed: &Bed, controller: &Controller) {
    let hold = "BEGIN; LOCK credential_audit_events; SELECT pg_sleep(600)";
    let _holder = command("psql").args([&bed.postgres.url(), "-c", hold]).background();
    let holders = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    wait_eq(|| bed.postgres.sql(&format!("SELECT count(*) {holders}")), "1");
    thread::scope(|scope| {
        let pages = [(); 4].map(|()| scope.spawn(|| controller.get("/clusters/prod")));
        wait_until("one to be turned away", || pages.iter().any(|page| page.is_finished()));
        let (status, page) = controller.get("/");
        bed.postgres.sql(&format!("SELECT pg_terminate_backend(pid) {holders}"));
        assert_eq!(status, 200, "{page}");
    });
}
