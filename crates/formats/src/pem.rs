//! Finds the certificates in a PEM file. It decodes no other block.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use notafter_model::credentials::{Certificate, Defect, Fingerprint};
use sha2::{Digest, Sha256};
use x509_parser::{nom::Parser, prelude::X509CertificateParser};

const TRUSTED: &str = "TRUSTED CERTIFICATE";
const LABELS: [&str; 3] = ["CERTIFICATE", "X509 CERTIFICATE", TRUSTED];
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Base64 that may be wrapped and indented.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let compact: String = text.split_ascii_whitespace().collect();
    BASE64.decode(compact).ok()
}

/// What the checks between a node's files need of a certificate. Only `summary` is reported.
pub struct X509 {
    pub summary: Certificate,
    /// Unix seconds.
    pub not_before: i64,
    /// The two names are DER, since that is what Go compares.
    pub subject: Vec<u8>,
    pub issuer: Vec<u8>,
    pub public_key: Vec<u8>,
    pub der: Vec<u8>,
}

impl X509 {
    pub fn from_der(der: &[u8]) -> Option<Self> {
        parse(der, LABELS[0])
    }
}

pub fn first_to_expire(file: &[u8]) -> Result<Certificate, Defect> {
    let summaries = certificates(file)?.into_iter().map(|certificate| certificate.summary);
    summaries.min_by_key(|summary| summary.not_after).ok_or(Defect::NoCertificate)
}

/// At least one. A damaged block spoils the file, since it might be the one that matters.
pub fn certificates(file: &[u8]) -> Result<Vec<X509>, Defect> {
    let (text, ..) = encoding_rs::UTF_8.decode(file);
    let mut certificates = Vec::new();
    for label in LABELS {
        // Without the dashes, so that a block whose marker is damaged is still noticed.
        let (begin, end) = (format!("-BEGIN {label}-"), format!("-END {label}-"));
        let mut blocks = text.split(&begin);
        if blocks.next().is_some_and(|before| before.contains(&end)) {
            return Err(Defect::MalformedCertificate);
        }
        for block in blocks {
            let body = block.split_once(&end).filter(|(_, after)| !after.contains(&end));
            let body = body.and_then(|(body, _)| body.strip_prefix("----")?.strip_suffix("----"));
            let certificate = body.and_then(decode_base64).and_then(|der| parse(&der, label));
            certificates.push(certificate.ok_or(Defect::MalformedCertificate)?);
        }
    }
    if certificates.is_empty() { Err(Defect::NoCertificate) } else { Ok(certificates) }
}

fn parse(der: &[u8], label: &str) -> Option<X509> {
    let mut parser = X509CertificateParser::new().with_deep_parse_extensions(false);
    let (rest, certificate) = parser.parse(der).ok()?;
    // OpenSSL's trust settings follow the certificate, and are no part of its fingerprint.
    let own = (rest.is_empty() || label == TRUSTED).then(|| &der[..der.len() - rest.len()])?;
    let validity = certificate.validity();
    Some(X509 {
        summary: Certificate {
            not_after: validity.not_after.timestamp(),
            sha256: Fingerprint(Sha256::digest(own).into()),
        },
        not_before: validity.not_before.timestamp(),
        subject: certificate.subject().as_raw().to_vec(),
        issuer: certificate.issuer().as_raw().to_vec(),
        public_key: certificate.public_key().subject_public_key.data.to_vec(),
        der: own.to_vec(),
    })
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;
    use notafter_testbed::certificates::issue;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn trust_settings_and_utf16_change_nothing() {
        let (pem, _, expected) = issue(253_402_300_799);
        let mut der = decode_base64(pem.split("-----").nth(2).unwrap()).unwrap();
        der.extend([0x30, 0x00]);
        let block = |label| {
            format!("-----BEGIN {label}-----\n{}\n-----END {label}-----", STANDARD.encode(&der))
        };
        assert_eq!(first_to_expire(block(TRUSTED).as_bytes()), Ok(expected));
        assert_eq!(
            first_to_expire(block("CERTIFICATE").as_bytes()),
            Err(Defect::MalformedCertificate)
        );
        let utf16: Vec<u8> =
            format!("\u{feff}{pem}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(first_to_expire(&utf16), Ok(expected));
    }

    #[test]
    fn a_good_block_never_hides_a_damaged_one() {
        let (pem, key, _) = issue(0);
        for damaged in [&pem[..200], &pem[200..], &pem[5..], &pem.replacen("MII", "M!I", 1)] {
            for file in [format!("{pem}{damaged}"), format!("{damaged}\n{pem}")] {
                assert_eq!(
                    first_to_expire(file.as_bytes()),
                    Err(Defect::MalformedCertificate),
                    "{file}"
                );
            }
        }
        for nothing in ["", "hello", &key, &pem.replace("CERTIFICATE", "CERTIFICATE REQUEST")] {
            assert_eq!(first_to_expire(nothing.as_bytes()), Err(Defect::NoCertificate));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn a_file_as_people_leave_it_gives_the_earliest_certificate(
            dates in prop::collection::hash_set(0i64..253_402_300_799, 1..4),
            noise in "[^-]{0,40}",
            (bom, crlf, indent, key_first) in any::<(bool, bool, bool, bool)>(),
        ) {
            let issued: Vec<_> = dates.into_iter().map(issue).collect();
            let mut file = String::from(if bom { "\u{feff}" } else { "" });
            for (pem, key, _) in &issued {
                let parts = if key_first { [key, pem, &noise] } else { [pem, &noise, key] };
                file.extend(parts.map(String::as_str));
            }
            let newline = format!("{}\n{}", if crlf { "\r" } else { "" }, if indent { "  " } else { "" });
            let file = file.trim_end().replace('\n', &newline);
            let earliest = issued.iter().map(|(.., summary)| *summary).min_by_key(|summary| summary.not_after);
            prop_assert_eq!(first_to_expire(file.as_bytes()).ok(), earliest);
        }

        #[test]
        fn a_changed_byte_never_passes_for_the_original(at in 0usize..200, by in 1u8..) {
            let (pem, _, original) = issue(1_900_000_000);
            let mut der = decode_base64(pem.split("-----").nth(2).unwrap()).unwrap();
            der[at] ^= by;
            let file = format!("-----BEGIN CERTIFICATE-----{}-----END CERTIFICATE-----", STANDARD.encode(der));
            prop_assert_ne!(first_to_expire(file.as_bytes()), Ok(original));
        }
    }
}
