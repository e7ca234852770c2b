//! A real Prometheus, and a real Alertmanager that delivers to a receiver of ours.

use std::sync::Arc;

use axum::{Json, Router, routing::post};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::{
    certificates, checkout, free_port, get, items,
    process::{Process, Run, command},
    read, temp_dir, wait_until, write,
};

pub struct Prometheus {
    pub process: Process,
    pub url: String,
    _dir: TempDir,
}

impl Prometheus {
    /// With the shipped rules, of which only the holds are shortened. Commas separate `targets`.
    pub fn start(targets: &str, interval: &str, alertmanager: Option<&Alertmanager>) -> Self {
        Self::scraping("full", targets, interval, alertmanager)
    }

    /// `detail` is `full` or `summary`.
    pub fn scraping(
        detail: &str,
        targets: &str,
        interval: &str,
        alertmanager: Option<&Alertmanager>,
    ) -> Self {
        let (dir, address) = (temp_dir(), format!("127.0.0.1:{}", free_port()));
        let rules = read(checkout("chart/controller/files/credential-alerts.yaml"));
        let shorten = |line: &str| {
            line.split_once("  for: ")
                .map_or(format!("{line}\n"), |(indent, _)| format!("{indent}  for: 1s\n"))
        };
        let config = json!({
            "global": {"scrape_interval": interval, "scrape_timeout": interval, "evaluation_interval": interval},
            "rule_files": [write(dir.path().join("rules.yaml"), rules.lines().map(shorten).collect::<String>())],
            "scrape_configs": [{"job_name": "notafter", "params": {"detail": [detail]}, "static_configs": [{"targets": Vec::from_iter(targets.split(',')), "labels": {"pod": "a"}}]}],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": Vec::from_iter(alertmanager.map(|manager| &manager.address))}]}]},
        });
        let config = write(dir.path().join("prometheus.yaml"), config.to_string());
        let flags = format!(
            "--config.file={config} --web.listen-address={address} --rules.alert.resend-delay=1s --storage.tsdb.path"
        );
        let process = command("prometheus").words(&flags).arg(dir.path().join("data")).background();
        let prometheus = Self { process, url: format!("http://{address}"), _dir: dir };
        wait_until("the first scrape", || !prometheus.query("up == 1").is_empty());
        prometheus
    }

    pub fn query(&self, query: &str) -> Vec<Value> {
        let url = reqwest::Url::parse_with_params(
            &format!("{}/api/v1/query", self.url),
            [("query", query)],
        )
        .unwrap();
        let (status, reply) = get(url.as_str());
        assert!(!(400..500).contains(&status), "{query}: {reply}");
        items(&reply.parse::<Value>().unwrap_or_default()["data"]["result"]).to_vec()
    }
}

pub struct Alertmanager {
    process: Process,
    pub address: String,
    delivered: Arc<Mutex<Vec<(String, Value)>>>,
    _receiver: Runtime,
    _dir: TempDir,
}

/// TLS and a password, for an Alertmanager's port.
pub struct Guard {
    /// The path of its self-signed certificate.
    pub certificate: String,
    web_config: String,
    _dir: TempDir,
}

impl Guard {
    /// As a URL has it.
    pub const LOGIN: &str = "me:hunter%2F2";
    const PASSWORD_HASH: &str = "$2b$04$abcdefghijklmnopqrstuuRT7CT/oFdwcFKhn5H0dYkj4aanFlfby";

    pub fn new() -> Self {
        let (dir, key) = (temp_dir(), rcgen::KeyPair::generate().unwrap());
        let pem = certificates::dated("127.0.0.1", 1, 1).self_signed(&key).unwrap().pem();
        let certificate = write(dir.path().join("tls.crt"), pem);
        let key_file = write(dir.path().join("tls.key"), key.serialize_pem());
        let config = json!({
            "tls_server_config": {"cert_file": certificate, "key_file": key_file},
            "basic_auth_users": {"me": Self::PASSWORD_HASH},
        });
        let web_config = write(dir.path().join("web.yaml"), config.to_string());
        Self { certificate, web_config, _dir: dir }
    }
}

impl Alertmanager {
    /// With the example configuration, of which only the waits and the receivers' address are changed.
    pub fn start() -> Self {
        let started = Self::launch("");
        wait_until("Alertmanager", || get(&format!("http://{}/-/ready", started.address)).0 == 200);
        started
    }

    /// Only its deliveries can be read.
    pub fn guarded(guard: &Guard) -> Self {
        let started = Self::launch(&format!("--web.config.file={}", guard.web_config));
        started.process.wait_for_log("TLS is enabled");
        started
    }

    fn launch(more_flags: &str) -> Self {
        let (receiver, delivered) = (Runtime::new().unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let listener = receiver.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let example = read(checkout("docs/examples/alertmanager.yaml"))
            .replace("alerts.example.com", &listener.local_addr().unwrap().to_string());
        let inbox = delivered.clone();
        let receive =
            async move |Json(message): Json<Value>| {
                inbox.lock().extend(items(&message["alerts"]).iter().map(|alert| {
                    (message["receiver"].as_str().unwrap().to_owned(), alert.clone())
                }));
            };
        receiver.spawn(axum::serve(listener, Router::new().fallback(post(receive))).into_future());

        let (dir, address) = (temp_dir(), format!("127.0.0.1:{}", free_port()));
        let example = example
            .replace("https://", "http://")
            .replace("group_wait: 30s", "group_wait: 1s")
            .replace("group_interval: 5m", "group_interval: 1s");
        let config = write(dir.path().join("alertmanager.yaml"), example);
        let flags = format!(
            "{more_flags} --config.file={config} --web.listen-address={address} --cluster.listen-address= --storage.path"
        );
        let process = command("alertmanager").words(&flags).arg(dir.path()).background();
        Self { process, address, delivered, _receiver: receiver, _dir: dir }
    }

    /// Each delivery of this alert: its receiver, its status and the alert itself.
    pub fn deliveries(&self, name: &str) -> Vec<(String, Value)> {
        self.delivered
            .lock()
            .iter()
            .filter(|(_, alert)| alert["labels"]["alertname"] == name)
            .cloned()
            .collect()
    }

    /// How many of this alert it holds, whether or not it has delivered them.
    pub fn count_firing(&self, name: &str) -> usize {
        let url = format!("http://{}/api/v2/alerts?filter=alertname={name}", self.address);
        items(&get(&url).1.parse().unwrap()).len()
    }

    /// The name and the credential of each alert that another holds back.
    pub fn inhibited(&self) -> Vec<String> {
        let alerts: Value =
            get(&format!("http://{}/api/v2/alerts?active=false", self.address)).1.parse().unwrap();
        let label = |alert: &Value, name: &str| {
            alert["labels"][name].as_str().unwrap_or_default().to_owned()
        };
        items(&alerts)
            .iter()
            .map(|alert| format!("{} {}", label(alert, "alertname"), label(alert, "credential")))
            .collect()
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str, status: &str) -> (String, Value) {
        super::wait_for(&format!("{name} {status}"), || {
            self.deliveries(name).into_iter().find(|(_, alert)| alert["status"] == status)
        })
    }
}
