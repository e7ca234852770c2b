//! The node's processes, from `proc` under the root.

use std::time::Duration;

use notafter_model::{operations::Component, time::Timestamp};
use notafter_transport::clock;

use super::root::Root;

/// A pid alone can be reused. With its start, in clock ticks since boot, it is one process.
pub type Identity = (u32, u64);

pub struct Process {
    pub identity: Identity,
    /// The latest that it can have started, given how coarse the kernel's figures are.
    pub started_by: Option<Timestamp>,
    component: Component,
    arguments: Vec<String>,
}

/// The flag that tells this node's own component from a hosted control plane's pod on the node.
pub fn telling_flag(component: Component) -> &'static str {
    match component {
        Component::Etcd => "--data-dir",
        Component::Apiserver => "--tls-cert-file",
        Component::ControllerManager | Component::Scheduler | Component::Kubelet => "--kubeconfig",
    }
}

impl Process {
    /// `telling_value` is what this node's own has for [`telling_flag`], if that is known.
    pub fn is(&self, component: Component, telling_value: Option<&str>) -> bool {
        let actual = flag(self.arguments.iter().map(String::as_str), telling_flag(component));
        self.component == component
            && actual.zip(telling_value).is_none_or(|(actual, own)| actual.ends_with(own))
    }
}

/// The value of `--name=value` or `--name value`.
pub fn flag<'a>(mut words: impl Iterator<Item = &'a str>, name: &str) -> Option<&'a str> {
    let rest = words.find_map(|word| {
        word.strip_prefix(name).filter(|rest| rest.is_empty() || rest.starts_with('='))
    })?;
    rest.strip_prefix('=').or_else(|| words.next())
}

/// The control plane's. `None` if there is no `proc` to read.
pub fn list(root: &Root) -> Option<Vec<Process>> {
    let pids = root.list("/proc")?.into_iter().filter_map(|name| name.parse().ok());
    let booted_by = std::cell::LazyCell::new(|| booted_by(root));
    let read = |pid: u32| {
        let command_line = root.read_text(&format!("/proc/{pid}/cmdline")).ok()?;
        let mut words = command_line.split('\0');
        let program = words.next()?.rsplit('/').next()?;
        let component = *Component::STATIC_PODS.iter().find(|known| known.as_str() == program)?;
        // The second field is a name in brackets, which may hold spaces and brackets itself.
        let stat = root.read_text(&format!("/proc/{pid}/stat")).ok()?;
        let ticks: u64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
        let millis = ticks.saturating_mul(1000) / rustix::param::clock_ticks_per_second();
        let started_by = booted_by.map(|boot| boot + Duration::from_millis(millis));
        let arguments = words.map(str::to_owned).collect();
        Some(Process { identity: (pid, ticks), started_by, component, arguments })
    };
    Some(pids.filter_map(read).collect())
}

/// A process that init itself started, and so not one in a pod.
pub struct Service {
    pub pid: u32,
    pub program: String,
    pub arguments: Vec<String>,
}

pub fn services(root: &Root) -> Vec<Service> {
    let pids = root.list("/proc").into_iter().flatten().filter_map(|name| name.parse().ok());
    let read = |pid: u32| {
        let stat = root.read_text(&format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit_once(')')?.1.split_whitespace().nth(1).filter(|parent| *parent == "1")?;
        let command_line = root.read_text(&format!("/proc/{pid}/cmdline")).ok()?;
        let mut words = command_line.split_terminator('\0');
        // k3s writes its whole title into the first word.
        let program = words.next()?.split(' ').next()?.rsplit('/').next()?.to_owned();
        Some(Service { pid, program, arguments: words.map(str::to_owned).collect() })
    };
    pids.filter_map(read).collect()
}

/// `btime` is rounded down to a second. The uptime narrows that down, where the two agree.
fn booted_by(root: &Root) -> Option<Timestamp> {
    let stat = root.read_text("/proc/stat").ok()?;
    let seconds = stat.lines().find_map(|line| line.strip_prefix("btime ")?.trim().parse().ok())?;
    let earliest = Timestamp::from_seconds(seconds);
    let latest = earliest + Duration::from_secs(1);
    let uptime = root.read_text("/proc/uptime").ok().and_then(|text| {
        Duration::try_from_secs_f64(text.split_whitespace().next()?.parse().ok()?).ok()
    });
    let precise = uptime.map(|uptime| clock::now() - uptime + Duration::from_millis(10));
    Some(precise.filter(|at| (earliest..latest).contains(at)).unwrap_or(latest))
}
