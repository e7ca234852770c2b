//! One Alertmanager's `/api/v2/alerts`. No error names its URL, which may hold a password.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use http_body_util::{BodyExt, Limited};
use metrics::{Counter, counter};
use notafter_model::{
    health::alerts::{
        Alert, Labels,
        standing::{Notice, Words},
    },
    time::rfc3339,
};
use reqwest::{RequestBuilder, Url, redirect};
use serde::{Deserialize, Serialize};

use crate::config::alertmanager::Alerting;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const POST_TIMEOUT: Duration = Duration::from_secs(10);
const LIST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ANSWER_MIB: usize = 128;
/// Tells our alerts from a Prometheus's, which are not ours to resolve.
const SENDER: &str = "notafter";

pub struct Client {
    http: reqwest::Client,
    url: Url,
    installation: Labels,
    runbook_url: String,
    succeeded: Counter,
    failed: Counter,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message {
    labels: Labels,
    #[serde(default)]
    annotations: Annotations,
    starts_at: String,
    ends_at: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Annotations {
    #[serde(flatten)]
    words: Words,
    #[serde(skip_deserializing)]
    runbook: String,
    #[serde(skip_deserializing)]
    runbook_url: String,
    sender: String,
}

impl Client {
    /// `index` is the place of `base` in `alertmanager.urls`.
    pub fn new(index: usize, base: &Url, alerting: &Alerting) -> Result<Self> {
        let mut url = base.clone();
        url.set_path(&format!("{}/api/v2/alerts", base.path().trim_end_matches('/')));
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        if url.scheme() == "http" {
            // So that a host with no CA certificates will do.
            builder = builder.tls_certs_only([]);
        }
        let requests = |result: &'static str| {
            let labels = [("alertmanager", index.to_string()), ("result", result.into())];
            counter!("nvke_controller_alertmanager_requests_total", &labels)
        };
        Ok(Self {
            http: builder.build()?,
            url,
            installation: alerting.labels.clone(),
            runbook_url: alerting.runbook_url.clone(),
            succeeded: requests("succeeded"),
            failed: requests("failed"),
        })
    }

    /// With no user, password or path.
    pub fn address(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub async fn post(&self, notices: &[Notice]) -> Result<()> {
        let messages: Vec<_> = notices.iter().map(|notice| self.encode(notice)).collect();
        let request = self.http.post(self.url.clone()).json(&messages).timeout(POST_TIMEOUT);
        self.count(answer(request).await.map(drop))
    }

    /// The alerts of this installation's replicas that fire, even if silenced or inhibited.
    pub async fn list(&self) -> Result<Vec<Notice>> {
        let mut url = self.url.clone();
        url.query_pairs_mut().append_pair("filter", r#"alertname=~"NVKE.+""#);
        let listed = answer(self.http.get(url).timeout(LIST_TIMEOUT)).await.and_then(|body| {
            let messages = serde_json::from_slice::<Vec<Message>>(&body);
            messages.ok().context("its answer is not a list of alerts")
        });
        Ok(self.count(listed)?.into_iter().filter_map(|message| self.decode(message)).collect())
    }

    fn count<T>(&self, result: Result<T>) -> Result<T> {
        let counter = if result.is_ok() { &self.succeeded } else { &self.failed };
        counter.increment(1);
        result
    }

    fn encode(&self, notice: &Notice) -> Message {
        let anchor = notice.alert.rule.alert_name().to_lowercase();
        Message {
            labels: notice.alert.labels().into_iter().chain(self.installation.clone()).collect(),
            annotations: Annotations {
                words: notice.words.clone(),
                runbook: format!("docs/runbook.md#{anchor}"),
                runbook_url: format!("{}#{anchor}", self.runbook_url),
                sender: SENDER.into(),
            },
            starts_at: rfc3339::precise(notice.starts_at),
            ends_at: rfc3339::precise(notice.ends_at),
        }
    }

    /// `None` for an alert of anyone else.
    fn decode(&self, mut message: Message) -> Option<Notice> {
        let is_ours = message.annotations.sender == SENDER
            && self
                .installation
                .iter()
                .all(|(name, value)| message.labels.remove(name).as_ref() == Some(value));
        Some(Notice {
            alert: Alert::from_labels(&message.labels).filter(|_| is_ours)?,
            words: message.annotations.words,
            starts_at: rfc3339::parse(&message.starts_at)?,
            ends_at: rfc3339::parse(&message.ends_at)?,
        })
    }
}

async fn answer(request: RequestBuilder) -> Result<bytes::Bytes> {
    let response = request.send().await.map_err(reqwest::Error::without_url)?;
    ensure!(response.status().is_success(), "it answered {}", response.status());
    let body = Limited::new(reqwest::Body::from(response), MAX_ANSWER_MIB << 20).collect().await;
    let body =
        body.map_err(|_| anyhow!("its answer broke off, or is over {MAX_ANSWER_MIB} MiB"))?;
    Ok(body.to_bytes())
}
