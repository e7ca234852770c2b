//! What kind of name belongs at the end of a command line that is half typed.

use std::{env, path::PathBuf};

use clap::{Arg, Command};

use crate::cli::client::Connection;

pub enum Wanted {
    Cluster,
    /// `CLUSTER/NODE`.
    Node,
    /// Only its cluster can be completed.
    NewNode,
    ClusterOrNode,
    /// A node's name alone.
    NodeOf(String),
}

pub struct Cursor {
    pub wanted: Wanted,
    /// As much of the name as is typed.
    pub word: String,
    /// As the line's own flags have it.
    pub connection: Connection,
}

impl Cursor {
    /// `None` where no name of the fleet's belongs.
    pub fn at_end_of(line: &str, mut root: Command, mut connection: Connection) -> Option<Self> {
        root.build();
        let (finished, word) = line.rsplit_once(char::is_whitespace)?;
        if word.starts_with('-') {
            return None;
        }
        let mut path = vec![&root];
        let mut positionals = Vec::new();
        let mut open_flag: Option<&Arg> = None;
        for typed in finished.split_whitespace().skip(1).flat_map(|typed| typed.splitn(2, '=')) {
            let command = *path.last()?;
            let typed = typed.trim_matches(['"', '\'']);
            match open_flag.take().map(Arg::get_long) {
                Some(Some("server")) => connection.server = typed.into(),
                Some(Some("tls-dir")) => connection.tls_dir = Some(with_home(typed)),
                Some(_) => {}
                None if typed.starts_with('-') => open_flag = flag_with_value(command, typed),
                None => match command.find_subcommand(typed) {
                    Some(subcommand) => path.push(subcommand),
                    None => positionals.push(typed),
                },
            }
        }
        let command = path.last()?;
        let argument = open_flag.or_else(|| command.get_positionals().nth(positionals.len()))?;
        let path: Vec<_> = path[1..].iter().map(|command| command.get_name()).collect();
        let wanted = wanted(&path, argument, positionals.first().copied())?;
        Some(Self { wanted, word: word.into(), connection })
    }
}

fn flag_with_value<'a>(command: &'a Command, typed: &str) -> Option<&'a Arg> {
    let is_typed = |flag: &&Arg| {
        flag.get_long().is_some_and(|long| typed == format!("--{long}"))
            || flag.get_short().is_some_and(|short| typed == format!("-{short}"))
    };
    command.get_arguments().find(is_typed).filter(|flag| flag.get_action().takes_values())
}

/// Goes by what the help calls the value, so a new command needs no entry here.
fn wanted(path: &[&str], argument: &Arg, cluster: Option<&str>) -> Option<Wanted> {
    match (path, argument.get_long(), argument.get_value_names()?.first()?.as_str()) {
        (["cluster", "add"], ..) => None,
        (["node", "add"], None, _) => Some(Wanted::NewNode),
        (["cluster", _], None, "NAME") | (_, _, "CLUSTER") | (_, Some("cluster"), _) => {
            Some(Wanted::Cluster)
        }
        (_, _, "CLUSTER/NODE") => Some(Wanted::Node),
        (_, _, "CLUSTER[/NODE]") => Some(Wanted::ClusterOrNode),
        (_, Some("node"), _) => Some(Wanted::NodeOf(cluster?.into())),
        _ => None,
    }
}

/// The shell has not expanded the line yet.
fn with_home(typed: &str) -> PathBuf {
    match typed.strip_prefix("~/").zip(env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => typed.into(),
    }
}
