//! A PostgreSQL of our own under `dataDir`, on a socket that only our user can reach.

mod programs;

use std::{
    fs::{self, File},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use sqlx::{Connection, PgConnection, postgres::PgConnectOptions};
use tokio::{
    process::{Child, Command},
    sync::oneshot,
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

const USER: &str = "notafter";
/// Long enough for recovery after a crash, and for an earlier run's server to finish stopping.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
/// A socket's path has at most 107 bytes, and PostgreSQL adds its own name.
const MAX_SOCKET_DIR: usize = 88;
/// Runs a program, and interrupts it when standard input closes, which happens however we end.
const TETHER: &str =
    r#"exec 3<&0; (read -r _ <&3; kill -INT $$) >/dev/null 2>&1 & exec "$@" 3<&- </dev/null"#;

pub struct PrivateDatabase {
    pub options: PgConnectOptions,
    stop: oneshot::Sender<()>,
    keeper: JoinHandle<()>,
}

struct Server {
    programs: PathBuf,
    data: PathBuf,
    sockets: PathBuf,
    log: PathBuf,
    _lock: File,
}

impl PrivateDatabase {
    pub async fn start(data_dir: &Path) -> anyhow::Result<Self> {
        let server = Server::prepare(data_dir).await?;
        let options = PgConnectOptions::new_without_pgpass()
            .socket(&server.sockets)
            .port(5432)
            .username(USER)
            .database("postgres");
        let options = options.ssl_mode(sqlx::postgres::PgSslMode::Disable);
        let mut child = server.start(&options).await?;
        tracing::info!(socket_dir = %server.sockets.display(), "started a private PostgreSQL");
        let (stop, mut stopping) = oneshot::channel();
        let keeper = tokio::spawn(async move {
            loop {
                // Taken, since waiting would close it.
                let tether = child.stdin.take();
                tokio::select! {
                    _ = child.wait() => drop(tether),
                    _ = &mut stopping => {
                        drop(tether);
                        return drop(timeout(STOP_TIMEOUT, child.wait()).await);
                    }
                }
                tracing::error!(log = %server.log.display(), "the private PostgreSQL ended; starting it again");
                sleep(Duration::from_secs(1)).await;
                child = server.spawn().unwrap_or(child);
            }
        });
        Ok(Self { options, stop, keeper })
    }

    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.keeper.await;
    }
}

impl Server {
    async fn prepare(data_dir: &Path) -> anyhow::Result<Self> {
        private_dir(data_dir)
            .with_context(|| format!("cannot create dataDir {}", data_dir.display()))?;
        let lock = File::create(data_dir.join("lock"))
            .with_context(|| format!("cannot write in dataDir {}", data_dir.display()))?;
        ensure!(
            lock.try_lock().is_ok(),
            "another controller uses {}; stop it, or set another dataDir",
            data_dir.display()
        );
        let data = data_dir.join("postgres");
        let version = fs::read_to_string(data.join("PG_VERSION")).ok();
        let programs = programs::find(version.as_deref().map(str::trim)).await?;
        let server = Self {
            programs,
            data,
            sockets: socket_dir(data_dir)?,
            log: data_dir.join("postgres.log"),
            _lock: lock,
        };
        if version.is_none() {
            server.initialise().await?;
        }
        Ok(server)
    }

    /// PostgreSQL refuses to run as root. In a user namespace it sees another id, and needs no chown.
    fn command_line(&self, program: &str) -> Vec<PathBuf> {
        let disguise = ["unshare", "--user", "--map-user=1000", "--map-group=1000"];
        let disguise = disguise.into_iter().filter(|_| rustix::process::geteuid().is_root());
        disguise.map(PathBuf::from).chain([self.programs.join(program)]).collect()
    }

    /// In another folder first, so that a crash leaves no half-made database.
    async fn initialise(&self) -> anyhow::Result<()> {
        let scratch = self.data.with_extension(format!("new-{}", std::process::id()));
        let words = self.command_line("initdb");
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .args(["--username", USER, "--auth=trust", "--encoding=UTF8", "--locale=C", "--pgdata"])
            .arg(&scratch);
        let output =
            command.output().await.with_context(|| format!("cannot run {}", words[0].display()))?;
        if !output.status.success() {
            let cause = notafter_model::text::clean(&String::from_utf8_lossy(&output.stderr));
            bail!("initdb failed; run as an ordinary user, or set database.url: {cause}");
        }
        fs::rename(&scratch, &self.data)
            .with_context(|| format!("{} is in the way; move it", self.data.display()))
    }

    fn spawn(&self) -> anyhow::Result<Child> {
        let log = File::options().create(true).append(true).open(&self.log)?;
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", TETHER, "sh"])
            .args(self.command_line("postgres"))
            .arg("-D")
            .arg(&self.data);
        let sockets = self.sockets.display().to_string().replace('"', "\"\"");
        command.args([
            "-p",
            "5432",
            "-c",
            "listen_addresses=",
            "-c",
            &format!("unix_socket_directories=\"{sockets}\""),
        ]);
        // In a group of its own, so that Ctrl-C reaches it only after we have written our last results.
        Ok(command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?)
    }

    async fn start(&self, options: &PgConnectOptions) -> anyhow::Result<Child> {
        let deadline = Instant::now() + START_TIMEOUT;
        let mut child = self.spawn()?;
        loop {
            let pid_file = fs::read_to_string(self.data.join("postmaster.pid")).unwrap_or_default();
            let is_ours = pid_file.lines().next() == child.id().map(|id| id.to_string()).as_deref();
            if is_ours && PgConnection::connect_with(options).await.is_ok() {
                return Ok(child);
            }
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            let cause = log
                .lines()
                .rfind(|line| line.contains("FATAL"))
                .or(log.lines().last())
                .unwrap_or_default();
            let ended = child.try_wait()?.is_some();
            let earlier_run_lingers =
                cause.contains("already exists") || cause.contains("still in use");
            if Instant::now() > deadline
                || (ended && !earlier_run_lingers && !cause.contains("is s"))
            {
                bail!("the private PostgreSQL did not start; see {}: {cause}", self.log.display());
            }
            sleep(Duration::from_millis(50)).await;
            if ended {
                child = self.spawn()?;
            }
        }
    }
}

fn private_dir(path: &Path) -> std::io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Whoever can reach the socket is trusted, so its folder must be ours alone.
fn socket_dir(data_dir: &Path) -> anyhow::Result<PathBuf> {
    let mut dir = data_dir.join("run");
    if dir.as_os_str().len() > MAX_SOCKET_DIR {
        let id = data_dir.metadata()?;
        dir = format!("/tmp/notafter-{:x}-{:x}", id.dev(), id.ino()).into();
    }
    private_dir(&dir)?;
    let found = dir.symlink_metadata()?;
    let is_private = found.is_dir()
        && found.uid() == rustix::process::geteuid().as_raw()
        && found.mode() & 0o077 == 0;
    ensure!(is_private, "{} is not private to this user; remove it", dir.display());
    Ok(dir)
}
