//! The commands that serve, and the one that checks the controller's settings.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Context;
use clap::{Args, Subcommand, builder::BoolishValueParser};
use notafter_actors::names::{DEFAULT_AGENT_PORT, NodeName};

use super::{
    Found, Result, block_on,
    output::{self, Output},
};
use crate::{
    agent,
    config::{self, Settings},
    controller,
    node::root::Root,
    serve,
    telemetry::LogFormat,
};

/// Serve this node's certificate dates to the controller. Needs --tls-dir
#[derive(Args)]
#[command(
    after_help = "Example:\n  notafter agent --listen 0.0.0.0:15005 --tls-dir /etc/notafter/tls --node-name cp-1"
)]
pub struct Agent {
    /// IP:PORT, or an IP address alone for port 15005
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:15005", value_parser = |text: &str| serve::parse_address(text, Some(DEFAULT_AGENT_PORT)))]
    listen: SocketAddr,
    /// The directory that stands for the node's /
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// Refuse requests that are meant for any other node
    #[arg(long, value_name = "NAME")]
    node_name: Option<NodeName>,
    /// Let the controller renew certificates and restart the control plane
    #[arg(long)]
    allow_renewal: bool,
    /// The program that renews
    #[arg(long, value_name = "PATH", default_value = "kubeadm", requires = "allow_renewal")]
    kubeadm: PathBuf,
    /// Let the controller fetch admin.conf, key included
    #[arg(long)]
    allow_kubeconfig_export: bool,
    /// text or json
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

impl Agent {
    pub fn run(self, tls_dir: Option<PathBuf>) -> Result {
        let options = agent::Options {
            listen: self.listen,
            tls_dir: tls_dir.context("give --tls-dir; `notafter pki issue agent` makes one")?,
            root: Root::new(&self.root)?,
            node_name: self.node_name,
            kubeadm: self.allow_renewal.then_some(self.kubeadm),
            allow_kubeconfig_export: self.allow_kubeconfig_export,
        };
        block_on(false, "notafter-agent", self.log_format, async {
            agent::run(options).await.map(|()| Found::Fine)
        })
    }
}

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
    fn load(&self) -> Result<Settings> {
        Settings::load(self.config.as_deref(), &self.set)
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
        let settings = self.sources.load()?;
        block_on(true, "notafter-controller", settings.log.format, async {
            config::warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
            controller::run(settings, self.enable_audit_log_persistence).await.map(|()| Found::Fine)
        })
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
        config::warnings()
            .iter()
            .for_each(|warning| output::note(format_args!("warning: {warning}")));
        let settings = sources.load()?.without_secrets();
        let (json, yaml) = (serde_json::to_value(&settings)?, serde_saphyr::to_string(&settings)?);
        output.print(|| json, || yaml.trim_end().to_owned()).map(|()| Found::Fine)
    }
}
