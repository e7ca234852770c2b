//! Reaching a controller.

use std::{path::PathBuf, str::FromStr, time::Duration};

use anyhow::{Context, anyhow};
use clap::Args;
use notafter_actors::{
    inspection::FailureKind,
    names::{ClusterName, NodeName},
    text,
};
use notafter_proto::{self as pb, fleet_client::FleetClient};

use crate::{
    config,
    pki::{self, tls::TlsDir},
    rpc::channel::Channel,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Enough for the heads of the largest fleet's ledger.
const MAX_REPLY_BYTES: usize = 64 << 20;

pub type Client = FleetClient<Channel>;

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The controller, for commands that talk to one
    #[arg(long, global = true, env = "NOTAFTER_SERVER", value_name = "HOST:PORT", default_value = config::DEFAULT_API_ADDRESS)]
    server: String,
    /// A directory with ca.crt, tls.crt and tls.key [default: the operator's identity of a controller
    /// started here with no configuration]
    #[arg(long, global = true, env = "NOTAFTER_TLS_DIR", value_name = "DIR")]
    pub tls_dir: Option<PathBuf>,
}

impl Connection {
    pub async fn open(&self) -> anyhow::Result<Client> {
        let tls = match &self.tls_dir {
            Some(dir) => TlsDir::mutual(dir)?,
            None => TlsDir::mutual(&config::default_data_dir()?.join("pki/operator")).ok().context(
                "no controller has been started here: run `notafter controller`, or give --server and --tls-dir",
            )?,
        };
        let has_port = self.server.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
        let address = if has_port { self.server.clone() } else { format!("{}:15004", self.server) }
            .parse()
            .context("--server")?;
        let connecting = tokio::time::timeout(
            CONNECT_TIMEOUT,
            Channel::connect(&tls, &address, pki::CONTROLLER),
        );
        let connected = connecting.await.map_err(|_| {
            anyhow!("the controller at {address} did not answer; check its log and /readyz")
        })?;
        let channel = connected.map_err(|failure| {
            let advice = match failure.kind {
                FailureKind::Identity => "check that --tls-dir is from its CA",
                _ => "start it with `notafter controller`, or give --server",
            };
            anyhow!("cannot reach the controller at {}; {advice}", failure.detail())
        })?;
        Ok(Client::new(channel).max_decoding_message_size(MAX_REPLY_BYTES))
    }
}

pub fn explain(status: &tonic::Status) -> String {
    match std::error::Error::source(status) {
        Some(cause) => format!(
            "lost the connection to the controller ({}); check that it runs, and that --tls-dir holds an operator's or viewer's identity that has not expired",
            text::error_chain(cause)
        ),
        None => status.message().to_owned(),
    }
}

/// `CLUSTER/NODE`.
#[derive(Clone)]
pub struct NodeRef(pub ClusterName, pub NodeName);

impl FromStr for NodeRef {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (cluster, node) = text.split_once('/').context("write it as CLUSTER/NODE")?;
        Ok(Self(cluster.parse()?, node.parse()?))
    }
}

impl NodeRef {
    pub fn encode(&self) -> pb::NodeRef {
        pb::NodeRef { cluster: self.0.to_string(), name: self.1.to_string() }
    }
}

/// The empty string stands for all.
pub fn or_all(name: Option<impl ToString>) -> String {
    name.map(|name| name.to_string()).unwrap_or_default()
}
