//! Finds PostgreSQL's programs.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::bail;
use tokio::process::Command;

/// The folder with `postgres` and `initdb`, of the major version that made the data if there is any.
pub async fn find(major: Option<&str>) -> anyhow::Result<PathBuf> {
    for folder in candidates() {
        let has_programs = folder.is_absolute()
            && folder.join("postgres").is_file()
            && folder.join("initdb").is_file();
        if has_programs && (major.is_none() || major_version(&folder).await.as_deref() == major) {
            return Ok(folder);
        }
    }
    let which = match major {
        Some(major) => format!("PostgreSQL {major}, which made the data in dataDir,"),
        None => "PostgreSQL".into(),
    };
    bail!(
        "{which} is not installed: install it (apt install postgresql, \
         dnf install postgresql-server) or set database.url"
    )
}

/// `PATH`, and then the usual places, newest first.
fn candidates() -> Vec<PathBuf> {
    let mut folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    for version in (14..=30).rev() {
        folders.push(format!("/usr/lib/postgresql/{version}/bin").into());
        folders.push(format!("/usr/pgsql-{version}/bin").into());
    }
    folders.push("/usr/local/pgsql/bin".into());
    folders
}

async fn major_version(folder: &Path) -> Option<String> {
    let output = Command::new(folder.join("postgres")).arg("--version").output().await.ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let mut numbers = text.split(|c: char| !c.is_ascii_digit());
    numbers.find(|number| !number.is_empty()).map(str::to_owned)
}
