//! Runs `kubeadm certs renew`, and keeps what it says.

use std::{fs::File, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, bail};
use notafter_model::{credentials::Layout, text};
use tokio::io::{self, AsyncRead, AsyncReadExt};

use crate::host::root::Root;

const TIMEOUT: Duration = Duration::from_secs(180);
const MAX_OUTPUT_BYTES: u64 = 256 << 10;
/// Its reasons come last, and an error has room for few.
const LINES_KEPT: usize = 2;
/// Parts of the lines that it prints whenever all goes well.
const ROUTINE: [&str; 4] =
    ["] Reading configuration from", "] Use 'kubeadm", "] FYI:", "Done renewing certificates"];

/// Gives what kubeadm said that was out of the ordinary, cleaned and bounded.
///
/// With `lock` as its input, a kubeadm that outlives us holds off our successor.
pub async fn renew(
    program: &Path,
    root: &Root,
    pki_folder: Option<&str>,
    target: &str,
    lock: File,
) -> anyhow::Result<String> {
    let mut command = tokio::process::Command::new(program);
    command.args(["certs", "renew", target]);
    // It would ask the cluster, which in a rescue can't tell it.
    if let Some(moved) = pki_folder.filter(|folder| *folder != Layout::Kubeadm.default_folder()) {
        command.args(["--cert-dir", moved]);
    }
    if root.path() != Path::new("/") {
        command.arg("--rootfs").arg(root.path());
    }
    command.stdin(lock).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    let stdout = read_start(child.stdout.take());
    let stderr = read_start(child.stderr.take());
    let finished = async { tokio::try_join!(child.wait(), stdout, stderr) };
    let (status, stdout, stderr) =
        tokio::time::timeout(TIMEOUT, finished).await.context("kubeadm did not finish")??;

    let remarks = remarks(&stdout);
    if !remarks.is_empty() {
        tracing::info!(remarks, "kubeadm said");
    }
    if !status.success() {
        let mut lines = text::before_pem(&stderr).lines();
        let error = lines.clone().find(|line| line.starts_with("error")).or(lines.next());
        bail!("kubeadm failed ({status}): {}", with_remarks(error.unwrap_or_default(), &remarks));
    }
    Ok(remarks)
}

pub fn with_remarks(failure: &str, remarks: &str) -> String {
    match remarks {
        "" => failure.to_owned(),
        _ => format!("{failure}; kubeadm said: {remarks}"),
    }
}

/// Reads to the end, so that the writer never blocks, and keeps the start.
async fn read_start(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut kept = Vec::new();
    if let Some(mut pipe) = pipe {
        (&mut pipe).take(MAX_OUTPUT_BYTES).read_to_end(&mut kept).await?;
        io::copy(&mut pipe, &mut io::sink()).await?;
    }
    Ok(String::from_utf8_lossy(&kept).into_owned())
}

fn remarks(stdout: &str) -> String {
    let is_routine = |line: &str| {
        line.is_empty()
            || (line.ends_with(" renewed") && !line.ends_with("be renewed"))
            || ROUTINE.iter().any(|routine| line.contains(routine))
    };
    let lines = text::before_pem(stdout).lines().map(str::trim);
    let unusual: Vec<_> = lines.filter(|line| !is_routine(line)).collect();
    text::clean(&unusual[unusual.len().saturating_sub(LINES_KEPT)..].join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_last_reasons_are_kept_and_never_a_key() {
        let stdout = "first\nMISSING! a\x1b\n\ncertificate for b renewed\nc can't be renewed\n\
            -----BEGIN PRIVATE KEY-----\nMIIE\nMIIF\nMIIG\n";
        assert_eq!(remarks(stdout), "MISSING! a ; c can't be renewed");
        assert!(remarks(&"x".repeat(9000)).len() < 500);
    }
}
