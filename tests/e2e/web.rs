//! The fleet page, in headless Chromium. The screenshots stay in `target/tmp/e2e/screenshots`.

use std::path::Path;

use notafter_testbed::{
    controller::{Bed, Controller},
    http,
    process::{Ran, Run, command},
    shared_dir,
    simulator::Simulator,
    temp_dir,
    tree::{TEN_DAYS, Tree, YEAR},
    wait_eq,
};
use serde_json::json;

fn chromium(controller: &Controller, path: &str, flags: &str) -> Ran {
    let profile = temp_dir();
    command("chromium")
        .words("--no-sandbox --disable-gpu --disable-background-networking --hide-scrollbars --enable-logging=stderr")
        .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .words(flags)
        .arg(format!("http://{}{path}", controller.web))
        .run()
        .exits(0)
}

/// The page as the browser built it, which must have had nothing to complain of.
fn document(controller: &Controller, path: &str) -> String {
    let ran = chromium(controller, path, "--dump-dom");
    assert!(!ran.stderr.contains("CONSOLE") && !ran.stdout.contains("<script"), "{ran:#?}");
    ran.stdout
}

/// Its words alone.
fn text(document: &str) -> String {
    let words = document.split('<').filter_map(|part| Some(part.split_once('>')?.1));
    words.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

fn screenshot(controller: &Controller, path: &str, file: &Path, flags: &str) -> Vec<u8> {
    chromium(controller, path, &format!("--screenshot={} {flags}", file.display()));
    std::fs::read(file).unwrap()
}

#[test]
fn the_pages_show_what_expires_what_is_unseen_and_what_is_stuck() {
    let bed = Bed::new();
    let regions = ["eu-west", "eu-north", "us-east", "ap-south"];
    let (agents, first, second) =
        (Simulator::start(&bed, regions), bed.controller(""), bed.controller(""));
    let cluster = |(index, name): (usize, &&str)| {
        let days = |n: usize| 60 + (n * n * 7 + index * 31) % 300;
        let nodes = (0..30 + 9 * index).map(|n| json!({"name": format!("worker-{}-{n}", days(n)), "address": agents.address(n), "role": "worker"}));
        json!({"name": name, "csr": false, "nodes": nodes.collect::<Vec<_>>()})
    };
    first
        .client("apply -f -")
        .feed(
            &json!({"clusters": regions.iter().enumerate().map(cluster).collect::<Vec<_>>()})
                .to_string(),
        )
        .ok();
    let (soon, fine) = (Tree::new(TEN_DAYS), Tree::new(YEAR));
    let (expiring, mut lost) = (bed.agent("eu-west", &soon, ""), bed.agent("us-east", &fine, ""));
    first.add("eu-west/cp-1", &expiring.address);
    first.add("us-east/cp-1", &lost.address);
    lost.kill();
    first.cli("inspect us-east/cp-1").exits(1);
    first.cli("rotation report ap-south --state failed --phase re-encrypt").ok();
    wait_eq(|| bed.postgres.sql("SELECT count(*) FROM nodes WHERE observed_at IS NULL"), "0");

    let fleet = text(&document(&second, "/"));
    for expected in [
        "Clusters ✖ 1 critical ? 1 unknown ▲ 1 expiring ✔ 1 ok",
        "1 node ? can't be seen 1 node ▲ expiring 0 nodes ▲ incomplete 174 nodes ✔ ok",
        "warning window: 45 days",
        "restart its static pods; then: notafter inspect eu-west",
        "notafter inspect us-east/cp-1",
        "maintenance release ap-south",
    ] {
        assert!(fleet.contains(expected), "{expected}: {fleet}");
    }
    // Each reads its own clusters from memory and the other's from the database.
    let timeline =
        |replica: &Controller| replica.get("/").1.split_once("</svg>").unwrap().0.to_owned();
    assert_eq!(timeline(&first), timeline(&second));
    let table = fleet.split_once("Clusters, worst first").unwrap().1;
    assert!(
        ["ap-south ✖", "us-east ?", "eu-west ▲", "eu-north ✔"]
            .map(|name| table.find(name).unwrap())
            .is_sorted(),
        "{table}"
    );
    let node = text(&document(&first, "/clusters/us-east/nodes/cp-1"));
    for expected in [
        "as last seen",
        "failed (unreachable)",
        "credentials_changed",
        &fine.fingerprint("/etc/kubernetes/admin.conf"),
    ] {
        assert!(node.contains(expected) && !node.contains('✔'), "{expected}: {node}");
    }
    assert!(text(&first.get("/clusters/ap-south").1).contains("Lock retained by"));
    assert_eq!(text(&first.get("/search?q=CP-").1).matches("/cp-1").count(), 2);

    let dir = shared_dir("screenshots");
    let shots = [
        ("/", "fleet", "--window-size=1280,1040"),
        ("/", "fleet-dark", "--window-size=1280,1040 --blink-settings=preferredColorScheme=0"),
        ("/", "fleet-phone", "--window-size=390,1900"),
        ("/clusters/ap-south", "cluster", "--window-size=1280,900"),
        ("/clusters/us-east/nodes/cp-1", "node", "--window-size=1280,1200"),
    ]
    .map(|(path, name, flags)| screenshot(&first, path, &dir.join(format!("{name}.png")), flags));
    assert!(shots.iter().all(|png| png.len() > 20_000));

    std::fs::remove_file(fine.at("/etc/kubernetes/pki/etcd/peer.crt")).unwrap();
    lost.restart();
    first.cli("inspect us-east/cp-1").ok();
    assert!(text(&first.get("/").1).contains("etcd-peer is missing"));
    first.add("eu-north/rude", agents.address(0));
    assert!(document(&first, "/clusters/eu-north/nodes/rude").contains("&lt;script&gt;alert(1)"));
    document(&first, "/search?q=%22%3E%3Cscript%3Ealert(1)%3C/script%3E%00");
}

#[test]
fn the_page_is_locked_down_says_when_it_is_blind_and_can_be_turned_off() {
    let mut bed = Bed::new();
    let (controller, off) = (bed.controller(""), bed.controller("web.enabled=false"));
    let reply = http().get(format!("http://{}/", controller.web)).send().unwrap();
    assert!(
        reply.headers()["content-security-policy"].as_bytes().starts_with(b"default-src 'none';")
    );
    assert!(reply.text().unwrap().contains("Nothing is watched yet"));
    assert_eq!(
        ["/clusters/nope", "/clusters/%3Cb%3E", "/clusters/a/nodes/b"]
            .map(|path| controller.get(path).0),
        [404; 3]
    );
    assert_eq!((off.get("/").0, off.get("/metrics").0), (404, 200));
    bed.postgres.stop();
    let (status, page) = controller.get("/");
    assert!(status == 503 && page.contains("the database is unavailable"), "{status} {page}");
}
