//! Both charts, with the real helm and API server.

use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_testbed::{
    chart::{self, NAMESPACE, helm, render},
    checkout,
    controller::Bed,
    each, items,
    kubernetes::Kubernetes,
    process::{Run, command, notafter, notafter_agent},
    read, temp_dir, write,
};
use serde_json::{Value, json};

fn everything() -> Value {
    json!({
        "credentialMonitoring": {"alerts": {"enabled": true, "labels": {"release": "kps"}}},
        "scheduledMaintenance": {"certRenewal": {"enabled": true}},
        "serviceMonitor": {"enabled": true, "labels": {"release": "kps"}},
        "grafanaDashboard": {"enabled": true},
        "auditLogPersistence": {"enabled": true},
        "latency": {"watch": [{"apiVersion": "apps/v1", "kind": "Deployment"}]},
        "tenants": {"publishKubeconfigs": true, "discovery": {"clusters": true, "nodes": true}},
        "metrics": {"networkPolicy": {"additionalNamespaces": ["scrapers"]}},
        "env": [{"name": "RUST_LOG", "value": "debug"}],
    })
}

fn with(mut values: Value, more: Value) -> Value {
    json_patch::merge(&mut values, &more);
    values
}

fn find(objects: &[Value], kind: &str) -> Value {
    objects.iter().find(|object| object["kind"] == kind).cloned().unwrap_or_default()
}

/// `{"a.b": 1}` as `{"a": {"b": 1}}`.
fn nest(flat: &Value, rename: impl Fn(&str) -> String) -> Value {
    flat.as_object().unwrap().iter().fold(json!({}), |all, (key, value)| {
        with(all, rename(key).rsplit('.').fold(value.clone(), |inner, key| json!({key: inner})))
    })
}

#[test]
fn the_chart_refuses_exactly_what_config_check_refuses() {
    let mut cases: Vec<Value> =
        serde_saphyr::from_str(&read(checkout("fixtures/settings.yaml"))).unwrap();
    let kinds = |count| {
        (0..count)
            .map(|n| json!({"apiVersion": "a/v1", "kind": format!("K{n}")}))
            .collect::<Value>()
    };
    cases.push(json!({"set": {"latency.watch": kinds(32)}}));
    cases.push(json!({"set": {"latency.watch": kinds(33)}, "refused": "watch"}));
    let check = |file: &str| notafter().words("config check -o json --config -").feed(file);
    for case in cases {
        println!("{case}");
        let in_chart = |key: &str| {
            key.replace("certRenewal", "scheduledMaintenance.certRenewal")
                .replace("controllerEnabled", "enabled")
                .replace("alertmanager.runbookUrl", "credentialMonitoring.alerts.runbookUrl")
        };
        let (checked, values) =
            (check(&nest(&case["set"], str::to_owned).to_string()), nest(&case["set"], in_chart));
        if let Some(setting) = case["refused"].as_str() {
            checked.exits(2).says(setting);
            helm("template notafter", "controller", &values, None).exits(1).says(setting);
            continue;
        }
        let config = find(&render("controller", &values), "ConfigMap");
        let (direct, rendered) = (
            checked.exits(0).json(),
            check(config["data"]["config.yaml"].as_str().unwrap()).exits(0).json(),
        );
        for section in ["credentialMonitoring", "certRenewal", "tenants", "latency"] {
            assert_eq!(direct[section], rendered[section]);
        }
        for key in ["urls", "runbookUrl"] {
            assert_eq!(direct["alertmanager"][key], rendered["alertmanager"][key]);
        }
    }
    let env = json!({"env": [{"name": "CERT_RENEWAL_INTERVAL", "value": "1h"}]});
    helm("template notafter", "controller", &env, None).exits(1).says("CERT_RENEWAL_INTERVAL");
}

#[test]
fn the_charts_suit_selinux_and_a_platform_that_assigns_ids() {
    let pod = |chart: &str, kind: &str, values: Value| {
        find(&render(chart, &values), kind)["spec"]["template"]["spec"].take()
    };
    let selinux = |values| {
        pod("agent", "DaemonSet", values)["containers"][0]["securityContext"]["seLinuxOptions"]
            .take()
    };
    assert_eq!(selinux(json!({})), json!({"type": "spc_t"}));
    let own = json!({"type": "notafter_t", "level": "s0"});
    assert_eq!(selinux(json!({"seLinuxOptions": own})), own);
    assert_eq!(selinux(json!({"seLinuxOptions": null})), Value::Null);

    let ids = |values| {
        let context = pod("controller", "StatefulSet", values)["securityContext"].take();
        assert_eq!(context["runAsNonRoot"], true);
        ["runAsUser", "runAsGroup", "fsGroup"].map(|id| context[id].as_u64())
    };
    assert_eq!(ids(json!({})), [Some(999); 3]);
    let assigned = json!({"runAsUser": null, "runAsGroup": null, "fsGroup": null});
    assert_eq!(ids(json!({"podSecurityContext": assigned})), [None; 3]);
}

#[test]
fn values_switch_what_they_say_they_do() {
    for (chart, values) in
        [("controller", json!({})), ("controller", everything()), ("agent", json!({}))]
    {
        helm("lint --strict", chart, &values, None).ok();
    }
    let (plain, full) = (render("controller", &json!({})), render("controller", &everything()));
    let silenced = render(
        "controller",
        &with(everything(), json!({"global": {"monitoring": {"enabled": false}}})),
    );
    for kind in ["PrometheusRule", "ServiceMonitor"] {
        assert_eq!([find(&plain, kind), find(&silenced, kind)], [Value::Null, Value::Null]);
        assert_eq!(find(&full, kind)["metadata"]["labels"]["release"], "kps");
    }
    let rule = find(&full, "PrometheusRule");
    let shipped: Value =
        serde_saphyr::from_str(&read(checkout("chart/controller/files/credential-alerts.yaml")))
            .unwrap();
    assert_eq!(
        (&rule["metadata"]["name"], &rule["spec"]),
        (&json!("nvke-credential-lifecycle"), &shipped)
    );

    let wiki = "https://wiki.example.org/page?name=runbook&v=2";
    let changes = json!({
        "credentialMonitoring": {"alerts": {"runbookUrl": wiki}},
        "serviceMonitor": {"detail": "summary"},
    });
    let changed = render("controller", &with(everything(), changes));
    let rules = find(&changed, "PrometheusRule")["spec"]["groups"][0]["rules"].take();
    for alert in items(&rules).iter().filter(|rule| rule["alert"].is_string()) {
        let anchor = alert["alert"].as_str().unwrap().to_lowercase();
        assert_eq!(alert["annotations"]["runbook_url"], format!("{wiki}#{anchor}"));
    }
    let params = |objects| find(objects, "ServiceMonitor")["spec"]["endpoints"][0]["params"].take();
    assert_eq!([params(&full), params(&changed)], [Value::Null, json!({"detail": ["summary"]})]);

    assert_eq!(find(&plain, "ConfigMap")["metadata"]["name"], "nvke-controller-config");
    assert_eq!(find(&plain, "ClusterRole"), Value::Null);
    assert_eq!(find(&plain, "Role")["rules"][0]["verbs"], json!(["get"]));
    let checksum = |objects: &[Value]| {
        find(objects, "Deployment")["spec"]["template"]["metadata"]["annotations"].take()
    };
    assert_ne!(checksum(&plain), checksum(&full));
    let ingress = find(&full, "NetworkPolicy")["spec"]["ingress"].take();
    assert_eq!(
        each(&ingress[0]["from"], "/namespaceSelector/matchLabels/kubernetes.io~1metadata.name"),
        ["monitoring", "dgxc-alloy", "scrapers"]
    );
    assert_eq!(ingress[1], json!({"ports": [{"port": 15004}, {"port": 9443}]}));

    let external = render("controller", &json!({"database": {"existingSecret": "db"}}));
    assert_eq!(
        (find(&external, "StatefulSet"), find(&plain, "StatefulSet").is_null()),
        (Value::Null, false)
    );
    assert_eq!(notafter().arg("crd").run().ok(), read(checkout("chart/controller/files/crd.yaml")));
}

#[test]
fn the_webhooks_own_pods_have_a_budget_a_scrape_and_nothing_of_the_database() {
    let variables = json!([{"name": "RUST_LOG", "value": 1}, {"name": "PGPASSWORD", "value": "a"}]);
    let mut objects = render("controller", &with(everything(), json!({"env": variables})));
    objects.retain(|object| object["metadata"]["name"] == "notafter-admission");
    let pod = find(&objects, "Deployment")["spec"]["template"].take();
    assert_eq!(pod["spec"]["containers"][0]["env"], json!([{"name": "RUST_LOG", "value": "1"}]));
    assert_eq!(each(&pod["spec"]["volumes"], "/secret/secretName"), ["notafter-admission-tls"]);
    let (labels, service) = (&pod["metadata"]["labels"], find(&objects, "Service"));
    assert_eq!(&service["spec"]["selector"], labels);
    assert_eq!(service["spec"].get("publishNotReadyAddresses"), None);
    assert_eq!(&find(&objects, "PodDisruptionBudget")["spec"]["selector"]["matchLabels"], labels);
    assert_eq!(&find(&objects, "NetworkPolicy")["spec"]["podSelector"]["matchLabels"], labels);
    let scraped = find(&objects, "ServiceMonitor")["spec"]["selector"]["matchLabels"].take();
    assert_eq!(with(service["metadata"]["labels"].clone(), scraped), service["metadata"]["labels"]);
}

#[test]
fn the_agents_pod_can_only_read_and_its_arguments_are_the_binarys() {
    let pod = render(
        "agent",
        &json!({"hostProc": {"enabled": true}, "extraFiles": ["/etc/kubernetes/*.pem"], "reportMetadata": true}),
    )[0]["spec"]["template"]["spec"]
        .clone();
    let container = &pod["containers"][0];
    assert!(items(&container["volumeMounts"]).iter().all(|mount| mount["readOnly"] == true));
    assert!(each(&container["volumeMounts"], "/mountPath").contains(&"/host/proc".to_owned()));
    assert_eq!(
        (&pod["automountServiceAccountToken"], &pod["tolerations"]),
        (&json!(false), &json!([{"operator": "Exists"}]))
    );

    let (root, unit) = (temp_dir(), read(checkout("packaging/notafter-agent.service")));
    assert_eq!(container["command"], json!(["/usr/local/bin/notafter-agent"]));
    let from_chart = each(&container["args"], "").join(" ").replace("$(NODE_NAME)", "a");
    assert!(
        from_chart.contains("--live") && from_chart.contains("--extra-file=/etc/kubernetes/*.pem")
    );
    assert!(from_chart.contains("--report-metadata"));
    let from_unit =
        unit.split_once("/usr/local/bin/notafter-agent ").unwrap().1.lines().next().unwrap();
    let from_unit = from_unit
        .replace("${NOTAFTER_LISTEN}", "127.0.0.1:0")
        .replace("${NOTAFTER_NODE_NAME}", "a")
        .replace("$NOTAFTER_FLAGS", "");
    let missing = root.path().join("no-tls").display().to_string();
    for words in [from_chart.replace("/host", "/").replace("[::]", "127.0.0.1"), from_unit] {
        // The arguments parse, so it gets as far as the TLS directory.
        let words = words.replace("/etc/notafter/tls", &missing);
        notafter_agent().words(&words).run().exits(2).says("no-tls/");
    }
}

#[test]
fn the_api_server_takes_every_manifest_and_an_installed_controller_works_with_its_own_rights() {
    let (kubernetes, bed) = (Kubernetes::start(), Bed::new());
    kubernetes.install_crds();
    kubernetes.namespace(NAMESPACE, json!({"pod-security.kubernetes.io/warn": "restricted"}));
    let dry_run = |chart: &str, values: Value| {
        let manifests = helm("template notafter", chart, &values, None).ok();
        kubernetes
            .kubectl("apply --dry-run=server --validate=strict -n notafter -f -")
            .feed(&manifests)
            .exits(0)
            .stderr
    };
    for values in [
        json!({}),
        everything(),
        with(everything(), json!({"tls": {"certManager": {"enabled": true}}})),
    ] {
        assert_eq!(dry_run("controller", values), "");
    }
    // The agent can't be restricted, which shows that the check is on.
    assert!(dry_run("agent", json!({})).contains("would violate PodSecurity"));

    let identity =
        notafter().words("pki issue controller -o secret --dir").arg(bed.at("pki")).run().ok();
    kubernetes.kubectl("apply -n notafter -f -").feed(&identity).ok();
    let secrets = format!("/api/v1/namespaces/{NAMESPACE}/secrets");
    assert_eq!(kubernetes.names(&secrets), ["notafter-controller-tls"]);
    write(bed.at("tenants/prod.conf"), read(kubernetes.admin()));
    let values = json!({"credentialMonitoring": {"warningDays": 60}, "tenants": {"kubeconfigDir": bed.at("tenants")}});
    let controller = chart::run(&kubernetes, &bed, &values);
    assert_eq!(controller.metric("certificate_warning_window_seconds"), Some(60.0 * 86400.0));
    for namespace in [NAMESPACE, "default"] {
        kubernetes.secret(namespace, json!({"name": "prod"}), "value", &read(kubernetes.admin()));
    }
    controller.cli("cluster add prod --kubeconfig-secret notafter/prod").ok();
    controller.cli("inspect prod").exits(0).says("0 pending");
    controller.cli("cluster set prod --kubeconfig-secret default/prod").ok();
    controller.cli("inspect prod").exits(1).says("forbidden");
    controller.cli("cluster set prod --kubeconfig-secret notafter/absent").ok();
    controller.cli("inspect prod").exits(0).says("0 pending");

    let password =
        || kubernetes.get(&format!("{secrets}/notafter-postgresql"))["data"]["password"].take();
    let before = password();
    helm("upgrade notafter", "controller", &everything(), Some(&kubernetes)).ok();
    assert!(before.is_string() && before == password());
}

#[test]
fn the_cluster_resource_set_recipe_delivers_the_agent_with_that_clusters_identity() {
    let (kubernetes, dir) = (Kubernetes::start(), temp_dir());
    kubernetes.install_crds();
    let pki = dir.path().join("pki");
    notafter().words("pki init --dir").arg(&pki).run().ok();
    std::os::unix::fs::symlink(notafter().get_program(), dir.path().join("notafter")).unwrap();
    let recipe = format!(
        "PATH={0}:$PATH exec {1} {0}/pki default prod",
        dir.path().display(),
        checkout("docs/examples/cluster-resource-set").display()
    );
    kubernetes.apply(&command("sh").args(["-c", &recipe]).run().ok()).ok();

    let decode = |value: &Value| {
        String::from_utf8(STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap()
    };
    let set = kubernetes.list("/apis/addons.cluster.x-k8s.io/v1beta2/clusterresourcesets");
    let name = set[0]["spec"]["resources"][0]["name"].as_str().unwrap();
    let bundle = kubernetes.get(&format!("/api/v1/namespaces/default/secrets/{name}"));
    bundle["data"]
        .as_object()
        .unwrap()
        .values()
        .for_each(|manifests| drop(kubernetes.apply(&decode(manifests)).ok()));
    let agent = kubernetes.get("/apis/apps/v1/namespaces/kube-system/daemonsets/notafter-agent");
    let name =
        agent["spec"]["template"]["spec"]["volumes"][0]["secret"]["secretName"].as_str().unwrap();
    let identity = kubernetes.get(&format!("/api/v1/namespaces/kube-system/secrets/{name}"));
    let certificate = write(dir.path().join("tls.crt"), decode(&identity["data"]["tls.crt"]));
    command("openssl")
        .words("x509 -noout -text -in")
        .arg(certificate)
        .run()
        .says("DNS:default.prod.agent.notafter.internal")
        .says("P-256");
}
