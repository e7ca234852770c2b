//! What a CA has issued: a copy of each certificate in `issued/`, and never a key.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use notafter_formats::pem::X509;
use notafter_model::credentials::Fingerprint;
use sha2::{Digest, Sha256};

use super::{files, holder::Holder};

const FOLDER: &str = "issued";

pub struct Record {
    pub holder: Holder,
    /// The SHA-256 of the certificate's SubjectPublicKeyInfo.
    pub key_sha256: Fingerprint,
    pub certificate: X509,
}

pub struct Found {
    /// The first to expire comes first.
    pub records: Vec<Record>,
    /// One for each file that could not be read.
    pub errors: Vec<anyhow::Error>,
}

impl Record {
    /// None for a certificate that `pki issue` would not have made.
    pub fn of(certificate: X509) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(&certificate.der).ok()?;
        let key_sha256 = Fingerprint(Sha256::digest(parsed.public_key().raw).into());
        Some(Self { holder: Holder::of(&certificate.der)?, key_sha256, certificate })
    }

    pub fn read(path: &Path) -> anyhow::Result<Option<Self>> {
        Ok(files::read_certificates(path)?.into_iter().next().and_then(Self::of))
    }

    pub fn save(&self, ca_dir: &Path) -> anyhow::Result<()> {
        let text = files::encode_certificate(&self.certificate.der);
        files::write_private(&ca_dir.join(FOLDER), &format!("{}.crt", self.key_sha256), &text, true)
    }
}

/// Those in `issued/`, and those of the same CAs in the TLS directories beside it, which is all that
/// 0.1.0 left.
pub fn list(ca_dir: &Path) -> anyhow::Result<Found> {
    let authorities = files::read_certificates(&ca_dir.join("ca.crt"))
        .context("no CA here; make one with `notafter pki init`")?;
    let mut found = Found { records: Vec::new(), errors: Vec::new() };

    let mut copies = entries(&ca_dir.join(FOLDER))?;
    copies.retain(|path| path.extension().is_some_and(|extension| extension == "crt"));
    for path in copies {
        let foreign = || format!("{} is not one of notafter's identities", path.display());
        match Record::read(&path).and_then(|record| record.with_context(foreign)) {
            Ok(record) => found.records.push(record),
            Err(error) => found.errors.push(error),
        }
    }

    let is_ours = |record: &Record| {
        authorities.iter().any(|authority| authority.subject == record.certificate.issuer)
    };
    let in_use = entries(ca_dir)?.into_iter().map(|folder| folder.join("tls.crt"));
    for path in in_use.filter(|path| files::is_present(path)) {
        match Record::read(&path) {
            Ok(record) => found.records.extend(record.filter(is_ours)),
            Err(error) => found.errors.push(error),
        }
    }

    let order = |record: &Record| (record.certificate.summary.not_after, record.key_sha256.0);
    found.records.sort_by_key(order);
    found.records.dedup_by_key(|record| order(record));
    Ok(found)
}

fn entries(dir: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(dir).and_then(|dir| dir.map(|entry| Ok(entry?.path())).collect());
    match paths {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        paths => paths.with_context(|| format!("cannot read {}", dir.display())),
    }
}
