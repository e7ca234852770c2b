//! Finds the copies of a CA in a PEM file or a kubeconfig, and replaces them and nothing else.

use anyhow::ensure;
use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_formats::{
    input,
    pem::{self, X509},
};
use serde_json::Value;

use crate::steps::signing::to_pem;

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

pub fn is_same_ca(one: &X509, other: &X509) -> bool {
    one.subject == other.subject && one.public_key == other.public_key
}

/// Every certificate that [`replace`] would look at.
pub fn find(text: &str) -> Vec<X509> {
    let embedded = embedded(text).into_iter().map(|(_, pem)| pem);
    let texts: Vec<_> = embedded.chain([text.to_owned()]).collect();
    texts.iter().flat_map(|text| blocks(text)).map(|(_, certificate)| certificate).collect()
}

/// A copy that already lasts as long is left alone.
pub fn replace(text: &str, cas: &[X509]) -> anyhow::Result<String> {
    let mut replaced = replace_blocks(text, cas);
    for (encoded, old) in embedded(text) {
        let new = replace_blocks(&old, cas);
        if new != old {
            ensure!(text.contains(&encoded), "its certificate-authority-data is not on one line");
            replaced = replaced.replace(&encoded, &STANDARD.encode(new));
        }
    }
    Ok(replaced)
}

fn replace_blocks(text: &str, cas: &[X509]) -> String {
    let mut replaced = text.to_owned();
    for (block, copy) in blocks(text) {
        let outlasts =
            |ca: &&X509| is_same_ca(ca, &copy) && ca.summary.not_after > copy.summary.not_after;
        if let Some(ca) = cas.iter().find(outlasts) {
            replaced = replaced.replace(block, &to_pem(ca));
        }
    }
    replaced
}

fn blocks(text: &str) -> impl Iterator<Item = (&str, X509)> {
    text.match_indices(BEGIN).filter_map(|(start, _)| {
        let length = text[start..].find(END)? + END.len();
        let block = &text[start..start + length];
        Some((block, pem::certificates(block.as_bytes()).ok()?.pop()?))
    })
}

/// The CA data of each cluster in a kubeconfig, as it is written and decoded.
fn embedded(text: &str) -> Vec<(String, String)> {
    let kubeconfig: Value = input::parse("", text).unwrap_or_default();
    let data = |entry: &Value| {
        let encoded = entry["cluster"]["certificate-authority-data"].as_str()?.trim();
        Some((encoded.to_owned(), String::from_utf8(pem::decode_base64(encoded)?).ok()?))
    };
    kubeconfig["clusters"].as_array().into_iter().flatten().filter_map(data).collect()
}
