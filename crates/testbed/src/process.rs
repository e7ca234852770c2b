//! Running a program to its end, or in the background until it is dropped.

use std::{
    ffi::OsStr,
    io::Write,
    path::Path,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{checkout, read, wait_for};

/// A program from `.local/bin`, with none of this machine's settings for it.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    let path = format!("{}:{}", checkout(".local/bin").display(), std::env::var("PATH").unwrap());
    command.env_clear().env("PATH", path).env("HOME", crate::scratch_dir()).stdin(Stdio::null());
    command
}

pub fn notafter() -> Command {
    command(
        std::env::var_os("NOTAFTER_BINARY").map_or_else(|| crate::built("notafter"), Into::into),
    )
}

/// The agent's own binary, from beside [`notafter`].
pub fn notafter_agent() -> Command {
    command(Path::new(notafter().get_program()).with_file_name("notafter-agent"))
}

/// As an ordinary user, whoever we are.
pub fn unprivileged(program: impl AsRef<OsStr>) -> Command {
    let mut command = command("unshare");
    command.args(["--user", "--map-user=1000", "--map-group=1000"]).arg(program);
    command
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stdout: {:.3000}\nstderr: {:.3000}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        self.stdout.parse().unwrap_or_else(|_| panic!("not JSON: {self:#?}"))
    }
}

pub trait Run {
    /// Adds arguments that are separated by spaces.
    fn words(&mut self, words: &str) -> &mut Self;
    fn run(&mut self) -> Ran;
    fn feed(&mut self, input: &str) -> Ran;
    fn background(&mut self) -> Process;
}

impl Run for Command {
    fn words(&mut self, words: &str) -> &mut Self {
        self.args(words.split_whitespace())
    }

    fn run(&mut self) -> Ran {
        let output =
            self.output().unwrap_or_else(|error| panic!("{self:?}: {error}; run `make tools`"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    fn feed(&mut self, input: &str) -> Ran {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(input.as_bytes()).unwrap();
        self.stdin(file.reopen().unwrap()).run()
    }

    fn background(&mut self) -> Process {
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        let child = self.stdout(output()).stderr(output()).spawn();
        let child = child.unwrap_or_else(|error| panic!("{self:?}: {error}; run `make tools`"));
        Process {
            child,
            log,
            name: format!(
                "{:?} {:?}",
                self.get_program(),
                self.get_args().next().unwrap_or_default()
            ),
        }
    }
}

pub struct Process {
    child: Child,
    log: NamedTempFile,
    name: String,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// Gives the first line that has the text.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        wait_for(text, || {
            let was_running = self.is_running();
            let line = self.log().lines().find(|line| line.contains(text)).map(str::to_owned);
            assert!(line.is_some() || was_running, "{} ended before it logged {text:?}", self.name);
            line
        })
    }

    pub fn is_running(&self) -> bool {
        std::fs::read_to_string(format!("/proc/{}/stat", self.id()))
            .is_ok_and(|stat| !stat.contains(") Z "))
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill_process(Pid::from_child(&self.child), signal);
    }

    pub fn wait(&mut self) -> Option<i32> {
        wait_for("a process to end", || self.child.try_wait().unwrap()).code()
    }

    pub fn stop(&mut self, signal: Signal) -> Option<i32> {
        if self.child.try_wait().unwrap().is_none() {
            self.signal(signal);
        }
        self.wait()
    }

    pub fn memory(&self, field: &str) -> f64 {
        memory(self.id(), field)
    }

    /// Starts `VmHWM` afresh.
    pub fn forget_peak(&self) {
        std::fs::write(format!("/proc/{}/clear_refs", self.id()), "5").unwrap();
    }

    pub fn cpu_seconds(&self) -> f64 {
        let stat = read(format!("/proc/{}/stat", self.id()));
        let ticks = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
        ticks.map(|field| field.parse::<f64>().unwrap()).sum::<f64>()
            / rustix::param::clock_ticks_per_second() as f64
    }
}

/// A line of `/proc/PID/status`, such as `VmRSS`, in bytes.
pub fn memory(pid: u32, field: &str) -> f64 {
    let status = read(format!("/proc/{pid}/status"));
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let last: Vec<_> = log
                .lines()
                .rev()
                .take(if self.name.contains("notafter") { 15 } else { 3 })
                .collect();
            eprintln!("--- the end of the log of {}", self.name);
            last.iter().rev().for_each(|line| eprintln!("{line:.400}"));
        }
    }
}
