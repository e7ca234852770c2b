//! The parts that need the real API server.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_testbed::{
    chart::WEBHOOKS,
    controller::Bed,
    hosted::{HOSTED, Hosting, api_server_pod, claim_of},
    http_builder,
    kubernetes::Kubernetes,
    process::Run,
    wait_eq, write,
};
use serde_json::{Value, json};

use crate::{
    fleet::cpu_over,
    report::{MIB, Target::*, figure, heading, milliseconds, plain, quantile},
};

const CONTROL_PLANES: usize = 500;
const LEAKED_CSRS: usize = 5000;

pub fn csr_polling(nodes: usize) {
    let clusters = nodes.div_ceil(100);
    heading(&format!("CSRs of {clusters} clusters, which are all one API server"));
    let (tenant, bed) = (Kubernetes::start(), Bed::new());
    let kubeconfig = tenant.least_kubeconfig();
    let cluster = |n| {
        write(bed.at(&format!("tenants/c{n}.conf")), &kubeconfig);
        json!({"name": format!("c{n}")})
    };
    let settings = format!("tenants.kubeconfigDir={}", bed.at("tenants"));
    let mut controller = bed.controller(&settings);
    controller
        .client("apply -f -")
        .feed(&json!({"clusters": (0..clusters).map(cluster).collect::<Value>()}).to_string())
        .ok();
    wait_eq(
        || bed.postgres.sql("SELECT count(observed_at) FROM csr_snapshots"),
        clusters.to_string(),
    );
    let cpu_over_a_minute = || cpu_over(&controller.process, Duration::from_secs(60));
    plain("CPU in the first minute, with the first read inside each", cpu_over_a_minute(), "%");
    plain("CPU in the next minute, of one core", cpu_over_a_minute(), "%");

    controller.client("apply --prune -f -").feed("clusters: [{name: c0}]").ok();
    let mut made = 0;
    for count in [LEAKED_CSRS / 5, LEAKED_CSRS] {
        (std::mem::replace(&mut made, count)..count)
            .for_each(|n| tenant.csr(&format!("leaked-{n}"), None, json!({})));
        controller.restart();
        controller.cli("inspect c0").exits(0).says(&format!("{count} pending"));
        plain(
            &format!("Peak memory after counting {count} CSRs"),
            controller.process.memory("VmHWM") / MIB,
            "MiB",
        );
    }
}

pub fn admission(_: usize) {
    heading(&format!("{CONTROL_PLANES} hosted control planes"));
    let hosting = Hosting::start();
    let Hosting { kubernetes, controller, webhooks, .. } = &hosting;
    kubernetes.install_crds();
    hosting.configure(json!({"enabled": true}));
    for n in 0..CONTROL_PLANES {
        kubernetes.namespace(&format!("hcp-{n}"), json!({HOSTED: "true"}));
        for app in ["kube-apiserver", "etcd", "kube-scheduler"] {
            let pod = api_server_pod(json!({"generateName": "a-", "labels": {"app": app}}));
            let pod = kubernetes.create(&format!("/api/v1/namespaces/hcp-{n}/pods"), pod);
            assert_eq!(claim_of(&pod).is_some(), app == "kube-apiserver");
        }
    }
    controller.wait_metric("audit_log_pods_cached", CONTROL_PLANES as f64);
    plain(
        &format!("Pods cached, of {}", 3 * CONTROL_PLANES),
        controller.metric("audit_log_pods_cached").unwrap(),
        "",
    );

    let webhook = kubernetes.get(WEBHOOKS)["webhooks"][1]["clientConfig"].take();
    let ca = reqwest::Certificate::from_pem(
        &STANDARD.decode(webhook["caBundle"].as_str().unwrap()).unwrap(),
    );
    let client = http_builder().tls_certs_only([ca.unwrap()]).build().unwrap();
    let admit = |namespace: &str| {
        let pod = api_server_pod(json!({"generateName": "b-"}));
        let review = json!({
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "request": {
                "uid": "a",
                "operation": "CREATE",
                "kind": {"group": "", "version": "v1", "kind": "Pod"},
                "resource": {"group": "", "version": "v1", "resource": "pods"},
                "userInfo": {},
                "namespace": namespace,
                "object": pod,
            },
        });
        let reply = client.post(webhook["url"].as_str().unwrap()).json(&review).send();
        assert!(reply.unwrap().json::<Value>().unwrap()["response"]["patch"].is_string());
    };
    let create = |namespace: &str| {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "5Gi"}}});
        kubernetes.create(
            &format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims"),
            json!({"metadata": {"generateName": "direct-"}, "spec": spec}),
        )
    };
    // Apart, so that neither pays for what the other leaves the API server to do.
    let alone = |work: &dyn Fn()| {
        std::thread::sleep(Duration::from_millis(5));
        milliseconds(work)
    };
    let pair = |n| {
        let namespace = format!("hcp-{}", n % CONTROL_PLANES);
        (alone(&|| admit(&namespace)), alone(&|| drop(create(&namespace))))
    };
    let (ours, direct) = (0..4 * CONTROL_PLANES).map(pair).unzip();
    let (ours, direct) = (quantile(ours, 0.99), quantile(direct, 0.99));
    plain("Admission, p99", ours, "ms");
    plain("  one direct claim create, p99", direct, "ms");
    figure("Admission / direct", ours / direct, "x", AtMost(2.0));
    plain("Memory of the controller", controller.process.memory("VmRSS") / MIB, "MiB");
    plain("Memory of the webhooks", webhooks.process.memory("VmRSS") / MIB, "MiB");
}
