//! The controller's settings, as typed sections that have been validated.

pub mod alertmanager;
mod bounds;
pub mod duration;
mod layer;
mod sources;

#[cfg(test)]
mod tests;

use std::{
    env,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use figment::{Figment, providers::Serialized};
use ipnet::IpNet;
use notafter_model::{
    fleet::{Policy, labels::LabelName},
    latency,
};
use notafter_transport::telemetry::LogFormat;
use serde::{Deserialize, Serialize};

use self::layer::Layer;
use crate::store::address::DatabaseAddress;

pub const DEFAULT_API_ADDRESS: &str = "127.0.0.1:15004";

pub struct Settings {
    /// `None` for a private PostgreSQL under the data directory.
    pub database: Option<DatabaseAddress>,
    data_dir: Option<PathBuf>,
    /// `None` for a PKI under the data directory.
    pub tls_dir: Option<PathBuf>,
    pub listeners: Listeners,
    pub log_format: LogFormat,
    pub policy: Policy,
    pub max_concurrent_renewals: u32,
    pub enrolment: Enrolment,
    pub tenants: Tenants,
    pub watched_kinds: Vec<WatchedKind>,
    pub alerting: alertmanager::Alerting,
}

pub struct Listeners {
    pub api: SocketAddr,
    pub metrics: SocketAddr,
    /// Whether the metrics port serves the fleet page too.
    pub fleet_page: bool,
    pub webhook: Option<Webhook>,
}

pub struct Webhook {
    pub listen: SocketAddr,
    pub tls_dir: PathBuf,
}

pub struct Enrolment {
    pub identity_lifetime: Duration,
    /// This and the next are node discovery's, and apply even while that is off.
    pub max_nodes: usize,
    /// `None` if none is listed. A mistyped one allows nothing, and does not lift the limit.
    pub allowed_networks: Option<Vec<IpNet>>,
}

pub struct Tenants {
    pub kubeconfig_dir: Option<PathBuf>,
    pub publish_kubeconfigs: bool,
    pub cluster_discovery: Option<ClusterDiscovery>,
    pub node_discovery: Option<NodeDiscovery>,
}

pub struct ClusterDiscovery {
    /// Empty for all.
    pub namespaces: Vec<String>,
    pub labels: Vec<LabelName>,
}

#[derive(Clone)]
pub struct NodeDiscovery {
    pub agent_port: u16,
    pub max_nodes: usize,
    /// Empty for any but loopback, link-local and multicast.
    pub allowed_networks: Vec<IpNet>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct WatchedKind {
    pub api_version: String,
    pub kind: String,
}

impl WatchedKind {
    pub fn label(&self) -> String {
        let group = self.api_version.split_once('/').map_or("", |(group, _)| group);
        latency::kind_label(&self.kind, group)
    }
}

/// What the defaults, the file, `--set` and the environment say together.
pub struct Merged(Figment);

impl Merged {
    pub fn read(file: Option<&Path>, assignments: &[String]) -> anyhow::Result<Self> {
        sources::merge(file, assignments).map(Self)
    }

    /// Opens nothing that the settings name.
    pub fn validate(&self) -> anyhow::Result<Settings> {
        bounds::check(&self.0)
    }

    /// Every key with its effective value, and no secret.
    pub fn printable(self) -> anyhow::Result<impl Serialize> {
        let merged = match default_data_dir() {
            Ok(dir) => self.0.join(Serialized::default("dataDir", dir)),
            Err(_) => self.0,
        };
        Ok(merged.extract::<Layer>()?.without_secrets())
    }
}

impl Settings {
    pub fn data_dir(&self) -> anyhow::Result<PathBuf> {
        let dir = self.data_dir.clone().map_or_else(default_data_dir, Ok)?;
        Ok(std::path::absolute(dir)?)
    }

    /// About settings that have no effect.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let of_url = self.database.iter().flat_map(DatabaseAddress::warnings);
        of_url.map(|warning| format!("database.url {warning}"))
    }
}

/// One line for each variable that other tools read and we don't.
pub fn environment_warnings() -> impl Iterator<Item = String> {
    let names = env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    let ignored = names.filter(|name| name.starts_with("CERT_RENEWAL_"));
    ignored.map(|name| format!("{name} is set but never read; use the certRenewal settings"))
}

pub fn default_data_dir() -> anyhow::Result<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
    Ok(state.context("there is no home directory; set dataDir")?.join("notafter"))
}
