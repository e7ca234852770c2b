//! `notafter audit-logs`.

use notafter_testbed::{
    hosted::{Hosting, core},
    process::{Ran, Run, notafter},
    write,
};
use serde_json::{Value, json};

use super::snapshots::{Crashing, SNAPSHOTS};

pub fn audit_logs(hosting: &Hosting, words: &str) -> Ran {
    notafter().env("KUBECONFIG", hosting.kubernetes.admin()).arg("audit-logs").words(words).run()
}

#[test]
fn snapshots_are_listed_with_their_crash_and_restored_after_their_claim_has_gone() {
    let hosting = Crashing::with_pods(&["kas"], json!({}));
    let kubernetes = &hosting.kubernetes;
    let run = |words: &str| audit_logs(&hosting, words);
    run("list hosted").exits(0).says("There are no snapshots");
    assert_eq!(run("list hosted -o json").json(), json!([]));
    run("list hoted").exits(2).says("there is no namespace hoted");
    run("list a/../b").exits(2).says("is not a Kubernetes name");
    run("list hosted --context other").exits(2).says("cannot use the kubeconfig");
    let broken = write(hosting.bed.at("broken.conf"), "users: [{user: {token: hunter2}");
    let refused = run(&format!("list hosted --kubeconfig {broken}")).exits(2);
    assert!(!refused.says("not a valid kubeconfig").stderr.contains("hunter2"));

    hosting.snapshot_class("fast", "disk.example.com", false);
    hosting.crash("kas", 2);
    hosting.covered("kas", 2);
    let name = hosting.snapshots().remove(0);
    let set_status = |status: Value| {
        kubernetes.patch(&format!("{SNAPSHOTS}/{name}/status"), json!({"status": status}));
    };
    set_status(json!({"error": {"message": "no \u{1b}room"}}));
    run("list hosted").says("restart 2, exit 137, OOMKilled").says("pending: no  room");
    run(&format!("restore {name}")).exits(2).says("is not ready to be restored");
    set_status(json!({"readyToUse": true, "restoreSize": "8Gi", "error": null}));
    let listed = run("list hosted -o json").json()[0].take();
    assert_eq!([&listed["name"], &listed["pod"], &listed["state"]], [&name, "kas", "ready"]);
    assert_eq!(listed["crash"]["exitCode"], 137);

    kubernetes.delete(&core("pods/kas"));
    kubernetes.delete(&core("persistentvolumeclaims/kas-audit-logs-kas"));
    hosting.storage_class("the-new-default");
    let restricted = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    kubernetes.patch("/api/v1/namespaces/hosted", json!({"metadata": {"labels": restricted}}));
    run("restore absent").exits(2).says("no snapshot absent in any namespace");
    run(&format!("restore {name} -n default")).exits(2).says("in default");
    let printed = run(&format!("restore {name}")).exits(0).says("kubectl -n hosted cp").stdout;
    kubernetes.kubectl("apply --dry-run=server --validate=strict -f -").feed(&printed).ok();
    assert_eq!(kubernetes.names(&core("persistentvolumeclaims")), [""; 0]);

    for _ in 0..2 {
        run(&format!("restore {name} --apply --image registry.example/tools")).ok();
    }
    let claim = kubernetes.list(&core("persistentvolumeclaims"))[0].take();
    assert_eq!(claim["spec"]["dataSource"]["name"], name);
    assert_eq!(claim["spec"]["storageClassName"], "fast");
    assert_eq!(claim["spec"]["resources"]["requests"]["storage"], "8Gi");
    let pod = kubernetes.list(&core("pods"))[0]["spec"].take();
    assert_eq!(pod["volumes"][0]["persistentVolumeClaim"]["claimName"], claim["metadata"]["name"]);
    assert_eq!(pod["containers"][0]["image"], "registry.example/tools");
}
