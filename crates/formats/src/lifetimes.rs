//! How long the certificates and tokens inside a cluster last, read as its API server would.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use notafter_model::{
    fleet::{
        MAX_CLOCK_SKEW,
        objects::{Condition, Life},
    },
    time::Timestamp,
};
use rustls_pki_types::{CertificateDer, pem::PemObject};
use serde::Deserialize;
use x509_parser::{nom::Parser, prelude::X509CertificateParser};

use crate::{input, pem};

pub fn of_certificate(der: &[u8]) -> Option<Life> {
    let mut parser = X509CertificateParser::new().with_deep_parse_extensions(false);
    let (_, certificate) = parser.parse(der).ok()?;
    let validity = certificate.validity();
    Some(Life {
        not_before: Some(validity.not_before.timestamp()),
        not_after: validity.not_after.timestamp(),
    })
}

/// Go passes over a block that it can't read, so we do too.
pub fn certificates(text: &[u8]) -> impl Iterator<Item = CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(text).flatten()
}

fn lives(certificates: impl IntoIterator<Item = impl AsRef<[u8]>>) -> impl Iterator<Item = Life> {
    certificates.into_iter().filter_map(|der| of_certificate(der.as_ref()))
}

/// Trusted CAs serve until the last expires, since rotations leave old ones behind. One that is not
/// valid yet does not serve.
pub fn of_bundle(
    authorities: impl IntoIterator<Item = impl AsRef<[u8]>>,
    now: Timestamp,
) -> Condition {
    let begun =
        lives(authorities).filter(|life| life.not_before <= Some((now + MAX_CLOCK_SKEW).seconds()));
    begun.max_by_key(|life| life.not_after).map_or(Condition::Unreadable, Condition::Dated)
}

/// Of a Secret's `tls.crt`, where no other link can stand in for a damaged leaf.
pub fn of_chain_in_base64(field: &str) -> Condition {
    let text = pem::decode_base64(field).unwrap_or_default();
    match CertificateDer::from_pem_slice(&text).ok().and_then(|leaf| of_certificate(&leaf)) {
        Some(_) => of_chain(certificates(&text)),
        None => Condition::Unreadable,
    }
}

/// A chain serves until its first link expires.
pub fn of_chain(links: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Condition {
    lives(links).min_by_key(|life| life.not_after).map_or(Condition::Unreadable, Condition::Dated)
}

/// The certificates in a field that holds PEM in base64.
pub fn in_base64(field: &str) -> Vec<CertificateDer<'static>> {
    certificates(&pem::decode_base64(field).unwrap_or_default()).collect()
}

/// Of a JSON Web Token. Any other token keeps its expiry to itself.
pub fn of_token(token: &str) -> Option<Life> {
    #[derive(Deserialize)]
    struct Claims {
        iat: Option<f64>,
        exp: f64,
    }
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let Claims { iat, exp } = serde_json::from_slice(&claims).ok()?;
    Some(Life { not_before: iat.map(|seconds| seconds as i64), not_after: exp as i64 })
}

/// Of the CAs in `cluster-info`, a kubeconfig with one cluster and no context.
pub fn of_cluster_info(kubeconfig: &str, now: Timestamp) -> Option<Condition> {
    let Ok(file) = input::parse::<serde_json::Value>("cluster-info", kubeconfig) else {
        return Some(Condition::Unreadable);
    };
    let authorities = file["clusters"][0]["cluster"]["certificate-authority-data"].as_str();
    authorities.filter(|data| !data.is_empty()).map(|data| of_bundle(in_base64(data), now))
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;
    use notafter_testbed::certificates::{aged, issue};

    use super::*;

    /// After the start of what `issue` makes, and before any that `aged` does.
    const NOW: Timestamp = Timestamp::from_seconds(1_000_000_000);

    fn not_after(condition: Condition) -> Option<i64> {
        let Condition::Dated(life) = condition else { return None };
        Some(life.not_after)
    }

    #[test]
    fn a_bundle_lasts_as_long_as_its_last_and_a_chain_as_its_first() {
        let (old, key, _) = issue(1_000);
        let damaged = old.replacen("MII", "M!I", 1);
        let text = [old, damaged, key, issue(2_000).0.replace('\n', "\r\n")].concat();
        assert_eq!(not_after(of_bundle(certificates(text.as_bytes()), NOW)), Some(2_000));
        assert_eq!(not_after(of_chain(certificates(text.as_bytes()))), Some(1_000));
        for nothing in ["Cg==", "not base64!"] {
            assert_eq!(of_bundle(in_base64(nothing), NOW), Condition::Unreadable);
        }
    }

    #[test]
    fn neither_a_future_ca_nor_a_good_intermediate_hides_a_fault() {
        let (old, ..) = issue(1_000);
        let bundle = old.clone() + &aged(0, 400);
        assert_eq!(not_after(of_bundle(certificates(bundle.as_bytes()), NOW)), Some(1_000));
        let chain = old.replacen("MII", "M!I", 1) + &old;
        assert_eq!(of_chain_in_base64(&STANDARD.encode(chain)), Condition::Unreadable);
    }

    #[test]
    fn only_a_token_that_says_so_has_an_expiry() {
        let token =
            |claims: &str| of_token(&format!("e30.{}.c2ln", URL_SAFE_NO_PAD.encode(claims)));
        assert_eq!(
            token(r#"{"iat": 5, "exp": 9}"#),
            Some(Life { not_before: Some(5), not_after: 9 })
        );
        assert_eq!(token(r#"{"exp": 1e300}"#).map(|life| life.not_after), Some(i64::MAX));
        assert_eq!(token(r#"{"sub": "for ever"}"#), None);
        assert_eq!(of_token("abcdef.0123456789abcdef"), None);
    }
}
