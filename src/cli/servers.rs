//! The commands that run the controller or its webhooks, and the one that checks their settings.

use std::path::PathBuf;

use clap::{Args, Subcommand, builder::BoolishValueParser};
use notafter_transport::runtime::{Threads, block_on};

use super::{
    Found, Result,
    output::{self, Output},
};
use crate::{
    config::{self, Merged},
    controller,
};

#[derive(Args)]
pub struct Sources {
    /// A YAML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Override a setting; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl Sources {
    fn merge(&self) -> Result<Merged> {
        Merged::read(self.config.as_deref(), &self.set)
    }
}

/// Run the controller
#[derive(Args)]
#[command(
    after_help = "Examples:\n  notafter controller\n  notafter controller --config config.yaml --set credentialMonitoring.warningDays=60"
)]
pub struct Controller {
    #[command(flatten)]
    sources: Sources,
    /// Keep hosted API servers' audit logs: start the webhooks and the snapshot controller
    #[arg(long, env = "ENABLE_AUDIT_LOG_PERSISTENCE", value_parser = BoolishValueParser::new())]
    enable_audit_log_persistence: bool,
}

impl Controller {
    pub fn run(self) -> Result {
        let settings = self.sources.merge()?.validate()?;
        block_on(Threads::OnePerCore, "notafter-controller", settings.log_format, async {
            for warning in config::environment_warnings().chain(settings.warnings()) {
                tracing::warn!("{warning}");
            }
            controller::run(settings, self.enable_audit_log_persistence).await.map(|()| Found::Fine)
        })
    }
}

/// Run only the admission webhooks, which need no database
#[derive(Args)]
#[command(
    after_help = "Example:\n  notafter webhooks --set webhook.tlsDir=tls --enable-audit-log-persistence"
)]
pub struct Webhooks {
    #[command(flatten)]
    sources: Sources,
    /// Also serve the two that keep hosted API servers' audit logs
    #[arg(long, env = "ENABLE_AUDIT_LOG_PERSISTENCE", value_parser = BoolishValueParser::new())]
    enable_audit_log_persistence: bool,
}

impl Webhooks {
    pub fn run(self) -> Result {
        let settings = self.sources.merge()?.validate()?;
        let serve =
            controller::webhooks::run(&settings.listeners, self.enable_audit_log_persistence);
        block_on(Threads::OnePerCore, "notafter-webhooks", settings.log_format, serve)?;
        Ok(Found::Fine)
    }
}

/// Work with the controller's settings
#[derive(Subcommand)]
#[command(after_help = "Example:\n  notafter config check --config config.yaml")]
pub enum Config {
    /// Validate the settings as startup does, and print the effective ones with secrets hidden
    #[command(after_help = "Example:\n  notafter config check --config config.yaml")]
    Check {
        #[command(flatten)]
        sources: Sources,
        #[command(flatten)]
        output: Output,
    },
}

impl Config {
    pub fn run(self) -> Result {
        let Self::Check { sources, output } = self;
        let warn = |warning: String| output::note(format_args!("warning: {warning}"));
        config::environment_warnings().for_each(warn);
        let merged = sources.merge()?;
        merged.validate()?.warnings().for_each(warn);
        let printable = merged.printable()?;
        let json = serde_json::to_value(&printable)?;
        let yaml = serde_saphyr::to_string(&printable)?;
        output.print(|| json, || yaml.trim_end().to_owned())?;
        Ok(Found::Fine)
    }
}
