//! Turns the merged layers into typed sections, each within its bounds.
//!
//! A section's bounds apply only while its feature is on. `chart/controller/templates/_bounds.tpl`
//! has the same ones, and `fixtures/settings.yaml` tests both.

use std::{collections::HashSet, fmt::Display, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use figment::Figment;
use ipnet::IpNet;
use notafter_model::{
    credentials::DEFAULT_CRITICAL_DAYS,
    fleet::{Policy, labels::Labels, names::SecretRef},
    text,
    time::{DAY, HOUR, MINUTE},
};
use serde::de::DeserializeOwned;

use super::{
    ClusterDiscovery, Enrolment, Listeners, NodeDiscovery, Settings, Tenants, WatchedKind, Webhook,
    alertmanager::Alerting, duration::GoDuration,
};
use crate::store::address::DatabaseAddress;

const MAX_WATCHED_KINDS: usize = 32;

const INSPECTION_INTERVAL: &str = "credentialMonitoring.inspectionInterval";
const MAX_AGE: &str = "credentialMonitoring.observationMaxAge";
const WARNING_DAYS: &str = "credentialMonitoring.warningDays";
const RENEWAL_INTERVAL: &str = "certRenewal.interval";
const THRESHOLD_DAYS: &str = "certRenewal.thresholdDays";
const MAX_CONCURRENT: &str = "certRenewal.maxConcurrent";
const MAX_NODES: &str = "tenants.discovery.maxNodes";
const NETWORKS: &str = "tenants.discovery.allowedNetworks";

pub fn check(merged: &Figment) -> Result<Settings> {
    let keys = Keys(merged);
    Ok(Settings {
        policy: policy(&keys)?,
        max_concurrent_renewals: keys.get::<i32>(MAX_CONCURRENT)?.max(1).unsigned_abs(),
        enrolment: enrolment(&keys)?,
        tenants: tenants(&keys)?,
        watched_kinds: watched_kinds(&keys)?,
        alerting: Alerting::check(
            &keys.get::<Vec<String>>("alertmanager.urls")?,
            &keys.get::<Vec<String>>("alertmanager.labels")?,
            keys.get("alertmanager.runbookUrl")?,
        )?,
        database: database(&keys)?,
        listeners: listeners(&keys)?,
        data_dir: keys.optional("dataDir")?,
        tls_dir: keys.optional("tls.dir")?,
        log_format: keys.get("log.format")?,
    })
}

struct Keys<'a>(&'a Figment);

impl Keys<'_> {
    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        Ok(self.0.extract_inner(key)?)
    }

    fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.0.contains(key).then(|| self.get(key)).transpose()
    }

    fn between<T>(&self, key: &str, least: T, most: T) -> Result<T>
    where
        T: DeserializeOwned + PartialOrd + Display,
    {
        let value: T = self.get(key)?;
        let is_inside = least <= value && value <= most;
        ensure!(is_inside, "{key} must be from {least} to {most}, not {value}");
        Ok(value)
    }

    fn lasting(&self, key: &str, least: Duration, most: Duration) -> Result<GoDuration> {
        self.between(key, least.into(), most.into())
    }

    fn duration(&self, key: &str) -> Result<Duration> {
        self.get(key).map(GoDuration::or_zero)
    }
}

fn policy(keys: &Keys) -> Result<Policy> {
    let warning_days: i32 = keys.get(WARNING_DAYS)?;
    let threshold_days: i32 = keys.get(THRESHOLD_DAYS)?;
    let policy = Policy {
        monitoring: keys.get("credentialMonitoring.enabled")?,
        inspection_interval: keys.duration(INSPECTION_INTERVAL)?,
        observation_max_age: keys.duration(MAX_AGE)?,
        warning_days: warning_days.unsigned_abs(),
        critical_days: DEFAULT_CRITICAL_DAYS,
        scheduled_renewal: keys.get("certRenewal.controllerEnabled")?,
        renewal_interval: keys.duration(RENEWAL_INTERVAL)?,
        renewal_threshold: DAY * threshold_days.max(0).unsigned_abs(),
    };
    if policy.monitoring {
        keys.lasting(INSPECTION_INTERVAL, MINUTE * 5, HOUR * 12)?;
        keys.lasting(MAX_AGE, policy.inspection_interval * 2, DAY)
            .map_err(|error| anyhow!("{error}; the least is two inspection intervals"))?;
        keys.between(WARNING_DAYS, 9, 120)?;
    }
    ensure!(!policy.observation_max_age.is_zero(), "{MAX_AGE} must be positive");
    ensure!(warning_days > 0, "{WARNING_DAYS} must be positive");
    if policy.scheduled_renewal {
        keys.lasting(RENEWAL_INTERVAL, HOUR, DAY)?;
        keys.between(THRESHOLD_DAYS, 7, 90)?;
        ensure!(keys.get::<i32>(MAX_CONCURRENT)? >= 1, "{MAX_CONCURRENT} must be at least 1");
    }
    if policy.monitoring && policy.scheduled_renewal {
        ensure!(
            DAY * policy.warning_days >= policy.renewal_threshold + policy.renewal_interval * 2,
            "{WARNING_DAYS} must be at least {THRESHOLD_DAYS} plus twice {RENEWAL_INTERVAL}"
        );
    }
    Ok(policy)
}

fn enrolment(keys: &Keys) -> Result<Enrolment> {
    let lifetime =
        keys.lasting("enrolment.identityLifetime", Duration::from_secs(20), DAY * 365)?;
    // While discovery is off, its settings need not be valid, and must not stop a start.
    let max_nodes = keys.get::<i32>(MAX_NODES)?.try_into().unwrap_or(0);
    let networks: Vec<String> = keys.get(NETWORKS)?;
    let valid = networks.iter().filter_map(|network| network.parse().ok());
    Ok(Enrolment {
        identity_lifetime: lifetime.or_zero(),
        max_nodes,
        allowed_networks: (!networks.is_empty()).then(|| valid.collect()),
    })
}

fn tenants(keys: &Keys) -> Result<Tenants> {
    let finds_clusters: bool = keys.get("tenants.discovery.clusters")?;
    let finds_nodes: bool = keys.get("tenants.discovery.nodes")?;
    Ok(Tenants {
        kubeconfig_dir: keys.optional("tenants.kubeconfigDir")?,
        publish_kubeconfigs: keys.get("tenants.publishKubeconfigs")?,
        cluster_discovery: finds_clusters.then(|| cluster_discovery(keys)).transpose()?,
        node_discovery: finds_nodes.then(|| node_discovery(keys)).transpose()?,
    })
}

fn cluster_discovery(keys: &Keys) -> Result<ClusterDiscovery> {
    const KEY: &str = "tenants.discovery.namespaces";
    let namespaces: Vec<String> = keys.get(KEY)?;
    for namespace in &namespaces {
        let secret = format!("{namespace}/a").parse::<SecretRef>();
        let is_valid = secret.is_ok_and(|secret| secret.namespace() == namespace);
        ensure!(is_valid, "{KEY}: {} is not a namespace's name", text::quoted(namespace));
    }
    const LABELS: &str = "tenants.discovery.labels";
    let names: Vec<String> = keys.get(LABELS)?;
    let labels = names.iter().map(|name| name.parse()).collect::<Result<Vec<_>, _>>();
    let labels = labels.context(LABELS)?;
    Labels::ensure_distinct(&labels.iter().collect::<Vec<_>>()).context(LABELS)?;
    Ok(ClusterDiscovery { namespaces, labels })
}

fn node_discovery(keys: &Keys) -> Result<NodeDiscovery> {
    let agent_port: i32 = keys.between("tenants.discovery.agentPort", 1, 65_535)?;
    let max_nodes: i32 = keys.between(MAX_NODES, 1, 500_000)?;
    let parse = |network: &String| {
        network.parse::<IpNet>().map_err(|_| {
            anyhow!("{NETWORKS}: {} is not a CIDR such as 10.0.0.0/8", text::quoted(network))
        })
    };
    let networks: Vec<String> = keys.get(NETWORKS)?;
    Ok(NodeDiscovery {
        agent_port: agent_port.try_into()?,
        max_nodes: max_nodes.try_into()?,
        allowed_networks: networks.iter().map(parse).collect::<Result<_>>()?,
    })
}

fn watched_kinds(keys: &Keys) -> Result<Vec<WatchedKind>> {
    let kinds: Vec<WatchedKind> = keys.get("latency.watch")?;
    ensure!(
        kinds.len() <= MAX_WATCHED_KINDS,
        "latency.watch takes at most {MAX_WATCHED_KINDS} kinds"
    );
    let mut labels = HashSet::new();
    for (index, watched) in kinds.iter().enumerate() {
        let version_is_valid = match watched.api_version.split_once('/') {
            Some((group, version)) => is_word(group, ".-") && is_word(version, ""),
            None => is_word(&watched.api_version, ""),
        };
        ensure!(
            version_is_valid && is_word(&watched.kind, ""),
            "latency.watch[{index}] must look like {{apiVersion: apps/v1, kind: Deployment}}"
        );
        let label = watched.label();
        ensure!(labels.insert(label.clone()), "latency.watch[{index}] repeats {label}");
    }
    Ok(kinds)
}

fn is_word(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn database(keys: &Keys) -> Result<Option<DatabaseAddress>> {
    let url: Option<String> = keys.optional("database.url")?;
    let address = url.as_deref().map(str::parse).transpose();
    address.map_err(|why| anyhow!("database.url {why}"))
}

fn listeners(keys: &Keys) -> Result<Listeners> {
    let webhook_listen = keys.get("webhook.listen")?;
    let webhook_tls_dir: Option<PathBuf> = keys.optional("webhook.tlsDir")?;
    Ok(Listeners {
        api: keys.get("api.listen")?,
        metrics: keys.get("metrics.listen")?,
        fleet_page: keys.get("web.enabled")?,
        webhook: webhook_tls_dir.map(|tls_dir| Webhook { listen: webhook_listen, tls_dir }),
    })
}
