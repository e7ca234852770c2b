//! Backs files up, restores them and replaces them, so that a crash leaves each one whole.

use std::{
    fs::{self, File, Metadata},
    io::Write,
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::Context;
use notafter_formats::{kubeconfig, pem};
use notafter_transport::tls;
use rustls::sign::CertifiedKey;
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use crate::host::root::Root;

pub fn in_backup(backup: &Path, path: &str) -> PathBuf {
    backup.join(path.trim_start_matches('/'))
}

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

/// Gives one of the node's files new content, and keeps its mode and owner.
pub fn rewrite(root: &Root, path: &str, content: &str) -> anyhow::Result<()> {
    let file = root.locate(path).with_context(|| format!("cannot find {path}"))?;
    let like = fs::metadata(&file)?;
    replace(&file, &file.with_extension("notafter"), content.as_bytes(), Some(&like))
}

/// So that a plan is refused before its first step, and not by its last node.
pub fn check_writable(root: &Root, path: &str) -> anyhow::Result<()> {
    let (folder, _) = path.rsplit_once('/').unwrap_or_default();
    let located = root.locate(path).map(|file| file.with_file_name(""));
    let located = located.or_else(|_| root.locate(folder))?;
    rustix::fs::access(located, rustix::fs::Access::WRITE_OK).with_context(|| {
        format!("its agent can't replace {path}; add the folder to its unit's ReadWritePaths")
    })
}

/// The time of the last write comes along, since it tells whether a restart is pending.
fn copy(from: &Path, to: &Path) -> anyhow::Result<()> {
    let (content, metadata) = (fs::read(from)?, fs::metadata(from)?);
    replace(to, &to.with_extension("notafter"), &content, Some(&metadata))?;
    Ok(File::open(to)?.set_modified(metadata.modified()?)?)
}

pub fn back_up(root: &Root, paths: &[String], backup: &Path) -> anyhow::Result<()> {
    for path in paths {
        let to = in_backup(backup, path);
        to.parent().map(fs::create_dir_all).transpose()?;
        copy(&root.locate(path)?, &to).with_context(|| format!("cannot back up {path}"))?;
    }
    Ok(())
}

pub fn restore(root: &Root, paths: &[String], backup: &Path) -> anyhow::Result<()> {
    for path in paths {
        let (dir, name) = path.rsplit_once('/').unwrap_or_default();
        let to = root.locate(path).or_else(|_| root.locate(dir).map(|dir| dir.join(name)))?;
        let from = in_backup(backup, path);
        // An untouched file may be one that we can't write, and a pod may have it mounted.
        if fs::read(&to).is_ok_and(|now| fs::read(&from).is_ok_and(|old| old == now)) {
            continue;
        }
        copy(&from, &to).with_context(|| format!("cannot restore {path}"))?;
    }
    Ok(())
}

/// False for what a renewal that was cut short leaves: a file that can't be parsed, or whose key is
/// not its own. A file that is gone, or signs in another way, is someone's own work.
pub fn is_whole(root: &Root, path: &str, has_key_file: bool) -> bool {
    let Ok(content) = root.read(path) else { return !root.exists(path) };
    if path.ends_with(".conf") {
        let Ok(current) = kubeconfig::current(&content) else { return false };
        let field = |name| kubeconfig::text(&current.user, name);
        let embedded = |name| pem::decode_base64(field(name)?);
        if field("client-certificate-data").is_none() || field("client-key").is_some() {
            return current.user.values().any(|value| !value.is_null());
        }
        let pair = embedded("client-certificate-data").zip(embedded("client-key-data"));
        return pair.is_some_and(|(certificate, key)| fit(&certificate, &key));
    }
    let key_fits = || root.read(&key_of(path)).is_ok_and(|key| fit(&content, &key));
    pem::first_to_expire(&content).is_ok() && (!has_key_file || key_fits())
}

fn fit(certificate: &[u8], key: &[u8]) -> bool {
    let Ok(certificate) = CertificateDer::from_pem_slice(certificate) else { return false };
    let Ok(key) = PrivateKeyDer::from_pem_slice(key) else { return false };
    CertifiedKey::from_der(vec![certificate], key, &tls::provider()).is_ok()
}

/// kubeadm does not sync what it writes.
pub fn sync(root: &Root, paths: &[String]) -> anyhow::Result<()> {
    paths.iter().try_for_each(|path| Ok(File::open(root.locate(path)?)?.sync_all()?))
}
