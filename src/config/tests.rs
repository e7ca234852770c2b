use super::*;

fn load(file: &str, overrides: &[&str]) -> Result<Settings, String> {
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, file).unwrap();
    let overrides: Vec<_> = overrides.iter().map(ToString::to_string).collect();
    Settings::load(Some(path.path()), &overrides).map_err(|error| format!("{error:#}"))
}

#[test]
fn an_override_wins_over_the_file() {
    let file =
        "tls:\ntenants:\n  discovery:\n    namespaces:\ncredentialMonitoring: {warningDays: '50'}";
    let overrides = [
        "credentialMonitoring.inspectionInterval=1h30m",
        "web.enabled=false",
        "tenants.discovery.namespaces=a, b",
        "latency.watch=[{apiVersion: apps/v1, kind: Deployment}]",
        "dataDir=/srv/a: b #c",
    ];
    let settings = load(file, &overrides).unwrap();
    assert_eq!(
        (settings.policy().warning_days, settings.policy().inspection_interval.as_secs()),
        (50, 5400)
    );
    assert_eq!(
        (settings.web.enabled, settings.latency.watch[0].label()),
        (false, "deployment.apps".into())
    );
    assert_eq!(settings.tenants.discovery.namespaces, ["a", "b"]);
    assert_eq!(settings.data_dir.unwrap(), Path::new("/srv/a: b #c"));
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
    ] {
        let error = load(file, overrides).err().unwrap();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn printed_settings_hold_no_password() {
    for url in [
        "postgres://u:hunter2@h/d",
        "postgres://h/d?password=hunter2",
        "postgres://u:1/hunter2@h/d",
        "postgres://u:a@hunter2/@h",
    ] {
        let settings =
            Settings { database: Database { url: Some(url.into()) }, ..Settings::default() };
        let printed = settings.without_secrets().database.url.unwrap();
        assert!(printed.contains("hidden") && !printed.contains("hunter2"), "{printed}");
    }
}

#[test]
fn durations_read_as_in_go_and_print_back() {
    for (text, printed) in [
        ("90m", "1h30m"),
        ("1.5h", "1h30m"),
        ("0", "0s"),
        ("-1s500ms", "-1s500ms"),
        ("2µs", "2000ns"),
    ] {
        assert_eq!(text.parse::<GoDuration>().unwrap().to_string(), printed);
    }
    for bad in ["", "-", "5", "1d", "--1s", "1h0", "1 h", "9999999h"] {
        assert!(bad.parse::<GoDuration>().is_err(), "{bad}");
    }
}

#[test]
fn the_reference_lists_every_setting_and_no_other() {
    fn keys(prefix: &str, value: &Value) -> Vec<String> {
        match value {
            Value::Object(map) => {
                map.iter().flat_map(|(key, it)| keys(&format!("{prefix}.{key}"), it)).collect()
            }
            _ => vec![prefix[1..].to_owned()],
        }
    }
    let documented = crate::reference::first_column("configuration.md", "## Settings");
    assert_eq!(
        documented,
        keys("", &serde_json::to_value(Settings::default()).unwrap()).into_iter().collect()
    );
}
