//! Reads how each value in etcd begins, which says what key it is encrypted with.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_model::text;
use reqwest::{Certificate, Client, Identity, Response};
use serde::Deserialize;
use serde_json::json;

use crate::{
    host::root::Root,
    inspect::Places,
    steps::{journal::Record, probe},
};

/// A value is at most 1.5 MiB.
const PAGE_SIZE: u32 = 50;
const TIMEOUT: Duration = Duration::from_secs(30);

/// etcd, as this node's API server reaches it.
pub struct Etcd {
    client: Client,
    /// The members of each etcd that holds some of the cluster's objects.
    stores: Vec<Vec<String>>,
    prefix: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    kvs: Vec<Entry>,
    more: bool,
}

/// Both are in base64.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    key: String,
    value: String,
}

impl Etcd {
    pub fn of(root: &Root, places: &Places) -> anyhow::Result<Self> {
        let flag = |name| places.api_server_flag(name);
        let mut client = probe::client().timeout(TIMEOUT);
        if let Some(path) = flag("etcd-cafile") {
            client = client.tls_certs_only(Certificate::from_pem_bundle(&root.must_read(path)?)?);
        }
        if let Some((certificate, key)) = flag("etcd-certfile").zip(flag("etcd-keyfile")) {
            let own = [root.must_read(certificate)?, root.must_read(key)?].join(&b'\n');
            let own = Identity::from_pem(&own).map_err(|_| anyhow!("{key} can't be used"))?;
            client = client.identity(own);
        }
        let members = |urls: &str, separator| urls.split(separator).map(str::to_owned).collect();
        let main = flag("etcd-servers").context("the API server has no --etcd-servers")?;
        let overrides = flag("etcd-servers-overrides").into_iter().flat_map(|all| all.split(','));
        let others = overrides.filter_map(|entry| Some(members(entry.split_once('#')?.1, ';')));
        Ok(Self {
            client: client.build()?,
            stores: [members(main, ',')].into_iter().chain(others).collect(),
            prefix: format!("/{}", flag("etcd-prefix").unwrap_or("registry").trim_matches('/')),
        })
    }

    /// An empty answer would prove nothing later, since it may come from the wrong place.
    pub async fn check_readable(&self) -> anyhow::Result<()> {
        for (index, members) in self.stores.iter().enumerate() {
            let page = self.page(members, self.prefix.as_bytes(), 1).await?;
            ensure!(index > 0 || !page.kvs.is_empty(), "etcd has nothing under {}", self.prefix);
        }
        Ok(())
    }

    /// Of the first Secrets, those that are encrypted.
    pub async fn check_some_secrets_begin_with(&self, prefixes: &[String]) -> anyhow::Result<()> {
        let from = format!("{}/secrets/", self.prefix.trim_end_matches('/'));
        for entry in self.page(&self.stores[0], from.as_bytes(), PAGE_SIZE).await?.kvs {
            let value = STANDARD.decode(entry.value)?;
            let is_secret = STANDARD.decode(entry.key)?.starts_with(from.as_bytes());
            ensure!(
                !is_secret || !value.starts_with(b"k8s:enc:") || begins_with_any(&value, prefixes),
                "etcd has Secrets under a key that is not in the API server's file, \
                 so a restart would leave them unreadable; put that key back first"
            );
        }
        Ok(())
    }

    /// Looks at every value, whatever its resource, so that none is missed for its name.
    pub async fn check_none_begins_with(
        &self,
        prefixes: &[String],
        record: &Record,
    ) -> anyhow::Result<()> {
        self.check_readable().await?;
        let mut count = 0;
        let mut first_key = None;
        for members in &self.stores {
            let mut from = self.prefix.clone().into_bytes();
            let mut has_more = true;
            while has_more {
                record.ensure_unexpired()?;
                let page = self.page(members, &from, PAGE_SIZE).await?;
                has_more = page.more && !page.kvs.is_empty();
                for entry in page.kvs {
                    from = STANDARD.decode(entry.key)?;
                    let value = STANDARD.decode(entry.value)?;
                    if begins_with_any(&value, prefixes) {
                        count += 1;
                        first_key.get_or_insert(text::quoted(&String::from_utf8_lossy(&from)));
                    }
                }
                from.push(0);
            }
        }
        first_key.map_or(Ok(()), |key| {
            Err(anyhow!("values in etcd that still use an old key: {count}, such as {key}"))
        })
    }

    /// From the first member that answers.
    async fn page(&self, members: &[String], from: &[u8], limit: u32) -> anyhow::Result<Page> {
        // `0` is the character after `/`.
        let end = format!("{}0", self.prefix.trim_end_matches('/'));
        let range = json!({"key": STANDARD.encode(from), "range_end": STANDARD.encode(end), "limit": limit});
        let mut failure = anyhow!("it has no members");
        for member in members {
            let url = format!("{}/v3/kv/range", member.trim_end_matches('/'));
            let reply = self.client.post(url).json(&range).send().await;
            match reply.and_then(Response::error_for_status) {
                Ok(reply) => return reply.json().await.map_err(|_| anyhow!("etcd sent no JSON")),
                Err(error) => failure = error.into(),
            }
        }
        Err(failure.context("cannot read etcd through its HTTP gateway"))
    }
}

fn begins_with_any(value: &[u8], prefixes: &[String]) -> bool {
    prefixes.iter().any(|prefix| value.starts_with(prefix.as_bytes()))
}
