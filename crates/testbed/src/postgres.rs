//! A PostgreSQL server for one test, which it may stop and start.

use std::{path::PathBuf, sync::LazyLock};

use rustix::process::Signal;
use tempfile::TempDir;

use super::{
    free_port,
    process::{Process, Ran, Run, command, unprivileged},
    shared_dir, temp_dir,
};

static TEMPLATE: LazyLock<PathBuf> = LazyLock::new(|| {
    let dir = shared_dir("postgres").join("data");
    unprivileged("initdb")
        .words("--no-sync -A trust -U test -E UTF8 --locale C -D")
        .arg(&dir)
        .run()
        .ok();
    dir
});

pub struct Postgres {
    server: Option<Process>,
    pub port: u16,
    durable: bool,
    dir: TempDir,
}

impl Postgres {
    /// A test needs no fsync, since the machine itself never crashes in one.
    pub fn new(durable: bool) -> Self {
        let mut postgres = Self { server: None, port: free_port(), durable, dir: temp_dir() };
        command("cp").arg("-a").arg(&*TEMPLATE).arg(postgres.dir.path()).run().ok();
        postgres.start();
        postgres
    }

    pub fn start(&mut self) {
        let settings = format!(
            "-p {} -h 127.0.0.1 -c unix_socket_directories= -c fsync={} -D",
            self.port, self.durable
        );
        let server = unprivileged("postgres")
            .words(&settings)
            .arg(self.dir.path().join("data"))
            .background();
        server.wait_for_log("ready to accept connections");
        self.server = Some(server);
    }

    /// As in a crash: it recovers at its next start.
    pub fn stop(&mut self) {
        self.server.take().map(|mut server| server.stop(Signal::QUIT));
    }

    /// A standby that has all that is committed now, and will get no more.
    pub fn base_backup(&self) -> TempDir {
        let copy = temp_dir();
        let mut backup = command("pg_basebackup");
        backup.words("--no-sync --checkpoint fast -d").arg(self.url());
        backup.arg("-D").arg(copy.path().join("data")).run().ok();
        copy
    }

    /// Starts the copy in this server's place.
    pub fn fail_over_to(&mut self, copy: TempDir) {
        self.stop();
        self.dir = copy;
        self.start();
    }

    /// For the sessions that are open, too.
    pub fn set(&self, setting: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {setting} = '{value}'; SELECT pg_reload_conf()"));
    }

    pub fn url(&self) -> String {
        url(self.port)
    }

    pub fn try_sql(&self, sql: &str) -> Ran {
        command("psql").words("-XqAt -v ON_ERROR_STOP=1").arg(self.url()).feed(sql)
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.try_sql(sql).ok().trim().to_owned()
    }

    pub fn dump(&self, options: &str) -> String {
        command("pg_dump").words(options).arg(self.url()).run().ok()
    }
}

pub fn url(port: u16) -> String {
    format!("postgres://test@127.0.0.1:{port}/postgres?sslmode=disable")
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
