use serde_json::Value;

use super::{duration::GoDuration, *};

fn load(file: &str, overrides: &[&str]) -> Result<Settings, String> {
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, file).unwrap();
    let overrides: Vec<_> = overrides.iter().map(ToString::to_string).collect();
    let settings = Merged::read(Some(path.path()), &overrides).and_then(|merged| merged.validate());
    settings.map_err(|error| format!("{error:#}"))
}

#[test]
fn an_override_wins_over_the_file() {
    let file =
        "tls:\ntenants:\n  discovery:\n    namespaces:\ncredentialMonitoring: {warningDays: '50'}";
    let overrides = [
        "credentialMonitoring.inspectionInterval=1h30m",
        "web.enabled=false",
        "tenants.discovery.clusters=true",
        "tenants.discovery.namespaces=a, b",
        "latency.watch=[{apiVersion: apps/v1, kind: Deployment}]",
        "dataDir=/srv/a: b #c",
    ];
    let settings = load(file, &overrides).unwrap();
    assert_eq!(settings.policy.warning_days, 50);
    assert_eq!(settings.policy.inspection_interval.as_secs(), 5400);
    assert!(!settings.listeners.fleet_page);
    assert_eq!(settings.watched_kinds[0].label(), "deployment.apps");
    assert_eq!(settings.tenants.cluster_discovery.unwrap().namespaces, ["a", "b"]);
    assert_eq!(settings.data_dir.unwrap(), Path::new("/srv/a: b #c"));
}

#[test]
fn an_override_replaces_a_whole_section_and_an_empty_one_unsets_a_path() {
    let file = "tls: {dir: /a}\ncredentialMonitoring: {warningDays: 50, observationMaxAge: 4h}";
    let settings = load(file, &["credentialMonitoring={warningDays: 60}", "tls.dir="]).unwrap();
    assert_eq!(settings.policy.warning_days, 60);
    assert_eq!(settings.policy.observation_max_age.as_secs(), 3 * 3600);
    assert_eq!(settings.tls_dir, None);
}

#[test]
fn every_error_names_the_setting() {
    for (file, overrides, expected) in [
        ("tls:\n  dri: x", &[][..], "line 2: unknown key \"dri\""),
        ("certRenewal: {interval: 3}", &[], "(at certRenewal.interval)"),
        ("api: {listen: nowhere}", &[], "(at api.listen)"),
        ("", &["tls.dri=x"], "unknown setting \"tls.dri\""),
        ("", &["web.enabled=maybe"], "--set web.enabled: expected true or false"),
        ("", &["database.url=mysql://u:hunter2@h"], "database.url must be postgres://"),
        ("", &["alertmanager.urls=http://a,ftp://u:hunter2@h"], "alertmanager.urls[1] must be"),
        ("", &["alertmanager.urls=http://u:1/hunter2@h"], "alertmanager.urls[0] must be"),
    ] {
        let error = load(file, overrides).err().unwrap();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn printed_settings_hold_no_password() {
    let secrets = ["database.url=postgres://u:hunter2@h/d", "alertmanager.urls=http://u:hunter2@h"];
    let merged = Merged::read(None, &secrets.map(String::from)).unwrap();
    let printed = serde_json::to_string(&merged.printable().unwrap()).unwrap();
    assert!(printed.contains("hidden") && !printed.contains("hunter2"), "{printed}");
}

#[test]
fn durations_read_as_in_go_and_print_back() {
    for (text, printed) in [
        ("90m", "1h30m"),
        ("1.5h", "1h30m"),
        ("0", "0s"),
        ("7d", "168h"),
        ("-1.5d", "-36h"),
        ("2w1d30m", "360h30m"),
        ("-1s500ms", "-1s500ms"),
        ("2µs", "2000ns"),
    ] {
        assert_eq!(text.parse::<GoDuration>().unwrap().to_string(), printed);
    }
    for bad in ["", "-", "5", "d", "1dd", "1d-1d", "1y", "99999w", "--1s", "1h0", "1 h", "9999999h"]
    {
        assert!(bad.parse::<GoDuration>().is_err(), "{bad}");
    }
}

#[test]
fn the_reference_lists_every_setting_and_no_other() {
    fn keys(prefix: &str, value: &Value) -> Vec<String> {
        match value {
            Value::Object(map) => map
                .iter()
                .flat_map(|(key, child)| keys(&format!("{prefix}.{key}"), child))
                .collect(),
            _ => vec![prefix[1..].to_owned()],
        }
    }
    let documented = notafter_testbed::reference::first_column("configuration.md", "## Settings");
    let printable = Merged::read(None, &[]).unwrap().printable().unwrap();
    let every_key = keys("", &serde_json::to_value(printable).unwrap());
    assert_eq!(documented, every_key.into_iter().collect());
}

#[test]
fn a_mistyped_network_does_not_let_nodes_enrol_at_any_address() {
    let allowed = |overrides| load("", overrides).unwrap().enrolment.allowed_networks;
    assert_eq!(allowed(&[]), None);
    assert_eq!(allowed(&["tenants.discovery.allowedNetworks=10.0.0.0/88"]), Some(Vec::new()));
}
