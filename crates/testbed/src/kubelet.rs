//! Stands in for the kubelet: runs a node's static pod manifests as plain processes, replaces one
//! when its manifest changes, and shows them in `proc` under the node's root.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;

use super::{
    free_port,
    process::{Process, Run, command},
    read,
    tree::Tree,
    write,
};

pub const COMPONENTS: [&str; 4] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// Where one node's components listen.
#[derive(Clone, Copy)]
pub struct Ports {
    pub etcd: u16,
    pub peer: u16,
    pub api: u16,
}

impl Ports {
    pub fn free() -> Self {
        Self { etcd: free_port(), peer: free_port(), api: free_port() }
    }
}

/// Has kubeadm write the manifests of member `index`, and moves them to loopback and free ports.
pub fn write_manifests(tree: &Tree, members: &[Ports], index: usize, components: &[&str]) {
    let (own, [metrics, manager, scheduler]) = (members[index], [(); 3].map(|()| free_port()));
    let config = tree.at("/kubeadm.yaml");
    write(&config, read(&config).replace("bindPort: 1}", &format!("bindPort: {}}}", own.api)));
    for name in ["admin", "super-admin", "controller-manager", "scheduler"] {
        let path = tree.at(&format!("/etc/kubernetes/{name}.conf"));
        fs::write(&path, read(&path).replace("127.0.0.1:1\n", &format!("127.0.0.1:{}\n", own.api)))
            .unwrap();
    }
    tree.kubeadm("init phase etcd local --config /kubeadm.yaml").ok();
    if components.len() > 1 {
        tree.kubeadm("init phase control-plane all --config /kubeadm.yaml").ok();
    }
    let cluster: Vec<_> = members
        .iter()
        .enumerate()
        .map(|(index, ports)| format!("m{index}=https://127.0.0.1:{}", ports.peer))
        .collect();
    let added =
        |flag: &str, extra: String| (format!("- {flag}\n"), format!("- {flag}\n    - {extra}\n"));
    let edits = [
        ("cp-1=https://192.0.2.1:2380".to_owned(), cluster.join(",")),
        ("https://127.0.0.1:2379,".into(), String::new()),
        ("192.0.2.1".into(), "127.0.0.1".into()),
        ("--name=cp-1".into(), format!("--name=m{index}")),
        // To the line's end, since a free port that is already in place may begin with these digits.
        (":2379\n".into(), format!(":{}\n", own.etcd)),
        (":2380\n".into(), format!(":{}\n", own.peer)),
        (":2381\n".into(), format!(":{metrics}\n")),
        (": 2381\n".into(), format!(": {metrics}\n")),
        (": 10257\n".into(), format!(": {manager}\n")),
        (": 10259\n".into(), format!(": {scheduler}\n")),
        ("--controllers=*,bootstrapsigner,tokencleaner".into(), "--controllers=namespace".into()),
        added(
            "kube-apiserver",
            "--bind-address=127.0.0.1\n    - --endpoint-reconciler-type=none".into(),
        ),
        added("kube-controller-manager", format!("--secure-port={manager}")),
        added("kube-scheduler", format!("--secure-port={scheduler}")),
    ];
    for component in components {
        let path = manifest(&tree.root(), component);
        let mut text = edits.iter().fold(read(&path), |text, (from, to)| text.replace(from, to));
        if *component == "etcd" {
            // Our etcd is older than these two probes.
            text = text.replace("/readyz", "/health").replace("/livez", "/health");
        }
        fs::write(&path, text).unwrap();
    }
}

pub fn manifest(root: &str, component: &str) -> String {
    format!("{root}/etc/kubernetes/manifests/{component}.yaml")
}

pub struct Kubelet(Arc<Mutex<State>>);

struct State {
    root: String,
    pods: BTreeMap<&'static str, (String, Process)>,
    starts: Vec<&'static str>,
    /// How many more pods it may start.
    allowance: usize,
    /// Anything that it found wrong with the manifests' folder.
    faults: Vec<String>,
}

impl Kubelet {
    pub fn start(tree: &Tree) -> Self {
        write(tree.at("/proc/stat"), read("/proc/stat"));
        let state = State {
            root: tree.root(),
            pods: BTreeMap::new(),
            starts: Vec::new(),
            allowance: usize::MAX,
            faults: Vec::new(),
        };
        let kubelet = Self(Arc::new(Mutex::new(state)));
        kubelet.0.lock().sync();
        let state = Arc::downgrade(&kubelet.0);
        std::thread::spawn(move || {
            while Weak::upgrade(&state).map(|state| state.lock().sync()).is_some() {
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        kubelet
    }

    pub fn allow(&self, starts: usize) {
        self.0.lock().allowance = starts;
    }

    /// Every pod that it has started, in order.
    pub fn starts(&self) -> Vec<&'static str> {
        let state = self.0.lock();
        assert_eq!(state.faults, [""; 0]);
        state.starts.clone()
    }

    pub fn restart_all(&self) {
        let mut state = self.0.lock();
        state.pods.values_mut().for_each(|(text, _)| text.clear());
        state.sync();
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.allowance = 0;
        state.pods.clear();
    }
}

impl State {
    fn sync(&mut self) {
        let files = fs::read_dir(format!("{}/etc/kubernetes/manifests", self.root))
            .into_iter()
            .flatten()
            .flatten();
        let strays = files
            .map(|file| file.file_name().to_string_lossy().into_owned())
            .filter(|name| !COMPONENTS.contains(&name.trim_end_matches(".yaml")));
        self.faults.extend(strays);
        for component in COMPONENTS {
            match fs::read_to_string(manifest(&self.root, component)) {
                Err(_) if self.pods.contains_key(component) => {
                    self.faults.push(format!("{component} had no manifest"))
                }
                Ok(text)
                    if self.allowance > 0
                        && self.pods.get(component).is_none_or(|pod| pod.0 != text) =>
                {
                    self.replace(component, text)
                }
                _ => {}
            }
        }
    }

    fn replace(&mut self, component: &'static str, text: String) {
        let root = &self.root;
        if let Some((_, old)) = self.pods.remove(component) {
            fs::remove_dir_all(format!("{root}/proc/{}", old.id())).unwrap();
        }
        let pod: Value = serde_saphyr::from_str(&text).unwrap();
        let words = super::each(&pod["spec"]["containers"][0]["command"], "");
        // The manifest is for a newer etcd than ours.
        let is_known = |word: &&String| {
            !word.starts_with("--feature-gates") && !word.starts_with("--watch-progress")
        };
        let words: Vec<_> = words
            .iter()
            .filter(is_known)
            .map(|word| word.replace("=/", &format!("={root}/")))
            .collect();
        let process = command(&words[0]).args(&words[1..]).background();
        write(
            format!("{root}/proc/{}/stat", process.id()),
            read(format!("/proc/{}/stat", process.id())),
        );
        write(format!("{root}/proc/{}/cmdline", process.id()), words.join("\0"));
        self.pods.insert(component, (text, process));
        self.starts.push(component);
        self.allowance -= 1;
    }
}
