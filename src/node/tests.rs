use std::{fs, os::unix::fs::symlink, path::PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_actors::{
    catalog::{Credential::*, Layout, Note},
    time::Timestamp,
};

use super::*;
use crate::pem::tests::issue;

const SERVING: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";

struct Tree(tempfile::TempDir);

impl Tree {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn at(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(&path[1..]);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.at(path), content).unwrap();
        self
    }

    fn certificate(&self, path: &str, not_after: i64) -> &Self {
        self.write(path, issue(not_after).0)
    }

    fn inspect(&self) -> Inspection {
        inspect(&Root::new(self.0.path()).unwrap(), None, None)
    }

    /// Its date or the reason it has none, and whether it is required.
    fn find(&self, credential: Credential) -> Option<(Result<i64, Reason>, bool)> {
        let finding = *self.inspect().report.finding(credential)?;
        let date = finding.state.certificate().map(|it| it.not_after);
        Some((date.ok_or_else(|| finding.state.reason().unwrap()), finding.required))
    }

    fn date(&self, credential: Credential) -> Result<i64, Reason> {
        self.find(credential).unwrap().0
    }
}

fn kubeconfig(user: &str) -> String {
    format!(
        "current-context: b\ncontexts:\n- {{name: a, context: {{user: x}}}}\n\
         - {{name: b, context: {{user: y}}}}\nusers:\n\
         - {{name: x, user: {{client-certificate-data: AAAA}}}}\n- {{name: y, user: {{{user}}}}}\n"
    )
}

fn embedding(not_after: i64) -> String {
    kubeconfig(&format!("client-certificate-data: {}", STANDARD.encode(issue(not_after).0)))
}

#[test]
fn links_resolve_inside_the_root_and_never_out_of_it() {
    let outside = Tree::new();
    outside.certificate("/secret.pem", 1);
    let escape = outside.at("/secret.pem").display().to_string();
    for (target, expected) in [
        ("/store/real.pem".to_owned(), Ok(2)),
        ("../../../../../../../store/./real.pem".to_owned(), Ok(2)),
        (escape.clone(), Err(Reason::NotFound)),
        (format!("{}{escape}", "../".repeat(20)), Err(Reason::NotFound)),
        (KUBELET_CLIENT.to_owned(), Err(Reason::Unreadable)),
        ("/".to_owned(), Err(Reason::NotRegularFile)),
    ] {
        let tree = Tree::new();
        tree.certificate("/store/real.pem", 2);
        symlink(&target, tree.at(KUBELET_CLIENT)).unwrap();
        assert_eq!(tree.date(KubeletClient), expected, "{target}");
    }
}

#[test]
fn one_bad_file_spoils_no_other() {
    let tree = Tree::new();
    tree.certificate(SERVING, 5)
        .write("/etc/kubernetes/pki/apiserver.crt", vec![b' '; (1 << 20) + 1]);
    let (fifo, mode) = (rustix::fs::FileType::Fifo, rustix::fs::Mode::RUSR);
    rustix::fs::mknodat(rustix::fs::CWD, tree.at(KUBELET_CLIENT), fifo, mode, 0).unwrap();
    assert_eq!(tree.date(KubeletClient), Err(Reason::NotRegularFile));
    assert_eq!(tree.date(Apiserver), Err(Reason::TooLarge));
    assert_eq!(tree.date(KubeletServing), Ok(5));
}

#[test]
fn a_kubeconfig_gives_its_current_users_certificate() {
    let json = serde_json::to_string(
        &crate::input::parse::<serde_json::Value>("", &embedding(7)).unwrap(),
    );
    for (file, expected) in [
        (embedding(7), Ok(7)),
        (json.unwrap().replace("true", "\"y\""), Ok(7)),
        (format!("\u{feff}# note\r\n{}", embedding(7).replace('\n', "\r\n")), Ok(7)),
        (kubeconfig(&format!("client-certificate: {KUBELET_CLIENT}")), Ok(3)),
        (kubeconfig(&format!("client-certificate: {SERVING}")), Err(Reason::UnsupportedReference)),
        (kubeconfig("token: t"), Err(Reason::NoCertificate)),
        (kubeconfig("client-certificate-data: '*'"), Err(Reason::MalformedCertificate)),
        (embedding(7).replace("context: b", "context: c"), Err(Reason::MalformedKubeconfig)),
        ("[".repeat(100_000), Err(Reason::MalformedKubeconfig)),
    ] {
        let tree = Tree::new();
        tree.certificate(KUBELET_CLIENT, 3)
            .certificate(SERVING, 4)
            .write(catalog::ADMIN_CONF, &file);
        assert_eq!(tree.date(Admin), expected, "{file:.300}");
    }
}

#[test]
fn a_self_signed_kubelet_certificate_stands_in_only_when_it_is_the_one_served() {
    let tree = Tree::new();
    let both = || (tree.find(KubeletServing), tree.find(KubeletSelfSigned));
    tree.certificate("/var/lib/kubelet/pki/kubelet.crt", 1);
    assert_eq!(both(), (None, Some((Ok(1), false))));
    for config in ["serverTLSBootstrap: true", "{broken"] {
        tree.write("/var/lib/kubelet/config.yaml", config);
        assert_eq!(both(), (Some((Err(Reason::NotFound), true)), None));
    }
    tree.write("/var/lib/kubelet/config.yaml", "# serverTLSBootstrap: true\nport: 1");
    assert_eq!(both().0, None);
    tree.certificate(SERVING, 2);
    assert_eq!(both(), (Some((Ok(2), true)), None));
}

#[test]
fn kubelet_conf_is_reported_only_when_it_embeds_a_certificate() {
    let tree = Tree::new();
    tree.certificate("/etc/kubernetes/pki/ca.crt", 1);
    tree.write(
        "/etc/kubernetes/kubelet.conf",
        kubeconfig(&format!("client-certificate: {KUBELET_CLIENT}")),
    );
    assert_eq!(tree.find(KubeletKubeconfig), None);
    tree.write("/etc/kubernetes/kubelet.conf", "{");
    assert_eq!(tree.inspect().report.notes, [Note::KubeletConfUnreadable]);
    tree.write("/etc/kubernetes/kubelet.conf", embedding(9));
    assert_eq!(
        (tree.find(KubeletKubeconfig), tree.inspect().role),
        (Some((Ok(9), false)), Role::Worker)
    );
}

#[test]
fn external_etcd_makes_its_credentials_optional() {
    let tree = Tree::new();
    tree.certificate("/etc/kubernetes/pki/apiserver-etcd-client.crt", 1);
    assert_eq!(tree.find(EtcdPeer), Some((Err(Reason::NotFound), true)));
    tree.write("/etc/kubernetes/manifests/kube-apiserver.yaml", "");
    tree.certificate("/etc/ssl/etcd/ssl/ca.pem", 2);
    assert_eq!(tree.find(EtcdPeer), Some((Err(Reason::NotFound), false)));
    assert_eq!(tree.find(ApiserverEtcdClient), Some((Ok(1), false)));
    assert_eq!(tree.inspect().report.notes, [Note::ExternalEtcd]);
    tree.write("/etc/kubernetes/manifests/etcd.yaml", "");
    assert_eq!(tree.find(ApiserverEtcdClient), Some((Ok(1), true)));
}

#[test]
fn kubespray_gives_this_hosts_etcd_files_and_no_other_hosts() {
    let tree = Tree::new();
    tree.certificate("/etc/kubernetes/ssl/apiserver.crt", 1)
        .certificate("/etc/ssl/etcd/ssl/ca.pem", 2);
    symlink("/etc/kubernetes/ssl", tree.at("/etc/kubernetes/pki")).unwrap();
    for (host, base) in [("cp1", 10), ("cp2", 20), ("cp3", 30)] {
        for (kind, offset) in [("member", 1), ("admin", 2), ("node", 3)] {
            tree.certificate(&format!("/etc/ssl/etcd/ssl/{kind}-{host}.pem"), base + offset);
            tree.write(&format!("/etc/ssl/etcd/ssl/{kind}-{host}-key.pem"), "");
        }
    }
    assert_eq!(tree.find(ApiserverEtcdClient), Some((Err(Reason::NotFound), true)));
    tree.write("/etc/hostname", "cp2.example.com\n");
    let dates =
        [Apiserver, EtcdCa, EtcdServer, EtcdPeer, EtcdHealthcheckClient, ApiserverEtcdClient];
    assert_eq!(dates.map(|it| tree.date(it).unwrap()), [1, 2, 21, 21, 22, 23]);
    tree.write(
        "/etc/kubernetes/manifests/kube-apiserver.yaml",
        "spec: {containers: [{name: a, command: [a, --etcd-certfile=/etc/ssl/etcd/ssl/node-cp3.pem]}]}",
    );
    assert_eq!(tree.date(EtcdServer), Ok(31));
}

#[test]
fn k3s_and_rke2_reuse_the_catalogs_names() {
    for layout in [Layout::K3s, Layout::Rke2] {
        let (tree, base) = (Tree::new(), format!("/var/lib/rancher/{layout}"));
        tree.write("/var/lib/kubelet/cpu_manager_state", "");
        for name in [
            "client-kubelet",
            "serving-kubelet",
            "client-kube-proxy",
            &format!("client-{layout}-controller"),
        ] {
            tree.write(&format!("{base}/agent/{name}.crt"), issue(1).0 + &issue(9).0);
        }
        let Inspection { role, report, .. } = tree.inspect();
        assert_eq!((report.layout, role, report.is_complete()), (Some(layout), Role::Worker, true));
        assert_eq!(tree.date(KubeletServing), Ok(1));

        tree.certificate(&format!("{base}/server/tls/serving-kube-apiserver.crt"), 2);
        let required = || [Admin, Supervisor, EtcdServer].map(|it| tree.find(it).unwrap().1);
        assert_eq!((tree.date(Apiserver), required()), (Ok(2), [true, false, false]));
        tree.write(&format!("{base}/server/db/etcd/member/snap"), "");
        assert_eq!(required(), [true, false, true]);
    }
}

#[test]
fn a_restart_is_pending_only_for_this_nodes_process_that_predates_its_certificate() {
    let tree = Tree::new();
    tree.write("/etc/kubernetes/scheduler.conf", embedding(1));
    let pending = || tree.inspect().report.finding(Scheduler).unwrap().restart_pending;
    let run = |seconds_after_boot: u64, kubeconfig: &str| {
        let ticks = seconds_after_boot * rustix::param::clock_ticks_per_second();
        tree.write("/proc/7/cmdline", format!("/bin/kube-scheduler\0--kubeconfig={kubeconfig}\0"));
        tree.write("/proc/7/stat", format!("7 (kube) sched) S {}{ticks} 0", "0 ".repeat(18)));
    };
    assert!(!pending());
    tree.write("/proc/stat", format!("cpu 1\nbtime {}\n", Timestamp::now().seconds() - 1000));
    run(500, "/etc/kubernetes/scheduler.conf");
    assert!(pending());
    run(500, "/etc/hosted/kubeconfig");
    assert!(!pending());
    run(1005, "/etc/kubernetes/scheduler.conf");
    assert!(!pending());
}
