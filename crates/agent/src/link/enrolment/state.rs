//! `--state-dir`. Whatever a crash leaves in it, [`StateDir::open`] finds a key that is still good.
//!
//! ```text
//! enrolling.key   saved before Enrol, so that a repeat is the same enrolment
//! next/           an identity that is being written; tls.crt comes last
//! current/        the TLS directory that is served, with lease.json
//! previous/       the one before, which the controller accepts until it has seen current's key
//! ```

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use notafter_formats::input;
use notafter_model::{enrolment::ids::KeyHash, fleet::names::NodeName};
use notafter_transport::{proof, tls::TlsDir};
use rustls_pki_types::{CertificateDer, pem::PemObject};

use super::{key::Key, lease::Lease};
use crate::steps::files;

const ENROLLING_KEY: &str = "enrolling.key";
const NEXT: &str = "next";
const CURRENT: &str = "current";
const PREVIOUS: &str = "previous";
const LEASE: &str = "lease.json";

pub struct StateDir {
    dir: PathBuf,
    /// Two agents that shared an identity would each renew it from under the other.
    _lock: File,
}

/// What is in `current/`, but for the certificate.
#[derive(Clone)]
pub struct Held {
    pub key: Key,
    pub ca_bundle: String,
    pub lease: Lease,
}

impl StateDir {
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        let unusable = || format!("cannot use {} as --state-dir", dir.display());
        let lock = make_dir(dir).and_then(|()| File::open(dir)).with_context(unusable)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!("another agent is using {}; stop it, or change --state-dir", dir.display());
        }
        let state = Self { dir: dir.to_owned(), _lock: lock };
        state.recover().with_context(unusable)?;
        Ok(state)
    }

    fn recover(&self) -> io::Result<()> {
        let (next, previous) = (self.dir.join(NEXT), self.dir.join(PREVIOUS));
        if TlsDir::mutual(&next).is_ok() {
            return self.promote_next();
        }
        if !self.current().try_exists()? && TlsDir::mutual(&previous).is_ok() {
            fs::rename(previous, self.current())?;
        }
        unless_absent(fs::remove_dir_all(next))
    }

    pub fn current(&self) -> PathBuf {
        self.dir.join(CURRENT)
    }

    /// None if the node has yet to enrol.
    pub fn held(&self, node: &NodeName) -> anyhow::Result<Option<Held>> {
        let (dir, current) = (self.dir.display(), self.current());
        if !current.try_exists()? {
            return Ok(None);
        }
        let read = || {
            TlsDir::mutual(&current)?;
            let key = read_key(&current.join("tls.key")).context("tls.key is damaged")?;
            anyhow::Ok((key, input::read(&current.join("ca.crt"), input::MIB)?))
        };
        let (key, ca_bundle) = read().with_context(|| {
            format!(
                "the stored identity is damaged, so run `notafter node revoke` for this node, \
                 empty {dir} and give it a new token"
            )
        })?;
        let lease = input::read(&current.join(LEASE), input::MIB).ok();
        let lease = lease.and_then(|text| serde_json::from_str(&text).ok());
        let lease = lease.unwrap_or_else(|| Lease::unknown(node.as_str()));
        Ok(Some(Held { key, ca_bundle, lease }))
    }

    pub fn previous_key(&self) -> Option<Key> {
        read_key(&self.dir.join(PREVIOUS).join("tls.key"))
    }

    /// The one that an earlier try saved.
    pub fn enrolling_key(&self) -> Option<Key> {
        read_key(&self.dir.join(ENROLLING_KEY))
    }

    pub fn new_enrolling_key(&self) -> anyhow::Result<Key> {
        let key = Key::generate()?;
        write(&self.dir, ENROLLING_KEY, &key.pem)?;
        Ok(key)
    }

    /// An identity that could not be served changes nothing.
    pub fn replace(&self, held: &Held, certificate_chain: &str) -> anyhow::Result<()> {
        let next = self.dir.join(NEXT);
        let cleared = unless_absent(fs::remove_dir_all(&next)).and_then(|()| make_dir(&next));
        cleared.with_context(|| format!("cannot make {}", next.display()))?;
        write(&next, "tls.key", &held.key.pem)?;
        write_trust(&next, held)?;
        write(&next, "tls.crt", certificate_chain)?;
        TlsDir::mutual(&next).context("the controller sent an unusable identity")?;
        self.promote_next().with_context(|| format!("cannot move {} into place", next.display()))
    }

    /// For when the key and the certificate stay.
    pub fn update_trust(&self, held: &Held) -> anyhow::Result<()> {
        write_trust(&self.current(), held)
    }

    /// Safe to repeat from any point.
    fn promote_next(&self) -> io::Result<()> {
        unless_absent(fs::remove_file(self.dir.join(ENROLLING_KEY)))?;
        if self.current().try_exists()? {
            unless_absent(fs::remove_dir_all(self.dir.join(PREVIOUS)))?;
            fs::rename(self.current(), self.dir.join(PREVIOUS))?;
        }
        fs::rename(self.dir.join(NEXT), self.current())?;
        File::open(&self.dir)?.sync_all()
    }
}

/// The key of each CA. None unless there is one, and all are sound.
pub fn pins_of(ca_bundle: &str) -> Option<Vec<KeyHash>> {
    let certificates = CertificateDer::pem_slice_iter(ca_bundle.as_bytes());
    let pins = certificates.map(|certificate| proof::certificate_key_hash(&certificate.ok()?));
    pins.collect::<Option<Vec<_>>>().filter(|pins| !pins.is_empty())
}

fn write_trust(dir: &Path, held: &Held) -> anyhow::Result<()> {
    write(dir, "ca.crt", &held.ca_bundle)?;
    write(dir, LEASE, &serde_json::to_string(&held.lease)?)
}

fn write(dir: &Path, name: &str, content: &str) -> anyhow::Result<()> {
    files::replace(&dir.join(name), &dir.join("writing"), content.as_bytes(), None)
}

fn read_key(path: &Path) -> Option<Key> {
    Key::parse(input::read(path, input::MIB).ok()?)
}

fn make_dir(dir: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

fn unless_absent(removal: io::Result<()>) -> io::Result<()> {
    match removal {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removal => removal,
    }
}
