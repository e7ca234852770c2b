//! `validate`, `diff`, `apply` and `export`, as a pipeline runs them.

use std::{os::unix::fs::symlink, sync::Arc};

use notafter_testbed::{
    controller::Bed,
    free_port,
    process::{Run, notafter},
    temp_dir, write,
};
use notafter_transport::{serve::Listener, tls::TlsDir};
use parking_lot::Mutex;
use serde_json::json;

fn cluster(name: &str, settings: &str, nodes: &[&str]) -> String {
    let line = |node| {
        format!("  - {{name: {node}, address: '127.0.0.1:1', role: worker, joined: false}}\n")
    };
    format!(
        "clusters:\n- name: {name}\n  {settings}\n  nodes:\n{}",
        nodes.iter().map(line).collect::<String>()
    )
}

#[test]
fn diff_names_what_apply_then_changes_and_too_many_removals_change_nothing() {
    let bed = Bed::new();
    let controller = bed.controller("");
    let (folder, lab) = (bed.at("fleet"), write(bed.at("lab.yaml"), cluster("lab", "", &["a"])));
    write(bed.at("fleet/eu/prod.YML"), cluster("prod", "", &["a", "b"]));
    let diff = |flags: &str| controller.cli(&format!("diff -f {folder} {flags}"));
    diff("")
        .exits(1)
        .says("+ cluster prod\n+ node prod/a: address 127.0.0.1:1, role worker, joined false\n");
    assert_eq!(controller.json("audit list"), json!([]));
    controller.cli(&format!("apply -f {folder} -f {lab}")).exits(0).says("+ node lab/a");
    diff("").exits(0);

    let edited = cluster("prod", "csr: off", &["a", "c"]).replacen("worker", "etcd", 1);
    write(bed.at("fleet/eu/prod.YML"), edited);
    let expected = "- cluster lab\n- node lab/a\n~ cluster prod: csr true -> false\n\
        ~ node prod/a: role worker -> etcd\n\
        + node prod/c: address 127.0.0.1:1, role worker, joined false\n- node prod/b\nClusters:";
    assert!(diff("--prune").exits(1).says(expected).stdout.starts_with(expected));
    assert_eq!(
        diff("--prune -o json").exits(1).json()["changes"][3],
        json!({"action": "updated", "cluster": "prod", "node": "a", "fields": {"role": {"from": "worker", "to": "etcd"}}})
    );

    let apply =
        |limit: u32| controller.cli(&format!("apply -f {folder} --prune --max-removals {limit}"));
    let state = || (controller.cli("export").ok(), controller.cli("audit verify").ok());
    let before = state();
    apply(2).exits(2).says("3 removals").says("nothing was changed");
    assert_eq!(state(), before);
    apply(3).exits(0).says(expected);
    diff("--prune").exits(0);
}

#[test]
fn an_export_applies_with_no_change_whatever_the_fleet_holds() {
    let bed = Bed::new();
    let controller = bed.controller("");
    assert_eq!(controller.cli("export").ok(), "clusters: []\n");
    let settings = "<<: {renewal: automatic, csr: off, certificates: off, tlsSecrets: [b, a], \
        kubeconfigSecret: fleet/x, labels: {env: 'no', team.io/id: '007'}}";
    let many: Vec<_> = (0..450).map(|number| format!("n{number}")).collect();
    for file in [
        cluster("'no'", settings, &["'007'", "'null'", "'1e3'", "found", "joiner", "old"]),
        cluster("big", "", &many.iter().map(String::as_str).collect::<Vec<_>>()),
        cluster("capi", "", &["found"]),
        cluster("capi-tuned", "csr: off", &["found"]),
        cluster("capi-mixed", "", &["found", "own"]),
    ] {
        controller.client("apply -f -").feed(&file).ok();
    }
    bed.postgres.sql(
        "UPDATE clusters SET discovered = true, kubeconfig_secret = 'capi/k' WHERE name LIKE 'capi%';
         UPDATE nodes SET discovered = name = 'found', self_registered = name = 'joiner';
         UPDATE nodes SET address = '127.0.0.256:1' WHERE name = 'old'",
    );

    let (export, ledger) = (controller.cli("export").ok(), controller.cli("audit verify").ok());
    assert!(!["found", "joiner", "\"capi\""].iter().any(|name| export.contains(name)), "{export}");
    controller.client("diff -f - --prune").feed(&export).exits(0).says("455 unchanged");
    controller.client("apply -f - --prune --max-removals 0").feed(&export).ok();
    assert_eq!(controller.cli("audit verify").ok(), ledger);

    let diff = |file: &str| controller.client("diff -f -").feed(file);
    diff(&export.replace(".256:", ".257:")).exits(2).says("no/old").says("from 0 to 255");
    diff(&export.replace(":\"007\"", ":\"8\"")).exits(1).says("~ cluster no: labels");
    diff(&cluster("'no'", settings, &["joiner"])).exits(1).says("source enrolled -> operator");

    bed.postgres.sql("UPDATE nodes SET role = 'from-the-future' WHERE name = 'old'");
    let cut_short = controller.cli("export").exits(2).says("no/old").stdout;
    notafter().words("validate -f -").feed(&cut_short).exits(2);
}

#[test]
fn files_are_validated_with_no_server() {
    let folder = temp_dir();
    let at = |name: &str| folder.path().join(name);
    let validate = || notafter().words("validate -f").arg(folder.path()).run();
    write(at("README.md"), "not a fleet");
    write(at(".git/config.yaml"), "[");
    validate().exits(2).says("holds no .yaml");

    write(at("a.yaml"), cluster("prod", "", &["a", "b"]));
    symlink(folder.path(), at("loop")).unwrap();
    symlink(at("a.yaml"), at("same.yaml")).unwrap();
    validate().exits(0).says("1 cluster and 2 nodes in 1 file");

    let namespaces = format!("tlsSecrets: [{}]", "a,".repeat(101));
    for (text, cause) in [
        (cluster("Prod", "", &[]), "prod is given twice, first in"),
        (cluster("lab", "", &["a", "A"]), "\"a\" of lab: it is given twice"),
        (cluster("lab", "", &["a"]).replace(".1:", ".256:"), "lab/a"),
        (cluster("lab", "renewl: manual", &[]), "line 3"),
        (cluster("lab", &namespaces, &[]), "at most 100"),
        (String::new(), "b.json"),
    ] {
        write(at("b.json"), text);
        validate().exits(2).says("b.json").says(cause);
    }
    std::fs::remove_file(at("b.json")).unwrap();
    symlink(at("gone"), at("more")).unwrap();
    validate().exits(2).says("more: cannot read it");
}

/// Of the calls here, 0.1.0 has only `Apply`, and would pass over the limit in it.
#[test]
fn a_replica_that_knows_no_limit_is_not_asked_to_apply_under_one() {
    let (bed, runtime) = (Bed::new(), tokio::runtime::Runtime::new().unwrap());
    let calls = Arc::new(Mutex::new(Vec::new()));
    let record = calls.clone();
    let routes = axum::Router::new().fallback(async move |uri: http::Uri| {
        record.lock().push(uri.path().rsplit('/').next().unwrap().to_owned());
        [("content-type", "application/grpc"), ("grpc-status", "12")]
    });
    let address = format!("127.0.0.1:{}", free_port());
    let _inside = runtime.enter();
    let tls = TlsDir::mutual(bed.at("pki/controller").as_ref()).unwrap();
    let listener = Listener::bind("test", address.parse().unwrap(), Some(tls), 8).unwrap();
    runtime.spawn(listener.serve(routes));

    let connection = format!("--server {address} --tls-dir {}", bed.at("pki/operator"));
    let run = |words: &str| notafter().words(words).words(&connection).feed("clusters: []");
    for words in ["apply -f - --prune --max-removals 9", "diff -f -", "export"] {
        assert_eq!(run(words).exits(2).says("0.1.0").stdout, "");
    }
    run("apply -f - --prune");
    assert_eq!(*calls.lock(), ["ApplyAndList", "ApplyAndList", "Export", "ApplyAndList", "Apply"]);
}
