//! Merges the defaults, then the file, then each `--set`, then the environment.

use std::{env, path::Path};

use anyhow::{Context, anyhow, bail};
use figment::{Figment, providers::Serialized};
use notafter_formats::input;
use notafter_model::text;
use serde_json::Value;

use super::layer::{self, Layer};

/// Each source is parsed as a [`Layer`] before figment sees it, so that an error has the line that
/// it is on, and never quotes a value.
pub fn merge(file: Option<&Path>, assignments: &[String]) -> anyhow::Result<Figment> {
    let mut merged = Figment::from(layer::defaults());
    if let Some(file) = file {
        merged = over_defaults(input::load(file, input::MIB)?)?;
    }
    for assignment in assignments {
        merged = over_defaults(assign(merged.extract()?, assignment)?)?;
    }
    let url = env::var("NOTAFTER_DATABASE_URL").unwrap_or_default();
    if let Some(url) = layer::unless_blank(&url) {
        merged = merged.merge(Serialized::default("database.url", url));
    }
    let urls = env::var("NOTAFTER_ALERTMANAGER_URLS").unwrap_or_default();
    let urls: Vec<_> = urls.split([',', '\n']).filter_map(layer::unless_blank).collect();
    if !urls.is_empty() {
        merged = merged.merge(Serialized::default("alertmanager.urls", urls));
    }
    Ok(merged)
}

fn over_defaults(given: Layer) -> anyhow::Result<Figment> {
    Ok(Figment::from(layer::defaults()).merge(given.without_blanks().provider()?))
}

/// Applies one `KEY=VALUE`. It replaces what the key held: a value, an item or a whole section.
fn assign(so_far: Layer, assignment: &str) -> anyhow::Result<Layer> {
    let (key, value) = assignment.split_once('=').context("--set takes KEY=VALUE")?;
    let mut tree = serde_json::to_value(so_far)?;
    let pointer = format!("/{}", key.trim().replace('.', "/"));
    let Some(slot) = tree.pointer_mut(&pointer) else {
        let key = text::quoted(key);
        bail!("--set: unknown setting {key}; `notafter config check` lists them all");
    };
    let wrong = |error: input::Error| anyhow!("--set {key}: {}", error.cause);
    *slot = match slot {
        Value::Array(_) | Value::Object(_) if value.trim_start().starts_with(['[', '{']) => {
            input::parse("", value).map_err(wrong)?
        }
        Value::Array(_) => {
            value.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
        }
        _ => value.into(),
    };
    input::parse("", &tree.to_string()).map_err(wrong)
}
