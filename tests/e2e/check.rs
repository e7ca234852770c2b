//! `notafter check` on kubeadm's own files.

use std::{fs, os::unix::fs::PermissionsExt};

use notafter_testbed::{
    items,
    process::{Ran, Run, command, notafter, unprivileged},
    read, seconds, temp_dir,
    tree::{TEN_DAYS, Tree, YEAR},
    write,
};

use crate::manual::{shell, shell_blocks};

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
    check(&tree, "--role Worker --warning-days 9").exits(1).says("its role is wrong");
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
fn every_key_type_and_openssls_own_formats_are_read_and_paired() {
    let tree = Tree::new(YEAR);
    let path = "/etc/kubernetes/pki/apiserver.crt";
    let openssl = |words: &str, input: &str| command("openssl").words(words).feed(input).ok();
    let key_file = tree.at("/etc/kubernetes/pki/apiserver.key");
    let curve = "ec -pkeyopt ec_paramgen_curve:P-521";
    for (key, rewrite, rewrite_key) in [
        ("ed25519", "-text", ""),
        ("rsa-pss", "-trustout -addtrust serverAuth", ""),
        (curve, "", "-traditional"),
        ("ed448", "", ""),
    ] {
        let make = format!(
            "req -x509 -noenc -subj /CN=a -days 2900000 -set_serial -1 -keyout - -newkey {key}"
        );
        let pair = openssl(&make, "");
        fs::write(tree.at(path), openssl(&format!("x509 {rewrite}"), &pair)).unwrap();
        check(&tree, "-o json").exits(1).says("wrong_key");
        fs::write(&key_file, openssl(&format!("pkey {rewrite_key}"), &pair)).unwrap();
        check(&tree, "-o json").exits(0).says(&tree.fingerprint(path));
    }
}

#[test]
fn kubeadms_own_manifests_lead_to_a_moved_folder() {
    let tree = Tree::new(YEAR);
    let config = tree.at("/kubeadm.yaml");
    write(&config, read(&config).replace("/etc/kubernetes/pki", "/srv-pki"));
    fs::rename(tree.at("/etc/kubernetes/pki"), tree.at("/srv-pki")).unwrap();
    for phase in ["control-plane all", "etcd local"] {
        tree.kubeadm(&format!("init phase {phase} --config /kubeadm.yaml")).ok();
    }
    assert_eq!(items(&check(&tree, "-o json").exits(0).json()["credentials"]).len(), 16);

    fs::copy(tree.at("/srv-pki/sa.key"), tree.at("/srv-pki/etcd/peer.key")).unwrap();
    let ran = check(&tree, "-o json").exits(1);
    let [problem] = items(&ran.json()["problems"]).to_vec().try_into().unwrap();
    assert_eq!(
        ["path", "comparedWith", "namedBy"].map(|field| problem[field].clone()),
        ["/srv-pki/etcd/peer.crt", "/srv-pki/etcd/peer.key", "/etc/kubernetes/manifests/etcd.yaml"]
    );
    check(&tree, "").says("Next: on the node: kubeadm certs renew etcd-peer");
}

#[test]
fn a_plugin_gives_one_line_and_exit_3_for_whatever_it_cannot_tell() {
    let tree = Tree::new(TEN_DAYS);
    let one_line = |ran: Ran| {
        assert_eq!((ran.stdout.lines().count(), &*ran.stderr), (1, ""), "{ran:?}");
        ran
    };
    for (flags, status, word) in [
        ("--warning-days 9", 0, "OK"),
        ("", 1, "WARNING"),
        ("--critical-days 11", 2, "CRITICAL"),
        ("--critical-days soon", 3, "UNKNOWN"),
        ("--no-such-flag", 3, "UNKNOWN"),
    ] {
        let ran = one_line(check(&tree, &format!("{flags} -o nagios"))).exits(status);
        assert!(ran.stdout.starts_with(&format!("NOTAFTER {word} - ")), "{ran:?}");
        let table = check(&tree, flags).stdout;
        assert!(status == 3 || table.lines().last().unwrap().starts_with(word), "{table}");
    }
    check(&tree, "-o nagios --warning-days 3").exits(0).says("s;259200:;259200:");
    let line = check(&tree, "-o nagios --warning-days 9 --critical-days 2").ok();
    let datum = line.split(' ').find_map(|word| word.strip_prefix("apiserver=")).unwrap();
    let (left, windows) = datum.split_once("s;").unwrap();
    assert_eq!((left.parse::<u32>().unwrap() / 86_400 >= 9, windows), (true, "777600:;172800:"));

    for root in ["/etc", "/no|such"] {
        let ran = notafter().args(["check", "--output=Nagios", "--root", &tree.at(root)]).run();
        assert!(!one_line(ran).exits(3).stdout.contains('|'));
    }
    fs::set_permissions(tree.at("/etc/kubernetes/admin.conf"), fs::Permissions::from_mode(0o000))
        .unwrap();
    for (flags, status) in [("", 3), ("--critical-days 11", 2)] {
        let mut plugin = unprivileged(notafter().get_program());
        one_line(plugin.args(["check", "-onagios", "--root", &tree.root()]).words(flags).run())
            .exits(status);
    }
}

#[test]
fn the_textfile_passes_promtool_and_is_never_left_looking_healthy() {
    let (tree, folder) = (Tree::new(TEN_DAYS), temp_dir());
    let [recipe] = shell_blocks("check.md", "## Prometheus").try_into().unwrap();
    let collect = |root: &str| {
        let script = recipe.replace(" check ", &format!(" check --root {root} "));
        shell(&notafter(), folder.path(), &script).env("TEXTFILE_DIR", ".").run().ok();
        let text = read(folder.path().join("notafter.prom"));
        command("promtool").words("check metrics").feed(&text).ok();
        text
    };
    let text = collect(&tree.root());
    let not_after = seconds(&tree.dates()["admin"]);
    for series in [
        "success 1",
        "problems{severity=\"critical\"} 0",
        "problem{credential=\"admin\",kind=\"expiring\",severity=\"warning\"} 1",
        &format!("certificate_not_after_timestamp_seconds{{credential=\"admin\"}} {not_after}"),
    ] {
        assert!(text.contains(&format!("\nnotafter_check_{series}\n")), "{series}: {text}");
    }
    assert!(collect(".").contains("\nnotafter_check_success 0\n"));
}
