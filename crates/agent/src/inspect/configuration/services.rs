//! A systemd service's command line, from its unit, its drop-ins and their environment files.

use std::collections::BTreeMap;

use notafter_formats::systemd::{self, Directive};
use notafter_model::credentials::Need;

use super::Configuration;
use crate::{
    host::root::Root,
    inspect::arguments::{Arguments, Setting},
};

/// In systemd's order: the first that has a unit, or a drop-in of some name, wins.
const UNIT_FOLDERS: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];
/// Real units have under ten.
const MAX_ENVIRONMENT_FILES: usize = 64;
/// Once a command has grown this long, no more variables are put into it.
const MAX_EXPANDED_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Service {
    /// Its words, and the file that they are in.
    command: Option<(Vec<String>, String)>,
    pub variables: BTreeMap<String, Setting>,
}

impl Configuration<'_> {
    /// Empty if the node has no such unit, or we can't see it.
    pub fn service(&mut self, name: &str) -> Service {
        let mut service = Service::default();
        let mut environment_files = Vec::new();
        for path in self.unit_files(name) {
            let Some(text) = self.text(&path, Need::IfPresent) else { continue };
            let Ok(directives) = systemd::directives(&text) else {
                self.malformed(&path, &format!("{path}: a quote is not closed"));
                continue;
            };
            for directive in directives {
                match directive {
                    Directive::ExecStart(words) => service.command = Some((words, path.clone())),
                    Directive::Environment(none) if none.is_empty() => service.variables.clear(),
                    Directive::Environment(assignments) => service.assign(assignments, &path),
                    Directive::EnvironmentFile(none) if none.is_empty() => {
                        environment_files.clear()
                    }
                    Directive::EnvironmentFile(file) => environment_files.push(file),
                }
            }
        }
        for file in environment_files.iter().take(MAX_ENVIRONMENT_FILES) {
            let file = file.replace("%N", name).replace("%p", name);
            match file.strip_prefix('-') {
                Some(optional) => self.add_environment(&mut service, optional, Need::IfPresent),
                None => self.add_environment(&mut service, &file, Need::Required),
            }
        }
        service
    }

    pub fn add_environment(&mut self, service: &mut Service, path: &str, need: Need) {
        match self.text(path, need).map(|text| systemd::variables(&text)) {
            Some(Ok(assignments)) => service.assign(assignments, path),
            Some(Err(_)) => self.malformed(path, &format!("{path}: a quote is not closed")),
            None => {}
        }
    }

    fn unit_files(&mut self, name: &str) -> Vec<String> {
        let root = self.host.root;
        let places = UNIT_FOLDERS.map(|folder| format!("{folder}/{name}.service"));
        let unit = places.iter().find(|path| root.exists(path));
        // A link to /dev/null is how one is turned off.
        if unit.is_some_and(|path| !root.is_file(path)) {
            return Vec::new();
        }
        let mut drop_ins = BTreeMap::new();
        for place in places.iter().rev() {
            for path in self.files_in(&format!("{place}.d"), &[".conf"]) {
                drop_ins.insert(path[place.len()..].to_owned(), path);
            }
        }
        let drop_ins = drop_ins.into_values().filter(|path| root.is_file(path));
        unit.cloned().into_iter().chain(drop_ins).collect()
    }
}

impl Service {
    /// Whether systemd starts any of these at boot.
    pub fn is_any_enabled(root: &Root, names: &[&str]) -> bool {
        let wanted = root.list("/etc/systemd/system/multi-user.target.wants").unwrap_or_default();
        let mut enabled = wanted.iter().filter_map(|unit| unit.strip_suffix(".service"));
        enabled.any(|unit| names.contains(&unit))
    }

    pub fn has_command(&self) -> bool {
        self.command.is_some()
    }

    pub fn has_word(&self, wanted: &str) -> bool {
        self.command.iter().flat_map(|(words, _)| words).any(|word| word == wanted)
    }

    pub fn arguments(&self) -> Arguments {
        self.command.as_ref().map(|(words, origin)| self.expand(words, origin)).unwrap_or_default()
    }

    /// The flags of these words, once each variable is put in.
    pub fn expand(&self, words: &[String], origin: &str) -> Arguments {
        let mut expanded = Vec::new();
        let mut length = 0;
        for word in words {
            let name = word.strip_prefix('$').map(|name| name.trim_matches(['{', '}']));
            if let Some(variable) = name.and_then(|name| self.variables.get(name)) {
                let parts = systemd::words(&variable.value).unwrap_or_default();
                expanded.extend(parts.into_iter().map(|part| (part, variable.origin.as_str())));
                length += variable.value.len();
            } else if !word.starts_with('$') || word.starts_with("${") {
                let word = self.substitute(word);
                length += word.len();
                expanded.push((word, origin));
            }
            if length > MAX_EXPANDED_BYTES {
                break;
            }
        }
        Arguments::parse(expanded.iter().map(|(word, origin)| (word.as_str(), *origin)))
    }

    /// Puts in each `${NAME}`.
    fn substitute(&self, word: &str) -> String {
        let mut parts = word.split("${");
        let mut text = parts.next().unwrap_or_default().to_owned();
        for (name, rest) in parts.filter_map(|part| part.split_once('}')) {
            if let Some(variable) =
                self.variables.get(name).filter(|_| text.len() < MAX_EXPANDED_BYTES)
            {
                text += &variable.value;
            }
            text += rest;
        }
        text
    }

    pub fn assign(&mut self, assignments: Vec<(String, String)>, origin: &str) {
        for (name, value) in assignments {
            self.variables.insert(name, Setting { value, origin: origin.to_owned() });
        }
    }
}
