//! `notafter check` on kubeadm's own files.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::testbed::{
    items,
    process::{Ran, Run, notafter, unprivileged},
    temp_dir,
    tree::{TEN_DAYS, Tree, YEAR},
};

fn check(tree: &Tree, flags: &str) -> Ran {
    notafter().args(["check", "--root", &tree.root()]).words(flags).run()
}

#[test]
fn dates_equal_kubeadms_and_fingerprints_equal_openssls() {
    let tree = Tree::new(YEAR);
    let (report, dates) = (check(&tree, "-o json").exits(0).json(), tree.dates());
    assert_eq!(
        (report["layout"].as_str(), report["role"].as_str()),
        (Some("kubeadm"), Some("control-plane"))
    );
    assert_eq!((items(&report["credentials"]).len(), dates.len()), (16, 14));
    for credential in items(&report["credentials"]) {
        let name = credential["name"].as_str().unwrap();
        assert_eq!(
            credential["sha256"],
            tree.fingerprint(credential["path"].as_str().unwrap()),
            "{name}"
        );
        assert_eq!(credential["required"], name != "super-admin");
        assert!(name.starts_with("kubelet-") || credential["notAfter"] == dates[name], "{name}");
    }
}

#[test]
fn the_exit_status_says_whether_anything_needs_attention() {
    let tree = Tree::new(TEN_DAYS);
    check(&tree, "").exits(1).says("! expires in");
    check(&tree, "--warning-days 9").exits(0);
    check(&tree, "--role Worker --warning-days 400").exits(0);
    fs::remove_file(tree.at("/etc/kubernetes/super-admin.conf")).unwrap();
    check(&tree, "--warning-days 9").exits(0).says("absent, and optional");
    fs::write(tree.at("/etc/kubernetes/pki/apiserver.crt"), "garbage").unwrap();
    check(&tree, "--warning-days 9 -o json").exits(1).says("\"reason\": \"no_certificate\"");
}

#[test]
fn a_broken_kubeconfig_is_given_with_its_line_and_none_of_its_text() {
    let tree = Tree::new(YEAR);
    let path = tree.at("/etc/kubernetes/admin.conf");
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("    client-key", "\tclient-key"))
        .unwrap();
    let ran = check(&tree, "").exits(1).says("admin.conf: the kubeconfig, line ").says("tab");
    assert!(!ran.stderr.contains("LS0t"));
}

#[test]
fn a_folder_that_is_no_node_is_told_where_we_looked() {
    let empty = temp_dir();
    notafter()
        .args(["check", "--root"])
        .arg(empty.path())
        .run()
        .exits(2)
        .says("var/lib/rancher/rke2/agent")
        .says("etc/kubernetes");
}

#[test]
fn permission_denied_is_told_apart_from_a_broken_file() {
    let tree = Tree::new(YEAR);
    fs::set_permissions(tree.at("/etc/kubernetes/admin.conf"), fs::Permissions::from_mode(0o000))
        .unwrap();
    let ran = unprivileged(notafter().get_program()).args(["check", "--root", &tree.root()]).run();
    ran.exits(1).says("permission denied; run as root");
}

#[test]
fn every_key_type_and_openssls_own_formats_are_read() {
    let tree = Tree::new(YEAR);
    let path = "/etc/kubernetes/pki/apiserver.crt";
    for (key, rewrite) in
        [("ed25519", "-text"), ("rsa-pss", "-trustout -addtrust serverAuth"), ("ed448", "")]
    {
        let make = format!(
            "req -x509 -noenc -subj /CN=a -days 2900000 -set_serial -1 -keyout /dev/null -newkey {key}"
        );
        let openssl = |words: &str, input: &str| {
            crate::testbed::process::command("openssl").words(words).feed(input).ok()
        };
        fs::write(tree.at(path), openssl(&format!("x509 {rewrite}"), &openssl(&make, ""))).unwrap();
        check(&tree, "-o json").exits(0).says(&tree.fingerprint(path));
    }
}
