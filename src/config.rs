//! The controller's settings: defaults, then the file, then `--set`, then the environment.

mod bounds;
pub mod duration;

#[cfg(test)]
mod tests;

use std::{
    env,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use notafter_actors::{
    model::Policy,
    names::DEFAULT_AGENT_PORT,
    text,
    time::{DAY, HOUR},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::duration::GoDuration;
use crate::{input, serve, telemetry::LogFormat};

pub const DEFAULT_API_ADDRESS: &str = "127.0.0.1:15004";

/// Declares a section of the settings with each key's default, which a key left empty takes too.
macro_rules! section {
    ($name:ident { $($(#[$meta:meta])* $field:ident: $type:ty = $default:expr),+ $(,)? }) => {
        #[derive(Clone, Serialize)]
        #[serde(rename_all = "camelCase")]
        pub struct $name { $($(#[$meta])* pub $field: $type,)+ }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                #[derive(Deserialize)]
                #[serde(deny_unknown_fields, rename_all = "camelCase")]
                struct Given { $($field: Option<$type>,)+ }

                let (given, default) = (Given::deserialize(from)?, Self::default());
                Ok(Self { $($field: given.$field.unwrap_or(default.$field),)+ })
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)+ }
            }
        }
    };
}

section!(Settings {
    database: Database = Database::default(),
    data_dir: Option<PathBuf> = None,
    tls: Tls = Tls::default(),
    api: Api = Api::default(),
    metrics: Metrics = Metrics::default(),
    web: Web = Web::default(),
    log: Log = Log::default(),
    credential_monitoring: Monitoring = Monitoring::default(),
    cert_renewal: Renewal = Renewal::default(),
    tenants: Tenants = Tenants::default(),
    webhook: Webhook = Webhook::default(),
    latency: Latency = Latency::default(),
});
section!(Database { url: Option<String> = None, });
section!(Tls { dir: Option<PathBuf> = None, });
section!(Api { listen: Listen = Listen::local(15004) });
section!(Metrics { listen: Listen = Listen::local(9464) });
section!(Web { enabled: bool = true });
section!(Log { format: LogFormat = LogFormat::Text });
section!(Monitoring {
    enabled: bool = true,
    inspection_interval: GoDuration = HOUR.into(),
    observation_max_age: GoDuration = (HOUR * 3).into(),
    warning_days: i32 = 45,
});
section!(Renewal {
    controller_enabled: bool = false,
    interval: GoDuration = (HOUR * 12).into(),
    threshold_days: i32 = 30,
    max_concurrent: i32 = 1,
});
section!(Tenants {
    kubeconfig_dir: Option<PathBuf> = None,
    discovery: Discovery = Discovery::default(),
    publish_kubeconfigs: bool = false,
});
section!(Discovery {
    clusters: bool = false,
    nodes: bool = false,
    /// Empty for all.
    namespaces: Vec<String> = Vec::new(),
    agent_port: i32 = DEFAULT_AGENT_PORT.into(),
    max_nodes: i32 = 20_000,
    allowed_networks: Vec<String> = Vec::new(),
});
section!(Webhook {
    listen: Listen = Listen::local(9443),
    tls_dir: Option<PathBuf> = None,
});
section!(Latency { watch: Vec<WatchedKind> = Vec::new(), });

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct WatchedKind {
    pub api_version: String,
    pub kind: String,
}

#[derive(Clone, Copy, Serialize)]
pub struct Listen(pub SocketAddr);

impl Listen {
    fn local(port: u16) -> Self {
        Self(([127, 0, 0, 1], port).into())
    }
}

impl std::str::FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        serve::parse_address(text, None).map(Self)
    }
}

notafter_actors::deserialize_from_str!(Listen);

impl Settings {
    /// Reads and validates. It opens nothing that the settings name.
    pub fn load(file: Option<&Path>, overrides: &[String]) -> anyhow::Result<Self> {
        let mut settings: Self =
            file.map(|file| input::load(file, input::MIB)).transpose()?.unwrap_or_default();
        for assignment in overrides {
            settings = settings.with(assignment)?;
        }
        let from_environment = env::var("NOTAFTER_DATABASE_URL").ok();
        // A Secret made with `echo` ends in a newline.
        let urls = [from_environment, settings.database.url.take()].into_iter().flatten();
        settings.database.url = urls.map(|url| url.trim().to_owned()).find(|url| !url.is_empty());
        for path in [
            &mut settings.data_dir,
            &mut settings.tls.dir,
            &mut settings.tenants.kubeconfig_dir,
            &mut settings.webhook.tls_dir,
        ] {
            path.take_if(|path| path.as_os_str().is_empty());
        }
        settings.data_dir = settings.data_dir.or_else(|| default_data_dir().ok());
        bounds::check(&settings).map_err(anyhow::Error::msg)?;
        Ok(settings)
    }

    /// Applies one `KEY=VALUE`.
    fn with(&self, assignment: &str) -> anyhow::Result<Self> {
        let (key, value) = assignment.split_once('=').context("--set takes KEY=VALUE")?;
        let mut tree = serde_json::to_value(self)?;
        let Some(slot) = tree.pointer_mut(&format!("/{}", key.trim().replace('.', "/"))) else {
            bail!(
                "--set: unknown setting {}; `notafter config check` lists them all",
                text::quoted(key)
            );
        };
        let wrong = |error: input::Error| anyhow!("--set {key}: {}", error.cause);
        *slot = match slot {
            Value::Array(_) | Value::Object(_) if value.trim_start().starts_with(['[', '{']) => {
                input::parse("", value).map_err(wrong)?
            }
            Value::Array(_) => {
                value.split(',').map(str::trim).filter(|it| !it.is_empty()).collect()
            }
            _ => value.into(),
        };
        input::parse("", &tree.to_string()).map_err(wrong)
    }

    pub fn data_dir(&self) -> anyhow::Result<PathBuf> {
        Ok(std::path::absolute(self.data_dir.clone().map_or_else(default_data_dir, Ok)?)?)
    }

    pub fn policy(&self) -> Policy {
        let (monitoring, renewal) = (&self.credential_monitoring, &self.cert_renewal);
        Policy {
            monitoring: monitoring.enabled,
            inspection_interval: monitoring.inspection_interval.or_zero(),
            observation_max_age: monitoring.observation_max_age.or_zero(),
            warning_days: monitoring.warning_days.unsigned_abs(),
            scheduled_renewal: renewal.controller_enabled,
            renewal_interval: renewal.interval.or_zero(),
            renewal_threshold: u32::try_from(renewal.threshold_days)
                .map_or(Duration::ZERO, |days| DAY * days),
        }
    }

    /// For printing. A password can be in a URL's user part or in its query.
    pub fn without_secrets(mut self) -> Self {
        self.database.url = self.database.url.map(|url| {
            let parsed = reqwest::Url::parse(&url).ok().filter(|_| url.matches('@').count() <= 1);
            // An unescaped '/', '?' or '#' in a password leaves part of it where the host should be.
            let parsed = parsed.filter(|it| !url.contains('@') || !it.username().is_empty());
            parsed.map_or("<hidden>".into(), |mut url| {
                let _ = url.set_password(url.password().map(|_| "hidden"));
                url.set_query(url.query().map(|_| "hidden"));
                url.set_fragment(None);
                url.into()
            })
        });
        self
    }
}

pub fn default_data_dir() -> anyhow::Result<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
    Ok(state.context("there is no home directory; set dataDir")?.join("notafter"))
}

/// One line for each variable that other tools read and we don't.
pub fn warnings() -> Vec<String> {
    let names = env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    let ignored = names.filter(|name| name.starts_with("CERT_RENEWAL_"));
    ignored
        .map(|name| format!("{name} is set but never read; use the certRenewal settings"))
        .collect()
}

impl WatchedKind {
    pub fn label(&self) -> String {
        let group = self.api_version.split_once('/').map_or("", |(group, _)| group);
        crate::latency::kind_label(&self.kind, group)
    }
}
