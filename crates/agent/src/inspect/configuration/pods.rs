//! The flags of static pods, with each path as the node sees it.

use std::collections::BTreeMap;

use notafter_formats::input;
use notafter_model::credentials::{Need, Program};
use serde_json::Value;

use super::{Configuration, items, scalar};
use crate::inspect::arguments::Arguments;

const PROGRAMS: [Program; 4] =
    [Program::Apiserver, Program::ControllerManager, Program::Scheduler, Program::Etcd];
/// Of the files with other names than kubeadm's, so that a wrong folder costs little.
const MAX_OTHER_FILES: usize = 64;

impl Configuration<'_> {
    /// A program whose manifest is damaged is there, with no flags.
    pub fn static_pods(&mut self, folder: &str) -> BTreeMap<Program, Arguments> {
        let mut pods = BTreeMap::new();
        let mut others = self.files_in(folder, &[""]);
        for program in PROGRAMS {
            let path = format!("{}/{program}.yaml", folder.trim_end_matches('/'));
            if !self.host.root.exists(&path) {
                continue;
            }
            others.retain(|other| *other != path);
            let pod = self.yaml(&path, Need::Required).unwrap_or_default();
            let containers = items(&pod["spec"]["containers"]);
            let own = containers.iter().find(|container| runs(container, program));
            let container = own.or(containers.first());
            if container.is_none() {
                self.malformed(&path, &format!("{path}: it is not a Pod with a container"));
            }
            let arguments = container.map(|container| arguments(&pod, container, &path));
            pods.insert(program, arguments.unwrap_or_default());
        }
        if pods.len() < PROGRAMS.len() {
            for path in others.iter().take(MAX_OTHER_FILES) {
                self.add_renamed(path, &mut pods);
            }
        }
        pods
    }

    /// The kubelet runs any file that is a pod, whatever its name.
    fn add_renamed(&mut self, path: &str, pods: &mut BTreeMap<Program, Arguments>) {
        let Ok(text) = self.host.root.read_text(path) else { return };
        let is_mentioned =
            |program: &Program| !pods.contains_key(program) && text.contains(program.as_str());
        let mentioned: Vec<_> = PROGRAMS.into_iter().filter(is_mentioned).collect();
        if mentioned.is_empty() {
            return;
        }
        let pod = match input::parse::<Value>(path, &text) {
            Ok(pod) => pod,
            Err(error) if mentioned.iter().any(|program| path.contains(program.as_str())) => {
                return self.malformed(path, &error.to_string());
            }
            Err(_) => return,
        };
        for program in mentioned {
            let mut containers = items(&pod["spec"]["containers"]).iter();
            if let Some(container) = containers.find(|container| runs(container, program)) {
                pods.insert(program, arguments(&pod, container, path));
            }
        }
    }
}

fn runs(container: &Value, program: Program) -> bool {
    let command = container["command"][0].as_str().and_then(|path| path.rsplit('/').next());
    container["name"] == program.as_str() || command == Some(program.as_str())
}

fn arguments(pod: &Value, container: &Value, origin: &str) -> Arguments {
    let variables = items(&container["env"]).iter();
    let variables: Vec<_> = variables
        .filter_map(|variable| Some((variable["name"].as_str()?, scalar(&variable["value"])?)))
        .collect();
    let mut arguments = Arguments::default();
    for (name, value) in &variables {
        arguments.set_from_etcd_variable(name, value, origin);
    }
    let words = items(&container["command"]).iter().chain(items(&container["args"]));
    arguments.extend(Arguments::of_file(&words.filter_map(scalar).collect::<Vec<_>>(), origin));

    let mounts = mounts(pod, container);
    arguments.rewrite(|value| {
        let name = value.strip_prefix("$(").and_then(|rest| rest.split_once(')'));
        let known = name.and_then(|(name, rest)| {
            let (_, start) = variables.iter().find(|(own, _)| *own == name)?;
            Some(format!("{start}{rest}"))
        });
        let paths = known.as_deref().unwrap_or(value).split(',');
        paths.map(|path| on_host(path, &mounts)).collect::<Vec<_>>().join(",")
    });
    arguments
}

/// Each folder or file of the node in the container, and where it is on the node.
fn mounts<'a>(pod: &'a Value, container: &'a Value) -> Vec<(&'a str, String)> {
    let mount = |mount: &'a Value| {
        let mut volumes = items(&pod["spec"]["volumes"]).iter();
        let volume = volumes.find(|volume| volume["name"] == mount["name"])?;
        let source = volume["hostPath"]["path"].as_str()?.trim_end_matches('/');
        let source = match mount["subPath"].as_str() {
            Some(part) => format!("{source}/{part}"),
            None => source.to_owned(),
        };
        Some((mount["mountPath"].as_str()?.trim_end_matches('/'), source))
    };
    items(&container["volumeMounts"]).iter().filter_map(mount).collect()
}

fn on_host(path: &str, mounts: &[(&str, String)]) -> String {
    let within = mounts.iter().filter_map(|(target, source)| {
        let rest = path.strip_prefix(target).filter(|_| path.starts_with('/'))?;
        (rest.is_empty() || rest.starts_with(['/', ':'])).then_some((source, rest))
    });
    let innermost = within.min_by_key(|(_, rest)| rest.len());
    innermost.map_or_else(|| path.to_owned(), |(source, rest)| format!("{source}{rest}"))
}
