//! Who signed a certificate, and whose key this is.

use notafter_formats::{key, pem::X509};
use notafter_transport::tls;
use rustls_pki_types::{PrivateKeyDer, pem::PemObject};
use x509_parser::{
    error::X509Error,
    extensions::ParsedExtension,
    prelude::{FromDer, X509Certificate},
    public_key::PublicKey,
};

/// Of the certificates after a leaf in its file. Real chains have up to three.
const MAX_INTERMEDIATES: usize = 8;
/// Our library verifies nothing shorter, although Go does.
const MIN_RSA_BITS: usize = 2048;

pub enum KeyMatch {
    Fits,
    Other,
    NoKey,
    Unknown,
}

pub fn match_key(key_file: &[u8], owners: &[X509]) -> KeyMatch {
    let Some(half) = key::public_half(key_file) else { return KeyMatch::NoKey };
    let stated: Option<Vec<bool>> = owners.iter().map(|owner| half.is_of(owner)).collect();
    let fits = stated.map(|answers| answers.contains(&true)).or_else(|| {
        let derived = derive_public_key(key_file)?;
        Some(owners.iter().any(|owner| derived.ends_with(&owner.public_key)))
    });
    match fits {
        Some(true) => KeyMatch::Fits,
        Some(false) => KeyMatch::Other,
        None => KeyMatch::Unknown,
    }
}

/// Slower than reading it, so only for a key that does not state it, such as Ed25519's.
fn derive_public_key(key_file: &[u8]) -> Option<Vec<u8>> {
    let der = PrivateKeyDer::from_pem_slice(key_file).ok()?;
    let key = tls::provider().key_provider.load_private_key(der).ok()?;
    Some(key.public_key()?.to_vec())
}

/// Whether a verifier that trusts `ca` finds a way to it from the first of `chain`. Dates aside.
pub fn vouches_for(ca: &X509, chain: &[X509]) -> bool {
    let Some((mut current, rest)) = chain.split_first() else { return false };
    let mut unused: Vec<_> = rest.iter().take(MAX_INTERMEDIATES).collect();
    loop {
        if ca.summary == current.summary || signs(ca, current) {
            return true;
        }
        match unused.iter().position(|parent| signs(parent, current)) {
            Some(index) => current = unused.swap_remove(index),
            None => return false,
        }
    }
}

pub fn signs(parent: &X509, child: &X509) -> bool {
    if parent.subject != child.issuer {
        return false;
    }
    let (Ok((_, parent)), Ok((_, child))) =
        (X509Certificate::from_der(&parent.der), X509Certificate::from_der(&child.der))
    else {
        return true;
    };
    let is_too_short = || matches!(parent.public_key().parsed(), Ok(PublicKey::RSA(key)) if key.modulus.len() * 8 < MIN_RSA_BITS);
    match child.verify_signature(Some(parent.public_key())) {
        Ok(()) => true,
        Err(X509Error::SignatureUnsupportedAlgorithm) if is_same_family(&parent, &child) => {
            key_identifiers_agree(&parent, &child)
        }
        Err(_) => is_too_short() && key_identifiers_agree(&parent, &child),
    }
}

/// An ECDSA signature is "unsupported" under an RSA key too, and that one is simply wrong.
fn is_same_family(parent: &X509Certificate, child: &X509Certificate) -> bool {
    let is_ecdsa = child.signature_algorithm.algorithm.to_id_string().starts_with("1.2.840.10045.");
    is_ecdsa == matches!(parent.public_key().parsed(), Ok(PublicKey::EC(_)))
}

/// The best that can be said where the signature can't be verified, as on the curve P-521.
fn key_identifiers_agree(parent: &X509Certificate, child: &X509Certificate) -> bool {
    let own = parent.extensions().iter().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(id) => Some(id),
        _ => None,
    });
    let named =
        child.extensions().iter().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::AuthorityKeyIdentifier(authority) => authority.key_identifier.as_ref(),
            _ => None,
        });
    own.zip(named).is_none_or(|(own, named)| own == named)
}
