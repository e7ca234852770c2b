//! Backs files up, restores them and replaces them, so that a crash leaves each one whole.

use std::{
    fs::{self, File, Metadata},
    io::Write,
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::Path,
};

use anyhow::Context;
use rustls::sign::CertifiedKey;
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use crate::{node::root::Root, pki::tls};

pub fn key_of(certificate: &str) -> String {
    format!("{}.key", certificate.trim_end_matches(".crt"))
}

/// Writes `scratch`, with the mode and owner of `like`, and renames it over `path`.
pub fn replace(
    path: &Path,
    scratch: &Path,
    content: &[u8],
    like: Option<&Metadata>,
) -> anyhow::Result<()> {
    let write = || {
        let _ = fs::remove_file(scratch);
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(scratch)?;
        file.write_all(content)?;
        if let Some(like) = like {
            fchown(&file, Some(like.uid()), Some(like.gid()))?;
            file.set_permissions(like.permissions())?;
        }
        file.sync_all()?;
        fs::rename(scratch, path)?;
        path.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())
    };
    write()
        .inspect_err(|_| drop(fs::remove_file(scratch)))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// The time of the last write comes along, since it tells whether a restart is pending.
fn copy(from: &Path, to: &Path) -> anyhow::Result<()> {
    let (content, metadata) = (fs::read(from)?, fs::metadata(from)?);
    replace(to, &to.with_extension("notafter"), &content, Some(&metadata))?;
    Ok(File::open(to)?.set_modified(metadata.modified()?)?)
}

pub fn back_up(root: &Root, paths: &[String], backup: &Path) -> anyhow::Result<()> {
    for path in paths {
        let to = backup.join(path.trim_start_matches('/'));
        to.parent().map(fs::create_dir_all).transpose()?;
        copy(&root.locate(path)?, &to).with_context(|| format!("cannot back up {path}"))?;
    }
    Ok(())
}

pub fn restore(root: &Root, paths: &[String], backup: &Path) -> anyhow::Result<()> {
    for path in paths {
        let (dir, name) = path.rsplit_once('/').unwrap_or_default();
        let to = root.locate(path).or_else(|_| root.locate(dir).map(|dir| dir.join(name)))?;
        copy(&backup.join(path.trim_start_matches('/')), &to)
            .with_context(|| format!("cannot restore {path}"))?;
    }
    Ok(())
}

/// Whether each certificate among `paths` has its own key beside it, where it had one.
pub fn keys_fit(root: &Root, paths: &[String]) -> bool {
    let fits = |path: &String| {
        let certificate = CertificateDer::from_pem_slice(&root.read(path).ok()?).ok()?;
        let key = PrivateKeyDer::from_pem_slice(&root.read(&key_of(path)).ok()?).ok()?;
        CertifiedKey::from_der(vec![certificate], key, &tls::provider()).ok()
    };
    paths.iter().filter(|path| paths.contains(&key_of(path))).all(|path| fits(path).is_some())
}

/// kubeadm does not sync what it writes.
pub fn sync(root: &Root, paths: &[String]) -> anyhow::Result<()> {
    paths.iter().try_for_each(|path| Ok(File::open(root.locate(path)?)?.sync_all()?))
}
