//! A kubelet whose client certificate has expired.

use notafter_testbed::{read, wait_until, write};

use super::{planned, run_through_crashes};
use crate::{
    nodes::{Cluster, Node, eventually},
    renewal::Management,
    traffic,
};

pub const CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

/// Gives the kubelet a certificate from the cluster's CA that has ended by the time it is read.
pub fn expire(cluster: &Cluster, node: &Node) {
    let issue = format!(
        "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout brief.key \
             -subj /O=system:nodes/CN=system:node:{name} -out brief.csr
         openssl x509 -req -in brief.csr -CA {pki}/ca.crt -CAkey {pki}/ca.key -days 0 -out brief.crt
         cat brief.crt brief.key",
        name = node.name,
        pki = cluster.first().at("/etc/kubernetes/pki"),
    );
    write(node.at("/root/expired.pem"), crate::nodes::in_scratch_folder(&issue));
    node.shell(&format!("cat expired.pem > {CLIENT}")).ok();
}

pub fn rescue(cluster: &Cluster, management: &mut Management) {
    let (node, controller) = (cluster.last(), &management.controller);
    expire(cluster, node);
    node.shell("systemctl restart kubelet").ok();
    eventually(|| node.shell("journalctl -u kubelet | grep -i 'certificate.*is expired'"));
    let command = format!("kubelet rescue prod/{}", node.name);
    wait_until("status to name the command", || {
        controller.cli("inspect prod");
        controller.cli("status").stdout.contains(&format!("notafter {command}"))
    });
    let expired = node.fingerprint(CLIENT);
    assert_eq!(planned(management, "kubelet rescue prod", &node.name), ["rescue_kubelet"]);
    assert_eq!(planned(management, "kubelet rescue prod", &cluster.first().name), [""; 0]);
    assert_eq!(node.fingerprint(CLIENT), expired);

    let printed = traffic::unharmed(cluster, || run_through_crashes(cluster, management, &command));
    assert!(printed.contains("succeeded: rescued"), "{printed}");

    let as_kubelet = |words: &str| {
        let file = write(node.at("/root/own.pem"), node.shell(&format!("cat {CLIENT}")).ok());
        let kubeconfig = read(node.at("/etc/kubernetes/kubelet.conf")).replace(CLIENT, &file);
        let kubeconfig = write(node.at("/root/own.conf"), kubeconfig);
        cluster.kubectl(&format!("--kubeconfig {kubeconfig} {words}"))
    };
    as_kubelet("auth whoami").exits(0).says(&format!("system:node:{}", node.name));
    as_kubelet(&format!("annotate node {} taken=yes", cluster.first().name)).says("Forbidden");
    cluster.kubectl("wait --for condition=Ready --timeout 15s nodes --all").ok();
    management.wait_until_healthy(cluster);
    management.controller.cli("kubelet rescue prod").exits(0).says("unchanged");
}
