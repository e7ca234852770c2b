//! Reads a CSR's PKCS #10, strictly enough that the signer can't find anything else in it.

use std::net::IpAddr;

use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_model::{
    credentials::Fingerprint,
    fleet::csr::{
        name::AltName,
        request::{Contents, SubjectPart},
    },
};
use sha2::{Digest, Sha256};
use x509_parser::{
    oid_registry::{OID_X509_COMMON_NAME, OID_X509_ORGANIZATION_NAME},
    prelude::*,
};

/// In base64. A kubelet's takes about one KiB.
const MAX_BYTES: usize = 64 << 10;

/// `request` is the object's `spec.request`.
pub fn read(request: &str) -> Option<Contents> {
    let der = only_block(request)?;
    let ([], request) = X509CertificationRequest::from_der(&der).ok()? else { return None };
    let info = &request.certification_request_info;

    let (mut alt_names, mut asks_for_more) = (Vec::new(), info.attributes().len() > 1);
    for attribute in info.attributes() {
        let ParsedCriAttribute::ExtensionRequest(asked) = attribute.parsed_attribute() else {
            asks_for_more = true;
            continue;
        };
        asks_for_more |= asked.extensions.len() > 1;
        for extension in &asked.extensions {
            match extension.parsed_extension() {
                ParsedExtension::SubjectAlternativeName(names) => {
                    alt_names.extend(names.general_names.iter().map(alt_name));
                }
                _ => asks_for_more = true,
            }
        }
    }
    Some(Contents {
        is_signed_by_its_key: request.verify_signature().is_ok(),
        key_sha256: Fingerprint(Sha256::digest(info.subject_pki.raw).into()),
        subject: info.subject.iter_attributes().map(subject_part).collect(),
        alt_names,
        asks_for_more,
    })
}

/// PEM readers differ in what they skip, so nothing may come before, after or inside the block.
fn only_block(request: &str) -> Option<Vec<u8>> {
    if request.len() > MAX_BYTES {
        return None;
    }
    let text = String::from_utf8(STANDARD.decode(request).ok()?).ok()?;
    let body = text
        .trim_end()
        .strip_prefix("-----BEGIN CERTIFICATE REQUEST-----")?
        .strip_suffix("-----END CERTIFICATE REQUEST-----")?;
    STANDARD.decode(body.replace(['\r', '\n'], "")).ok()
}

fn subject_part(part: &AttributeTypeAndValue<'_>) -> SubjectPart {
    match part.as_str() {
        Ok(text) if *part.attr_type() == OID_X509_COMMON_NAME => {
            SubjectPart::CommonName(text.into())
        }
        Ok(text) if *part.attr_type() == OID_X509_ORGANIZATION_NAME => {
            SubjectPart::Organization(text.into())
        }
        _ => SubjectPart::Other,
    }
}

fn alt_name(name: &GeneralName<'_>) -> AltName {
    match name {
        GeneralName::DNSName(name) => AltName::Dns((*name).into()),
        GeneralName::IPAddress(bytes) => {
            let version_4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
            let address = version_4.or_else(|_| <[u8; 16]>::try_from(*bytes).map(IpAddr::from));
            address.map_or(AltName::Other, AltName::Ip)
        }
        _ => AltName::Other,
    }
}

/// The DNS names and addresses that a certificate is for. `None` if it can't be read.
pub fn names_in_certificate(der: &[u8]) -> Option<Vec<String>> {
    let (_, certificate) = X509Certificate::from_der(der).ok()?;
    let extension = certificate.subject_alternative_name().ok()??;
    let text = |name| match alt_name(name) {
        AltName::Dns(name) => Some(name),
        AltName::Ip(address) => Some(address.to_string()),
        AltName::Other => None,
    };
    Some(extension.value.general_names.iter().filter_map(text).collect())
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, KeyPair, SanType};

    use super::*;

    fn request(change: fn(&mut CertificateParams)) -> Vec<u8> {
        let mut params = CertificateParams::new(["n1".into(), "10.0.0.1".into()]).unwrap();
        change(&mut params);
        params.serialize_request(&KeyPair::generate().unwrap()).unwrap().der().to_vec()
    }

    fn pem(der: &[u8]) -> String {
        let body = STANDARD.encode(der);
        format!("-----BEGIN CERTIFICATE REQUEST-----\n{body}\n-----END CERTIFICATE REQUEST-----\n")
    }

    fn contents(pem: &str) -> Option<Contents> {
        read(&STANDARD.encode(pem))
    }

    #[test]
    fn nothing_in_a_request_goes_unseen() {
        let sound = request(|_| {});
        let seen = contents(&pem(&sound)).unwrap();
        assert!(seen.is_signed_by_its_key && !seen.asks_for_more);
        assert_eq!(seen.alt_names, [AltName::Dns("n1".into()), AltName::Ip([10, 0, 0, 1].into())]);

        let mut altered = sound.clone();
        let name = altered.windows(4).position(|bytes| bytes == b"\x82\x02n1").unwrap();
        altered[name + 3] = b'2';
        assert!(!contents(&pem(&altered)).unwrap().is_signed_by_its_key);

        let with_uri = request(|params| {
            params.subject_alt_names.push(SanType::URI("spiffe://a".try_into().unwrap()));
        });
        assert_eq!(contents(&pem(&with_uri)).unwrap().alt_names[2], AltName::Other);
        let for_a_client = request(|params| {
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth]
        });
        assert!(contents(&pem(&for_a_client)).unwrap().asks_for_more);

        let with_a_tail = pem(&[&sound[..], &[0]].concat());
        for unclear in [pem(&sound).repeat(2), format!("x{}", pem(&sound)), with_a_tail, pem(&[])] {
            assert!(contents(&unclear).is_none(), "{unclear}");
        }
    }
}
