//! `pki revoke`, which unlike the rest of `pki` talks to a controller.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::Args;
use notafter_model::enrolment::ids::KeyHash;
use notafter_proto as pb;
use notafter_transport::identity::Identity;

use super::{
    Found, Result,
    client::Connection,
    output::{self, Confirmation},
};
use crate::identity::{files, holder::Holder, record};

/// Have every controller refuse a hand-issued identity, for good
#[derive(Args)]
#[command(after_help = "\
Examples:
  notafter pki revoke alice-tls
  notafter pki revoke --dir pki KEY_SHA256")]
pub struct Revoke {
    /// A TLS directory, a certificate's file, or a key's SHA-256 from `pki list`
    identity: String,
    /// The CA's directory, in which to look a SHA-256 up
    #[arg(long)]
    dir: Option<PathBuf>,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Revoke {
    pub async fn run(self, connection: &Connection) -> Result {
        let certificate = self.certificate()?;
        let identity = Identity::of(&certificate.as_slice().into());
        let identity = identity.context("the certificate is damaged")?;
        let holder =
            Holder::of(&certificate).map_or(identity.common_name, |known| known.to_string());
        let described = format!("the identity ({holder}) with the key {}", identity.key);

        let mut client = connection.open().await?;
        self.confirmation.ask(format_args!("Revoke {described}?"))?;
        let reply = client.revoke_identity(pb::RevokeIdentityRequest { certificate }).await?;
        let verb = if reply.get_ref().already_revoked { "Already revoked" } else { "Revoked" };
        output::print(format_args!("{verb} {described}."))?;
        Ok(Found::Fine)
    }

    fn certificate(&self) -> Result<Vec<u8>> {
        let Ok(key) = self.identity.parse::<KeyHash>() else {
            let path = Path::new(&self.identity);
            let file = if path.is_dir() { path.join("tls.crt") } else { path.to_owned() };
            return Ok(files::read_certificates(&file)?.swap_remove(0).der);
        };
        let Some(dir) = &self.dir else { bail!("give --dir, the CA's directory, with a SHA-256") };
        let mut issued = record::list(dir)?.records.into_iter();
        let found = issued.find(|record| record.key_sha256.0 == key.0);
        let unknown = || format!("`pki list --dir {}` shows no such key", dir.display());
        Ok(found.with_context(unknown)?.certificate.der)
    }
}
