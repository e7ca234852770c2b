//! The cluster's API, as one of this node's kubeconfigs reaches it.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use notafter_formats::{
    kubeconfig::{self, Material, SignIn},
    pem,
};
use reqwest::{
    Certificate, Client, Identity, RequestBuilder, StatusCode, Url,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::probe;
use crate::{host::root::Root, inspect::resolve};

const TIMEOUT: Duration = Duration::from_secs(15);
const PAGE_SIZE: &str = "200";
/// So that no Secret's content is sent to us.
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

pub struct Api {
    client: Client,
    server: Url,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub name: String,
    pub namespace: Option<String>,
    pub annotations: Annotations,
    #[serde(rename = "deletionTimestamp")]
    deleted_at: Option<String>,
    #[serde(rename = "continue")]
    next_page: Option<String>,
}

/// Only ours is kept, since kubectl's holds a copy of the whole object.
#[derive(Default, serde::Deserialize)]
pub struct Annotations {
    #[serde(rename = "notafter.io/restarted-by")]
    pub restarted_by: Option<String>,
}

impl Metadata {
    pub fn is_ending(&self) -> bool {
        self.deleted_at.is_some()
    }
}

#[derive(serde::Deserialize)]
struct Listed {
    metadata: Metadata,
    items: Option<Vec<Listed>>,
}

/// The PEM that a kubeconfig embeds or names.
pub fn material(root: &Root, kubeconfig: &str, material: &Material) -> anyhow::Result<Vec<u8>> {
    match material {
        Material::Data(data) => pem::decode_base64(data).context("its data is not base64"),
        Material::File(path) => root.must_read(&resolve(path, kubeconfig)),
    }
}

impl Api {
    pub fn new(root: &Root, path: &str) -> anyhow::Result<Self> {
        Self::from_kubeconfig(root, path).with_context(|| format!("cannot use {path}"))
    }

    fn from_kubeconfig(root: &Root, path: &str) -> anyhow::Result<Self> {
        let access = kubeconfig::access(&root.must_read(path)?).map_err(anyhow::Error::msg)?;
        let SignIn::Certificate { certificate, key: Some(key) } = &access.sign_in else {
            bail!("it has no client certificate and key");
        };
        let own = [material(root, path, certificate)?, material(root, path, key)?].join(&b'\n');
        let own = Identity::from_pem(&own).map_err(|_| anyhow!("its key can't be read"))?;
        let authority = material(root, path, access.authority.as_ref().context("it has no CA")?)?;
        let client = probe::client().timeout(TIMEOUT).identity(own);
        Ok(Self {
            client: client.tls_certs_only(Certificate::from_pem_bundle(&authority)?).build()?,
            server: access.server.context("it has no server")?.parse()?,
        })
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.server.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path.split('/'));
        }
        url
    }

    /// `None` if there is no such object.
    pub async fn get(&self, path: &str) -> anyhow::Result<Option<Value>> {
        send(self.client.get(self.url(path)), path).await
    }

    /// Whole objects, for a label that few have.
    pub async fn select(&self, path: &str, label: &str) -> anyhow::Result<Vec<Value>> {
        let mut url = self.url(path);
        url.query_pairs_mut().append_pair("labelSelector", label);
        let list: Value = send(self.client.get(url), path).await?.unwrap_or_default();
        Ok(list["items"].as_array().cloned().unwrap_or_default())
    }

    /// `label` may be empty.
    pub async fn list_metadata(&self, path: &str, label: &str) -> anyhow::Result<Vec<Metadata>> {
        let mut names = Vec::new();
        let mut next_page = String::new();
        loop {
            let mut url = self.url(path);
            url.query_pairs_mut().extend_pairs([
                ("labelSelector", label),
                ("limit", PAGE_SIZE),
                ("continue", &next_page),
            ]);
            let page = send(self.client.get(url).header(ACCEPT, METADATA_LIST), path).await?;
            let Some(Listed { metadata, items }) = page else { return Ok(names) };
            names.extend(items.into_iter().flatten().map(|item| item.metadata));
            next_page = metadata.next_page.unwrap_or_default();
            if next_page.is_empty() {
                return Ok(names);
            }
        }
    }

    pub async fn delete(&self, path: &str) -> anyhow::Result<()> {
        send::<IgnoredAny>(self.client.delete(self.url(path)), path).await.map(drop)
    }

    /// An object that is gone needs no change.
    pub async fn patch(&self, path: &str, change: &Value) -> anyhow::Result<()> {
        let request = self.client.patch(self.url(path)).header(ACCEPT, METADATA);
        let request = request.header(CONTENT_TYPE, "application/merge-patch+json");
        send::<IgnoredAny>(request.body(change.to_string()), path).await.map(drop)
    }
}

/// An error leaves out the server's message, since a webhook's may quote the object.
async fn send<T: DeserializeOwned>(
    request: RequestBuilder,
    path: &str,
) -> anyhow::Result<Option<T>> {
    let reply = request.send().await.map_err(reqwest::Error::without_url);
    let reply = reply.context("cannot reach the API server")?;
    match reply.status() {
        StatusCode::NOT_FOUND => Ok(None),
        status if status.is_success() => {
            let body = reply.json().await;
            body.map(Some).map_err(|_| anyhow!("the answer for {path} is cut short or not JSON"))
        }
        status => bail!("the API server answered {status} for {path}"),
    }
}
