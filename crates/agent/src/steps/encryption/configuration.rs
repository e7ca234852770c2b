//! An API server's EncryptionConfiguration, and the three edits of a rotation.
//!
//! These types have no `Debug`, and no error quotes a value: they hold keys.

use anyhow::{Context, ensure};
use notafter_formats::input;
use notafter_model::operations::{EndReason, KeyGroup, Obstacle};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::inspect::items;

/// Each takes a key of 32 bytes.
const KEYED_PROVIDERS: [&str; 3] = ["aescbc", "aesgcm", "secretbox"];

pub struct Configuration {
    document: Value,
    /// The entries whose first provider encrypts. Any other is left as it is.
    pub groups: Vec<Group>,
}

pub struct Group {
    position: usize,
    provider: &'static str,
    resources: Vec<String>,
    /// Of its first provider, and never empty. The server writes with the first.
    pub keys: Vec<Key>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub name: String,
    pub secret: String,
}

impl Configuration {
    pub fn parse(path: &str, text: &str) -> Result<Self, Obstacle> {
        let malformed = |why: &str| Obstacle::new(EndReason::NodeNotReady, format!("{path} {why}"));
        let document: Value = input::parse(path, text).map_err(|_| malformed("is not YAML"))?;
        let entries = document["resources"].as_array().ok_or(malformed("lists no resources"))?;
        let mut groups = Vec::new();
        for (position, entry) in entries.iter().enumerate() {
            let providers = items(&entry["providers"]);
            if providers.iter().any(|provider| provider["kms"].is_object()) {
                let why = format!("{path} has a KMS provider, whose keys the KMS must rotate");
                return Err(Obstacle::new(EndReason::KmsProvider, why));
            }
            let first = providers.first().ok_or(malformed("has an entry with no provider"))?;
            let Some(provider) = KEYED_PROVIDERS.into_iter().find(|kind| first[kind].is_object())
            else {
                continue;
            };
            let keys = Vec::<Key>::deserialize(&first[provider]["keys"]).ok();
            let keys = keys.filter(|keys| !keys.is_empty());
            groups.push(Group {
                position,
                provider,
                resources: Vec::deserialize(&entry["resources"])
                    .map_err(|_| malformed("has an entry with no resources"))?,
                keys: keys.ok_or(malformed("has a provider without a named key"))?,
            });
        }
        if groups.is_empty() {
            let why = format!("{path} encrypts nothing, since no entry has a key first");
            return Err(Obstacle::new(EndReason::NotEncrypted, why));
        }
        Ok(Self { document, groups })
    }

    pub fn has(&self, name: &str) -> bool {
        self.groups.iter().all(|group| group.key(name).is_some())
    }

    /// `secrets` has one for each group. The servers can then read with it, and none writes with it.
    pub fn add_second(&mut self, name: &str, secrets: Vec<String>) -> anyhow::Result<()> {
        ensure!(secrets.len() == self.groups.len(), "the new keys are for another configuration");
        for (group, secret) in self.groups.iter_mut().zip(secrets) {
            match group.key(name) {
                Some(known) => ensure!(known.secret == secret, "another key is named {name}"),
                None => group.keys.insert(1, Key { name: name.to_owned(), secret }),
            }
        }
        Ok(())
    }

    pub fn make_first(&mut self, name: &str) -> anyhow::Result<()> {
        ensure!(self.has(name), "the key {name} is not in the configuration");
        self.groups.iter_mut().for_each(|group| group.keys.sort_by_key(|key| key.name != name));
        Ok(())
    }

    /// How the values in etcd begin that any of its providers can read.
    pub fn prefixes(&self) -> Vec<String> {
        let entries = items(&self.document["resources"]).iter();
        let mut prefixes = Vec::new();
        for provider in entries.flat_map(|entry| items(&entry["providers"])) {
            for kind in KEYED_PROVIDERS {
                let names =
                    items(&provider[kind]["keys"]).iter().filter_map(|key| key["name"].as_str());
                prefixes.extend(names.map(|name| prefix(kind, name)));
            }
        }
        prefixes
    }

    /// How the values in etcd begin that [`Self::keep_only`] would make unreadable.
    pub fn prefixes_of_others(&self, name: &str) -> anyhow::Result<Vec<String>> {
        let mut prefixes = Vec::new();
        for Group { provider, keys, .. } in &self.groups {
            ensure!(keys[0].name == name, "the key {name} is not first in the configuration");
            prefixes.extend(keys[1..].iter().map(|key| prefix(provider, &key.name)));
        }
        Ok(prefixes)
    }

    pub fn keep_only(&mut self, name: &str) -> anyhow::Result<()> {
        self.make_first(name)?;
        self.groups.iter_mut().for_each(|group| group.keys.truncate(1));
        Ok(())
    }

    /// `group` is empty for the core API.
    pub fn encrypts(&self, group: &str, resource: &str) -> bool {
        let mut patterns = self.groups.iter().flat_map(|entry| &entry.resources);
        patterns.any(|pattern| {
            let (own_resource, own_group) = pattern.split_once('.').unwrap_or((pattern, ""));
            (own_resource == "*" || own_resource == resource)
                && (own_group == "*" || own_group == group)
        })
    }

    /// It is read back first, since a server that can't read its file does not start.
    pub fn to_yaml(&self) -> anyhow::Result<String> {
        let mut document = self.document.clone();
        for Group { position, provider, keys, .. } in &self.groups {
            document["resources"][position]["providers"][0][provider]["keys"] =
                serde_json::to_value(keys)?;
        }
        let text = serde_saphyr::to_string(&document).ok();
        let reads_the_same = |text: &String| input::parse("", text).ok() == Some(document.clone());
        text.filter(reads_the_same).context("the new configuration can't be written as YAML")
    }
}

impl Group {
    pub fn key(&self, name: &str) -> Option<&Key> {
        self.keys.iter().find(|key| key.name == name)
    }

    pub fn describe(&self) -> KeyGroup {
        let mut resources = self.resources.clone();
        resources.sort();
        KeyGroup {
            scope: format!("{} {}", self.provider, resources.join(",")),
            key_names: self.keys.iter().map(|key| key.name.clone()).collect(),
        }
    }
}

fn prefix(provider: &str, key_name: &str) -> String {
    format!("k8s:enc:{provider}:v1:{key_name}:")
}
