//! The `notafter-agent` program. It is here, since this crate is optimised for size.

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;

use crate::Flags;

/// Serve this node's certificate dates to the controller
#[derive(Parser)]
#[command(name = "notafter-agent", version, max_term_width = 100)]
struct Cli {
    /// A directory with ca.crt, tls.crt and tls.key
    #[arg(long, env = "NOTAFTER_TLS_DIR", value_name = "DIR")]
    tls_dir: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

pub fn main() -> ExitCode {
    let Cli { tls_dir, flags } = Cli::parse();
    match flags.run(tls_dir) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("notafter-agent: {error:#}");
            ExitCode::from(2)
        }
    }
}
