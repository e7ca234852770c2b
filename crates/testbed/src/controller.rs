//! The built binary: a PKI, agents, controllers and the commands that talk to them.

use std::{collections::BTreeMap, process::Command};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{
    free_port, get,
    postgres::Postgres,
    process::{Process, Ran, Run, notafter, notafter_agent},
    temp_dir,
    tree::Tree,
    wait_until,
};

/// A database and a PKI, which any number of controllers share.
pub struct Bed {
    pub postgres: Postgres,
    dir: TempDir,
}

pub struct Agent {
    pub process: Process,
    pub address: String,
    command: Command,
}

pub struct Controller {
    pub process: Process,
    pub api: String,
    pub web: String,
    tls_dir: String,
    command: Command,
}

impl Bed {
    pub fn new() -> Self {
        Self::on(Postgres::new(false))
    }

    pub fn on(postgres: Postgres) -> Self {
        let bed = Self { postgres, dir: temp_dir() };
        notafter().args(["pki", "init", "--dir", &bed.at("pki")]).run().ok();
        bed
    }

    pub fn at(&self, path: &str) -> String {
        self.dir.path().join(path).display().to_string()
    }

    /// Gives the TLS directory.
    pub fn issue(&self, words: &str) -> String {
        let out = self.at(&format!("tls-{}", fastrand::u64(..)));
        notafter()
            .words("pki issue")
            .words(words)
            .args(["--dir", &self.at("pki"), "--out", &out])
            .run()
            .ok();
        out
    }

    /// `identity` is what follows `pki issue agent --cluster`.
    pub fn agent(&self, identity: &str, tree: &Tree, flags: &str) -> Agent {
        let tls_dir = self.issue(&format!("agent --cluster {identity}"));
        Agent::start(notafter_agent(), &tls_dir, tree, flags)
    }

    /// `settings` are `KEY=VALUE`, separated by spaces.
    pub fn command(&self, settings: &str) -> Command {
        let mut command = notafter();
        command.arg("controller").env("NOTAFTER_DATABASE_URL", self.postgres.url());
        command.args(settings.split_whitespace().flat_map(|setting| ["--set", setting]));
        command
    }

    pub fn controller(&self, settings: &str) -> Controller {
        self.launch(&mut self.command(settings)).ready()
    }

    pub fn replicas(&self, count: usize) -> Vec<Controller> {
        (0..count).map(|_| self.controller("")).collect()
    }

    pub fn launch(&self, command: &mut Command) -> Controller {
        command.args(["--set", &format!("tls.dir={}", self.at("pki/controller"))]);
        Controller::launch(command, &self.at("pki/operator"))
    }
}

impl Agent {
    /// `command` is either binary.
    pub fn start(mut command: Command, tls_dir: &str, tree: &Tree, flags: &str) -> Self {
        if command.get_program() != notafter_agent().get_program() {
            command.arg("agent");
        }
        let address = format!("127.0.0.1:{}", free_port());
        command
            .args(["--listen", &address, "--tls-dir", tls_dir, "--root", &tree.root()])
            .words(flags);
        let process = command.background();
        process.wait_for_log("listening");
        Self { process, address, command }
    }

    pub fn kill(&mut self) {
        self.process.stop(Signal::KILL);
    }

    pub fn restart(&mut self) {
        self.kill();
        self.process = self.command.background();
        self.process.wait_for_log("listening");
    }
}

impl Controller {
    /// Takes the command, to run it again at a restart. `tls_dir` is an operator's.
    pub fn launch(command: &mut Command, tls_dir: &str) -> Self {
        let mut command = std::mem::replace(command, Command::new("taken"));
        let [api, web] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        command.words(&format!("--set api.listen={api} --set metrics.listen={web}"));
        Self { process: command.background(), api, web, tls_dir: tls_dir.to_owned(), command }
    }

    pub fn ready(self) -> Self {
        self.wait_ready();
        self
    }

    pub fn wait_ready(&self) {
        self.process.wait_for_log("ready");
        wait_until("/readyz", || self.get("/readyz").0 == 200);
    }

    pub fn kill(&mut self) {
        self.process.stop(Signal::KILL);
    }

    pub fn relaunch(&mut self) {
        self.kill();
        self.process = self.command.background();
    }

    pub fn restart(&mut self) {
        self.relaunch();
        self.wait_ready();
    }

    pub fn client(&self, words: &str) -> Command {
        let mut command = notafter();
        command
            .env("NOTAFTER_SERVER", &self.api)
            .env("NOTAFTER_TLS_DIR", &self.tls_dir)
            .words(words);
        command
    }

    pub fn cli(&self, words: &str) -> Ran {
        self.client(words).run()
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        self.client(words).words("-o json").run().json()
    }

    /// Registers a control-plane node, and its cluster if that is new, and waits for its first attempt.
    pub fn add(&self, node: &str, address: &str) -> Value {
        self.cli(&format!("cluster add {} --csr off", node.split_once('/').unwrap().0));
        self.cli(&format!("node add {node} --address {address} --role control-plane")).ok();
        super::wait_for("the first attempt", || {
            Some(self.node(node)).filter(|shown| shown["attemptedAt"].is_string())
        })
    }

    pub fn node(&self, name: &str) -> Value {
        self.json(&format!("node show {name}"))
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        get(&format!("http://{}{path}", self.web))
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        let (status, text) = self.get("/metrics");
        assert_eq!(status, 200, "{text}");
        Metrics::parse(&text)
    }

    /// See [`Metrics::get`].
    #[track_caller]
    pub fn metric(&self, series: &str) -> Option<f64> {
        self.metrics().get(series)
    }

    #[track_caller]
    pub fn wait_metric(&self, series: &str, value: f64) {
        super::wait_eq(|| (series, self.metric(series)), (series, Some(value)));
    }
}

/// Each series as its name without the prefix, then its label values, separated by spaces.
#[derive(Debug, PartialEq)]
pub struct Metrics(pub BTreeMap<String, f64>);

impl Metrics {
    pub fn parse(text: &str) -> Self {
        let series = |line: &str| {
            let (series, value) =
                line.strip_prefix("nvke_controller_").unwrap().rsplit_once(' ').unwrap();
            let name = series.split('{').take(1).chain(series.split('"').skip(1).step_by(2));
            (name.collect::<Vec<_>>().join(" "), value.parse().unwrap())
        };
        Self(
            text.lines()
                .filter(|line| !line.is_empty() && !line.starts_with('#'))
                .map(series)
                .collect(),
        )
    }

    /// As in `certificate_required prod cp-1 admin`.
    pub fn get(&self, series: &str) -> Option<f64> {
        self.0.get(series).copied()
    }

    /// The rest of each series that starts so.
    pub fn after(&self, start: &str) -> Vec<String> {
        self.0
            .keys()
            .filter_map(|series| Some(series.strip_prefix(start)?.trim().to_owned()))
            .collect()
    }

    /// The nodes' series, but for the ages.
    pub fn stored(mut self) -> Self {
        self.0.retain(|series, _| series.starts_with("certificate_") && !series.contains("_age_"));
        self
    }
}
