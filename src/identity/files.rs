//! Reads and writes the files of a CA's directory and of a TLS directory.

use std::{fs, io::Write, os::unix::fs::DirBuilderExt, path::Path};

use anyhow::{Context, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use notafter_formats::{input, pem};

const PEM_LINE_BYTES: usize = 48;

/// A link that leads nowhere counts.
pub fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub fn read(path: &Path) -> anyhow::Result<String> {
    // Opening a pipe would wait for a writer.
    let is_special = path.metadata().is_ok_and(|file| !file.is_file());
    ensure!(!is_special, "{} is not a regular file", path.display());
    Ok(input::read(path, input::MIB)?)
}

/// At least one.
pub fn read_certificates(path: &Path) -> anyhow::Result<Vec<pem::X509>> {
    let certificates = pem::certificates(read(path)?.as_bytes()).ok();
    certificates.with_context(|| format!("{} is damaged or holds no certificate", path.display()))
}

pub fn encode_certificate(der: &[u8]) -> String {
    let lines: Vec<_> = der.chunks(PEM_LINE_BYTES).map(|line| STANDARD.encode(line)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}

/// Atomically, and readable by its owner alone.
pub fn write_private(dir: &Path, name: &str, text: &str, replace: bool) -> anyhow::Result<()> {
    let path = dir.join(name);
    let write = || {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        let persisted = if replace { file.persist(&path) } else { file.persist_noclobber(&path) };
        persisted.map_err(|failure| failure.error)
    };
    write().map(drop).with_context(|| format!("cannot write {}", path.display()))
}
