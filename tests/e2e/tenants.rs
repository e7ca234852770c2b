//! A tenant's CSRs and kubeconfig, against the real API server.

use std::{io::ErrorKind, net::TcpListener, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_testbed::{
    chart,
    controller::Bed,
    each,
    kubernetes::{ADMIN_TOKEN, CSRS, Kubernetes},
    process::{Run, command},
    read,
    tree::{Tree, YEAR},
    wait_eq, wait_until, write,
};
use serde_json::{Value, json};

#[test]
fn csrs_are_counted_in_every_condition_across_pages_and_kept_through_an_outage() {
    let (mut tenant, bed) = (Kubernetes::start(), Bed::new());
    let controller = bed.controller(&format!("tenants.kubeconfigDir={}", bed.at("tenants")));
    let counts = || {
        ["pending", "failed", "denied"]
            .map(|state| controller.metric(&format!("serving_csr_count prod {state}")))
    };
    controller.cli("cluster add prod").ok();
    controller.cli("inspect prod").says("no kubeconfig");
    assert_eq!(
        (counts(), controller.metric("serving_csr_observation_age_seconds prod")),
        ([None; 3], Some(-1.0))
    );
    write(bed.at("tenants/prod.conf"), tenant.least_kubeconfig());

    tenant.start_manager("csrsigning");
    tenant.csr("issued", Some("Approved"), json!({}));
    tenant.csr("failed", Some("Approved"), json!({"usages": ["digital signature"]}));
    wait_until("the signer", || {
        tenant.get(&format!("{CSRS}/issued"))["status"]["certificate"].is_string()
            && tenant.get(&format!("{CSRS}/failed")).to_string().contains("\"Failed\"")
    });
    tenant.manager = None;
    tenant.csr("unissued", Some("Approved"), json!({}));
    tenant.csr("denied", Some("Denied"), json!({}));
    tenant.csr("not-ours", Some("Denied"), json!({"signerName": "example.com/other"}));
    (0..520).for_each(|n| tenant.csr(&format!("leaked-{n}"), None, json!({})));
    controller.cli("inspect prod").exits(0);
    assert_eq!(counts(), [521.0, 1.0, 1.0].map(Some));
    assert_eq!(controller.metric("change_latency_seconds_count cluster_added"), Some(1.0));
    wait_until("the oldest to age", || {
        controller.metric("serving_csr_oldest_pending_age_seconds prod") > Some(0.0)
    });

    tenant.delete(&format!("{CSRS}/denied"));
    controller.cli("inspect prod").exits(0);
    tenant.stop_server();
    controller.cli("inspect prod").exits(1);
    assert_eq!(counts(), [521.0, 1.0, 0.0].map(Some));
    controller.cli("status").says("its CSRs can't be seen").says("refused");
    controller.cli("cluster set prod --csr off").ok();
    assert_eq!(controller.metrics().after("serving_csr"), [""; 0]);
}

#[test]
fn an_unsafe_kubeconfig_is_rejected_before_anything_is_run_read_or_dialled() {
    let bed = Bed::new();
    let mut settings = bed.command(&format!("tenants.kubeconfigDir={}", bed.at("tenants")));
    let controller = bed.launch(settings.env("RUST_LOG", "trace")).ready();
    controller.cli("cluster add prod").ok();
    controller.cli("inspect prod").says("no kubeconfig");
    // Opening the pipe would hang the attempt, and a connection would wait in the listener.
    let (pipe, ran, listener) =
        (bed.at("pipe"), bed.at("ran"), TcpListener::bind("127.0.0.1:0").unwrap());
    command("mkfifo").arg(&pipe).run().ok();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let offer = |part: &str, field: &str, value: Value| {
        let mut file = json!({
            "current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": format!("https://{address}")}}],
            "users": [{"name": "a", "user": {"token": "t0ps3cret"}}],
        });
        file[format!("{part}s")][0][part][field] = value;
        write(bed.at("tenants/prod.conf"), file.to_string());
    };
    let cases = [
        (
            "user",
            "exec",
            json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [ran]}),
        ),
        (
            "user",
            "auth-provider",
            json!({"name": "gcp", "config": {"cmd-path": "touch", "cmd-args": ran}}),
        ),
        ("user", "tokenFile", json!(pipe)),
        ("user", "client-certificate", json!(pipe)),
        ("user", "client-key", json!(pipe)),
        ("user", "as", json!("admin")),
        ("user", "as-uid", json!("0")),
        ("user", "as-groups", json!(["system:masters"])),
        ("user", "as-user-extra", json!({"a": ["b"]})),
        ("cluster", "certificate-authority", json!(pipe)),
        ("cluster", "proxy-url", json!(format!("http://{address}"))),
        ("cluster", "insecure-skip-tls-verify", json!(true)),
        ("cluster", "server", json!(format!("http://{address}"))),
        ("cluster", "size", json!(" ".repeat(1 << 20))),
    ];
    for (part, field, value) in cases.clone() {
        offer(part, field, value);
        controller.cli("inspect prod").exits(1).says(&format!("rejected: {field}:"));
        assert!(
            controller.process.wait_for_log(&format!("field=\"{field}\"")).contains("cluster=prod")
        );
    }
    assert!(
        controller.metric("tenant_kubeconfig_rejected_total secret") >= Some(cases.len() as f64)
    );
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert!(!Path::new(&ran).exists());
    assert!(!(bed.postgres.dump("") + &controller.process.log()).contains("t0ps3cret"));

    offer("cluster", "insecure-skip-tls-verify", json!(false));
    controller.cli("inspect prod --no-wait").ok();
    wait_until("a harmless one to be dialled", || listener.accept().is_ok());
}

#[test]
fn a_kubeconfig_is_published_and_refreshed_but_never_over_anothers_secret() {
    let (kubernetes, bed, tree) = (Kubernetes::start(), Bed::new(), Tree::new(YEAR));
    let controller = chart::run(
        &kubernetes,
        &bed,
        &json!({"tenants": {"publishKubeconfigs": true}, "log": {"format": "json"}}),
    );
    let conf = tree.at("/etc/kubernetes/admin.conf");
    let published = |cluster: &str| {
        let secret =
            kubernetes.get(&format!("/api/v1/namespaces/notafter/secrets/{cluster}-kubeconfig"));
        String::from_utf8(
            STANDARD.decode(secret["data"]["value"].as_str().unwrap_or_default()).unwrap(),
        )
        .unwrap()
    };
    let join = |cluster: &str, identity: &str, tree: &Tree, flags: &str| {
        let agent = bed.agent(&format!("{cluster} {identity}"), tree, flags);
        controller.add(&format!("{cluster}/cp-1"), &agent.address);
        agent
    };
    let (trusted, export) = ("--control-plane", "--allow-kubeconfig-export");

    kubernetes.secret("notafter", json!({"name": "theirs-kubeconfig"}), "value", "theirs");
    let hostile = Tree::new(YEAR);
    write(hostile.at("/etc/kubernetes/admin.conf"), read(&conf) + "    exec: {command: sh}\n");
    let _agents = [
        join("theirs", trusted, &tree, export),
        join("plain", "", &tree, export),
        join("unwilling", trusted, &tree, ""),
        join("hostile", trusted, &hostile, export),
        join("prod", trusted, &tree, export),
    ];
    wait_eq(|| published("prod"), read(&conf));
    controller.process.wait_for_log("lacks the control-plane identity");
    controller.process.wait_for_log("without --allow-kubeconfig-export");
    let rejection: Value =
        controller.process.wait_for_log("rejected a kubeconfig").parse().unwrap();
    assert_eq!(
        [&rejection["cluster"], &rejection["from"], &rejection["field"]],
        ["hostile", "the node cp-1", "exec"]
    );
    assert!(controller.metric("tenant_kubeconfig_rejected_total node_agent") > Some(0.0));

    tree.kubeadm("certs renew admin.conf --config /kubeadm.yaml").ok();
    controller.cli("inspect theirs").ok();
    controller.cli("inspect prod").ok();
    wait_eq(|| published("prod"), read(&conf));
    assert_eq!(["theirs", "plain", "unwilling", "hostile"].map(published), ["theirs", "", "", ""]);
    wait_eq(
        || {
            each(&controller.json("audit list prod"), "/kind")
                .iter()
                .filter(|kind| *kind == "kubeconfig_published")
                .count()
        },
        4,
    );
    let everything = bed.postgres.dump("") + &controller.process.log();
    assert!(!everything.contains("LS0tLS1CRUdJTi") && !everything.contains(ADMIN_TOKEN));
}
