//! Carries new keys from one agent to another through a controller that must not read them.
//!
//! The two agree on a secret by X25519, which hides it from whoever has an old key. They mix in the
//! keys that the sender's API server writes with, so a controller that offers a public key of its
//! own can neither open a parcel nor forge one.

use anyhow::{Context, anyhow, ensure};
use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce},
    agreement::{self, PrivateKey, UnparsedPublicKey, X25519},
    hkdf::{HKDF_SHA256, Salt},
};
use serde::{Deserialize, Serialize};

use super::configuration::Configuration;

#[derive(Serialize, Deserialize)]
struct Parcel {
    sender: Vec<u8>,
    /// For each group, the name of the key that is mixed in.
    shared_keys: Vec<String>,
    sealed: Vec<u8>,
}

/// One end of one parcel. It is never stored.
pub struct Party(PrivateKey);

impl Party {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self(PrivateKey::generate(&X25519)?))
    }

    pub fn public_key(&self) -> anyhow::Result<Vec<u8>> {
        Ok(self.0.compute_public_key()?.as_ref().to_vec())
    }

    /// Gives one secret for each group.
    pub fn open(
        &self,
        parcel: &[u8],
        own: &Configuration,
        name: &str,
    ) -> anyhow::Result<Vec<String>> {
        let Parcel { sender, shared_keys, mut sealed } =
            serde_json::from_slice(parcel).context("what came is not a sealed key")?;
        let cipher = self.cipher(&sender, own, &shared_keys)?;
        let opened = cipher.open_in_place(only_nonce(), Aad::from(name), &mut sealed);
        let opened = opened.map_err(|_| {
            anyhow!("the new key can't be opened; this server's keys may differ from the others'")
        })?;
        serde_json::from_slice(opened).map_err(|_| anyhow!("the parcel holds no keys"))
    }

    fn cipher(
        &self,
        other: &[u8],
        configuration: &Configuration,
        shared_keys: &[String],
    ) -> anyhow::Result<LessSafeKey> {
        ensure!(shared_keys.len() == configuration.groups.len(), "the configurations differ");
        let mut shared = Vec::new();
        for (group, name) in configuration.groups.iter().zip(shared_keys) {
            let key =
                group.key(name).context("this server lacks the key that another writes with")?;
            shared.extend(key.secret.split_ascii_whitespace().flat_map(str::bytes));
        }
        let other = UnparsedPublicKey::new(&X25519, other);
        agreement::agree(&self.0, other, anyhow!("the other node's key is not X25519"), |agreed| {
            let secret = Salt::new(HKDF_SHA256, &shared).extract(agreed);
            Ok(LessSafeKey::new(secret.expand(&[b"notafter key rotation"], &AES_256_GCM)?.into()))
        })
    }
}

pub fn seal(own: &Configuration, name: &str, recipient: &[u8]) -> anyhow::Result<Vec<u8>> {
    let secrets = own.groups.iter().map(|group| Some(group.key(name)?.secret.as_str()));
    let secrets: Vec<_> = secrets.collect::<Option<_>>().context("the new key is not here")?;
    let shared_keys: Vec<_> = own.groups.iter().map(|group| group.keys[0].name.clone()).collect();
    let sender = Party::new()?;
    let mut sealed = serde_json::to_vec(&secrets)?;
    let cipher = sender.cipher(recipient, own, &shared_keys)?;
    cipher.seal_in_place_append_tag(only_nonce(), Aad::from(name), &mut sealed)?;
    Ok(serde_json::to_vec(&Parcel { sender: sender.public_key()?, shared_keys, sealed })?)
}

/// Each parcel has a new sender, and so a cipher of its own.
fn only_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}
