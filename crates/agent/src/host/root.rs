//! The node's files, seen from a directory that stands for `/`.
//!
//! Paths are walked one name at a time from open directories, so neither a link nor a rename
//! during the walk leads out of the root. `openat2` would do this, but needs Linux 5.6.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use notafter_formats::input;
use notafter_model::{credentials::Defect, time::Timestamp};
use parking_lot::Mutex;
use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, Stat},
    io::Errno,
};

const MAX_FILE_BYTES: usize = input::MIB;
/// As in Linux.
const MAX_LINKS: usize = 40;
/// Each level holds a file descriptor.
const MAX_DEPTH: usize = 64;
/// More than any layout's certificates are in.
const MAX_KEPT_OPEN: usize = 32;
const MAX_LISTED: usize = 100_000;
const DIRECTORY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

type Folder = Arc<OwnedFd>;

#[derive(Debug, Clone)]
pub struct Root {
    path: PathBuf,
    /// By their paths on the host.
    open_folders: Option<Arc<Mutex<HashMap<PathBuf, Folder>>>>,
}

/// The end of a walk, which is not a link.
struct Found {
    parent: Folder,
    name: OsString,
    stat: Stat,
    /// As the host sees it.
    path: PathBuf,
}

impl Root {
    pub fn new(path: &Path) -> anyhow::Result<Self> {
        match path.canonicalize() {
            Ok(path) if path.is_dir() => Ok(Self { path, open_folders: None }),
            Ok(_) => anyhow::bail!("--root {} is not a directory", path.display()),
            Err(error) => anyhow::bail!("cannot open --root {}: {error}", path.display()),
        }
    }

    /// For one quick pass over many files. It would miss a folder's being replaced.
    pub fn keeping_folders_open(&self) -> Self {
        Self { path: self.path.clone(), open_folders: Some(Arc::default()) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// As opposed to a copy of a node, or some of its folders mounted in a pod.
    pub fn is_whole_machine(&self) -> bool {
        self.path == Path::new("/")
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>, Defect> {
        let found = self.walk(path).map_err(reason)?;
        // Checked before opening too, since opening a device can have effects.
        if !is_regular(&found.stat) {
            return Err(Defect::NotRegularFile);
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = fs::openat(&found.parent, &found.name, flags, Mode::empty()).map_err(reason)?;
        let stat = fs::fstat(&file).map_err(reason)?;
        if !is_regular(&stat) {
            return Err(Defect::NotRegularFile);
        }
        let size = stat.st_size.try_into().unwrap_or(0);
        input::read_bounded(File::from(file), size, MAX_FILE_BYTES).map_err(|error| {
            match error.kind() {
                io::ErrorKind::FileTooLarge => Defect::TooLarge,
                _ => Defect::Unreadable,
            }
        })
    }

    pub fn read_text(&self, path: &str) -> Result<String, Defect> {
        let bytes = self.read(path)?;
        Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
    }

    /// For a step, whose error must name the file.
    pub fn must_read(&self, path: &str) -> anyhow::Result<Vec<u8>> {
        self.read(path).map_err(|defect| anyhow::anyhow!("{path}: {}", defect.explanation()))
    }

    pub fn exists(&self, path: &str) -> bool {
        self.walk(path).is_ok()
    }

    pub fn is_file(&self, path: &str) -> bool {
        self.walk(path).is_ok_and(|found| is_regular(&found.stat))
    }

    pub fn is_folder(&self, path: &str) -> bool {
        self.walk(path).is_ok_and(|found| FileType::from_raw_mode(found.stat.st_mode).is_dir())
    }

    /// True also where we are not allowed to look.
    pub fn may_exist(&self, path: &str) -> bool {
        self.walk(path).map_err(reason).err() != Some(Defect::NotFound)
    }

    pub fn modified(&self, path: &str) -> Option<Timestamp> {
        let stat = self.walk(path).ok()?.stat;
        let fraction = std::time::Duration::from_nanos(stat.st_mtime_nsec as _);
        Some(Timestamp::from_seconds(stat.st_mtime as _) + fraction)
    }

    /// The names in a directory.
    pub fn list(&self, path: &str) -> Option<Vec<String>> {
        self.names(path).ok()
    }

    /// Those that don't start with a dot, sorted.
    pub fn visible_names(&self, path: &str) -> Result<Vec<String>, Defect> {
        let mut names = self.names(path).map_err(reason)?;
        names.retain(|name| !name.starts_with('.'));
        names.sort();
        Ok(names)
    }

    fn names(&self, path: &str) -> Result<Vec<String>, Errno> {
        let Found { parent, name, .. } = self.walk(path)?;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let entries = fs::Dir::new(fs::openat(parent, name, flags, Mode::empty())?)?;
        let entries = entries.map_while(Result::ok).take(MAX_LISTED);
        Ok(entries.filter_map(|entry| entry.file_name().to_str().ok().map(str::to_owned)).collect())
    }

    /// Where an existing path is on the host, with every link resolved inside the root.
    pub fn locate(&self, path: &str) -> io::Result<PathBuf> {
        Ok(self.walk(path)?.path)
    }

    fn walk(&self, path: &str) -> Result<Found, Errno> {
        let open_root = || fs::open(&self.path, DIRECTORY, Mode::empty());
        let mut here = self.folder(&self.path, open_root)?;
        let mut above: Vec<Folder> = Vec::new();
        let mut host_path = self.path.clone();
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
            let is_last = ahead.is_empty();
            if !is_last {
                let child_path = host_path.join(&name);
                let open = || fs::openat(&here, &name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty());
                match self.folder(&child_path, open) {
                    Ok(_) if above.len() == MAX_DEPTH => return Err(Errno::NAMETOOLONG),
                    Ok(child) => {
                        above.push(std::mem::replace(&mut here, child));
                        host_path = child_path;
                        continue;
                    }
                    // It may be a link.
                    Err(Errno::NOTDIR | Errno::LOOP) => {}
                    Err(error) => return Err(error),
                }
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
                    host_path.clone_from(&self.path);
                }
                ahead.extend(names(target.as_bytes()));
            } else if is_last {
                return Ok(Found { parent: here, path: host_path.join(&name), name, stat });
            } else {
                return Err(Errno::NOTDIR);
            }
        }
        Ok(Found { stat: fs::fstat(&here)?, parent: here, name: ".".into(), path: host_path })
    }

    fn folder(
        &self,
        host_path: &Path,
        open: impl FnOnce() -> Result<OwnedFd, Errno>,
    ) -> Result<Folder, Errno> {
        let Some(open_folders) = &self.open_folders else { return open().map(Arc::new) };
        let mut open_folders = open_folders.lock();
        if let Some(folder) = open_folders.get(host_path) {
            return Ok(folder.clone());
        }
        let folder = Arc::new(open()?);
        if open_folders.len() < MAX_KEPT_OPEN {
            open_folders.insert(host_path.to_owned(), folder.clone());
        }
        Ok(folder)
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

fn reason(error: Errno) -> Defect {
    match error {
        Errno::NOENT | Errno::NOTDIR => Defect::NotFound,
        Errno::ACCESS | Errno::PERM => Defect::PermissionDenied,
        _ => Defect::Unreadable,
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn open_folders_change_no_answer_and_are_bounded() {
        let top = tempfile::tempdir().unwrap();
        for index in 0..2 * MAX_KEPT_OPEN {
            let folder = top.path().join(format!("etc/{index}"));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("file"), index.to_string()).unwrap();
        }
        symlink("/etc/1", top.path().join("etc/0/absolute")).unwrap();
        symlink("../../../../etc/2", top.path().join("etc/0/upward")).unwrap();
        let plain = Root::new(top.path()).unwrap();
        let keeping = plain.keeping_folders_open();

        for root in [&plain, &keeping, &keeping] {
            assert_eq!(root.read_text("/etc/0/absolute/file"), Ok("1".into()));
            assert_eq!(root.read_text("/etc/0/upward/../3/file"), Ok("3".into()));
            assert_eq!(root.read_text("/etc/0/file/below"), Err(Defect::NotFound));
            for index in 0..2 * MAX_KEPT_OPEN {
                assert_eq!(root.read_text(&format!("/etc/{index}/file")), Ok(index.to_string()));
            }
        }
        assert_eq!(keeping.open_folders.unwrap().lock().len(), MAX_KEPT_OPEN);
    }
}
