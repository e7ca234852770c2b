//! Clusters' labels: setting them, selecting by them, copying them and routing by them.

use notafter_testbed::{
    chart,
    controller::{Bed, Controller},
    each, items,
    kubernetes::Kubernetes,
    monitoring::{Alertmanager, Prometheus},
    process::Run,
    simulator::Simulator,
    wait_eq, wait_until,
};
use serde_json::{Value, json};

const LATE: &str = "NVKEKubeletCertificateExpiring";

/// Each cluster gets these labels, and a kubelet with three days left.
fn register(controller: &Controller, agents: &Simulator, clusters: &[(&str, Value)]) {
    let cluster = |(index, (name, labels)): (usize, &(&str, Value))| {
        let node =
            json!({"name": "worker-3-0", "address": agents.address(index), "role": "worker"});
        json!({"name": name, "csr": false, "labels": labels, "nodes": [node]})
    };
    let fleet = json!({"clusters": clusters.iter().enumerate().map(cluster).collect::<Value>()});
    controller.client("apply -f -").feed(&fleet.to_string()).ok();
}

fn labels(controller: &Controller, cluster: &str) -> Value {
    let clusters = controller.json("cluster list");
    let found = items(&clusters).iter().find(|listed| listed["name"] == cluster);
    found.map(|listed| listed["labels"].clone()).unwrap_or_default()
}

#[test]
fn labels_are_set_within_bounds_and_exported_on_one_series() {
    let bed = Bed::new();
    let mut controller = bed.controller("");
    controller.cli("cluster add bare").ok();
    controller.cli("cluster add prod --label env=live,trial=yes --label node=big").ok();
    controller.cli("cluster set prod --label env=test --label trial- --label a.io/b-c=d").ok();
    controller.cli("cluster set prod --csr off").says("a.io/b-c=d,env=test,node=big");

    let many: Vec<_> = (0..14).map(|number| format!("n{number}=v")).collect();
    for (bad, cause) in [
        ("env", "is not NAME=VALUE"),
        ("env=a\"b", "not a valid label value"),
        ("env=a,env=b", "given twice"),
        ("a_io_b_c=e", "both be label_a_io_b_c"),
        (&many.join(","), "at most 16 labels"),
    ] {
        controller.cli(&format!("cluster set prod --label {bad}")).exits(2).says(cause);
    }
    controller.restart();
    let scrape = controller.get("/metrics").1;
    let series = scrape.lines().filter(|line| line.starts_with("nvke_controller_cluster_labels"));
    let expected = concat!(
        r#"nvke_controller_cluster_labels{tenant_cluster="prod","#,
        r#"cluster_labels="a.io/b-c=d,env=test,node=big","#,
        r#"label_a_io_b_c="d",label_env="test",label_node="big"} 1"#
    );
    assert_eq!(series.collect::<Vec<_>>(), [expected]);

    let apply = |labels: &str| {
        let file = format!("clusters:\n- name: prod\n  labels: {labels}\n");
        controller.client("apply -f -").feed(&file)
    };
    apply("{team: a b}").exits(2).says("not a valid label value");
    apply("{tier: 1, pci: true, version: 1.30}").ok();
    assert_eq!(labels(&controller, "prod"), json!({"tier": "1", "pci": "true", "version": "1.30"}));
    let exported = controller.cli("export").ok();
    controller.client("diff -f -").feed(&exported).ok();
    let edited = exported.replace("1.30", "1.31");
    controller.client("diff -f -").feed(&edited).exits(1).says("version=1.31");
    apply("").ok();
    assert_eq!(labels(&controller, "prod"), Value::Null);
}

#[test]
fn every_listing_selects_by_label_and_a_selector_must_match() {
    let bed = Bed::new();
    let (agents, controller) = (Simulator::start(&bed, ["a", "b", "c"]), bed.controller(""));
    let fleet = [
        ("a", json!({"env": "live", "team": "storage"})),
        ("b", json!({"env": "live"})),
        ("c", json!({})),
    ];
    register(&controller, &agents, &fleet);
    controller.cli("inspect").ok();
    let clusters_in = |words: &str, list: &str| {
        let mut names = each(controller.json(words).pointer(list).unwrap(), "/cluster");
        names.sort();
        names.dedup();
        names
    };
    let commands =
        [("status", "/problems"), ("certs", ""), ("node list", ""), ("inspect", "/nodes")];
    for (command, list) in commands {
        assert_eq!(clusters_in(&format!("{command} -l env=live"), list), ["a", "b"], "{command}");
        assert_eq!(clusters_in(&format!("{command} -l env -l !team"), list), ["b"], "{command}");
        for unmatched in ["-l env=lvie", "c -l env=live"] {
            controller.cli(&format!("{command} {unmatched}")).exits(2).says("no cluster matches");
        }
    }
    assert_eq!(each(&controller.json("cluster list -l env!=live"), "/name"), ["c"]);
    controller.cli("status -l env=").exits(2).says("NAME=VALUE");
    controller.cli("cluster show a").says("env=live,team=storage");
    for cluster in ["a", "c"] {
        controller.cli(&format!("silence add {cluster} --for 1h --reason move")).ok();
    }
    assert_eq!(clusters_in("silence list -l env=live", ""), ["a"]);
    controller.cli("status -l team=storage").exits(0);
}

#[test]
fn alertmanager_routes_by_team_from_prometheus_and_from_the_controller() {
    let (bed, direct, behind_rules) = (Bed::new(), Alertmanager::start(), Alertmanager::start());
    let agents = Simulator::start(&bed, ["disks", "bare"]);
    let controller = bed.controller(&format!("alertmanager.urls=http://{}", direct.address));
    let own = json!({"team": "storage", "severity": "none", "tenant_cluster": "other"});
    register(&controller, &agents, &[("disks", own), ("bare", json!({}))]);
    let prometheus = Prometheus::start(&controller.web, "1s", Some(&behind_rules));
    let was_told = |alertmanager: &Alertmanager, receiver: &str, cluster: &str, status: &str| {
        wait_until(&format!("{receiver} to hear that {cluster} is {status}"), || {
            alertmanager.deliveries(LATE).iter().any(|(to, alert)| {
                let own = [&alert["labels"]["tenant_cluster"], &alert["labels"]["severity"]];
                to == receiver && own == [cluster, "warning"] && alert["status"] == status
            })
        });
    };
    for alertmanager in [&direct, &behind_rules] {
        was_told(alertmanager, "storage", "disks", "firing");
        was_told(alertmanager, "ticket", "bare", "firing");
    }

    controller.cli("cluster set disks --label team=network").ok();
    for alertmanager in [&direct, &behind_rules] {
        was_told(alertmanager, "storage", "disks", "resolved");
        was_told(alertmanager, "ticket", "disks", "firing");
    }
    let rules = notafter_testbed::get(&format!("{}/metrics", prometheus.url)).1;
    let mut failures =
        rules.lines().filter(|line| line.starts_with("prometheus_rule_evaluation_failures_total"));
    assert!(failures.next().is_some_and(|line| line.ends_with(" 0")), "{rules}");
}

#[test]
fn chosen_labels_are_copied_from_cluster_api_and_an_operators_come_first() {
    const CLUSTERS: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default/clusters";
    let (kubernetes, bed) = (Kubernetes::start(), Bed::new());
    let metadata =
        json!({"name": "prod-kubeconfig", "labels": {"cluster.x-k8s.io/cluster-name": "prod"}});
    kubernetes.secret("default", metadata, "value", &kubernetes.least_kubeconfig());
    let discovery = json!({"clusters": true, "namespaces": ["default"], "labels": ["team", "a.io/env", "empty"]});
    let controller = chart::run(&kubernetes, &bed, &json!({"tenants": {"discovery": discovery}}));
    let says = |text| controller.cli("status").stdout.contains(text);
    wait_until("the failure to show", || says("cluster.x-k8s.io is not installed"));
    assert_eq!(each(&controller.json("cluster list"), "/name"), ["default.prod"]);

    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let definition = json!({
        "metadata": {"name": "clusters.cluster.x-k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": "cluster.x-k8s.io", "scope": "Namespaced", "names": {"kind": "Cluster", "plural": "clusters"},
            "versions": [{"name": "v1beta2", "served": true, "storage": true, "schema": schema}],
        },
    });
    kubernetes.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition);
    kubernetes.wait_for_crds();
    let given = json!({"team": "a", "a.io/env": "live", "empty": "", "unchosen": "b"});
    let metadata = json!({"name": "prod", "labels": given});
    let cluster =
        json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": metadata});
    kubernetes.create(CLUSTERS, cluster);
    let shown = || labels(&controller, "default.prod");
    wait_eq(shown, json!({"team": "a", "a.io/env": "live"}));
    assert!(!says("cluster discovery is failing"));

    let file = "clusters: [{name: default.prod, labels: {team: mine}}]";
    controller.client("apply -f -").feed(file).ok();
    assert_eq!(shown(), json!({"team": "mine", "a.io/env": "live"}));
    assert!(!controller.cli("export").ok().contains("a.io/env"));
    let edit = json!({"metadata": {"labels": {"team": "b", "a.io/env": null}}});
    kubernetes.patch(&format!("{CLUSTERS}/prod"), edit);
    wait_eq(shown, json!({"team": "mine"}));
    controller.cli("cluster set default.prod --label team-").ok();
    assert_eq!(shown(), json!({"team": "b"}));
    assert_eq!(controller.json("cluster list")[0]["discovered"], true);
}

#[test]
fn the_chart_names_the_labels_to_join_and_passes_on_relabelings() {
    let relabelings = json!([{"action": "labeldrop", "regex": "label_cost"}]);
    let render = |names: Value| {
        json!({
            "serviceMonitor": {"enabled": true, "metricRelabelings": relabelings},
            "credentialMonitoring": {"alerts": {"enabled": true, "clusterLabels": names}},
        })
    };
    let objects = chart::render("controller", &render(json!(["a.io/squad"])));
    let spec = |kind: &str| &objects.iter().find(|object| object["kind"] == kind).unwrap()["spec"];
    assert_eq!(spec("ServiceMonitor")["endpoints"][0]["metricRelabelings"], relabelings);
    let rules = spec("PrometheusRule").to_string();
    assert!(rules.contains("group_left (cluster_labels, label_a_io_squad)"), "{rules}");
    let refused = chart::helm("template", "controller", &render(json!(["a) or (b"])), None);
    refused.exits(1).says("is not a valid label name");
}
