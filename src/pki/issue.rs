//! Makes the CA and issues identities.

use std::{fs, io::Write, os::unix::fs::DirBuilderExt, path::Path};

use anyhow::{Context, bail, ensure};
use notafter_actors::names::ClusterName;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose::*,
    IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls_pki_types::{CertificateDer, pem::PemObject};
use time::{Duration, OffsetDateTime};

use crate::input;

pub const CA_DAYS: u32 = 3650;
pub const IDENTITY_DAYS: u32 = 365;
/// A new identity must work on a node whose clock is a little behind.
const BACKDATE: Duration = Duration::HOUR;

/// Every inspection is a handshake, and ring makes one many times faster on P-256 than on rcgen's
/// default, P-384.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

pub enum Holder {
    Agent { cluster: ClusterName, control_plane: bool },
    Controller,
    Operator { name: String },
    Viewer { name: String },
}

/// The contents of a TLS directory.
pub struct Issued {
    pub files: [(&'static str, String); 3],
}

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// Every CA in `ca.crt`, which holds more than our own during a rollover.
    bundle: String,
}

fn params(common_name: &str, names: Vec<String>, days: u32) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    let now = OffsetDateTime::now_utc();
    params.not_before = now - BACKDATE;
    params.not_after =
        now.checked_add(Duration::days(days.into())).context("--days is too large")?;
    Ok(params)
}

/// Makes a CA with a controller's and an operator's identity. Never overwrites a CA.
pub fn init(dir: &Path, ca_days: u32) -> anyhow::Result<()> {
    if let Some(file) =
        ["ca.crt", "ca.key"].iter().find(|it| dir.join(it).symlink_metadata().is_ok())
    {
        bail!(
            "{} already exists, and a CA is never overwritten; use another --dir",
            dir.join(file).display()
        );
    }
    let key = new_key()?;
    // Unique, so that two CAs in one bundle can be told apart by name.
    let mut params =
        params(&format!("notafter CA {:08x}", fastrand::u32(..)), Vec::new(), ca_days)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let bundle = params.self_signed(&key)?.pem();
    write_private(dir, "ca.key", &key.serialize_pem(), false)?;
    write_private(dir, "ca.crt", &bundle, false)?;

    let authority = Authority { issuer: Issuer::new(params, key), bundle };
    authority.issue_own(dir, IDENTITY_DAYS.min(ca_days))
}

impl Authority {
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        let read = |name| {
            input::read(&dir.join(name), input::MIB)
                .context("no CA here; make one with `notafter pki init`")
        };
        let (bundle, key) = (read("ca.crt")?, read("ca.key")?);
        let key = KeyPair::from_pem(&key).ok().context("ca.key is not a PKCS #8 private key")?;
        let is_ours = |der: &CertificateDer| {
            let parsed = x509_parser::parse_x509_certificate(der);
            parsed.is_ok_and(|(_, it)| *it.public_key().subject_public_key.data == *key.der_bytes())
        };
        let own = CertificateDer::pem_slice_iter(bundle.as_bytes()).flatten().find(is_ours);
        let own = own.context("no certificate in ca.crt belongs to ca.key")?;
        // ca.crt is copied into every identity.
        ensure!(
            !bundle.contains("PRIVATE KEY"),
            "ca.crt holds a private key; keep it in ca.key alone"
        );
        Ok(Self { issuer: Issuer::from_ca_cert_der(&own, key)?, bundle })
    }

    /// Writes `controller/` and `operator/` under `dir`.
    pub fn issue_own(&self, dir: &Path, days: u32) -> anyhow::Result<()> {
        self.issue(&Holder::Controller, days)?.write(&dir.join("controller"))?;
        self.issue(&Holder::Operator { name: "admin".into() }, days)?.write(&dir.join("operator"))
    }

    pub fn issue(&self, holder: &Holder, days: u32) -> anyhow::Result<Issued> {
        let (common_name, names, usages) = match holder {
            Holder::Agent { cluster, control_plane } => {
                let mut names = vec![super::agent_name(cluster)];
                names.extend(control_plane.then(|| super::control_plane_name(cluster)));
                ("agent", names, vec![ServerAuth])
            }
            Holder::Controller => {
                ("controller", vec![super::CONTROLLER.into()], vec![ServerAuth, ClientAuth])
            }
            Holder::Operator { name } => (&**name, vec![super::OPERATOR.into()], vec![ClientAuth]),
            Holder::Viewer { name } => (&**name, vec![super::VIEWER.into()], vec![ClientAuth]),
        };
        let mut params = params(common_name, names, days)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = usages;
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer)?.pem();
        let files = [
            ("ca.crt", self.bundle.clone()),
            ("tls.crt", certificate),
            ("tls.key", key.serialize_pem()),
        ];
        Ok(Issued { files })
    }
}

impl Issued {
    pub fn write(&self, dir: &Path) -> anyhow::Result<()> {
        ensure!(
            !dir.join("ca.key").exists(),
            "{} holds a CA; give the identity a directory of its own",
            dir.display()
        );
        self.files.iter().try_for_each(|(name, text)| write_private(dir, name, text, true))
    }
}

/// Atomically, and readable by its owner alone.
fn write_private(dir: &Path, name: &str, text: &str, replace: bool) -> anyhow::Result<()> {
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
