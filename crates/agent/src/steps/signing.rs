//! Signs a certificate again with one field changed, and every other byte as it was.

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_formats::pem::X509;
use notafter_transport::tls;
use rustls::{SignatureScheme, sign::Signer};
use rustls_pki_types::{AlgorithmIdentifier, PrivateKeyDer, alg_id, pem::PemObject};
use time::OffsetDateTime;
use yasna::models::{GeneralizedTime, UTCTime};

const ALGORITHMS: [(SignatureScheme, AlgorithmIdentifier); 5] = [
    (SignatureScheme::RSA_PKCS1_SHA256, alg_id::RSA_PKCS1_SHA256),
    (SignatureScheme::ECDSA_NISTP256_SHA256, alg_id::ECDSA_SHA256),
    (SignatureScheme::ECDSA_NISTP384_SHA384, alg_id::ECDSA_SHA384),
    (SignatureScheme::ECDSA_NISTP521_SHA512, alg_id::ECDSA_SHA512),
    (SignatureScheme::ED25519, alg_id::ED25519),
];
/// The tag of the version, which a version 1 certificate leaves out.
const VERSION_TAG: u8 = 0xa0;
/// Positions in a TBSCertificate, counted from the serial number.
const ALGORITHM: usize = 1;
const ISSUER: usize = 2;
const VALIDITY: usize = 3;
/// RFC 5280 changes the form of dates here.
const FIRST_FOUR_DIGIT_YEAR: i32 = 2050;
const PEM_LINE_CHARS: usize = 64;

pub struct SigningKey {
    signer: Box<dyn Signer>,
    algorithm: AlgorithmIdentifier,
}

impl SigningKey {
    pub fn from_pem(file: &[u8]) -> anyhow::Result<Self> {
        let unusable =
            || anyhow!("it is not an unencrypted RSA, ECDSA or Ed25519 key of a safe size");
        let der = PrivateKeyDer::from_pem_slice(file).map_err(|_| unusable())?;
        let key = tls::provider().key_provider.load_private_key(der).map_err(|_| unusable())?;
        let usable = |(scheme, algorithm): (SignatureScheme, AlgorithmIdentifier)| {
            Some(Self { signer: key.choose_scheme(&[scheme])?, algorithm })
        };
        ALGORITHMS.into_iter().find_map(usable).ok_or_else(unusable)
    }

    /// The serial number stays too, since a leaf may name its CA by that.
    pub fn extend(&self, ca: &X509, not_after: i64) -> anyhow::Result<X509> {
        let end = OffsetDateTime::from_unix_timestamp(not_after)?;
        let end = yasna::construct_der(|writer| match end.year() < FIRST_FOUR_DIGIT_YEAR {
            true => writer.write_utctime(&UTCTime::from_datetime(end)),
            false => writer.write_generalized_time(&GeneralizedTime::from_datetime(end)),
        });
        self.sign_again(&ca.der, |fields| {
            let dates = split(&fields[VALIDITY])?;
            fields[VALIDITY] = join(&[dates.first().context("it has no dates")?, &end]);
            Ok(())
        })
    }

    /// Makes `draft` a certificate of `ca`'s. Go compares the bytes of names, so they are copied.
    pub fn issue(&self, draft: &[u8], ca: &X509) -> anyhow::Result<X509> {
        self.sign_again(draft, |fields| {
            fields[ISSUER].clone_from(&ca.subject);
            Ok(())
        })
    }

    fn sign_again(
        &self,
        certificate: &[u8],
        edit: impl FnOnce(&mut [Vec<u8>]) -> anyhow::Result<()>,
    ) -> anyhow::Result<X509> {
        let mut fields = split(split(certificate)?.first().context("it is empty")?)?;
        let has_version = fields.first().is_some_and(|first| first.starts_with(&[VERSION_TAG]));
        let from_serial = &mut fields[usize::from(has_version)..];
        ensure!(from_serial.len() > VALIDITY, "it is not a whole certificate");
        let algorithm = join(&[self.algorithm]);
        from_serial[ALGORITHM].clone_from(&algorithm);
        edit(from_serial)?;

        let signed = join(&fields);
        let signature = self.signer.sign(&signed)?;
        let signature = yasna::construct_der(|writer| {
            writer.write_bitvec_bytes(&signature, signature.len() * 8);
        });
        X509::from_der(&join(&[signed, algorithm, signature])).context("the result can't be read")
    }
}

/// The elements of a DER sequence, each with its own tag and length.
fn split(sequence: &[u8]) -> anyhow::Result<Vec<Vec<u8>>> {
    Ok(yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|item| item.read_der()))?)
}

fn join(elements: &[impl AsRef<[u8]>]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|sequence| {
            elements.iter().for_each(|element| sequence.next().write_der(element.as_ref()));
        });
    })
}

/// With no line break after it.
pub fn to_pem(certificate: &X509) -> String {
    let encoded = STANDARD.encode(&certificate.der);
    let lines: Vec<_> =
        encoded.as_bytes().chunks(PEM_LINE_CHARS).map(String::from_utf8_lossy).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----", lines.join("\n"))
}
