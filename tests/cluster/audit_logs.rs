//! Audit log persistence under a real kubelet and real Services. There is no CSI driver, so the
//! volume is a local one and its snapshot is never cut.

use notafter_testbed::{
    checkout, each,
    hosted::HOSTED,
    process::{Ran, Run, command},
};
use serde_json::{Value, json};

use crate::{
    manual::{Shell, blocks},
    nodes::{Cluster, eventually},
};

/// Any image with a shell will do, and every node has this one.
const IMAGE: &str = "postgres:18";
const VOLUME: &str = "/var/audit-logs";
/// Like the API server, it keeps its log to itself. Only its first run crashes.
const STAND_IN: &str = "umask 077; cd /logs; [ -e audit.log ] && exec sleep 3600; \
    echo 'the last request' >audit.log; exit 7";

fn kubectl(cluster: &Cluster, words: &str, input: &Value) -> Ran {
    let mut kubectl = command("kubectl");
    kubectl.env("KUBECONFIG", cluster.kubeconfig()).words("-n hosted").words(words);
    kubectl.feed(&input.to_string())
}

fn apply(cluster: &Cluster, object: &Value) {
    eventually(|| kubectl(cluster, "apply -f -", object));
}

fn install(cluster: &Cluster, shell: &Shell) {
    let node = cluster.last();
    node.shell(&format!("mkdir {VOLUME}")).ok();
    let crds = checkout("fixtures/crds/upstream");
    cluster.kubectl(&format!("apply -f {}", crds.display())).ok();
    let driver = "kubernetes.io/no-provisioner";
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node.name]});
    for object in [
        json!({
            "apiVersion": "v1", "kind": "Namespace",
            "metadata": {"name": "hosted", "labels": {HOSTED: "true"}},
        }),
        json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass",
            "metadata": {"name": "fast"}, "provisioner": driver,
        }),
        json!({
            "apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshotClass",
            "metadata": {"name": "fast-snapshots"}, "driver": driver,
        }),
        json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "audit-logs"},
            "spec": {
                "storageClassName": "fast",
                "capacity": {"storage": "5Gi"},
                "accessModes": ["ReadWriteOnce"],
                "local": {"path": VOLUME},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
            },
        }),
    ] {
        apply(cluster, &object);
    }
    shell.run(&blocks("audit-logs.md", "Setting it up")[0]).ok();
    eventually(|| cluster.kubectl("wait --for condition=Ready alpc/cluster --timeout 10s"));
}

pub fn a_crash_leaves_its_log(cluster: &Cluster, shell: &Shell) {
    install(cluster, shell);
    let labels = json!({"app": "kube-apiserver"});
    let pod = json!({
        "terminationGracePeriodSeconds": 1,
        "containers": [{
            "name": "kube-apiserver",
            "image": IMAGE,
            "command": ["sh", "-c", STAND_IN],
            "securityContext": {"runAsUser": 1234},
            "volumeMounts": [{"name": "logs", "mountPath": "/logs"}],
        }],
        "volumes": [{"name": "logs", "emptyDir": {}}],
    });
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "kube-apiserver"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    });
    apply(cluster, &deployment);
    eventually(|| shell.run("notafter audit-logs list hosted | grep 'restart 1, exit 7'"));
    let snapshot = shell.json("audit-logs list hosted")[0].take();
    let pods = cluster.get("pods -n hosted");
    assert_eq!(each(&pods["items"], "/metadata/name"), [snapshot["pod"].as_str().unwrap()]);
    cluster.kubectl("-n hosted scale deployment kube-apiserver --replicas 0").ok();
    eventually(|| cluster.kubectl("-n hosted wait --for delete pods --all --timeout 10s"));

    // The reader pod of `restore`, on the claim itself.
    let name = snapshot["name"].as_str().unwrap();
    let ready = r#"--subresource status --type merge -p {"status":{"readyToUse":true}}"#;
    cluster.kubectl(&format!("-n hosted patch volumesnapshot {name} {ready}")).ok();
    let printed = shell.run(&format!("notafter audit-logs restore {name} --image {IMAGE}")).ok();
    let mut reader = serde_saphyr::from_multiple::<Value>(&printed).unwrap().remove(1);
    reader["metadata"]["name"] = "reader".into();
    reader["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"] = snapshot["claim"].clone();
    apply(cluster, &reader);
    let log = eventually(|| cluster.kubectl("-n hosted exec reader -- cat /logs/audit.log"));
    assert_eq!(log, "the last request\n");
}

pub fn an_upgrade_rolls_nothing(cluster: &Cluster, shell: &Shell) {
    let theirs = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kas-config"},
        "data": {"config.json": "{}"},
    });
    let write = |verb: &str| kubectl(cluster, &format!("{verb} -o json -f -"), &theirs).json();
    let stored = write("create");
    assert!(stored["data"].to_string().contains("audit-log-maxsize"), "{stored}");

    let disrupt = "helm upgrade notafter chart/controller -n notafter --reuse-values --wait \
            --set-string podAnnotations.upgraded=true
        pods=$(kubectl -n notafter get pods -l app.kubernetes.io/component=admission -o name \
            --sort-by .metadata.creationTimestamp)
        kubectl -n notafter delete --force --grace-period 0 ${pods##*$'\\n'}
        kubectl -n notafter rollout status deployment notafter-admission --timeout 5m";
    let mut writes = 0;
    std::thread::scope(|scope| {
        let disruption = scope.spawn(|| shell.run(disrupt).ok());
        while !disruption.is_finished() {
            assert_eq!(write("replace")["data"], stored["data"], "after {writes} writes");
            writes += 1;
        }
    });
    println!("  kas-config was written {writes} times meanwhile");
    assert!(writes > 10);
}
