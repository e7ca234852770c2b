//! Real programs on loopback, for the end-to-end tests and the benchmarks. `make tools` installs them.

#![allow(
    clippy::unwrap_used,
    clippy::new_without_default,
    reason = "a failure should stop the test, and starting a server is no default"
)]

pub mod certificates;
pub mod chart;
pub mod controller;
pub mod hosted;
pub mod joiner;
pub mod kubelet;
pub mod kubernetes;
pub mod monitoring;
pub mod nodes;
pub mod one_way;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod reference;
pub mod simulator;
pub mod tenant;
pub mod tree;

use std::{
    fmt::Debug,
    net::TcpListener,
    path::{Path, PathBuf},
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
    time::{Duration, Instant},
};

use reqwest::blocking::{Client, ClientBuilder};
use tempfile::TempDir;

/// Only ever reached by a test that fails.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn checkout(path: &str) -> PathBuf {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap();
    top.join(path)
}

/// One of the package's binaries, as cargo has just built it.
pub fn built(name: &str) -> PathBuf {
    std::env::var_os(format!("CARGO_BIN_EXE_{name}")).expect("run this through cargo").into()
}

pub fn scratch_dir() -> PathBuf {
    let dir = checkout("target/tmp");
    std::fs::create_dir_all(&dir).unwrap();
    dir
}

pub fn temp_dir() -> TempDir {
    tempfile::Builder::new().prefix("notafter").tempdir().unwrap()
}

/// A folder for what one run makes once and shares between its tests. A later run removes it.
pub fn shared_dir(name: &str) -> PathBuf {
    let runs = scratch_dir().join("runs");
    for run in std::fs::read_dir(&runs).into_iter().flatten().flatten() {
        let is_running = Path::new("/proc").join(run.file_name()).exists();
        if !is_running {
            let _ = std::fs::remove_dir_all(run.path());
        }
    }
    let dir = runs.join(std::process::id().to_string()).join(name);
    let _ = std::fs::remove_dir_all(&dir);
    std::fs::create_dir_all(&dir).unwrap();
    dir
}

pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> String {
    let path = path.as_ref();
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    // Renamed into place, since a server may be reading it.
    let scratch = path.with_extension("writing");
    std::fs::write(&scratch, content).unwrap();
    std::fs::rename(scratch, path).unwrap();
    path.display().to_string()
}

pub fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(&path)
        .unwrap_or_else(|error| panic!("{}: {error}", path.as_ref().display()))
}

/// Below the range that the kernel hands out, so that no outgoing connection takes it meanwhile.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> =
        LazyLock::new(|| AtomicU16::new(16_000 + (std::process::id() % 16) as u16 * 1000));
    let candidates = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    candidates.take(1000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(5));
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = Duration::from_millis(200).min(pause * 3 / 2);
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}

#[track_caller]
pub fn wait_eq<T: PartialEq<U> + Debug, U: Debug>(mut actual: impl FnMut() -> T, expected: U) {
    let began = Instant::now();
    wait_until("a value", || {
        let actual = actual();
        assert!(
            actual == expected || began.elapsed() < PATIENCE - Duration::from_secs(5),
            "{actual:?} never became {expected:?}"
        );
        actual == expected
    });
}

pub fn crypto() -> rustls::crypto::CryptoProvider {
    use rustls::crypto::aws_lc_rs;
    rustls::crypto::CryptoProvider {
        kx_groups: vec![aws_lc_rs::kx_group::X25519],
        ..aws_lc_rs::default_provider()
    }
}

pub fn http_builder() -> ClientBuilder {
    let _ = crypto().install_default();
    Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(60))
}

pub fn http() -> &'static Client {
    static CLIENT: LazyLock<Client> =
        LazyLock::new(|| http_builder().pool_max_idle_per_host(0).build().unwrap());
    &CLIENT
}

/// The status and the body; status 0 if there was no answer.
pub fn get(url: &str) -> (u16, String) {
    http()
        .get(url)
        .send()
        .and_then(|reply| Ok((reply.status().as_u16(), reply.text()?)))
        .unwrap_or_default()
}

pub fn seconds(time: &serde_json::Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
}

pub fn items(list: &serde_json::Value) -> &[serde_json::Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// One text field of each item.
pub fn each(list: &serde_json::Value, pointer: &str) -> Vec<String> {
    items(list)
        .iter()
        .map(|item| {
            item.pointer(pointer).and_then(|field| field.as_str()).unwrap_or_default().to_owned()
        })
        .collect()
}
