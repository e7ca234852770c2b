//! Certificates with chosen dates, which kubeadm can't make.

use notafter_model::credentials::{Certificate, Fingerprint};
use sha2::{Digest, Sha256};

/// A certificate's PEM, its key's, and what reading it must give.
pub fn issue(not_after: i64) -> (String, String, Certificate) {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::default();
    params.not_after = time::OffsetDateTime::from_unix_timestamp(not_after).unwrap();
    params.serial_number = Some(vec![0xff; 30].into());
    let certificate = params.self_signed(&key).unwrap();
    let sha256 = Fingerprint(Sha256::digest(certificate.der()).into());
    (certificate.pem(), key.serialize_pem(), Certificate { not_after, sha256 })
}

/// Valid from `age_days` ago until `days_left` from now, either of which may be negative.
pub fn dated(name: &str, age_days: i64, days_left: i64) -> rcgen::CertificateParams {
    let now = time::OffsetDateTime::now_utc();
    let mut params = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
    params.not_before = now - time::Duration::days(age_days);
    params.not_after = now + time::Duration::days(days_left);
    params
}

/// The PEM of a self-signed certificate with those dates.
pub fn aged(age_days: i64, days_left: i64) -> String {
    let key = rcgen::KeyPair::generate().unwrap();
    dated("localhost", age_days, days_left).self_signed(&key).unwrap().pem()
}
