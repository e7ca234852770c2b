//! Reads the files that say where certificates are, and keeps each one that it can't read.

mod pods;
mod services;

use notafter_formats::input;
use notafter_model::{
    credentials::{Credential, Defect, Encoding, Need, Note},
    text,
};
use serde_json::Value;

pub use self::services::Service;
use super::{
    file::{File, Wanted},
    setup::Host,
};

pub struct Configuration<'a> {
    pub host: Host<'a>,
    pub unreadable: Vec<File>,
    pub notes: Vec<Note>,
}

impl<'a> Configuration<'a> {
    pub fn new(host: Host<'a>) -> Self {
        Self { host, unreadable: Vec::new(), notes: Vec::new() }
    }

    pub fn text(&mut self, path: &str, need: Need) -> Option<String> {
        let bytes = match self.host.read_named(path) {
            Ok(bytes) => bytes,
            Err(Defect::NotFound | Defect::NotMounted) if need != Need::Required => return None,
            // The node may well be healthy, and the defaults right.
            Err(Defect::NotMounted) => {
                self.notes.push(Note::FilesUnseen);
                return None;
            }
            Err(defect) => {
                self.refuse(path, defect, None);
                return None;
            }
        };
        let text = input::decode(path, &bytes).map(|text| text.into_owned());
        text.map_err(|error| self.malformed(path, &error.to_string())).ok()
    }

    /// A YAML or JSON map. An empty file gives null.
    pub fn yaml(&mut self, path: &str, need: Need) -> Option<Value> {
        let text = self.text(path, need)?;
        match input::parse::<Value>(path, &text) {
            Ok(value @ (Value::Object(_) | Value::Null)) => return Some(value),
            Ok(_) => self.malformed(path, &format!("{path}: it is not keys with values")),
            Err(error) => self.malformed(path, &error.to_string()),
        }
        None
    }

    /// The paths in a folder of drop-ins that end in one of these, sorted.
    pub fn files_in(&mut self, folder: &str, endings: &[&str]) -> Vec<String> {
        let names = self.host.root.visible_names(folder).unwrap_or_else(|defect| {
            if defect != Defect::NotFound {
                self.refuse(folder, defect, None);
            }
            Vec::new()
        });
        let is_wanted = |name: &&String| endings.iter().any(|ending| name.ends_with(ending));
        let folder = folder.trim_end_matches('/');
        names.iter().filter(is_wanted).map(|name| format!("{folder}/{name}")).collect()
    }

    pub fn malformed(&mut self, path: &str, detail: &str) {
        self.refuse(path, Defect::MalformedConfiguration, Some(text::clean(detail)));
    }

    fn refuse(&mut self, path: &str, defect: Defect, detail: Option<String>) {
        if self.unreadable.iter().all(|file| file.path != path) {
            let label = Credential::CONFIGURATION;
            let wanted = Wanted::new(label, path.to_owned(), Encoding::Pem, Need::Required);
            self.unreadable.push(File { detail, ..File::new(&wanted, Err(defect)) });
        }
    }
}

/// A string, number or boolean as it would be written in a flag.
pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
