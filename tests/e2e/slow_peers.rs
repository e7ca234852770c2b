//! Clients, files and readers that are slow, or never finish.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    process::{Command, Stdio},
};

use notafter_testbed::{
    controller::Bed,
    process::{Run, command, memory},
    read,
    tree::{Tree, YEAR},
    write,
};

#[test]
fn probes_are_answered_while_hundreds_of_slow_clients_hold_the_port() {
    let bed = Bed::new();
    let controller = bed.controller("");
    let idle = "";
    let slow_headers = "GET /healthz HTTP/1.1\r\nHost: a";
    let never_reads = "GET /style.css HTTP/1.1\r\nHost: a\r\n\r\n".repeat(50);
    let mut held = Vec::new();
    for sent in [&never_reads, idle, slow_headers] {
        for _ in 0..200 {
            let mut client = TcpStream::connect(&controller.web).unwrap();
            client.write_all(sent.as_bytes()).unwrap();
            held.push(client);
        }
        assert_eq!(controller.get("/healthz"), (200, "ok\n".into()));
        assert_eq!(controller.get("/readyz").0, 200);
        assert!(controller.get("/metrics").1.contains("its limit of 64 connections"));
    }
}

#[test]
fn a_pipe_in_the_tls_directory_freezes_nothing_and_good_files_are_picked_up_after_it() {
    let bed = Bed::new();
    let tree = Tree::new(YEAR);
    let agent = bed.agent("prod", &tree, "");
    let controller = bed.controller("");
    controller.add("prod/cp-1", &agent.address);
    let own_expiry = || controller.metric("identity_not_after_timestamp_seconds controller");
    let before = own_expiry();

    let ca = bed.at("pki/controller/ca.crt");
    command("mkfifo").arg(bed.at("pipe")).run().ok();
    fs::rename(bed.at("pipe"), &ca).unwrap();
    controller.cli("inspect prod").ok();
    controller.process.wait_for_log("ca.crt is not a regular file");
    assert_eq!(own_expiry(), before);
    assert_eq!(controller.get("/healthz").0, 200);

    let renewed = bed.issue("controller --days 1000");
    for file in ["tls.key", "tls.crt", "ca.crt"] {
        write(bed.at(&format!("pki/controller/{file}")), read(format!("{renewed}/{file}")));
    }
    controller.cli("inspect prod").ok();
    assert!(own_expiry() > before);
}

/// What it prints, and the memory that it held when a third of `expected_bytes` had been read.
fn output_and_memory(mut command: Command, expected_bytes: u64) -> (String, f64) {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = child.stdout.take().unwrap();
    let mut printed = Vec::new();
    stdout.by_ref().take(expected_bytes / 3).read_to_end(&mut printed).unwrap();
    let held = memory(child.id(), "RssAnon");
    stdout.read_to_end(&mut printed).unwrap();
    assert!(child.wait().unwrap().success());
    (String::from_utf8(printed).unwrap(), held)
}

#[test]
fn a_long_ledger_is_listed_without_being_held_whole() {
    const EVENTS: usize = 30_000;
    let bed = Bed::new();
    let controller = bed.controller("");
    bed.postgres.sql(&format!(
        "INSERT INTO credential_audit_events
             (cluster, sequence, time, node, kind, actor, outcome, reason, details, previous_hash, hash)
         SELECT 'prod', n, now(), 'cp-1', 'manual', 'operator:admin', 'succeeded', 'renewed',
             '{{\"ticket\": 7}}', repeat('a', 500), repeat('b', 500)
         FROM generate_series(1, {EVENTS}) n"
    ));
    for (words, bytes_per_event) in [("audit list", 100), ("audit list -o json", 1200)] {
        let expected_bytes = (EVENTS * bytes_per_event) as u64;
        let (printed, held) = output_and_memory(controller.client(words), expected_bytes);
        assert_eq!(printed.matches("operator:admin").count(), EVENTS);
        // The events alone are more than this.
        assert!(held < 30e6, "{words} held {held} bytes");
    }
}
