//! Labels as people type and read them.

use std::collections::{BTreeMap, HashMap};

use clap::Args;
use notafter_model::fleet::labels::{InvalidLabel, LabelName, Labels, Selector};
use notafter_proto as pb;

#[derive(Args)]
pub struct Selection {
    /// Only the clusters with these labels: NAME=VALUE, NAME!=VALUE, NAME or !NAME. All must hold
    #[arg(short = 'l', long, value_name = "TERM,...")]
    selector: Vec<Selector>,
}

impl Selection {
    pub fn encode(&self) -> String {
        self.selector.iter().map(Selector::to_string).collect::<Vec<_>>().join(",")
    }
}

#[derive(Args)]
pub struct Edits {
    /// Give it this label; NAME- takes one away. May be repeated
    #[arg(short = 'l', long = "label", value_name = "NAME=VALUE,...", value_delimiter = ',', value_parser = edit)]
    edits: Vec<Edit>,
}

#[derive(Clone)]
enum Edit {
    Add(Labels),
    Remove(LabelName),
}

fn edit(text: &str) -> Result<Edit, InvalidLabel> {
    match text.strip_suffix('-').filter(|name| !name.contains('=')) {
        Some(name) => name.parse().map(Edit::Remove),
        None => text.parse().map(Edit::Add),
    }
}

impl Edits {
    pub fn added(&self) -> Result<Labels, InvalidLabel> {
        let added = self.edits.iter().filter_map(|edit| match edit {
            Edit::Add(labels) => Some(labels),
            Edit::Remove(_) => None,
        });
        Labels::from_pairs(added.flat_map(Labels::iter))
    }

    pub fn removed(&self) -> Vec<String> {
        let removed = self.edits.iter().filter_map(|edit| match edit {
            Edit::Add(_) => None,
            Edit::Remove(name) => Some(name.as_str().to_owned()),
        });
        removed.collect()
    }
}

pub fn encode(labels: &Labels) -> HashMap<String, String> {
    labels.iter().map(|(name, value)| (name.into(), value.into())).collect()
}

pub fn in_order(cluster: &pb::Cluster) -> BTreeMap<&String, &String> {
    cluster.labels.iter().collect()
}

pub fn text(cluster: &pb::Cluster) -> String {
    let pairs = in_order(cluster).into_iter().map(|(name, value)| format!("{name}={value}"));
    pairs.collect::<Vec<_>>().join(",")
}
