//! What a certificate says of itself, from an agent that was started with `--report-metadata`.
//! It is for the inventory alone: no verdict, series or ledger event reads it.

use serde::{Deserialize, Serialize};

use crate::{credentials::Credential, text};

const MAX_TEXT_BYTES: usize = 256;
const MAX_WORD_BYTES: usize = 64;
const MAX_NAMES: usize = 32;
/// Of one certificate's names together.
const MAX_NAMES_BYTES: usize = 1024;
/// Half of the longest reply that a controller takes, so that metadata never costs a node its dates.
const MAX_NODE_BYTES: usize = 32 << 10;
const CUT_MARK: char = '…';

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub subject: String,
    pub issuer: String,
    /// Its alternative names, such as `DNS:kubernetes` and `IP:10.96.0.1`.
    pub names: Vec<String>,
    /// How many more it has.
    pub names_omitted: u32,
    /// In lowercase hex.
    pub serial: String,
    pub key_type: String,
}

impl Metadata {
    fn bounded(self) -> Self {
        let mut names = Vec::new();
        let mut room = MAX_NAMES_BYTES;
        for name in self.names.iter().take(MAX_NAMES) {
            let name = bounded(name, MAX_TEXT_BYTES);
            let Some(left) = room.checked_sub(name.len()) else { break };
            room = left;
            names.push(name);
        }
        let left_out = u32::try_from(self.names.len() - names.len()).unwrap_or(u32::MAX);
        Self {
            subject: bounded(&self.subject, MAX_TEXT_BYTES),
            issuer: bounded(&self.issuer, MAX_TEXT_BYTES),
            names,
            names_omitted: self.names_omitted.saturating_add(left_out),
            serial: bounded(&self.serial, MAX_WORD_BYTES),
            key_type: bounded(&self.key_type, MAX_WORD_BYTES),
        }
    }

    fn bytes(&self) -> usize {
        let fields = [&self.subject, &self.issuer, &self.serial, &self.key_type];
        fields.into_iter().chain(&self.names).map(String::len).sum()
    }
}

fn bounded(given: &str, max_bytes: usize) -> String {
    let mut line = text::clean(given);
    if line.len() > max_bytes {
        line.truncate(line.floor_char_boundary(max_bytes - CUT_MARK.len_utf8()));
        line.push(CUT_MARK);
    }
    line.shrink_to_fit();
    line
}

/// The metadata of one node's certificates. Collecting it bounds and cleans it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(clippy::box_collection, reason = "most nodes have none, and then hold a null pointer")]
pub struct NodeMetadata(Option<Box<Vec<(Credential, Metadata)>>>);

impl NodeMetadata {
    pub fn iter(&self) -> impl Iterator<Item = &(Credential, Metadata)> {
        self.0.iter().flat_map(|all| all.iter())
    }

    pub fn of(&self, credential: Credential) -> Option<&Metadata> {
        self.iter().find(|(owner, _)| *owner == credential).map(|(_, metadata)| metadata)
    }
}

impl FromIterator<(Credential, Metadata)> for NodeMetadata {
    fn from_iter<I: IntoIterator<Item = (Credential, Metadata)>>(given: I) -> Self {
        let mut kept = Vec::new();
        let mut room = MAX_NODE_BYTES;
        for (credential, metadata) in given {
            let metadata = metadata.bounded();
            if let Some(left) = room.checked_sub(metadata.bytes()) {
                room = left;
                kept.push((credential, metadata));
            }
        }
        kept.shrink_to_fit();
        Self((!kept.is_empty()).then(|| Box::new(kept)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_collected_is_bounded_and_clean_and_a_second_pass_changes_nothing() {
        let wild = Metadata {
            subject: "é".repeat(1000),
            issuer: "CN=a\0\x1b-----BEGIN PRIVATE KEY-----MIIE".into(),
            names: vec!["n".repeat(100); 500],
            ..Metadata::default()
        };
        let all: NodeMetadata =
            Credential::ALL.iter().map(|credential| (*credential, wild.clone())).collect();
        let first = all.of(Credential::ALL[0]).unwrap();
        assert!(first.subject.len() <= MAX_TEXT_BYTES && first.subject.ends_with("é…"));
        assert_eq!(first.issuer, "CN=a  …");
        assert_eq!((first.names.len(), first.names_omitted), (10, 490));
        assert!(all.iter().map(|(_, metadata)| metadata.bytes()).sum::<usize>() <= MAX_NODE_BYTES);
        assert_eq!(all.iter().cloned().collect::<NodeMetadata>(), all);
    }

    #[test]
    fn a_node_with_none_holds_only_a_null_pointer() {
        assert_eq!(NodeMetadata::from_iter([]), NodeMetadata(None));
        assert_eq!(size_of::<NodeMetadata>(), size_of::<usize>());
    }
}
