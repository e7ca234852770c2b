//! Files as they are really found, and reads that stay inside the root.

use super::*;

const CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";

#[test]
fn links_and_named_paths_resolve_inside_the_root_and_never_out_of_it() {
    let outside = worker();
    let escape = outside.at("/var/lib/kubelet/pki/kubelet-client-1.pem").display().to_string();
    let upwards = format!("{}{escape}", "../".repeat(20));
    is_healthy(
        worker().link(CLIENT, "../../../../../../../var/lib/kubelet/./pki/kubelet-client-1.pem"),
    );
    for (target, cause) in [
        (&*escape, "not_found"),
        (&upwards, "not_found"),
        (CLIENT, "unreadable"),
        ("/", "not_regular_file"),
    ] {
        has_only(worker().link(CLIENT, target), cause, CLIENT);
    }
    let node = worker();
    node.kubeconfig(KUBELET_CONF, json!({"client-certificate": upwards, "client-key": upwards}));
    has_only(&node, "not_found", &format!("/etc/kubernetes/{upwards}"));
}

#[test]
fn one_bad_file_spoils_no_other() {
    let (node, large) = (control_plane(), "/etc/kubernetes/pki/apiserver.crt");
    node.put(large, vec![b' '; (1 << 20) + 1]).remove(CLIENT);
    let (fifo, mode) = (rustix::fs::FileType::Fifo, rustix::fs::Mode::RUSR);
    rustix::fs::mknodat(rustix::fs::CWD, node.at(CLIENT), fifo, mode, 0).unwrap();
    assert_eq!(
        problems(&look(&node)),
        [format!("not_regular_file {CLIENT}"), format!("too_large {large}")]
    );
}

#[test]
fn a_kubeconfig_gives_its_current_users_certificate_however_it_was_saved() {
    let node = control_plane();
    let plain = node.read(ADMIN_CONF);
    let mut with_other_user = as_json(&node, ADMIN_CONF);
    let other = json!({"name": "x", "user": {"client-certificate-data": "AAAA"}});
    with_other_user["users"].as_array_mut().unwrap().insert(0, other);
    for file in
        [with_other_user.to_string(), format!("\u{feff}# note\r\n{}", plain.replace('\n', "\r\n"))]
    {
        is_healthy(node.put(ADMIN_CONF, file));
    }
    for file in [plain.replace("current-context: own", "current-context: x"), "[".repeat(100_000)] {
        has_only(node.put(ADMIN_CONF, file), "malformed_kubeconfig", ADMIN_CONF);
    }
    has_only(node.kubeconfig(ADMIN_CONF, json!({"token": "t"})), "no_certificate", ADMIN_CONF);
    node.kubeconfig(ADMIN_CONF, json!({"client-certificate-data": "*"}));
    has_only(&node, "malformed_certificate", ADMIN_CONF);
}
