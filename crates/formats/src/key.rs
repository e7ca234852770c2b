//! The public half of a private key. Nothing else of a key leaves this file, not even in an error.

use x509_parser::asn1_rs::{Any, Class, FromDer, Tag};

use crate::pem::{self, X509};

/// No key has more fields than RSA's with further primes.
const MAX_FIELDS: usize = 10;
/// Anything shorter could be found in another key by chance.
const MIN_PUBLIC_BYTES: usize = 24;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PublicHalf {
    /// An RSA modulus, or the X of a point on a curve.
    Stated(Vec<u8>),
    /// There is a key, but it is encrypted or does not spell its public half out.
    Unstated,
}

impl PublicHalf {
    /// `None` where we can't tell.
    pub fn is_of(&self, certificate: &X509) -> Option<bool> {
        let Self::Stated(half) = self else { return None };
        Some(certificate.public_key.windows(half.len()).any(|window| window == half))
    }
}

/// Of the first key in a PEM file, as Go takes it. `None` if there is none, or it is damaged.
pub fn public_half(file: &[u8]) -> Option<PublicHalf> {
    let (text, ..) = encoding_rs::UTF_8.decode(file);
    let (before, rest) = text.split_once("PRIVATE KEY-----")?;
    let (body, _) = rest.split_once("-----END ")?;
    if before.ends_with("ENCRYPTED ") || body.contains("ENCRYPTED") {
        return Some(PublicHalf::Unstated);
    }
    let der = pem::decode_base64(body)?;
    let outer = fields(&der)?;
    match &outer[..] {
        // PKCS #8 wraps one of the other forms, or a bare seed.
        [_, algorithm, wrapped, ..] if algorithm.tag() == Tag::Sequence => {
            fields(wrapped.data).map_or(Some(PublicHalf::Unstated), |inner| of_fields(&inner))
        }
        _ => of_fields(&outer),
    }
}

fn of_fields(key: &[Any<'_>]) -> Option<PublicHalf> {
    let half = match key {
        [_, modulus, ..] if modulus.tag() == Tag::Integer => modulus.data,
        [_, secret, optional @ ..] if secret.tag() == Tag::OctetString => {
            let is_point =
                |field: &&Any| field.class() == Class::ContextSpecific && field.tag() == Tag(1);
            let Some(point) = optional.iter().find(is_point) else {
                return Some(PublicHalf::Unstated);
            };
            match Any::from_der(point.data).ok()?.1.data {
                [0, 4, x_and_y @ ..] => &x_and_y[..x_and_y.len() / 2],
                [0, _, x @ ..] => x,
                _ => return None,
            }
        }
        _ => return None,
    };
    (half.len() >= MIN_PUBLIC_BYTES).then(|| PublicHalf::Stated(half.to_vec()))
}

fn fields(der: &[u8]) -> Option<Vec<Any<'_>>> {
    let (_, sequence) = Any::from_der(der).ok().filter(|(_, any)| any.tag() == Tag::Sequence)?;
    let mut rest = sequence.data;
    let mut fields = Vec::new();
    while !rest.is_empty() && fields.len() < MAX_FIELDS {
        let (after, field) = Any::from_der(rest).ok()?;
        fields.push(field);
        rest = after;
    }
    Some(fields)
}

#[cfg(test)]
mod tests {
    use notafter_testbed::certificates::issue;

    use super::*;

    #[test]
    fn a_key_is_of_its_own_certificate_however_it_was_saved() {
        let ((own, key, _), (other, ..)) = (issue(0), issue(0));
        let is_of = |key: &str, certificate: &str| {
            let chain = pem::certificates(certificate.as_bytes()).unwrap();
            public_half(key.as_bytes()).unwrap().is_of(&chain[0])
        };
        for saved in
            [key.clone(), format!("{own}{key}"), format!("\u{feff}{key}").replace('\n', "\r\n")]
        {
            assert_eq!([is_of(&saved, &own), is_of(&saved, &other)], [Some(true), Some(false)]);
        }
        assert_eq!(is_of(&key.replace("PRIVATE", "ENCRYPTED PRIVATE"), &own), None);
    }

    #[test]
    fn a_key_that_is_cut_anywhere_is_no_key() {
        let (certificate, key, _) = issue(0);
        for length in 0..key.find("-----END").unwrap() {
            assert_eq!(public_half(&key.as_bytes()[..length]), None);
        }
        assert_eq!(public_half(certificate.as_bytes()), None);
    }
}
