//! `notafter certs`.

use notafter_testbed::{
    certificates::{aged, dated},
    controller::{Bed, Controller},
    each, items,
    process::{Run, command},
    seconds,
    simulator::Simulator,
    tenant::{VALIDATING, configuration, webhook},
    tree::{TEN_DAYS, Tree, YEAR},
    wait_eq, write,
};
use serde_json::{Value, json};

use crate::cluster_certificates::Watched;

const APISERVER: &str = "/etc/kubernetes/pki/apiserver.crt";

fn is_soonest_first(listed: &Value) -> bool {
    items(listed).iter().map(|row| seconds(&row["notAfter"])).is_sorted()
}

fn only(controller: &Controller, filter: &str) -> Value {
    let listed = controller.json(&format!("certs {filter}"));
    assert_eq!(items(&listed).len(), 1, "{listed}");
    listed[0].clone()
}

#[test]
fn every_certificate_has_a_row_and_what_is_stale_or_unknown_says_so() {
    let (bed, old, young) = (Bed::new(), Tree::new(TEN_DAYS), Tree::new(YEAR));
    let (mut old_agent, young_agent) = (bed.agent("prod", &old, ""), bed.agent("lab", &young, ""));
    let controller = bed.controller("");
    let shown = [
        controller.add("lab/cp-1", &young_agent.address),
        controller.add("prod/cp-1", &old_agent.address),
    ];

    let all = controller.json("certs");
    let credentials = shown.iter().flat_map(|node| items(&node["credentials"]));
    assert_eq!(items(&all).len(), credentials.filter(|each| each["notAfter"].is_string()).count());
    assert!(is_soonest_first(&all) && items(&all).iter().all(|row| row["stale"] == false));
    let row = only(&controller, "--within 60d --credential apiserver");
    assert_eq!([&row["cluster"], &row["node"], &row["path"]], ["prod", "cp-1", APISERVER]);
    assert_eq!(row["notAfter"], old.dates()["apiserver"]);
    let fingerprint = old.fingerprint(APISERVER).to_uppercase();
    assert_eq!(
        only(&controller, &format!("--fingerprint {}:{}", &fingerprint[..2], &fingerprint[2..12])),
        row
    );
    assert_eq!(only(&controller, "lab --credential kubelet-client")["cluster"], "lab");
    assert_eq!(controller.json("certs --within 1w"), json!([]));

    // No metadata leaves an agent that was not told to report it.
    assert!(!bed.postgres.dump("").contains("CN=") && row["subject"].is_null());

    old_agent.kill();
    controller.cli("inspect prod").exits(1);
    controller.add("prod/unseen", &old_agent.address);
    assert_eq!(only(&controller, "prod --credential apiserver")["stale"], true);
    controller.cli("certs prod").exits(0).says(") stale").says(APISERVER);
    controller.cli("certs --within 0").exits(0).says("Not listed: 1 node with no known date");
    controller.cli("certs prod --within 0").says("May be out of date or incomplete: 2 nodes");
    assert!(!controller.cli("certs lab").ok().contains("stale"));
    bed.postgres.sql("UPDATE nodes SET report = '[]' WHERE report IS NOT NULL");
    controller.cli("certs").says("Not listed: 3 nodes");

    for (mistake, advice) in [
        ("nosuch", "cluster list"),
        ("--credential api", "use one of kubelet-client"),
        ("--fingerprint abc", "8 to 64 hex digits"),
        ("--within soon", "expected a duration"),
        ("--within=-1d", "negative"),
    ] {
        assert_eq!(
            controller.cli(&format!("certs -o csv {mistake}")).exits(2).says(advice).stdout,
            ""
        );
    }
}

#[test]
fn metadata_is_what_openssl_reads_and_is_never_a_label_or_a_formula() {
    let (bed, tree) = (Bed::new(), Tree::new(YEAR));
    let mut params = dated("a.example.com", 1, 900);
    params.serial_number = Some(vec![0x12, 0xe4].into());
    let many = (0..500).map(|n| format!("n{n}.example.com").try_into().unwrap());
    params.subject_alt_names.extend(many.map(rcgen::SanType::DnsName));
    params.distinguished_name.push(rcgen::DnType::CommonName, "a,\"b\"\x1b[2J");
    let odd = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap();
    write(tree.at("/opt/odd.crt"), odd.pem());
    let agent = bed.agent("prod", &tree, "--report-metadata --extra-file /opt/odd.crt");
    let controller = bed.controller("");
    controller.add("prod/cp-1", &agent.address);

    let row = only(&controller, "--credential apiserver");
    let printed = command("openssl")
        .words("x509 -noout -subject -issuer -serial -ext subjectAltName -nameopt sep_comma_plus_space -in")
        .arg(tree.at(APISERVER))
        .run()
        .ok();
    let lines: Vec<_> = printed.lines().map(str::trim).collect();
    for (line, field) in lines.iter().zip(["subject", "issuer", "serial"]) {
        let ours = format!("{field}={}", row[field].as_str().unwrap());
        assert!(line.eq_ignore_ascii_case(&ours), "{line} is not {ours}");
    }
    assert_eq!(each(&row["names"], "").join(", "), lines[4].replace("IP Address:", "IP:"));
    assert_eq!(row["keyType"], "RSA-2048");
    controller.cli("certs --credential kubelet-client").says("O=system:nodes, CN=system:node:cp-1");
    assert!(!controller.get("/metrics").1.contains("CN="));
    assert!(!controller.cli("audit export").ok().contains("CN="));

    let odd = only(&controller, "--credential extra");
    assert_eq!((items(&odd["names"]).len(), &odd["namesOmitted"]), (32, &json!(469)));
    let script =
        "import csv, json, sys; print(json.dumps(list(csv.DictReader(sys.stdin, strict=True))))";
    let csv = controller.cli("certs --credential extra -o csv").ok();
    let read = command("python3").args(["-c", script]).feed(&csv).json();
    assert_eq!([&read[0]["serial"], &read[0]["stale"]], ["'12e4", "no"]);
    assert!(read[0]["subject"] == odd["subject"] && !csv.contains('\x1b'));

    // What an agent no longer reports is forgotten.
    let silent = bed.agent("prod", &tree, "");
    controller.cli(&format!("node set prod/cp-1 --address {}", silent.address)).ok();
    controller.cli("inspect prod").ok();
    assert!(!bed.postgres.dump("").contains("CN="));
}

#[test]
fn more_nodes_than_one_read_holds_are_listed_whole_and_in_order() {
    let bed = Bed::new();
    let (agents, controller) = (Simulator::start(&bed, ["big"]), bed.controller(""));
    let node = |n: usize| json!({"name": format!("w-{}-{n}", 40 + n * 7919 % 325), "address": agents.address(n), "role": "worker"});
    let nodes: Value = (0..1100).map(node).collect();
    let fleet = json!({"clusters": [{"name": "big", "csr": false, "nodes": nodes}]});
    controller.client("apply -f -").feed(&fleet.to_string()).ok();
    wait_eq(|| bed.postgres.sql("SELECT count(observed_at) FROM nodes"), "1100");
    let inspected = controller.json("inspect");
    let credentials =
        items(&inspected["nodes"]).iter().flat_map(|node| items(&node["credentials"]));
    let dated = credentials.filter(|each| each["notAfter"].is_string()).count();
    let listed = controller.json("certs");
    assert!(dated >= 1100 && items(&listed).len() == dated && is_soonest_first(&listed));
}

#[test]
fn healthy_certificates_inside_a_cluster_take_their_places_among_the_nodes() {
    let watched = Watched::start();
    let hook = |days| webhook(&format!("d{days}.example.com"), "Fail", &aged(400, days));
    watched.tenant.create(VALIDATING, configuration("policy", [5000, 100, 50].map(hook)));
    let controller = &watched.controller;
    controller.cli("inspect prod");

    let all = controller.json("certs");
    assert!(is_soonest_first(&all) && items(&all).iter().any(|row| row["node"] == "cp-1"));
    let soon = controller.json("certs --credential validating_webhook --within 200d");
    assert_eq!(each(&soon, "/path"), ["policy/d50.example.com", "policy/d100.example.com"]);
    assert!(items(&soon).iter().all(|row| row["stale"] == false && items(&all).contains(row)));

    write(watched.bed.at("tenants/prod.conf"), "damaged");
    controller.cli("inspect").exits(1).says("prod: certificates inside it not all read");
    let blind = controller.cli("certs --credential validating_webhook -o json");
    let blind = blind.says("some of the certificates inside 1 cluster").json();
    assert!(items(&blind).len() == 3 && items(&blind).iter().all(|row| row["stale"] == true));
}
