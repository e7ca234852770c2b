//! The management cluster: the Kubernetes cluster that the controller itself runs in.

use std::{env, fmt::Debug, path::Path, time::Duration};

use anyhow::{Context, anyhow, bail};
use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::{DeleteParams, Preconditions},
    client::ClientBuilder,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
    core::NamespaceResourceScope,
    runtime::{WatchStreamExt, watcher},
};
use notafter_model::{closed_set, text};
use serde::de::DeserializeOwned;
use tower::timeout::TimeoutLayer;

/// Objects in one page of a list. A Node can be 20 KiB.
const PAGE_SIZE: u32 = 250;
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Until a response begins. That suits watches too, whose headers come at once.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// Between two reads of a response: just over the 290 s for which a watch may be silent.
pub const READ_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Management {
    /// Never retries a request: each caller has a backoff or a deadline of its own.
    pub client: Client,
    /// The namespace that we run in.
    pub namespace: String,
}

impl Management {
    /// Uses the pod's service account, else `KUBECONFIG`. Sends no request, so an API server that
    /// is down doesn't stop us from starting. `feature` names the setting that needs the cluster.
    pub async fn connect(feature: &str) -> anyhow::Result<Self> {
        let connected = async { Self::new(load_config().await?) };
        connected.await.with_context(|| format!("{feature} needs a management cluster"))
    }

    /// For a command that a person runs: their kubeconfig, found as kubectl finds it.
    pub async fn as_user(file: Option<&Path>, context: Option<String>) -> anyhow::Result<Self> {
        let options = KubeConfigOptions { context, ..Default::default() };
        let load = async {
            let kubeconfig = file.map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
            Config::from_custom_kubeconfig(kubeconfig, &options).await
        };
        let config = load.await.map_err(|error| anyhow!(fault_of(error)));
        config.and_then(Self::new).context("cannot use the kubeconfig")
    }

    fn new(mut config: Config) -> anyhow::Result<Self> {
        set_deadlines(&mut config);
        let namespace =
            variable("POD_NAMESPACE").unwrap_or_else(|| config.default_namespace.clone());
        let builder = ClientBuilder::try_from(config)
            .map_err(|error| anyhow!("its credentials can't be used: {}", describe(&error)))?;
        let client = builder.with_layer(&TimeoutLayer::new(RESPONSE_TIMEOUT)).build();
        Ok(Self { client, namespace })
    }
}

fn set_deadlines(config: &mut Config) {
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config.read_timeout = Some(READ_TIMEOUT);
    config.reset_reader_on_write = true;
    config.default_retry = false;
}

/// There is no fallback to ~/.kube/config: whatever cluster a person last used is no safe guess
/// for a controller that writes.
async fn load_config() -> anyhow::Result<Config> {
    let in_cluster = variable("KUBERNETES_SERVICE_HOST").map(|_| Config::incluster());
    match (in_cluster, variable("KUBECONFIG")) {
        (Some(Ok(config)), _) => Ok(config),
        (_, Some(path)) => {
            let loaded = Config::from_kubeconfig(&KubeConfigOptions::default()).await;
            loaded.map_err(|error| anyhow!("cannot use KUBECONFIG={path}: {}", fault_of(error)))
        }
        (Some(Err(error)), None) => bail!(
            "cannot use this pod's service account ({}): mount its token, or set KUBECONFIG",
            text::error_chain(&error)
        ),
        (None, None) => bail!("this is not a pod and KUBECONFIG is not set: set it"),
    }
}

fn fault_of(error: KubeconfigError) -> String {
    match error {
        // The parser's message quotes the file, which holds keys and tokens.
        KubeconfigError::Parse(_) => "it is not a valid kubeconfig".to_owned(),
        error => text::error_chain(&error),
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// One clean line for a failed request. kube's own `Display` dumps the whole `Status`.
pub fn describe(error: &kube::Error) -> String {
    const UNCLEAR: &str = "the API server's answer can't be understood";
    match error {
        // kube also reports a watched object that it can't decode as a `Status`, an empty one.
        kube::Error::Api(status) if status.message.trim().is_empty() => UNCLEAR.into(),
        kube::Error::Api(status) => text::clean(status.message.trim()),
        // The parser's message can quote the object, which may be a Secret.
        kube::Error::SerdeError(_) => UNCLEAR.into(),
        error => text::error_chain(error),
    }
}

/// For a tenant's API server, whose own words are left out: a gateway may repeat our token in them.
pub fn describe_untrusted(error: &kube::Error) -> String {
    let kube::Error::Api(status) = error else { return describe(error) };
    let code = http::StatusCode::from_u16(status.code).unwrap_or(http::StatusCode::BAD_GATEWAY);
    let advice = if code.is_client_error() { "; check the kubeconfig and its rights" } else { "" };
    format!("the API server answered {code}{advice}")
}

closed_set! {
    /// What a watch is for.
    #[strum(serialize_all = "snake_case")]
    pub enum Purpose {
        ClusterDiscovery,
        NodeDiscovery,
        AuditLogs,
        VolumeSnapshots,
        Latency,
    }
}

impl Purpose {
    pub fn errors(self) -> metrics::Counter {
        metrics::counter!("nvke_controller_watch_errors_total", "name" => self.as_str())
    }
}

/// A watch that backs off after each failure, and logs a cause when it is new.
pub fn watch<K>(
    purpose: Purpose,
    api: Api<K>,
    config: watcher::Config,
) -> BoxStream<'static, Result<watcher::Event<K>, String>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    use watcher::Error::*;
    let path = api.resource_url().to_owned();
    let mut last_cause = None;
    let describe = if purpose == Purpose::NodeDiscovery { describe_untrusted } else { describe };
    let events = watcher(api, config.page_size(PAGE_SIZE)).default_backoff();
    let explain = move |event: watcher::Result<_>| {
        let cause = match event {
            Ok(event) => return Some(Ok(event)),
            // The resource version is too old, and a new list follows.
            Err(WatchError(status)) if status.code == 410 => return None,
            Err(WatchError(status)) => describe(&kube::Error::Api(status)),
            Err(InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error)) => {
                describe(&error)
            }
            Err(other) => text::error_chain(&other),
        };
        purpose.errors().increment(1);
        if last_cause.replace(cause.clone()).as_ref() != Some(&cause) {
            tracing::warn!(path, cause, "a watch failed and will be retried");
        }
        Some(Err(cause))
    };
    tokio_stream::StreamExt::filter_map(events, explain).boxed()
}

pub fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// Deletes just this version of the object. A newer one gives a conflict.
pub async fn delete_as_seen<K>(client: &Client, object: &K) -> kube::Result<()>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    K: Clone + DeserializeOwned + Debug,
{
    let seen = Preconditions { resource_version: object.resource_version(), uid: object.uid() };
    let api = Api::<K>::namespaced(client.clone(), &object.namespace().unwrap_or_default());
    api.delete(&object.name_any(), &DeleteParams::default().preconditions(seen)).await?;
    Ok(())
}
