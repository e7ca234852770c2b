//! The certificates inside a cluster, against the real API server.

use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_testbed::{
    certificates::{aged, issue},
    controller::{Bed, Controller},
    items,
    kubernetes::Kubernetes,
    process::Run,
    read,
    simulator::Simulator,
    tenant::{CRDS, MUTATING, VALIDATING, configuration, crd, webhook},
    wait_eq, wait_until, write,
};
use serde_json::{Value, json};

const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/notafter";

/// The cluster `prod`, with one healthy node and the manual's role.
pub struct Watched {
    pub controller: Controller,
    pub tenant: Kubernetes,
    _agents: Simulator,
    pub bed: Bed,
}

impl Watched {
    pub fn start() -> Self {
        let (tenant, bed) = (Kubernetes::start(), Bed::new());
        write(bed.at("tenants/prod.conf"), tenant.least_kubeconfig());
        let mut command = bed.command(&format!("tenants.kubeconfigDir={}", bed.at("tenants")));
        let controller = bed.launch(command.env("RUST_LOG", "trace")).ready();
        let agents = Simulator::start(&bed, ["prod"]);
        controller.add("prod/cp-1", agents.address(0));
        Self { controller, tenant, _agents: agents, bed }
    }

    /// `SEVERITY KIND NAME` of each problem that names an object, after a new inspection.
    pub fn inspect(&self) -> Vec<String> {
        self.controller.cli("inspect prod");
        self.problems()
    }

    fn problems(&self) -> Vec<String> {
        let describe = |problem: &Value| {
            let word = |key: &str| problem[key].as_str().unwrap_or_default();
            Some(format!(
                "{} {} {}",
                word("severity"),
                problem["objectKind"].as_str()?,
                word("object")
            ))
        };
        let status = self.controller.json("status");
        let mut problems: Vec<_> = items(&status["problems"]).iter().filter_map(describe).collect();
        problems.sort();
        problems
    }
}

fn api_service(tenant: &Kubernetes, group: &str, bundle: &str) {
    // With no such Service, the API server dials nothing.
    let service = json!({"namespace": "default", "name": "absent"});
    let spec = json!({
        "group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "service": service, "caBundle": STANDARD.encode(bundle),
    });
    tenant.create(API_SERVICES, json!({"metadata": {"name": format!("v1.{group}")}, "spec": spec}));
}

#[test]
fn each_kind_is_named_until_it_is_repaired_and_nothing_but_a_whole_read_clears_it() {
    let mut watched = Watched::start();
    let tenant = &watched.tenant;
    let (expired, soon, fine) = (aged(400, -1), aged(400, 20), aged(10, 3000));
    let healthy = [
        webhook("rotated.example.com", "Fail", &(expired.clone() + &fine)),
        webhook("weekly.example.com", "Fail", &aged(5, 2)),
        webhook("public.example.com", "Fail", ""),
    ];
    tenant.create(VALIDATING, configuration("healthy", healthy));
    let mut late_renewer = configuration("late-renewer", [webhook("a.example.com", "Fail", &soon)]);
    late_renewer["metadata"]["annotations"] = json!({"notafter.io/renew-before-hours": "360"});
    tenant.create(MUTATING, late_renewer);
    tenant.create(CRDS, crd("goods", &fine, 0));
    api_service(tenant, "fine.example.com", &fine);
    watched.controller.cli("inspect prod").exits(0);
    assert_eq!(
        watched.controller.cli("status").ok().trim(),
        "Nothing needs attention in 1 cluster with 1 joined node."
    );

    let policy = [
        webhook("closed.example.com", "Fail", &expired),
        webhook("open.example.com", "Ignore", &expired),
    ];
    tenant.create(VALIDATING, configuration("policy", policy));
    let sidecars =
        [webhook("soon.example.com", "Fail", &soon), webhook("unfilled.example.com", "Fail", "\n")];
    tenant.create(MUTATING, configuration("sidecars", sidecars));
    tenant.create(CRDS, crd("widgets", &expired, 0));
    api_service(tenant, "metrics.example.com", &expired);
    let info = format!(
        "clusters:\n- cluster:\n    certificate-authority-data: {}\n  name: \"\"\ncontexts: null\n",
        STANDARD.encode(&expired)
    );
    let info = json!({"metadata": {"name": "cluster-info"}, "data": {"kubeconfig": info}});
    tenant.create("/api/v1/namespaces/kube-public/configmaps", info);
    let all = [
        "critical api_service v1.metrics.example.com",
        "critical conversion_webhook widgets.example.com",
        "critical mutating_webhook sidecars/unfilled.example.com",
        "critical validating_webhook policy/closed.example.com",
        "warning cluster_info kube-public/cluster-info",
        "warning mutating_webhook sidecars/soon.example.com",
        "warning validating_webhook policy/open.example.com",
    ];
    assert_eq!(watched.inspect(), all);
    watched.controller.cli("status").exits(1).says("fails closed").says("fails open");
    assert!(watched.controller.get("/clusters/prod").1.contains("policy/closed.example.com"));
    let scrape = watched.controller.get("/metrics").1;
    assert!(
        scrape.contains(r#"kind="extension_authentication""#) && !scrape.contains("example.com")
    );

    watched.tenant.stop_server();
    watched.controller.restart();
    assert_eq!(watched.problems(), all);
    watched.controller.cli("inspect prod").exits(1).says("not all read");
    assert_eq!(watched.problems(), all);
    assert_eq!(watched.controller.metric("cluster_certificates_available prod"), Some(0.0));

    watched.tenant.start_server();
    watched.tenant.patch(
        &format!("{VALIDATING}/policy"),
        configuration("policy", [webhook("closed.example.com", "Fail", &fine)]),
    );
    let others = all.into_iter().filter(|problem| !problem.contains("policy/"));
    assert_eq!(watched.inspect(), others.collect::<Vec<_>>());
    assert_eq!(watched.controller.metric("cluster_certificates_available prod"), Some(1.0));

    watched.controller.cli("cluster set prod --certificates off").ok();
    assert_eq!(watched.inspect(), [""; 0]);
    assert_eq!(watched.controller.metrics().after("cluster_certificate"), [""; 0]);
}

#[test]
fn the_released_role_pages_no_one_and_secrets_are_read_only_where_asked_for() {
    let watched = Watched::start();
    let Watched { tenant, controller, bed, .. } = &watched;
    let rules = tenant.get(ROLE)["rules"].take();
    tenant.patch(ROLE, json!({"rules": items(&rules)[..2]}));
    wait_until("the note", || {
        controller.cli("inspect prod").exits(0);
        controller
            .cli("status")
            .ok()
            .contains("may not read these, so they are not watched: validating_webhook")
    });

    let key = issue(0).1;
    for namespace in ["ingress", "elsewhere"] {
        tenant.namespace(namespace, json!({}));
        for (name, chain) in [
            ("late", aged(85, 5)),
            ("on-time", aged(70, 20)),
            ("daily", aged(0, 1)),
            ("unissued", String::new()),
        ] {
            let secret = json!({"metadata": {"name": name}, "type": "kubernetes.io/tls", "stringData": {"tls.crt": chain, "tls.key": key}});
            tenant.create(&format!("/api/v1/namespaces/{namespace}/secrets"), secret);
        }
    }
    assert_eq!(watched.inspect(), [""; 0]);
    controller.cli("cluster set prod --tls-secrets ingress").ok();
    controller.cli("inspect prod").exits(1).says("ingress/secrets: the API server answered 403");

    let manual = read(notafter_testbed::checkout("docs/cluster-certificates.md"));
    for words in manual.lines().filter_map(|line| line.strip_prefix("kubectl ")) {
        tenant.kubectl(words).run().ok();
    }
    wait_eq(|| watched.inspect(), ["warning tls_secret ingress/late"]);
    let everything = bed.postgres.dump("") + &controller.process.log();
    for secret in [key.lines().nth(1).unwrap(), &STANDARD.encode(&key)[40..100]] {
        assert!(!everything.contains(secret));
    }

    controller.client("apply -f -").feed("clusters: [{name: prod}]").ok();
    assert_eq!(watched.inspect(), [""; 0]);
}

#[test]
fn a_large_tenant_is_read_in_pages_and_its_problems_are_counted() {
    let watched = Watched::start();
    let (expired, fine) = (aged(400, -1), aged(10, 3000));
    for index in 0..50 {
        let hook = |number| webhook(&format!("n{number}.example.com"), "Ignore", &expired);
        watched.tenant.create(VALIDATING, configuration(&format!("c{index}"), (0..100).map(hook)));
    }
    // The first page of these is over the limit on an answer.
    for index in 0..32 {
        watched.tenant.create(CRDS, crd(&format!("large{index}"), &fine, 1100 << 10));
    }
    watched.tenant.create(CRDS, crd("widgets", &expired, 0));
    let problems = watched.inspect();
    assert_eq!(
        (problems.len(), &*problems[0]),
        (101, "critical conversion_webhook widgets.example.com")
    );
    watched.controller.cli("status").says("4900 more of the kind validating_webhook");
}
