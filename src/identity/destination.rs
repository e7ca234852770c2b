//! A TLS directory that an identity is about to be written to, and what it holds already.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use notafter_formats::pem::X509;

use super::{files, holder::Holder, record::Record};

/// What may be lost from the directory.
#[derive(Clone, Copy, PartialEq)]
pub enum Overwrite {
    /// Only an earlier identity of the same holder.
    SameHolder,
    Anything,
}

pub struct Destination {
    dir: PathBuf,
    /// The identity that will be overwritten.
    pub earlier: Option<Record>,
    /// What `ca.crt` will hold.
    authorities: String,
}

impl Destination {
    /// Changes nothing. `bundle` is the CA's own `ca.crt`, which holds `issuer`.
    pub fn check(
        dir: &Path,
        holder: &Holder,
        (issuer, bundle): (&X509, &[X509]),
        overwrite: Overwrite,
    ) -> anyhow::Result<Self> {
        ensure!(
            !files::is_present(&dir.join("ca.key")),
            "{} holds a CA; give the identity a directory of its own",
            dir.display()
        );
        let earlier = Record::read(&dir.join("tls.crt")).ok().flatten();
        let is_occupied =
            ["tls.crt", "tls.key"].iter().any(|name| files::is_present(&dir.join(name)));
        let is_same = earlier.as_ref().is_some_and(|earlier| earlier.holder == *holder);
        if is_occupied && !is_same && overwrite == Overwrite::SameHolder {
            let occupant = match &earlier {
                Some(earlier) => format!("another identity ({})", earlier.holder),
                None => "a tls.crt or a tls.key that `pki issue` does not recognise".to_owned(),
            };
            bail!(
                "{} already holds {occupant}; use another directory, or overwrite it with --force",
                dir.display()
            );
        }

        let trusted = match trusted_besides(&dir.join("ca.crt"), issuer, bundle) {
            Err(_) if overwrite == Overwrite::Anything => Vec::new(),
            trusted => trusted?,
        };
        let authorities = trusted.iter().chain(bundle);
        let authorities = authorities.map(|ca| files::encode_certificate(&ca.der)).collect();
        Ok(Self { dir: dir.to_owned(), earlier, authorities })
    }

    pub fn write(&self, certificate: &str, key: &str) -> anyhow::Result<()> {
        let contents = [("ca.crt", &*self.authorities), ("tls.crt", certificate), ("tls.key", key)];
        contents
            .iter()
            .try_for_each(|(name, text)| files::write_private(&self.dir, name, text, true))
    }
}

/// The CAs in `path` that `bundle` lacks. They are kept only beside our own CA, as in a roll-over:
/// otherwise they belong to another installation, which must not come to be trusted by ours.
fn trusted_besides(path: &Path, issuer: &X509, bundle: &[X509]) -> anyhow::Result<Vec<X509>> {
    if !files::is_present(path) {
        return Ok(Vec::new());
    }
    let mut trusted = match files::read_certificates(path) {
        Ok(trusted) => trusted,
        Err(error) => bail!("{error:#}; repair it, or overwrite it with --force"),
    };
    let trusts_us = trusted.iter().any(|ca| ca.public_key == issuer.public_key);
    trusted.retain(|ca| bundle.iter().all(|own| own.der != ca.der));
    ensure!(
        trusts_us || trusted.is_empty(),
        "{} holds another CA and not this one; to roll over, add this CA to it first, \
         or overwrite it with --force",
        path.display()
    );
    Ok(trusted)
}
