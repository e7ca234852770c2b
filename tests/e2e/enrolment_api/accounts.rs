//! Enrolling with a service account token, which a real API server issues and reviews.

use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_proto::{self as pb, enrol_request::Credential};
use notafter_testbed::{
    controller::{Bed, Controller},
    each,
    joiner::Joiner,
    kubernetes::Kubernetes,
    read, wait_for, write,
};
use notafter_transport::{
    join::{Cause, JoinError},
    proof::certificate_key_hash,
};
use rustls_pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};

use super::{RUNTIME, assert_refused, control_plane, token};

const SYSTEM: &str = "/api/v1/namespaces/kube-system";

/// What the kubelet would project into a pod of this account on this node.
fn projected(kubernetes: &Kubernetes, account: &str, node: &str, audience: &str) -> String {
    let name = format!("agent-{}", fastrand::u32(..));
    let containers = json!([{"name": "agent", "image": "notafter"}]);
    let spec = json!({"nodeName": node, "serviceAccountName": account, "containers": containers});
    kubernetes.create(&format!("{SYSTEM}/pods"), json!({"metadata": {"name": name}, "spec": spec}));
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "name": name});
    let request = json!({"spec": {"audiences": [audience], "boundObjectRef": pod}});
    let reply = kubernetes.create(&format!("{SYSTEM}/serviceaccounts/{account}/token"), request);
    reply["status"]["token"].as_str().unwrap().to_owned()
}

fn key_hash(ca: &str) -> Vec<u8> {
    let certificate = CertificateDer::from_pem_slice(ca.as_bytes()).unwrap();
    certificate_key_hash(&certificate).unwrap().0.to_vec()
}

fn enrol(
    joiner: &Joiner,
    account: &pb::ServiceAccountToken,
    controller: &Controller,
) -> Result<pb::Membership, JoinError> {
    RUNTIME.block_on(async {
        let connection = joiner.connect(&controller.api).await?;
        let credential = Some(Credential::ServiceAccount(account.clone()));
        let request = pb::EnrolRequest { credential, ..joiner.enrol_request(&connection) };
        Ok(connection.enrol(request).await?.membership.unwrap())
    })
}

#[test]
fn a_pods_token_enrols_the_node_that_it_runs_on_and_no_other() {
    let (kubernetes, bed) = (Kubernetes::start(), Bed::new());
    let kubeconfig = kubernetes.least_kubeconfig();
    let ca = read(kubernetes.tree.at("/etc/kubernetes/pki/ca.crt"));
    // A tenant that claims a CA which did not issue its API server's certificate.
    let claimed_ca = read(bed.at("pki/ca.crt"));
    let mut claiming: Value = kubeconfig.parse().unwrap();
    claiming["clusters"][0]["cluster"]["certificate-authority-data"] =
        STANDARD.encode(format!("{ca}{claimed_ca}")).into();
    write(bed.at("kubeconfigs/prod.conf"), claiming.to_string());
    let controller = bed.controller(&format!("tenants.kubeconfigDir={}", bed.at("kubeconfigs")));
    let for_pins = token(&controller, "other");
    controller.cli("cluster add prod --csr off").ok();

    let labels = json!({"node-role.kubernetes.io/control-plane": ""});
    kubernetes.create("/api/v1/nodes", json!({"metadata": {"name": "cp-1", "labels": labels}}));
    kubernetes.create("/api/v1/nodes", json!({"metadata": {"name": "worker-1"}}));
    let name = json!({"metadata": {"name": "notafter-agent"}});
    kubernetes.create(&format!("{SYSTEM}/serviceaccounts"), name);
    let account = |name, node, audience| pb::ServiceAccountToken {
        token: projected(&kubernetes, name, node, audience),
        cluster: String::new(),
        cluster_ca_hashes: vec![key_hash(&ca)],
    };
    let [of_control_plane, of_worker] =
        ["cp-1", "worker-1"].map(|node| account("notafter-agent", node, "notafter"));
    let call = |node, account: &_| enrol(&control_plane(node, &for_pins), account, &controller);

    let joiner = control_plane("cp-1", &for_pins);
    let member = enrol(&joiner, &of_control_plane, &controller).unwrap();
    assert_eq!((&*member.cluster, member.role()), ("prod", pb::Role::ControlPlane));
    assert_eq!(call("worker-1", &of_worker).unwrap().role(), pb::Role::Worker);
    assert_refused(call("cp-1", &of_worker), Cause::Refused, "not bound to a pod on cp-1");
    assert_refused(
        call("cp-1", &account("notafter", "cp-1", "notafter")),
        Cause::Refused,
        "only the service account",
    );
    assert_refused(
        call("cp-1", &account("notafter-agent", "cp-1", "vault")),
        Cause::Unrecognised,
        "audience",
    );
    let named = |cluster: &str| pb::ServiceAccountToken {
        cluster: cluster.into(),
        ..of_control_plane.clone()
    };
    for cluster in ["other", "unknown"] {
        assert_refused(call("cp-1", &named(cluster)), Cause::Blocked, "kubeconfig");
    }

    // A node that lost its key comes back by itself, but not one that was revoked.
    call("cp-1", &named("prod")).unwrap();
    let replaced = RUNTIME.block_on(joiner.check_in(&controller.api, None));
    assert_refused(replaced, Cause::Unrecognised, "replaced");
    controller.cli("node revoke prod/cp-1").ok();
    assert_refused(call("cp-1", &of_control_plane), Cause::Blocked, "revoked");
    let reasons = each(&controller.json("audit list prod --node cp-1"), "/reason");
    assert_eq!(reasons, ["service_account", "service_account", "requested"]);

    let misled = pb::ServiceAccountToken {
        cluster_ca_hashes: vec![key_hash(&claimed_ca)],
        ..of_worker.clone()
    };
    assert_refused(call("worker-1", &misled), Cause::Blocked, "kubeconfig");
    controller.process.wait_for_log("UnknownIssuer");
    wait_for("the cluster to be found again", || call("worker-1", &of_worker).ok());
    assert!(!controller.process.log().contains(&of_worker.token));
}
