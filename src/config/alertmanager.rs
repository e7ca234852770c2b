//! The `alertmanager` section. An error never quotes a URL, which may hold a password.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use notafter_model::{
    fleet::labels::{EXPORTED_PREFIX, EXPORTED_TOGETHER},
    health::alerts::Rule,
    text,
};
use reqwest::Url;

const MAX_URLS: usize = 8;
/// The alerts' own labels, besides the one that a rule may add.
const COMMON_LABELS: [&str; 4] = ["alertname", "severity", "tenant_cluster", "node"];

pub struct Alerting {
    /// Empty if the controller sends no alerts itself.
    pub urls: Vec<Url>,
    /// On every alert, to tell this installation from others.
    pub labels: BTreeMap<String, String>,
    pub runbook_url: String,
}

impl Alerting {
    pub(super) fn check(urls: &[String], labels: &[String], runbook_url: String) -> Result<Self> {
        ensure!(urls.len() <= MAX_URLS, "alertmanager.urls takes at most {MAX_URLS} URLs");
        ensure!(
            web_url(&runbook_url).is_some(),
            "alertmanager.runbookUrl must be an absolute http or https URL, with no #fragment"
        );
        let urls = urls.iter().enumerate().map(|(index, url)| {
            // An '@' in the path is the end of a password with an unescaped '/'.
            let is_plain = |url: &Url| url.query().is_none() && !url.path().contains('@');
            web_url(url).filter(is_plain).with_context(|| {
                format!(
                    "alertmanager.urls[{index}] must be http(s)://[USER:PASSWORD@]HOST[:PORT][/PATH], \
                     with a password's punctuation percent-encoded"
                )
            })
        });
        Ok(Self { urls: urls.collect::<Result<_>>()?, labels: parse_labels(labels)?, runbook_url })
    }
}

fn web_url(text: &str) -> Option<Url> {
    let rest = text.strip_prefix("http://").or(text.strip_prefix("https://"))?;
    let is_stray = |letter: char| letter.is_whitespace() || "#\"'\\{}".contains(letter);
    Url::parse(text).ok().filter(|_| !rest.starts_with('/') && !rest.contains(is_stray))
}

fn is_reserved(label: &str) -> bool {
    COMMON_LABELS.contains(&label)
        || Rule::ALL.iter().any(|rule| rule.terms().detail_label == Some(label))
        || label == EXPORTED_TOGETHER
        || label.starts_with(EXPORTED_PREFIX)
}

fn parse_labels(pairs: &[String]) -> Result<BTreeMap<String, String>> {
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
    };
    let mut labels = BTreeMap::new();
    for pair in pairs {
        let (name, value) = pair
            .split_once('=')
            .filter(|(name, value)| is_name(name) && !value.is_empty())
            .with_context(|| {
                format!("alertmanager.labels: {} is not NAME=VALUE", text::quoted(pair))
            })?;
        ensure!(!is_reserved(name), "alertmanager.labels: alerts set {name} themselves");
        let earlier = labels.insert(name.to_owned(), value.to_owned());
        ensure!(earlier.is_none(), "alertmanager.labels repeats {name}");
    }
    Ok(labels)
}
