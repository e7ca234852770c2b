//! The bounds of the settings. `chart/controller/templates/_bounds.tpl` has the same ones, and
//! `fixtures/settings.yaml` tests both.

use std::{collections::HashSet, fmt::Display, time::Duration};

use notafter_actors::{
    names::SecretRef,
    text,
    time::{DAY, HOUR, MINUTE},
};

use super::{Settings, duration::GoDuration};

const MAX_WATCHED_KINDS: usize = 32;

fn between<T: PartialOrd + Display>(name: &str, value: T, least: T, most: T) -> Result<(), String> {
    let inside = least <= value && value <= most;
    require(inside, || format!("{name} must be from {least} to {most}, not {value}"))
}

fn lasting(name: &str, value: GoDuration, least: Duration, most: Duration) -> Result<(), String> {
    between(name, value, least.into(), most.into())
}

fn require(holds: bool, complaint: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint()) }
}

pub fn check(settings: &Settings) -> Result<(), String> {
    const MAX_AGE: &str = "credentialMonitoring.observationMaxAge";
    const WARNING_DAYS: &str = "credentialMonitoring.warningDays";
    let (monitoring, renewal) = (&settings.credential_monitoring, &settings.cert_renewal);
    let (interval, max_age) = (monitoring.inspection_interval, monitoring.observation_max_age);
    if monitoring.enabled {
        lasting("credentialMonitoring.inspectionInterval", interval, MINUTE * 5, HOUR * 12)?;
        lasting(MAX_AGE, max_age, interval.or_zero() * 2, DAY)
            .map_err(|it| it + "; the least is two inspection intervals")?;
        between(WARNING_DAYS, monitoring.warning_days, 9, 120)?;
    }
    require(!max_age.or_zero().is_zero(), || format!("{MAX_AGE} must be positive"))?;
    require(monitoring.warning_days > 0, || format!("{WARNING_DAYS} must be positive"))?;
    if renewal.controller_enabled {
        lasting("certRenewal.interval", renewal.interval, HOUR, DAY)?;
        between("certRenewal.thresholdDays", renewal.threshold_days, 7, 90)?;
        require(renewal.max_concurrent >= 1, || {
            "certRenewal.maxConcurrent must be at least 1".into()
        })?;
    }
    if monitoring.enabled && renewal.controller_enabled {
        let policy = settings.policy();
        require(
            DAY * policy.warning_days >= policy.renewal_threshold + policy.renewal_interval * 2,
            || {
                format!(
                    "{WARNING_DAYS} must be at least certRenewal.thresholdDays plus twice certRenewal.interval"
                )
            },
        )?;
    }
    check_discovery(&settings.tenants.discovery)?;
    check_watched_kinds(&settings.latency.watch)?;
    // The parser's own message could quote the password.
    let is_postgres = |url: &str| {
        reqwest::Url::parse(url).is_ok_and(|it| matches!(it.scheme(), "postgres" | "postgresql"))
    };
    require(settings.database.url.as_deref().is_none_or(is_postgres), || {
        "database.url must be postgres://USER:PASSWORD@HOST:PORT/DATABASE, with the password percent-encoded".into()
    })
}

fn check_discovery(discovery: &super::Discovery) -> Result<(), String> {
    if discovery.clusters {
        for namespace in &discovery.namespaces {
            let is_valid = format!("{namespace}/a")
                .parse()
                .is_ok_and(|it: SecretRef| it.namespace() == namespace);
            require(is_valid, || {
                format!(
                    "tenants.discovery.namespaces: {} is not a namespace's name",
                    text::quoted(namespace)
                )
            })?;
        }
    }
    if discovery.nodes {
        between("tenants.discovery.agentPort", discovery.agent_port, 1, 65_535)?;
        between("tenants.discovery.maxNodes", discovery.max_nodes, 1, 500_000)?;
        for network in &discovery.allowed_networks {
            require(network.parse::<ipnet::IpNet>().is_ok(), || {
                format!(
                    "tenants.discovery.allowedNetworks: {} is not a CIDR such as 10.0.0.0/8",
                    text::quoted(network)
                )
            })?;
        }
    }
    Ok(())
}

fn check_watched_kinds(kinds: &[super::WatchedKind]) -> Result<(), String> {
    require(kinds.len() <= MAX_WATCHED_KINDS, || {
        format!("latency.watch takes at most {MAX_WATCHED_KINDS} kinds")
    })?;
    let mut labels = HashSet::new();
    for (index, watched) in kinds.iter().enumerate() {
        let is_word = |text: &str, extra: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
        };
        let version_is_valid = match watched.api_version.split_once('/') {
            Some((group, version)) => is_word(group, ".-") && is_word(version, ""),
            None => is_word(&watched.api_version, ""),
        };
        require(version_is_valid && is_word(&watched.kind, ""), || {
            format!(
                "latency.watch[{index}] must look like {{apiVersion: apps/v1, kind: Deployment}}"
            )
        })?;
        require(labels.insert(watched.label()), || {
            format!("latency.watch[{index}] repeats {}", watched.label())
        })?;
    }
    Ok(())
}
