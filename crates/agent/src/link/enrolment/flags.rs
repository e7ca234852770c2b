//! The flags that make an agent enrol.

use std::{net::IpAddr, path::PathBuf};

use anyhow::Context;
use clap::Args;
use notafter_model::fleet::names::{Address, ClusterName, DEFAULT_AGENT_PORT, NodeName};

use super::{
    Joining, Way,
    credential::{ServiceAccount, Source},
};

#[derive(Args)]
pub struct JoinFlags {
    /// Enrol with the controller whose fleet API is here, and renew there. --tls-dir is then unused
    #[arg(long, value_name = "HOST:PORT", requires = "node_name", value_parser = with_port)]
    join: Option<Address>,
    /// Holds what `notafter token create` printed. It is needed only until the node has enrolled
    #[arg(long, value_name = "FILE", requires = "join")]
    token_file: Option<PathBuf>,
    /// In a pod, enrol with the projected `token` here instead. The cluster's `ca.crt` is beside it
    #[arg(long, value_name = "DIR", requires_all = ["join", "controller_ca"], conflicts_with = "token_file")]
    service_account_dir: Option<PathBuf>,
    /// With a service account: the ca.crt that the controller is under
    #[arg(
        long,
        value_name = "FILE",
        requires = "service_account_dir",
        conflicts_with = "token_file"
    )]
    controller_ca: Option<PathBuf>,
    /// With a service account: this cluster's name in the fleet [default: found by its CA]
    #[arg(
        long,
        value_name = "NAME",
        requires = "service_account_dir",
        conflicts_with = "token_file"
    )]
    cluster: Option<ClusterName>,
    /// Where the node keeps its key and identity
    #[arg(long, value_name = "DIR", default_value = "/var/lib/notafter/agent", requires = "join")]
    state_dir: PathBuf,
    /// The IP address or DNS name at which the controller is to call [default: that of --listen, or the one that --join is reached from]
    #[arg(long, value_name = "HOST", requires = "join", value_parser = host_alone)]
    advertise: Option<String>,
    /// Listen on no port, and keep a connection to --join for the controller to call through. It honours HTTPS_PROXY
    #[arg(long, requires = "join", conflicts_with = "advertise")]
    dial_out: bool,
    /// Also carry the controller's connections to this cluster's other agents and its API server
    #[arg(long, requires = "dial_out")]
    relay: bool,
}

impl JoinFlags {
    /// None without `--join`.
    pub fn joining(self, node: Option<&NodeName>) -> anyhow::Result<Option<Joining>> {
        let Some(controller) = self.join else { return Ok(None) };
        let source = match (self.service_account_dir.zip(self.controller_ca), self.token_file) {
            (Some((dir, controller_ca)), _) => {
                Source::ServiceAccount(ServiceAccount { dir, controller_ca, cluster: self.cluster })
            }
            (None, Some(path)) => Source::token_file(path)?,
            (None, None) => Source::Nothing,
        };
        Ok(Some(Joining {
            controller,
            node: node.context("--join needs --node-name")?.clone(),
            source,
            state_dir: self.state_dir,
            advertise: self.advertise,
            way: match (self.dial_out, self.relay) {
                (false, _) => Way::Listens,
                (true, false) => Way::DialsOut,
                (true, true) => Way::Relays,
            },
        }))
    }
}

/// An address with no port would be given the agent's.
fn with_port(text: &str) -> Result<Address, String> {
    let address = text.parse::<Address>().map_err(|error| error.to_string())?;
    let has_agents_port = |text: &str| text.ends_with(&format!(":{DEFAULT_AGENT_PORT}"));
    if has_agents_port(address.as_str()) && !has_agents_port(text.trim()) {
        return Err("give the fleet API's port too, which is 15004 by default".into());
    }
    Ok(address)
}

fn host_alone(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    match text.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) if ip.is_unspecified() => Err("give an address that the controller can call"),
        Ok(ip) => Ok(ip.to_string()),
        Err(_) if !text.contains(':') && text.parse::<Address>().is_ok() => Ok(text.to_owned()),
        Err(_) => Err("give an IP address or a DNS name; the port is that of --listen"),
    }
}
