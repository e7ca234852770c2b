//! Man pages, made from the commands' own help.

use std::{fs, path::PathBuf};

use anyhow::Context;
use clap::{Args, Command};

use super::{Found, Result};

/// Write a man page for every command
#[derive(Args)]
#[command(after_help = "Example:\n  notafter man --dir ~/.local/share/man/man1")]
pub struct Man {
    /// Where to write them. It is made if need be
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
}

impl Man {
    pub fn run(self, commands: Command) -> Result {
        fs::create_dir_all(&self.dir)
            .and_then(|()| clap_mangen::generate_to(commands, &self.dir))
            .with_context(|| format!("cannot write in {}", self.dir.display()))?;
        Ok(Found::Fine)
    }
}
