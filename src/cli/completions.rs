//! Completion in the shell: of commands and flags by a fixed script, and of the fleet's names by
//! asking the controller.

mod cursor;

use std::time::Duration;

use clap::{Args, Command};
use clap_complete::Shell;
use notafter_proto as pb;
use notafter_transport::{
    runtime::{Threads, block_on},
    telemetry::LogFormat,
};

use self::cursor::{Cursor, Wanted};
use super::{Found, Result, client::Connection, output};

/// Someone is waiting with a finger on the key.
const PATIENCE: Duration = Duration::from_secs(1);

/// Print shell completions. In bash, zsh and fish they include the names of clusters and nodes
#[derive(Args)]
#[command(after_help = "Example:\n  source <(notafter completions bash)")]
pub struct Completions {
    shell: Shell,
    /// For the scripts: print the names that can end this command line
    #[arg(long, hide = true, value_name = "LINE", allow_hyphen_values = true)]
    names_for: Option<String>,
}

impl Completions {
    pub fn run(self, mut commands: Command, connection: Connection) -> Result {
        match &self.names_for {
            None => output::print(script(self.shell, &mut commands))?,
            Some(line) => {
                let names = Cursor::at_end_of(line, commands, connection).map(names);
                if let Some(names) = names.filter(|names| !names.is_empty()) {
                    output::print(names.join("\n"))?;
                }
            }
        }
        Ok(Found::Fine)
    }
}

fn script(shell: Shell, commands: &mut Command) -> String {
    let mut fixed = Vec::new();
    clap_complete::generate(shell, commands, "notafter", &mut fixed);
    let fixed = String::from_utf8_lossy(&fixed);
    match shell {
        Shell::Bash => format!("{fixed}\n{}", include_str!("completions/names.bash")),
        Shell::Fish => format!("{fixed}\n{}", include_str!("completions/names.fish")),
        // The script may be autoloaded as `_notafter`, so that function itself has to ask.
        Shell::Zsh => {
            let start = "\n_notafter() {\n";
            fixed.replacen(start, &format!("{start}{}", include_str!("completions/names.zsh")), 1)
        }
        _ => fixed.into_owned(),
    }
}

/// Those that came in time. A failure is not worth a word in the middle of someone's typing.
fn names(cursor: Cursor) -> Vec<String> {
    let mut names = Vec::new();
    let _ = block_on(Threads::One, "notafter-cli", LogFormat::Text, async {
        tokio::time::timeout(PATIENCE, ask(&cursor, &mut names)).await?
    });
    names.retain(|name| name.starts_with(&cursor.word));
    names
}

async fn ask(cursor: &Cursor, names: &mut Vec<String>) -> Result<()> {
    let mut client = cursor.connection.open_quietly().await?;
    let (cluster, prefix) = match (&cursor.wanted, cursor.word.split_once('/')) {
        (Wanted::NodeOf(cluster), _) => (cluster.as_str(), String::new()),
        (Wanted::Node | Wanted::ClusterOrNode, Some((cluster, _))) if !cluster.is_empty() => {
            (cluster, format!("{cluster}/"))
        }
        (wanted, _) => {
            let end = if matches!(wanted, Wanted::Node | Wanted::NewNode) { "/" } else { "" };
            let request = pb::ListClustersRequest::default();
            let mut pages = client.list_clusters(request).await?.into_inner();
            while let Some(page) = pages.message().await? {
                names.extend(page.clusters.into_iter().map(|cluster| cluster.name + end));
            }
            return Ok(());
        }
    };
    let request = pb::ListNodesRequest { cluster: cluster.into(), ..Default::default() };
    let mut pages = client.list_nodes(request).await?.into_inner();
    while let Some(page) = pages.message().await? {
        names.extend(page.nodes.iter().map(|node| format!("{prefix}{}", node.name)));
    }
    Ok(())
}
