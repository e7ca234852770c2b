//! What `make run` starts.

use std::{fs, process::Command};

use notafter_testbed::{
    checkout, free_port, get,
    process::{Run, command, notafter},
    temp_dir, wait_eq,
};
use rustix::process::Signal;

use crate::web::browser::Browser;

#[test]
fn the_sample_fleet_shows_each_kind_of_problem_and_leaves_nothing_behind() {
    let (scratch, [api, web]) =
        (temp_dir(), [(); 2].map(|()| format!("127.0.0.1:{}", free_port())));
    let mut sample = command(checkout("scripts/run-sample"))
        .arg(notafter().get_program())
        .envs([("API_LISTEN", &api), ("METRICS_LISTEN", &web)])
        .env("TMPDIR", scratch.path())
        .current_dir(scratch.path())
        .background();
    sample.wait_for_log("Ctrl-C");
    for problem in ["apiserver expires in", "etcd-peer is missing", "cannot be inspected"] {
        assert!(sample.log().contains(problem), "{}", sample.log());
    }
    let healthy = "inspection_available{tenant_cluster=\"prod\",node=\"cp-1\"} 1";
    assert!(get(&format!("http://{web}/metrics")).1.contains(healthy));
    let exported = sample.wait_for_log("NOTAFTER_TLS_DIR=");
    let settings = exported.split_whitespace().filter_map(|word| word.split_once('='));
    shows_an_example_of_everything(&web, notafter().envs(settings));

    let left_running = || {
        let lines = fs::read_dir("/proc").unwrap().flatten();
        let lines =
            lines.filter_map(|process| fs::read_to_string(process.path().join("cmdline")).ok());
        lines.filter(|line| line.contains(scratch.path().to_str().unwrap())).count()
    };
    assert!(left_running() >= 6);
    assert_eq!(sample.stop(Signal::TERM), Some(0));
    wait_eq(left_running, 0);
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}

fn shows_an_example_of_everything(web: &str, operator: &mut Command) {
    let mut browser = Browser::start();
    browser.open_at(web, "/");
    browser.shows("#problems", &["validating webhook policy/policy.example.com", "Silenced by"]);
    browser.shows("#under-way", &["lab etcd key rotation: running"]);
    browser.shows("#clusters", &["1 of 1 relay up", "env=live"]);
    browser.shows("#silences", &["lab/cp-1", "It is being rebuilt"]);
    browser.fits_every_screen("sample");
    for (path, selector, words) in [
        ("/clusters/prod", "#operations", "✔ succeeded"),
        ("/clusters/lab", "#upkeep", "Maintenance windows Sat 02:00-06:00"),
        ("/clusters/staging", "#csrs", "Mode watched"),
        ("/clusters/staging", "#inside", "validating_webhook policy/policy.example.com"),
        ("/clusters/edge", "#upkeep", "Relay cp-1 ▶ connected"),
        ("/clusters/edge/nodes/worker-1", "#inspection", "through its cluster's relays"),
        ("/clusters/prod/nodes/cp-1", "#credentials", "issued by CN=kubernetes"),
        ("/certificates", "#certificates", "inside staging ✖ critical validating_webhook"),
    ] {
        browser.open_at(web, path);
        browser.shows(selector, &[words]);
    }
    browser.fits_every_screen("certificates");

    // Without its node, only what is inside the cluster can give it a first expiry.
    operator.words("node remove staging/cp-1").run().ok();
    browser.open_at(web, "/certificates?cluster=staging&credential=validating_webhook");
    let inside = browser.texts("#certificates time");
    browser.open_at(web, "/clusters?cluster=staging");
    assert_eq!(browser.texts("#clusters time"), inside[..1]);
}
