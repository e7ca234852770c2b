//! Makes the CA and issues identities.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use notafter_formats::pem::{self, X509};
use notafter_model::time::{DAY, Timestamp, rfc3339};
use notafter_transport::{clock, tls::TlsDir};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose::*,
    IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use time::{Duration, OffsetDateTime};

use super::{
    destination::{Destination, Overwrite},
    files,
    holder::Holder,
    record::Record,
};

pub const CA_DAYS: u32 = 3650;
pub const IDENTITY_DAYS: u32 = 365;
/// The controller replaces the identities of its private PKI when they have this long left.
const REFRESH_DAYS: u32 = 90;
/// A new identity must work on a node whose clock is a little behind.
const BACKDATE: Duration = Duration::HOUR;

/// Every inspection is a handshake, which is many times faster on P-256 than on rcgen's
/// default, P-384.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

pub struct Issued {
    /// The contents of a new TLS directory.
    pub files: [(&'static str, String); 3],
    /// What whoever asked for it should be told.
    pub notes: Vec<String>,
}

pub struct Authority {
    dir: PathBuf,
    issuer: Issuer<'static, KeyPair>,
    /// Every CA in `ca.crt`, which holds more than our own during a rollover.
    bundle: Vec<X509>,
    /// Our own place in `bundle`.
    own: usize,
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

/// The identities that live in the CA's own directory.
fn own_identities(dir: &Path) -> [(Holder, PathBuf); 2] {
    [
        (Holder::Controller, dir.join("controller")),
        (Holder::Operator { name: "admin".into() }, dir.join("operator")),
    ]
}

/// Makes a CA with a controller's and an operator's identity. Overwrites nothing.
pub fn init(dir: &Path, ca_days: u32) -> anyhow::Result<()> {
    for file in [dir.join("ca.crt"), dir.join("ca.key")] {
        ensure!(
            !files::is_present(&file),
            "{} already exists, and a CA is never overwritten; use another --dir",
            file.display()
        );
    }
    for (_, folder) in own_identities(dir) {
        let names = ["ca.crt", "ca.key", "tls.crt", "tls.key"];
        ensure!(
            !names.iter().any(|name| files::is_present(&folder.join(name))),
            "{} already holds an identity of another CA; move it away, or use another directory",
            folder.display()
        );
    }
    let key = new_key()?;
    // Unique, so that two CAs in one bundle can be told apart by name.
    let mut params =
        params(&format!("notafter CA {:08x}", fastrand::u32(..)), Vec::new(), ca_days)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let certificate = params.self_signed(&key)?.pem();
    files::write_private(dir, "ca.key", &key.serialize_pem(), false)?;
    files::write_private(dir, "ca.crt", &certificate, false)?;

    let authority = Authority::open(dir)?;
    for (holder, folder) in own_identities(dir) {
        authority.issue_into(&folder, &holder, IDENTITY_DAYS, Overwrite::SameHolder)?;
    }
    Ok(())
}

/// Replaces the identities that [`init`] made, if the controller's is broken, or will soon expire
/// and can be made to last longer.
pub fn refresh(dir: &Path) -> anyhow::Result<()> {
    let [(controller, controller_dir), (operator, operator_dir)] = own_identities(dir);
    let expiry = TlsDir::mutual(&controller_dir).ok().map(|tls| tls.current().identity.expiry);
    let now = clock::now();
    if expiry > Some(now + DAY * REFRESH_DAYS) {
        return Ok(());
    }
    let authority = Authority::open(dir)?;
    if expiry.is_some_and(|expiry| authority.expiry() <= expiry.max(now)) {
        let ca_expiry = rfc3339::from_seconds(authority.expiry().seconds());
        tracing::warn!(ca_expiry, "our identity can't outlast our CA; roll the CA over");
        return Ok(());
    }
    let renewed =
        authority.issue_into(&controller_dir, &controller, IDENTITY_DAYS, Overwrite::Anything)?;
    renewed.notes.iter().for_each(|note| tracing::warn!("{note}"));

    let occupant = Record::read(&operator_dir.join("tls.crt")).ok().flatten();
    if occupant.is_none_or(|occupant| occupant.holder == operator) {
        authority.issue_into(&operator_dir, &operator, IDENTITY_DAYS, Overwrite::Anything)?;
    }
    Ok(())
}

impl Authority {
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        let read = |name| {
            files::read(&dir.join(name)).context("no CA here; make one with `notafter pki init`")
        };
        let bundle = read("ca.crt")?;
        let key = read("ca.key")?;
        let key = KeyPair::from_pem(&key).ok().context("ca.key is not a PKCS #8 private key")?;
        // People copy ca.crt about.
        ensure!(
            !bundle.contains("PRIVATE KEY"),
            "ca.crt holds a private key; keep it in ca.key alone"
        );
        let bundle = pem::certificates(bundle.as_bytes()).ok();
        let bundle = bundle.context("ca.crt is damaged or holds no certificate")?;
        let ours = bundle.iter().enumerate().filter(|(_, ca)| ca.public_key == key.der_bytes());
        let (own, certificate) = ours
            .max_by_key(|(_, ca)| ca.summary.not_after)
            .context("no certificate in ca.crt belongs to ca.key")?;
        let issuer = Issuer::from_ca_cert_der(&certificate.der.as_slice().into(), key)?;
        Ok(Self { dir: dir.to_owned(), issuer, bundle, own })
    }

    fn expiry(&self) -> Timestamp {
        Timestamp::from_seconds(self.bundle[self.own].summary.not_after)
    }

    /// Writes a TLS directory, or leaves it as it was.
    pub fn issue_into(
        &self,
        dir: &Path,
        holder: &Holder,
        days: u32,
        overwrite: Overwrite,
    ) -> anyhow::Result<Issued> {
        let own = &self.bundle[self.own];
        let destination = Destination::check(dir, holder, (own, &self.bundle), overwrite)?;
        let mut issued = self.issue(holder, days)?;
        // Its copies stay good until it expires, and this may be the last trace of it.
        if let Some(earlier) = &destination.earlier
            && earlier.certificate.issuer == own.subject
        {
            issued.notes.extend(self.keep(earlier));
        }
        let [_, (_, certificate), (_, key)] = &issued.files;
        destination.write(certificate, key)?;
        Ok(issued)
    }

    /// It lasts for `days`, or until the CA expires.
    pub fn issue(&self, holder: &Holder, days: u32) -> anyhow::Result<Issued> {
        let ca_expiry = rfc3339::from_seconds(self.expiry().seconds());
        ensure!(
            self.expiry() > clock::now(),
            "the CA in {} expired at {ca_expiry}; make a new one with `notafter pki init`",
            self.dir.display()
        );
        let mut params = params(holder.name().unwrap_or(holder.kind()), holder.dns_names(), days)?;
        let mut notes = Vec::new();
        if params.not_after.unix_timestamp() > self.expiry().seconds() {
            params.not_after = OffsetDateTime::from_unix_timestamp(self.expiry().seconds())?;
            notes.push(format!(
                "this identity expires with its CA, at {ca_expiry}, and not in {days} days; \
                 roll the CA over before then"
            ));
        }
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = match holder {
            Holder::Agent { .. } => vec![ServerAuth],
            Holder::Controller => vec![ServerAuth, ClientAuth],
            Holder::Operator { .. } | Holder::Viewer { .. } => vec![ClientAuth],
        };
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer)?;
        let record = X509::from_der(certificate.der()).and_then(Record::of);
        let record = record.context("the new certificate can't be read back")?;
        notes.extend(self.keep(&record));
        let bundle = self.bundle.iter().map(|ca| files::encode_certificate(&ca.der)).collect();
        let files =
            [("ca.crt", bundle), ("tls.crt", certificate.pem()), ("tls.key", key.serialize_pem())];
        Ok(Issued { files, notes })
    }

    /// Gives a note if it fails, since a CA on read-only media must still issue.
    fn keep(&self, record: &Record) -> Option<String> {
        let error = record.save(&self.dir).err()?;
        Some(format!(
            "`pki list` will not show the identity ({}) with the key {}: {error:#}",
            record.holder, record.key_sha256
        ))
    }
}
