//! What a released version stored must open, whole, in this one.
//!
//! A release that changes what is stored adds a folder to `fixtures/database`, and edits none.

use std::fs;

use notafter_testbed::{checkout, controller::Bed, items, read};
use serde_json::Value;

/// Whether everything that was there still is. A later version may add fields.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| holds(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

/// 0.1.0 listed only each node's first credential.
fn cut_to_length(nodes: &mut Value, then: &Value) {
    for (node, then) in nodes.as_array_mut().unwrap().iter_mut().zip(items(then)) {
        node["credentials"].as_array_mut().unwrap().truncate(items(&then["credentials"]).len());
    }
}

#[test]
fn every_released_database_opens_whole() {
    let releases: Vec<_> = fs::read_dir(checkout("fixtures/database"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(!releases.is_empty());
    for release in releases {
        let (bed, dump) = (Bed::new(), read(release.join("dump.sql")));
        bed.postgres.sql(&dump);
        let tables =
            bed.postgres.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'");
        for table in tables.lines() {
            assert_ne!(bed.postgres.sql(&format!("SELECT count(*) FROM {table}")), "0", "{table}");
        }

        let controller = bed.controller("credentialMonitoring.enabled=false");
        let answers: Value = read(release.join("answers.json")).parse().unwrap();
        for (command, then) in answers.as_object().unwrap() {
            let mut now = controller.json(command);
            if command == "node list" {
                cut_to_length(&mut now, then);
            }
            assert!(holds(&now, then), "{command}: {now:#}");
        }
        let metrics = controller.get("/metrics").1;
        for series in read(release.join("series.txt")).lines() {
            assert!(metrics.lines().any(|line| line == series), "{series}");
        }
        controller.cli("cluster add later").ok();
        controller.cli("node remove prod/cp-1").ok();
        controller.cli("audit verify").exits(0);
    }
}
