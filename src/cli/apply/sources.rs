//! The files and folders that together say what the fleet should be.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use notafter_formats::input;

use super::fleet_file::{self, Cluster};
use crate::{
    api::decode::{self, MAX_CLUSTERS, MAX_NODES},
    cli::Result,
};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(Args)]
pub struct Sources {
    /// A fleet file, a folder of them, or - for standard input. May be repeated
    #[arg(short, long = "file", value_name = "FILE_OR_DIR", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
}

/// The clusters of one file.
pub struct Part {
    /// What the user calls the file.
    pub file: String,
    pub clusters: Vec<Cluster>,
}

impl Sources {
    /// Makes every check that needs no controller, but for the addresses: a file may repeat an
    /// impossible one that is already stored.
    pub fn load(&self) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        let mut homes = HashMap::new();
        let mut node_count = 0;
        for path in self.paths()? {
            let file = input::name_of(&path);
            let clusters = fleet_file::load(&path)?;
            for cluster in &clusters {
                check(cluster).with_context(|| file.clone())?;
                if let Some(first) = homes.insert(cluster.name.clone(), file.clone()) {
                    let elsewhere = if first == file { "" } else { &format!(", first in {first}") };
                    bail!("{file}: the cluster {} is given twice{elsewhere}", cluster.name);
                }
                node_count += cluster.nodes().len();
            }
            ensure!(
                homes.len() <= MAX_CLUSTERS,
                "{file}: a fleet has at most {MAX_CLUSTERS} clusters"
            );
            ensure!(node_count <= MAX_NODES, "{file}: a fleet has at most {MAX_NODES} nodes");
            parts.push(Part { file, clusters });
        }
        Ok(parts)
    }

    fn paths(&self) -> Result<Vec<PathBuf>> {
        let mut search = Search::default();
        for given in &self.files {
            if given == Path::new("-") || !given.is_dir() {
                search.add_file(given);
                continue;
            }
            // With --prune, a wrong or empty folder must not be taken for an empty fleet.
            let holds_any = search.add_folder(given)?;
            ensure!(holds_any, "{} holds no .yaml, .yml or .json file", given.display());
        }
        Ok(search.files)
    }
}

fn check(cluster: &Cluster) -> Result<()> {
    decode::cluster(Some(cluster.encode()))
        .map_err(|refusal| anyhow!("the cluster {}: {}", cluster.name, refusal.message()))?;
    let mut names = HashSet::new();
    match cluster.nodes().iter().find(|node| !names.insert(&node.name)) {
        Some(node) => bail!("the node \"{}\" of {}: it is given twice", node.name, cluster.name),
        None => Ok(()),
    }
}

/// Takes each file and folder once, however many links and arguments lead to it.
#[derive(Default)]
struct Search {
    files: Vec<PathBuf>,
    seen_files: HashSet<PathBuf>,
    /// With whether each holds a fleet file.
    seen_folders: HashMap<PathBuf, bool>,
}

impl Search {
    fn add_file(&mut self, path: &Path) {
        if self.seen_files.insert(path.canonicalize().unwrap_or_else(|_| path.into())) {
            self.files.push(path.into());
        }
    }

    /// In name order, and at any depth. Says whether it holds a fleet file.
    fn add_folder(&mut self, folder: &Path) -> Result<bool> {
        let cannot_read = |path: &Path| format!("{}: cannot read it", path.display());
        let real = folder.canonicalize().with_context(|| cannot_read(folder))?;
        if let Some(&holds_any) = self.seen_folders.get(&real) {
            return Ok(holds_any);
        }
        self.seen_folders.insert(real.clone(), false);
        let mut holds_any = false;
        for path in visible_entries(folder).with_context(|| cannot_read(folder))? {
            // A link that leads nowhere may stand for a folder of clusters.
            let entry = path.metadata().with_context(|| cannot_read(&path))?;
            if entry.is_dir() {
                holds_any |= self.add_folder(&path)?;
            } else if has_our_extension(&path) {
                ensure!(entry.is_file(), "{} is not a regular file", path.display());
                self.add_file(&path);
                holds_any = true;
            }
        }
        self.seen_folders.insert(real, holds_any);
        Ok(holds_any)
    }
}

fn visible_entries(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn has_our_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS.iter().any(|ours| extension.eq_ignore_ascii_case(ours))
}
