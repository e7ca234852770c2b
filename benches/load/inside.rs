//! What it costs to read the certificates inside clusters, from the real API server.

use std::time::Duration;

use notafter_testbed::{
    certificates::aged,
    controller::Bed,
    kubernetes::Kubernetes,
    process::Run,
    tenant::{CRDS, VALIDATING, configuration, crd, webhook},
    write,
};
use serde_json::{Value, json};

use crate::{
    fleet::spin_until,
    report::{MIB, Target::AtMost, figure, heading, milliseconds, plain},
};

const INSPECTION_INTERVAL: Duration = Duration::from_secs(3600);
const CRD_BYTES: usize = 30 << 10;
const LARGE_CRD_BYTES: usize = 200 << 10;

/// Ten webhooks to a configuration.
fn fill(tenant: &Kubernetes, prefix: &str, webhooks: usize, crds: usize, crd_bytes: usize) {
    let bundle = aged(10, 3000);
    for index in 0..webhooks / 10 {
        let hook = |number| webhook(&format!("n{number}.example.com"), "Fail", &bundle);
        tenant.create(VALIDATING, configuration(&format!("{prefix}{index}"), (0..10).map(hook)));
    }
    for index in 0..crds {
        tenant.create(CRDS, crd(&format!("{prefix}{index}"), &bundle, crd_bytes));
    }
}

pub fn measure(nodes: usize) {
    let clusters = nodes.div_ceil(100);
    heading(&format!("Inside {clusters} clusters, each with 20 webhooks and 60 CRDs of 30 KiB"));
    let (tenant, bed) = (Kubernetes::start(), Bed::new());
    fill(&tenant, "ordinary", 20, 60, CRD_BYTES);
    let kubeconfig = tenant.least_kubeconfig();
    let cluster = |index| {
        write(bed.at(&format!("tenants/c{index}.conf")), &kubeconfig);
        json!({"name": format!("c{index}"), "csr": false})
    };
    let fleet = json!({"clusters": (0..clusters).map(cluster).collect::<Value>()});
    let mut controller = bed.controller(&format!("tenants.kubeconfigDir={}", bed.at("tenants")));
    let before = controller.process.cpu_seconds();
    controller.client("apply -f -").feed(&fleet.to_string()).ok();
    let whole = r#"SELECT count(*) FROM cluster_certificates WHERE known LIKE '%"failure":null%'"#;
    spin_until(|| bed.postgres.sql(whole) == clusters.to_string());
    let share = (controller.process.cpu_seconds() - before) / INSPECTION_INTERVAL.as_secs_f64();
    figure("CPU for one read of each an hour, of one core", share * 100.0, "%", AtMost(2.0));
    plain("Peak memory", controller.process.memory("VmHWM") / MIB, "MiB");

    let (webhooks, crds) = (nodes / 20, nodes / 50);
    heading(&format!("One cluster with {webhooks} more webhooks, and {crds} CRDs of 200 KiB"));
    controller.client("apply --prune -f -").feed("clusters: [{name: c0, csr: off}]").ok();
    fill(&tenant, "large", webhooks, crds, LARGE_CRD_BYTES);
    controller.restart();
    plain("`inspect`", milliseconds(|| controller.cli("inspect c0").ok()) / 1000.0, "s");
    plain("Peak memory", controller.process.memory("VmHWM") / MIB, "MiB");
}
