//! Approving kubelet-serving CSRs, against the real API server and signer.

use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_testbed::{
    checkout,
    controller::{Bed, Controller},
    each, items,
    kubernetes::{CSRS, Kubernetes},
    process::Run,
    read, wait_eq, wait_until, write,
};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::json;

struct Tenant {
    kubernetes: Kubernetes,
    controller: Controller,
    bed: Bed,
}

impl Tenant {
    /// The worker `wN` has the address `10.0.0.N`. `w9` is not registered.
    fn start() -> Self {
        let (kubernetes, bed) = (Kubernetes::start(), Bed::new());
        write(bed.at("tenants/prod.conf"), kubernetes.least_kubeconfig());
        let controller = bed.controller(&format!("tenants.kubeconfigDir={}", bed.at("tenants")));
        controller.cli("cluster add prod --certificates off").ok();
        let tenant = Self { kubernetes, controller, bed };
        for number in [1, 2, 3, 4, 9] {
            let name = format!("w{number}");
            tenant.kubernetes.create("/api/v1/nodes", json!({"metadata": {"name": name}}));
            tenant.lists(&name, &[&name, &format!("10.0.0.{number}")]);
            if number != 9 {
                let add = format!("node add prod/{name} --address 127.0.0.1:1 --role worker");
                tenant.controller.cli(&add).ok();
            }
        }
        tenant
    }

    fn lists(&self, node: &str, addresses: &[&str]) {
        let entry = |address| json!({"type": "InternalIP", "address": address});
        let addresses: Vec<_> = addresses.iter().map(entry).collect();
        let path = format!("/api/v1/nodes/{node}/status");
        self.kubernetes.patch(&path, json!({"status": {"addresses": addresses}}));
    }

    fn asks(&self, csr: &str, node: &str, names: &str) {
        let user = format!("system:node:{node}");
        let names: Vec<_> = names.split(' ').map(String::from).collect();
        let mut params = CertificateParams::new(names).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        params.distinguished_name.push(DnType::CommonName, &user);
        let request = params.serialize_request(&KeyPair::generate().unwrap()).unwrap();
        let object = json!({
            "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest",
            "metadata": {"name": csr, "labels": {"kept": "yes"}},
            "spec": {
                "request": STANDARD.encode(request.pem().unwrap()),
                "signerName": "kubernetes.io/kubelet-serving",
                "usages": ["digital signature", "server auth"],
            },
        });
        let create = format!("create --validate=false --as {user} --as-group system:nodes -f -");
        self.kubernetes.kubectl(&create).feed(&object.to_string()).ok();
    }

    fn grants_approval(&self) {
        self.kubernetes.apply(&read(checkout("docs/examples/tenant-csr-approval.yaml"))).ok();
        wait_until("the role to take effect", || {
            let preview = self.controller.cli("cluster set prod --csr approve --dry-run").ok();
            !preview.contains("may not")
        });
    }

    /// Those with any condition after a poll. No agent answers, so the inspection itself fails.
    fn decided_after_a_poll(&self) -> Vec<String> {
        self.controller.cli("inspect prod").exits(1);
        let mut csrs = items(&self.kubernetes.list(CSRS)).to_vec();
        csrs.retain(|csr| csr["status"]["conditions"].is_array());
        each(&csrs.into(), "/metadata/name")
    }

    fn status_says(&self, text: &str) {
        self.controller.cli("status").says(text);
    }

    fn ledger(&self) -> Vec<String> {
        let events = self.controller.json("audit list prod");
        let approvals = items(&events).iter().filter(|event| event["kind"] == "csr_approval");
        let line = |event: &serde_json::Value| {
            let parts = [&event["details"]["csr"], &event["outcome"], &event["reason"]];
            parts.map(|part| part.as_str().unwrap()).join(" ")
        };
        approvals.map(line).collect()
    }
}

#[test]
fn only_a_nodes_own_request_is_approved_and_status_says_why_the_rest_wait() {
    let mut tenant = Tenant::start();
    tenant.kubernetes.start_manager("csrsigning");
    let (kubernetes, controller) = (&tenant.kubernetes, &tenant.controller);
    let services = "/api/v1/namespaces/default/services";
    let spec = json!({"type": "LoadBalancer", "ports": [{"port": 80}]});
    kubernetes.create(services, json!({"metadata": {"name": "web"}, "spec": spec}));
    let balanced = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}});
    kubernetes.patch(&format!("{services}/web/status"), balanced);
    kubernetes.create(
        "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices",
        json!({"metadata": {"name": "kubernetes"}, "addressType": "IPv4", "endpoints": [{"addresses": ["192.0.2.8"]}]}),
    );
    let claimed = ["10.0.0.3", "192.0.2.7", "192.0.2.8", "10.96.0.200", "kubernetes.default"];
    tenant.lists("w2", &claimed);
    tenant.asks("own", "w1", "w1 10.0.0.1");
    for (number, name) in claimed.iter().enumerate() {
        tenant.asks(&format!("claim-{number}"), "w2", name);
    }
    tenant.asks("unlisted", "w4", "w4 10.0.0.44");
    tenant.asks("stranger", "w9", "w9");
    kubernetes.csr("a-person", None, json!({}));

    assert_eq!(tenant.decided_after_a_poll(), [""; 0]);
    tenant.status_says("notafter cluster set prod --csr approve");
    controller.cli("cluster set prod --csr approve").says("approving");
    assert_eq!(tenant.decided_after_a_poll(), [""; 0]);
    tenant.status_says("may not: update certificatesigningrequests/approval, approve signers");
    tenant.status_says("tenant-csr-approval.yaml");

    controller.cli("cluster set prod --csr on").ok();
    tenant.grants_approval();
    let preview = controller.cli("cluster set prod --csr approve --dry-run").ok();
    for (csr, expected) in [
        ("own", "approve  its own: w1, 10.0.0.1"),
        ("claim-0", "held_by_node: 10.0.0.3 is also w3's"),
        ("claim-1", "held_by_service: 192.0.2.7 is default/web's"),
        ("claim-2", "held_by_api_server"),
        ("claim-3", "held_by_service"),
        ("claim-4", "reserved_name"),
        ("unlisted", "not_the_nodes: 10.0.0.44"),
        ("stranger", "node_not_registered"),
        ("a-person", "not_from_a_node: admin"),
    ] {
        let has_row = preview.lines().any(|row| row.starts_with(csr) && row.contains(expected));
        assert!(has_row, "{csr}: {preview}");
    }
    assert_eq!(tenant.decided_after_a_poll(), [""; 0]);

    controller.cli("rotation report prod --state running").ok();
    controller.cli("cluster set prod --csr approve").ok();
    assert_eq!(tenant.decided_after_a_poll(), [""; 0]);
    tenant.status_says("(locked)");
    controller.cli("rotation report prod --state succeeded").ok();
    assert_eq!(tenant.decided_after_a_poll(), ["own"]);
    let own = || kubernetes.get(&format!("{CSRS}/own"));
    wait_until("the signer", || own()["status"]["certificate"].is_string());
    assert_eq!(own()["metadata"]["labels"]["kept"], "yes");
    assert_eq!(tenant.ledger(), ["own started kubelet_serving", "own succeeded kubelet_serving"]);
    tenant.status_says("2 kubelet-serving CSRs are pending (held_by_service)");

    (0..125).for_each(|number| kubernetes.csr(&format!("flood-{number}"), None, json!({})));
    tenant.asks("during-the-flood", "w4", "w4");
    assert_eq!(tenant.decided_after_a_poll(), ["own"]);
    tenant.status_says("(flood)");
}

#[test]
fn an_approval_reaches_the_ledger_wherever_the_controller_is_killed() {
    let mut tenant = Tenant::start();
    tenant.grants_approval();
    tenant.controller.cli("cluster set prod --csr approve").ok();
    let refuse_events = |tenant: &Tenant, outcome: &str| {
        tenant.bed.postgres.sql(&format!(
            "ALTER TABLE credential_audit_events DROP CONSTRAINT IF EXISTS fault,
             ADD CONSTRAINT fault CHECK (kind <> 'csr_approval' OR outcome <> '{outcome}') NOT VALID"
        ));
    };

    refuse_events(&tenant, "started");
    tenant.asks("first", "w1", "w1");
    assert_eq!(tenant.decided_after_a_poll(), [""; 0]);
    tenant.status_says("(approval_failed)");

    // The API server has the approval, and the ledger lacks its end.
    refuse_events(&tenant, "succeeded");
    assert_eq!(tenant.decided_after_a_poll(), ["first"]);
    assert_eq!(tenant.ledger(), ["first started kubelet_serving"]);
    let open = tenant.bed.postgres.sql("SELECT open_csr_approval FROM clusters");
    tenant.controller.kill();
    refuse_events(&tenant, "none");
    tenant.controller.restart();
    tenant.decided_after_a_poll();
    assert_eq!(tenant.ledger()[1..], ["first succeeded kubelet_serving"]);
    tenant.status_says("(not_signed)");

    // As a kill just before the call leaves it.
    tenant.controller.kill();
    tenant.asks("second", "w2", "w2");
    let uid = &tenant.kubernetes.get(&format!("{CSRS}/second"))["metadata"]["uid"];
    let second = json!({"csr": "second", "uid": uid, "node": "w2"});
    let plant = format!("UPDATE clusters SET open_csr_approval = '{open}'::jsonb || '{second}'");
    tenant.bed.postgres.sql(&plant);
    tenant.controller.restart();
    wait_eq(|| tenant.decided_after_a_poll(), ["first", "second"]);
    let ends = ["failed not_approved", "started kubelet_serving", "succeeded kubelet_serving"];
    assert_eq!(tenant.ledger()[2..], ends.map(|end| format!("second {end}")));
    tenant.controller.cli("audit verify").exits(0);
}
