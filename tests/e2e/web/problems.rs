//! The page hides no problem that `status` knows of.

use std::fs;

use notafter_testbed::{
    controller::{Bed, Controller},
    each,
    process::{Run, command},
    simulator::Simulator,
    tree::{TEN_DAYS, Tree, YEAR},
};
use serde_json::json;

use super::{apply, browser::Browser, cluster, numbered, wait_for_tallies};

const PEER: &str = "/etc/kubernetes/pki/etcd/peer.crt";

/// The same counts, and the same next step for each cause in the same order.
#[track_caller]
fn agrees_with_status(browser: &mut Browser, replica: &Controller) {
    let status = replica.cli("status").exits(1).stdout;
    let steps = status.lines().filter_map(|line| line.trim().strip_prefix("Next: "));
    let steps: Vec<_> = steps.filter(|step| !step.starts_with("nothing")).collect();
    browser.open(replica, "/problems");
    assert_eq!(browser.texts(".problems li:not(.muted) .next code"), steps);
    browser.shows(".counts", &[status.lines().find(|line| line.contains(" joined node")).unwrap()]);
}

#[test]
fn either_replica_shows_every_cause_once_and_the_way_to_its_fix() {
    let (bed, tree) = (Bed::new(), Tree::new(TEN_DAYS));
    let (agents, replicas) = (Simulator::start(&bed, ["big", "small"]), bed.replicas(2));
    let controller = &replicas[0];
    let healthy = (0..270).map(|number| format!("worker-{}-{number}", 30 + number * number % 300));
    let workers = healthy.chain(numbered("worker-0", 29)).chain(numbered("old", 1));
    let clusters =
        [cluster("big", &agents, workers), cluster("small", &agents, numbered("worker-8", 12))];
    apply(&bed, controller, &clusters);
    fs::remove_file(tree.at(PEER)).unwrap();
    let agent = bed.agent("prod --days 5", &tree, "");
    controller.add("prod/cp-1", &agent.address);
    let sound = Tree::new(YEAR);
    let sound_agent = bed.agent("prod --days 5", &sound, "");
    controller.add("prod/cp-2", &sound_agent.address);
    controller.cli("rotation report small --state failed --phase re-encrypt").ok();
    controller.cli("silence add big/worker-0-0 --for 2h --reason <b>rebuilding</b>").ok();
    controller.cli("cluster set prod --label env=live").ok();
    wait_for_tallies(&bed);

    let mut browser = Browser::start();
    for replica in &replicas {
        agrees_with_status(&mut browser, replica);
        browser.open(replica, "/");
        let tiles = [
            "29 nodes ✖ critical",
            "1 node ? can't be seen",
            "1 node ▲ expiring",
            "0 nodes ▲ incomplete",
            "1 node ▲ identity expiring",
            "282 nodes ✔ ok",
        ];
        assert_eq!(browser.texts(".tiles li"), tiles);
    }
    let causes = [
        "certificates expiring: ",
        "and 23 more nodes",
        "still locked by",
        "big / old-0",
        "apiserver expires in 9d",
        "etcd-peer is missing",
        "<b>rebuilding</b>",
    ];
    browser.shows("#problems", &causes);
    assert_eq!(browser.texts(".timeline .critical"), ["29 nodes expired: critical"]);
    let fill =
        |class| format!("getComputedStyle(document.querySelector('.timeline .{class}')).fill");
    assert_ne!(browser.evaluate(&fill("critical")), browser.evaluate(&fill("warning")));
    browser.shows("#next tbody tr:first-child", &["✖ expired", "ago"]);
    browser.shows("#next tbody tr:nth-child(4)", &["prod/cp-1 ▲ expiring"]);
    browser.fits_every_screen("fleet");
    let dark = json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]});
    browser.call("Emulation.setEmulatedMedia", dark);
    browser.screenshot("fleet-dark");
    browser.call("Emulation.setEmulatedMedia", json!({"features": []}));

    // The twelve workers of `small` expire first, and are in no window.
    browser.open(controller, "/");
    controller.cli("cluster set small --label env=live").ok();
    browser.follow("#clusters", "env=live");
    browser.shows("#next tbody tr:first-child", &["prod/cp-1 ▲ expiring"]);
    browser.shows("#next tbody tr:nth-child(2)", &["small/worker-8-", "✔ ok"]);

    browser.follow("#problems", "cp-1");
    browser.shows(
        "#problems",
        &["apiserver expires in 9d", "etcd-peer is missing", PEER, "restore or repair"],
    );
    let date = tree.dates()["apiserver"].clone();
    browser.shows("#problems li:first-child", &["/pki/apiserver.crt", date.as_str().unwrap()]);
    browser.fits_every_screen("node");
    browser.follow("#problems li:first-child", "Runbook");
    assert_eq!(browser.texts(":target"), ["NVKECertificateExpiring"]);
    browser.fits_every_screen("runbook");
    browser.open(controller, "/clusters/prod/nodes/cp-1");
    browser.follow("#problems li:nth-child(2)", "runbook:");
    assert_eq!(browser.texts(":target"), ["NVKECertificateMissingOrInvalid"]);

    finds_nodes_and_certificates(&mut browser, &replicas[1], &tree);

    // Each silence makes a cause of its own, so these are more than a cluster lists.
    for number in 1..=10 {
        controller
            .cli(&format!("silence add big/worker-0-{number} --for 2h --reason {number}"))
            .ok();
    }
    browser.open(controller, "/problems");
    browser.shows("#problems", &["Not listed here", "all of its problems on its own page"]);
    browser.follow(".counts", "identity expiring");
    assert!(!browser.text("#problems").contains("Not listed here"));
}

#[test]
fn a_nodes_page_advises_a_rescue_of_an_unusable_kubelet_as_status_does() {
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    // The link is absolute, as on a node. Its file loses the key.
    let link = fs::read_link(tree.at("/var/lib/kubelet/pki/kubelet-client-current.pem")).unwrap();
    let pair = tree.at(link.to_str().unwrap());
    fs::write(&pair, command("openssl").args(["x509", "-in", &pair]).run().ok()).unwrap();
    let agent = bed.agent("prod --control-plane", &tree, "--allow-kubelet-rescue");
    let controller = bed.controller("");
    controller.add("prod/cp-1", &agent.address);
    let step = "notafter kubelet rescue prod/cp-1";
    controller.cli("status").says(step);
    let (_, page) = controller.get("/clusters/prod/nodes/cp-1");
    assert!(page.contains(step), "{page}");
}

fn finds_nodes_and_certificates(browser: &mut Browser, replica: &Controller, tree: &Tree) {
    browser.open(replica, "/clusters/big/");
    browser.shows("#nodes tbody tr:first-child", &["✖ critical"]);
    browser.fits_every_screen("cluster");
    browser.follow(".tiles", "can't be seen");
    assert_eq!(browser.texts("#nodes td:first-child"), ["big/old-0"]);

    browser.open(replica, "/nodes");
    let mut names = browser.texts("#nodes td:first-child");
    while browser.text(".paging").contains("Next") {
        browser.follow(".paging", "Next");
        names.extend(browser.texts("#nodes td:first-child"));
    }
    let listed = names.len();
    names.sort();
    names.dedup();
    assert_eq!((listed, names.len()), (314, 314));
    // 300 nodes fill three pages exactly.
    browser.open(replica, "/nodes?cluster=big&page=4");
    assert_eq!(browser.text(".paging"), "Previous Page 3 of 3");
    assert_eq!(browser.texts("#nodes tbody tr").len(), 100);

    browser.open(replica, "/clusters/big?after=old-0");
    let mut by_name = browser.texts("#nodes td:first-child");
    while browser.text("#nodes .paging").contains("Next") {
        browser.follow("#nodes .paging", "Next");
        by_name.extend(browser.texts("#nodes td:first-child"));
    }
    assert_eq!(by_name, names[1..300]);

    let inventory = replica.json("certs");
    browser.open(replica, "/certificates");
    let mut dates = browser.texts("#certificates time");
    browser.follow(".paging", "Next");
    dates.extend(browser.texts("#certificates time"));
    assert_eq!(dates, each(&inventory, "/notAfter")[..200]);
    let fingerprint = tree.fingerprint("/etc/kubernetes/admin.conf");
    browser
        .evaluate(&format!("document.querySelector('[name=fingerprint]').value = '{fingerprint}'"));
    browser.follow(".filter", "Filter");
    assert_eq!(
        browser.texts("#certificates td:nth-child(3)"),
        ["admin /etc/kubernetes/admin.conf"]
    );
}

#[test]
fn many_causes_and_long_names_are_counted_and_linked_on_a_page_that_stays_small() {
    let bed = Bed::new();
    let long = |letter: &str| vec![letter.repeat(50); 4].join(".");
    let names: Vec<_> = numbered(&long("c"), 30).collect();
    let (agents, controller) = (Simulator::start(&bed, &names), bed.controller(""));
    let node = format!("rude-{}", "n".repeat(240));
    let labels = ["a", "b", "c", "d"].map(|name| (name.repeat(30), "v".repeat(63).into()));
    let unseen = |name: &String| {
        let mut unseen = cluster(name, &agents, numbered(&node, 6));
        unseen["labels"] = serde_json::Map::from_iter(labels.clone()).into();
        unseen
    };
    apply(&bed, &controller, &names.iter().map(unseen).collect::<Vec<_>>());
    controller.cli("cluster add empty --csr off").ok();
    assert!(controller.get("/").1.len() < 200_000);

    let mut browser = Browser::start();
    browser.open(&controller, "/");
    let causes =
        ["not inspected: 180", "it has no joined nodes", "<script>alert(1)", "126 more problems"];
    browser.shows("#problems", &causes);
    browser.fits_every_screen("long-names");
    browser.follow("#problems", "more problems");
    assert_eq!(browser.texts(".problems li").len(), 31);
    browser.follow("#problems", "rude-");
    browser.fits_every_screen("long-node");
    browser.follow("h1", "ccc");
    browser.fits_every_screen("long-cluster");
    browser.open(&controller, "/search?q=%22%3E%3Cscript%3Ealert(1)%3C/script%3E%00");
    browser.shows("h1", &["<script>alert(1)"]);
    browser.open(&controller, &format!("/search?q={}/RUDE", names[0]));
    assert_eq!(browser.texts("tbody tr").len(), 6);
}
