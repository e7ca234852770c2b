//! A page that is left open.

use notafter_testbed::{
    controller::Bed,
    tree::{Tree, YEAR},
    wait_until,
};
use serde_json::json;

use super::{browser::Browser, wait_for_tallies};

/// The tally says that the cluster is too large to read, no longer holds, and can't be replaced.
const LARGE_AND_BEING_COUNTED: &str = r#"
    BEGIN;
    UPDATE clusters SET tally = replace(tally, '"ok":1', '"ok":20000'), tally_basis = NULL;
    ALTER TABLE clusters ADD CHECK (tally_basis IS NULL);
    COMMIT"#;

#[test]
fn it_follows_the_fleet_and_says_when_it_has_lost_touch_and_why() {
    let (mut bed, tree) = (Bed::new(), Tree::new(YEAR));
    let (mut agent, mut controller) = (bed.agent("prod", &tree, ""), bed.controller(""));
    controller.add("prod/cp-1", &agent.address);
    let mut browser = Browser::start();
    browser.open(&controller, "/");
    browser.shows("body", &["Updated ", "s ago", "Nothing needs attention in 1 cluster"]);
    browser.evaluate("window.isTheSamePage = true");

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
    browser.comes_to_show("main", "Still being counted: 1 cluster");
    browser.shows("#clusters", &["prod ? unknown ? being counted"]);
    assert!(!browser.text("main").contains("Nothing needs attention"));

    browser.call("Emulation.setScriptExecutionDisabled", json!({"value": true}));
    browser.open(&controller, "/clusters/prod");
    browser.shows("body", &["As of 2", "It reloads every 30 seconds", "Nothing needs attention"]);
    assert_eq!(browser.texts("noscript meta[http-equiv=refresh]").len(), 1);
}
