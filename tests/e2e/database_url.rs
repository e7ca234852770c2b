//! What the database's URL asks for, against the real PostgreSQL.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use notafter_testbed::{
    chart::{helm, render},
    controller::{Bed, Controller},
    items,
    process::{Run, notafter},
    wait_eq, write,
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn reconfigure(bed: &Bed, setting: &str, value: &str) {
    bed.postgres.sql(&format!(
        "SET default_transaction_read_only = off;
         ALTER SYSTEM SET {setting} = '{value}';
         SELECT pg_reload_conf();"
    ));
    wait_eq(|| bed.postgres.sql(&format!("SHOW {setting}")), value);
}

/// Gives the server a certificate for `localhost` alone, and returns the path of its CA's.
fn turn_tls_on(bed: &Bed) -> String {
    let issuer = authority("private");
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(["localhost".to_owned()]).unwrap();
    let certificate = params.signed_by(&key, &issuer).unwrap();
    let key_file = write(bed.at("server.key"), key.serialize_pem());
    fs::set_permissions(&key_file, fs::Permissions::from_mode(0o600)).unwrap();
    reconfigure(bed, "ssl_key_file", &key_file);
    reconfigure(bed, "ssl_cert_file", &write(bed.at("server.crt"), certificate.pem()));
    reconfigure(bed, "ssl", "on");
    write(bed.at("database-ca/ca.crt"), issuer.pem())
}

fn command(bed: &Bed, host: &str, query: &str) -> Command {
    let url = format!("postgres://test:hunter2@{host}:{}/postgres?{query}", bed.postgres.port);
    let mut command = bed.command("");
    command.env("NOTAFTER_DATABASE_URL", url);
    command
}

#[track_caller]
fn assert_kept_out(bed: &Bed, mut command: Command, cause: &str) -> Controller {
    let controller = bed.launch(&mut command);
    let line = controller.process.wait_for_log("waiting for the database");
    assert!(line.contains(cause) && !line.contains("hunter2"), "{line}");
    assert_eq!(controller.get("/readyz").0, 503);
    controller
}

#[track_caller]
fn assert_encrypted(bed: &Bed, mut command: Command) {
    let _controller = bed.launch(&mut command).ready();
    let encrypted = bed.postgres.sql(
        "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
         WHERE application_name LIKE 'notafter-%'",
    );
    assert_eq!(encrypted, "t");
}

#[test]
fn each_sslmode_checks_what_it_promises() {
    let bed = Bed::new();
    assert_kept_out(&bed, command(&bed, "localhost", "sslmode=require"), "does not support TLS");
    let ca = turn_tls_on(&bed);
    let other_ca = write(bed.at("other.crt"), authority("other").pem());

    for (host, query) in [
        ("localhost", format!("sslmode=verify-full&sslrootcert={ca}")),
        ("127.0.0.1", format!("sslmode=verify-ca&sslrootcert={ca}")),
        ("127.0.0.1", "sslmode=require&channel_binding=prefer".to_owned()),
    ] {
        assert_encrypted(&bed, command(&bed, host, &query));
    }
    for (host, query, cause) in [
        ("127.0.0.1", format!("sslmode=verify-full&sslrootcert={ca}"), "not valid for name"),
        ("localhost", "sslmode=verify-full".to_owned(), "UnknownIssuer"),
        ("localhost", format!("sslmode=require&sslrootcert={other_ca}"), "UnknownIssuer"),
    ] {
        assert_kept_out(&bed, command(&bed, host, &query), cause);
    }
}

#[test]
fn the_charts_ca_secret_makes_the_controller_check_the_server() {
    let values = json!({"database": {"existingSecret": "db", "caSecret": "db-ca"}});
    let objects = render("controller", &values);
    let deployment = objects.iter().find(|object| object["kind"] == "Deployment").unwrap();
    let pod = &deployment["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    let named = |list: &Value, name: &str| {
        items(list).iter().find(|item| item["name"] == name).expect(name).clone()
    };
    let only_the_certificate = json!([{"key": "ca.crt", "path": "ca.crt"}]);
    assert_eq!(
        named(&pod["volumes"], "database-ca")["secret"],
        json!({"secretName": "db-ca", "items": only_the_certificate})
    );

    let bed = Bed::new();
    turn_tls_on(&bed);
    let mount = named(&container["volumeMounts"], "database-ca");
    let as_in_the_pod = |host| {
        let mut command = command(&bed, host, "");
        for name in ["PGSSLMODE", "PGSSLROOTCERT"] {
            let variable = named(&container["env"], name);
            let value = variable["value"].as_str().unwrap();
            let mount_path = mount["mountPath"].as_str().unwrap();
            command.env(name, value.replace(mount_path, &bed.at("database-ca")));
        }
        command
    };
    assert_encrypted(&bed, as_in_the_pod("localhost"));
    assert_kept_out(&bed, as_in_the_pod("127.0.0.1"), "not valid for name");

    let bundled = json!({"database": {"caSecret": "db-ca"}});
    helm("template notafter", "controller", &bundled, None).exits(1).says("database.caSecret");
}

#[test]
fn a_url_that_asks_for_writes_waits_for_a_server_that_takes_them() {
    let bed = Bed::new();
    reconfigure(&bed, "default_transaction_read_only", "on");
    let command = command(&bed, "127.0.0.1", "target_session_attrs=read-write");
    let controller = assert_kept_out(&bed, command, "the server takes no writes");
    reconfigure(&bed, "default_transaction_read_only", "off");
    controller.wait_ready();
    controller.cli("cluster add prod").ok();
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_at_start_and_by_config_check() {
    for (url, expected) in [
        ("postgres://u:hunter2@127.0.0.1:1,127.0.0.1:2/d", "database.url has a list of hosts"),
        ("postgres://u:hunter2@127.0.0.1:1/d?channel_binding=require", "sets channel_binding"),
    ] {
        for words in ["config check", "controller"] {
            let ran = notafter().words(words).env("NOTAFTER_DATABASE_URL", url).run();
            assert!(!ran.exits(2).says(expected).stderr.contains("hunter2"));
        }
    }
}
