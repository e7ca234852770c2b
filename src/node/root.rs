//! The node's files, seen from a directory that stands for `/`.
//!
//! Paths are walked one name at a time from open directories, so neither a link nor a rename
//! during the walk leads out of the root. `openat2` would do this, but needs Linux 5.6.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use notafter_actors::{catalog::Reason, time::Timestamp};
use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, Stat},
    io::Errno,
};

use crate::input;

const MAX_FILE_BYTES: usize = input::MIB;
/// As in Linux.
const MAX_LINKS: usize = 40;
/// Each level holds a file descriptor.
const MAX_DEPTH: usize = 64;
const MAX_LISTED: usize = 100_000;
const DIRECTORY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

#[derive(Debug, Clone)]
pub struct Root(PathBuf);

/// The end of a walk, which is not a link.
struct Found {
    parent: OwnedFd,
    name: OsString,
    stat: Stat,
    /// As the host sees it.
    path: PathBuf,
}

impl Root {
    pub fn new(path: &Path) -> anyhow::Result<Self> {
        match path.canonicalize() {
            Ok(path) if path.is_dir() => Ok(Self(path)),
            Ok(_) => anyhow::bail!("--root {} is not a directory", path.display()),
            Err(error) => anyhow::bail!("cannot open --root {}: {error}", path.display()),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>, Reason> {
        let found = self.walk(path).map_err(reason)?;
        // Checked before opening too, since opening a device can have effects.
        if !is_regular(&found.stat) {
            return Err(Reason::NotRegularFile);
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = fs::openat(&found.parent, &found.name, flags, Mode::empty()).map_err(reason)?;
        let stat = fs::fstat(&file).map_err(reason)?;
        if !is_regular(&stat) {
            return Err(Reason::NotRegularFile);
        }
        let size = stat.st_size.try_into().unwrap_or(0);
        input::read_bounded(File::from(file), size, MAX_FILE_BYTES).map_err(|it| match it.kind() {
            io::ErrorKind::FileTooLarge => Reason::TooLarge,
            _ => Reason::Unreadable,
        })
    }

    pub fn read_text(&self, path: &str) -> Result<String, Reason> {
        let bytes = self.read(path)?;
        Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
    }

    pub fn exists(&self, path: &str) -> bool {
        self.walk(path).is_ok()
    }

    /// True also where we are not allowed to look.
    pub fn may_exist(&self, path: &str) -> bool {
        self.walk(path).map_err(reason).err() != Some(Reason::NotFound)
    }

    pub fn modified(&self, path: &str) -> Option<Timestamp> {
        let stat = self.walk(path).ok()?.stat;
        let fraction = std::time::Duration::from_nanos(stat.st_mtime_nsec as _);
        Some(Timestamp::from_seconds(stat.st_mtime as _) + fraction)
    }

    /// The names in a directory.
    pub fn list(&self, path: &str) -> Option<Vec<String>> {
        let Found { parent, name, .. } = self.walk(path).ok()?;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let entries = fs::Dir::new(fs::openat(parent, name, flags, Mode::empty()).ok()?).ok()?;
        let names = entries.map_while(Result::ok).take(MAX_LISTED);
        Some(names.filter_map(|entry| entry.file_name().to_str().ok().map(str::to_owned)).collect())
    }

    /// Where an existing path is on the host, with every link resolved inside the root.
    pub fn locate(&self, path: &str) -> io::Result<PathBuf> {
        Ok(self.walk(path)?.path)
    }

    fn walk(&self, path: &str) -> Result<Found, Errno> {
        let mut here = fs::open(&self.0, DIRECTORY, Mode::empty())?;
        let mut above: Vec<OwnedFd> = Vec::new();
        let mut host_path = self.0.clone();
        let mut ahead = names(path.as_bytes());
        let mut links = 0;
        while let Some(name) = ahead.pop() {
            if name == ".." {
                if let Some(parent) = above.pop() {
                    here = parent;
                    host_path.pop();
                }
                continue;
            }
            let stat = fs::statat(&here, &name, AtFlags::SYMLINK_NOFOLLOW)?;
            if FileType::from_raw_mode(stat.st_mode) == FileType::Symlink {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::LOOP);
                }
                let target = fs::readlinkat(&here, &name, Vec::new())?;
                if target.as_bytes().starts_with(b"/") {
                    here = above.drain(..).next().unwrap_or(here);
                    host_path.clone_from(&self.0);
                }
                ahead.extend(names(target.as_bytes()));
            } else if ahead.is_empty() {
                return Ok(Found { parent: here, path: host_path.join(&name), name, stat });
            } else if above.len() == MAX_DEPTH {
                return Err(Errno::NAMETOOLONG);
            } else {
                let child = fs::openat(&here, &name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?;
                above.push(std::mem::replace(&mut here, child));
                host_path.push(name);
            }
        }
        Ok(Found { stat: fs::fstat(&here)?, parent: here, name: ".".into(), path: host_path })
    }
}

/// Last first, to be popped.
fn names(path: &[u8]) -> Vec<OsString> {
    let names = path.rsplit(|byte| *byte == b'/').filter(|name| !matches!(name, [] | [b'.']));
    names.map(|name| OsStr::from_bytes(name).to_owned()).collect()
}

fn is_regular(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile
}

fn reason(error: Errno) -> Reason {
    match error {
        Errno::NOENT | Errno::NOTDIR => Reason::NotFound,
        Errno::ACCESS | Errno::PERM => Reason::PermissionDenied,
        _ => Reason::Unreadable,
    }
}
