//! A page that is left open.

use notafter_testbed::{
    controller::{Bed, Controller},
    tree::{Tree, YEAR},
    wait_until,
};
use serde_json::json;

use super::{browser::Browser, wait_for_tallies};

/// The cluster is too large to read, and its tally no longer holds and can't be replaced.
const LARGE_AND_BEING_COUNTED: &str = "
    BEGIN;
    INSERT INTO nodes (cluster_id, name, address, role, joined, discovered, revision, target_revision)
        SELECT id, 'spare-' || number, '127.0.0.1:1', 'worker', false, false, 0, 0
        FROM clusters, generate_series(10000, 19999) number;
    UPDATE clusters SET tally_basis = NULL;
    ALTER TABLE clusters ADD CHECK (tally_basis IS NULL);
    COMMIT";

#[test]
fn it_follows_the_fleet_and_says_when_it_has_lost_touch_and_why() {
    let (mut bed, tree) = (Bed::new(), Tree::new(YEAR));
    let (mut agent, mut controller) = (bed.agent("prod", &tree, ""), bed.controller(""));
    controller.add("prod/cp-1", &agent.address);
    let mut browser = Browser::start();
    browser.open(&controller, "/");
    browser.shows("body", &["Updated ", "s ago", "Nothing needs attention in 1 cluster"]);
    browser.evaluate("window.isTheSamePage = true");
    let title_once_stale = "updatedAt -= STALE_MS + 1; showAge(); document.title";
    assert_eq!(browser.evaluate(title_once_stale), "Lost touch · Fleet · notafter");

    agent.kill();
    controller.cli("inspect prod").exits(1);
    wait_until("its own timer", || browser.text("#problems").contains("cannot be inspected"));
    assert_eq!(browser.evaluate("document.title"), "1 problem · notafter");

    bed.postgres.stop();
    // More than are made at once, so most wait in vain for a turn.
    std::thread::scope(|scope| {
        let pages = [(); 12].map(|()| scope.spawn(|| controller.get("/")));
        browser.comes_to_show("#lost:not([hidden])", "Lost touch: the database is unavailable");
        for (status, page) in pages.map(|page| page.join().unwrap()) {
            assert!(status == 503 && page.contains("the database is unavailable"), "{page}");
        }
    });
    browser.shows("main.stale", &["cannot be inspected"]);
    browser.screenshot("lost-touch");
    assert_eq!(controller.get("/runbook").0, 200);

    controller.kill();
    browser.comes_to_show("#lost:not([hidden])", "the controller does not answer");
    bed.postgres.start();
    agent.restart();
    controller.restart();
    controller.cli("inspect prod").ok();
    browser.comes_to_show("main:not(.stale)", "Nothing needs attention");
    assert_eq!(browser.evaluate("window.isTheSamePage && lost.hidden"), true);

    wait_for_tallies(&bed);
    bed.postgres.sql(LARGE_AND_BEING_COUNTED);
    is_shown_as_being_counted(&mut browser, &controller, 1);
    // As when a 0.1.0 replica owns them. The small one is read, though the large one comes first.
    bed.postgres.sql("UPDATE clusters SET tally = NULL");
    controller.cli("cluster add small --csr off").ok();
    controller.cli("node add small/spare --address 127.0.0.1:1 --role worker --not-joined").ok();
    is_shown_as_being_counted(&mut browser, &controller, 2);
    // This page is made of two reads.
    browser.open(&controller, "/nodes?state=not-joined&page=5");
    let names = browser.texts("#nodes td:first-child");
    assert_eq!(
        names,
        (10400..10500).map(|number| format!("prod/spare-{number}")).collect::<Vec<_>>()
    );

    browser.call("Emulation.setScriptExecutionDisabled", json!({"value": true}));
    browser.open(&controller, "/clusters/prod");
    browser.shows("body", &["As of 2", "It reloads every 30 seconds", "Nothing needs attention"]);
    assert_eq!(browser.texts("noscript meta[http-equiv=refresh]").len(), 1);
}

#[track_caller]
fn is_shown_as_being_counted(browser: &mut Browser, controller: &Controller, clusters: usize) {
    browser.open(controller, "/");
    browser.shows("main", &["Still being counted: 1 cluster.", "with 1 joined node"]);
    browser.shows("#clusters", &["prod ? unknown ? being counted"]);
    assert_eq!(browser.texts("#clusters tbody tr").len(), clusters);
    browser.shows(".tiles", &["1 node ? can't be seen", "0 nodes ✔ ok"]);
    assert!(browser.evaluate("document.title").as_str().unwrap().starts_with("Being counted · "));
    assert!(!browser.text("main").contains("Nothing needs attention"));
    browser.follow(".tiles", "can't be seen");
    assert_eq!(browser.texts("#nodes td:nth-child(-n+2)"), ["prod/cp-1", "? unknown"]);
}
