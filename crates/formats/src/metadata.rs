//! Reads what a certificate says of itself. It names the few identifiers that matter here, since the
//! parser's registry of them would make the agent larger.

use std::net::IpAddr;

use notafter_model::credentials::Metadata;
use x509_parser::{
    nom::Parser,
    oid_registry as oid,
    prelude::{
        AttributeTypeAndValue, FromDer, GeneralName, SubjectAlternativeName, SubjectPublicKeyInfo,
        X509Certificate, X509CertificateParser, X509Name,
    },
    public_key::RSAPublicKey,
};

/// It is not yet bounded or cleaned.
pub fn read(der: &[u8]) -> Option<Metadata> {
    let mut parser = X509CertificateParser::new().with_deep_parse_extensions(false);
    let (_, certificate) = parser.parse(der).ok()?;
    let alternatives = alternative_names(&certificate);
    let names: Vec<_> = alternatives.iter().filter_map(alternative_name).collect();
    let serial = match certificate.raw_serial() {
        // DER puts it there only to keep the number positive.
        [0, rest @ ..] if !rest.is_empty() => rest,
        whole => whole,
    };
    Some(Metadata {
        subject: distinguished_name(certificate.subject()),
        issuer: distinguished_name(certificate.issuer()),
        names_omitted: u32::try_from(alternatives.len() - names.len()).unwrap_or(u32::MAX),
        names,
        serial: hex(serial),
        key_type: key_type(certificate.public_key()),
    })
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// In the certificate's own order, as `openssl x509 -subject` prints it.
fn distinguished_name(name: &X509Name) -> String {
    name.iter_attributes().map(attribute).collect::<Vec<_>>().join(", ")
}

fn attribute(attribute: &AttributeTypeAndValue) -> String {
    let labels = [
        (oid::OID_X509_COMMON_NAME, "CN"),
        (oid::OID_X509_ORGANIZATION_NAME, "O"),
        (oid::OID_X509_ORGANIZATIONAL_UNIT, "OU"),
        (oid::OID_X509_COUNTRY_NAME, "C"),
        (oid::OID_X509_STATE_OR_PROVINCE_NAME, "ST"),
        (oid::OID_X509_LOCALITY_NAME, "L"),
        (oid::OID_DOMAIN_COMPONENT, "DC"),
        (oid::OID_PKCS9_EMAIL_ADDRESS, "emailAddress"),
    ];
    let label = match labels.iter().find(|(known, _)| known == attribute.attr_type()) {
        Some((_, label)) => (*label).to_owned(),
        None => attribute.attr_type().to_id_string(),
    };
    match attribute.as_str() {
        Ok(text) if text.contains([',', '"']) => format!("{label}={text:?}"),
        Ok(text) => format!("{label}={text}"),
        Err(_) => format!("{label}=#{}", hex(attribute.attr_value().data)),
    }
}

fn alternative_names<'a>(certificate: &X509Certificate<'a>) -> Vec<GeneralName<'a>> {
    let mut extensions = certificate.extensions().iter();
    let found = extensions.find(|extension| extension.oid == oid::OID_X509_EXT_SUBJECT_ALT_NAME);
    let parsed = found.and_then(|extension| SubjectAlternativeName::from_der(extension.value).ok());
    parsed.map(|(_, names)| names.general_names).unwrap_or_default()
}

/// `None` for a kind that has no plain form.
fn alternative_name(name: &GeneralName) -> Option<String> {
    match name {
        GeneralName::DNSName(host) => Some(format!("DNS:{host}")),
        GeneralName::URI(uri) => Some(format!("URI:{uri}")),
        GeneralName::RFC822Name(address) => Some(format!("email:{address}")),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
            let address = v4.or_else(|_| <[u8; 16]>::try_from(*bytes).map(IpAddr::from));
            Some(format!("IP:{}", address.ok()?))
        }
        _ => None,
    }
}

/// The algorithm's identifier, for one that has no name here.
fn key_type(key: &SubjectPublicKeyInfo) -> String {
    let algorithm = &key.algorithm.algorithm;
    if *algorithm == oid::OID_PKCS1_RSAENCRYPTION {
        return rsa_bits(key).map_or("RSA".into(), |bits| format!("RSA-{bits}"));
    }
    let curve = key.algorithm.parameters.as_ref().and_then(|given| given.as_oid().ok());
    let identifier = curve.as_ref().unwrap_or(algorithm);
    let names = [
        (oid::OID_EC_P256, "ECDSA-P256"),
        (oid::OID_NIST_EC_P384, "ECDSA-P384"),
        (oid::OID_NIST_EC_P521, "ECDSA-P521"),
        (oid::OID_SIG_ED25519, "Ed25519"),
    ];
    let name = names.iter().find(|(known, _)| known == identifier);
    name.map_or_else(|| identifier.to_id_string(), |(_, name)| (*name).to_owned())
}

fn rsa_bits(key: &SubjectPublicKeyInfo) -> Option<usize> {
    let (_, RSAPublicKey { modulus, .. }) =
        RSAPublicKey::from_der(&key.subject_public_key.data).ok()?;
    let start = modulus.iter().position(|byte| *byte != 0)?;
    Some((modulus.len() - start) * 8 - modulus[start].leading_zeros() as usize)
}

#[cfg(test)]
mod tests {
    use notafter_testbed::certificates::aged;

    use super::*;
    use crate::pem;

    #[test]
    fn a_certificate_is_described_and_no_changed_byte_causes_a_panic() {
        let der = pem::certificates(aged(1, 1).as_bytes()).unwrap().remove(0).der;
        let found = read(&der).unwrap();
        assert_eq!(found.subject, "CN=rcgen self signed cert");
        assert_eq!((&*found.names.join(" "), &*found.key_type), ("DNS:localhost", "ECDSA-P384"));
        for (index, flipped) in (0..der.len()).flat_map(|index| [(index, 1), (index, 0x80)]) {
            let mut changed = der.clone();
            changed[index] ^= flipped;
            read(&changed);
        }
    }
}
