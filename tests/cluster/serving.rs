//! A real kubelet with `serverTLSBootstrap` gets its serving certificate by our approval.

use notafter_testbed::{
    controller::Controller,
    items,
    process::{Run, command},
    wait_eq,
};
use serde_json::Value;

use crate::{
    manual::Shell,
    nodes::{Cluster, eventually},
};

const CONFIG: &str = "/var/lib/kubelet/config.yaml";
const SERVING: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";
const KUBELET_PORT: u16 = 10250;

/// `controller` has the cluster as `prod`, with its nodes and the manual's least role. The last
/// node's kubelet keeps `serverTLSBootstrap`, and approval stays on.
pub fn a_kubelet_is_approved(cluster: &Cluster, shell: &Shell, controller: &Controller) {
    let node = cluster.last();
    node.shell(&format!("echo 'serverTLSBootstrap: true' >> {CONFIG}; systemctl restart kubelet"))
        .ok();
    let user = format!("system:node:{}", node.name);
    let requests = || {
        let listed =
            cluster.get("csr --field-selector spec.signerName=kubernetes.io/kubelet-serving");
        let own = items(&listed["items"]).iter().filter(|csr| csr["spec"]["username"] == user);
        own.cloned().collect::<Vec<Value>>()
    };
    wait_eq(|| requests().is_empty(), false);
    eventually(|| controller.cli("inspect prod"));
    controller.cli("status").says("notafter cluster set prod --csr approve");
    assert!(requests().iter().all(|csr| csr["status"]["conditions"].is_null()));

    shell.run("kubectl apply -f docs/examples/tenant-csr-approval.yaml").ok();
    let preview = || controller.cli("cluster set prod --csr approve --dry-run").ok();
    wait_eq(|| preview().contains("may not"), false);
    let preview = preview();
    assert!(preview.contains(&format!("its own: {}, {}", node.name, node.address)), "{preview}");
    controller.cli("cluster set prod --csr approve").ok();

    eventually(|| node.shell(&format!("test -e {SERVING}")));
    let issued = node.fingerprint(SERVING);
    let ca = node.at("/etc/kubernetes/pki/ca.crt");
    let connect = format!(
        "s_client -connect {0}:{KUBELET_PORT} -CAfile {ca} -verify_ip {0} -verify_return_error",
        node.address
    );
    eventually(|| command("openssl").words(&connect).run());
    assert_eq!(node.served_fingerprint(KUBELET_PORT), issued);

    let is_our_approval = |event: &Value| {
        event["kind"] == "csr_approval"
            && event["outcome"] == "succeeded"
            && event["node"] == node.name
    };
    wait_eq(|| items(&controller.json("audit list prod")).iter().any(is_our_approval), true);
    eventually(|| controller.cli("inspect prod"));
    let shown = controller.node(&format!("prod/{}", node.name));
    let is_the_new_one = |credential: &Value| {
        credential["name"] == "kubelet-serving" && credential["sha256"] == issued
    };
    assert!(items(&shown["credentials"]).iter().any(is_the_new_one), "{shown}");
    eventually(|| controller.cli("status"));
}
