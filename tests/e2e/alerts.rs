//! The alert rules, their fixtures and their runbook.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::testbed::{
    checkout, each, items,
    process::{Run, command},
    read,
};

fn yaml(path: &str) -> Value {
    serde_saphyr::from_str(&read(checkout(path))).unwrap()
}

fn rules() -> Value {
    yaml("chart/controller/files/credential-alerts.yaml")["groups"][0]["rules"].take()
}

#[test]
fn the_fixtures_pass_and_cover_every_rule() {
    let files = ["fixtures/alerts/lifecycle.yaml", "fixtures/alerts/cases.yaml"];
    command("promtool").words("test rules").args(files.map(checkout)).run().ok();
    let lifecycle = read(checkout(files[0]));
    for name in each(&rules(), "/alert") {
        assert!(lifecycle.contains(&name), "{name}");
    }
}

#[test]
fn the_runbook_has_a_section_for_every_alert_and_no_other() {
    let (rules, runbook) = (rules(), read(checkout("docs/runbook.md")));
    let headings = runbook.lines().filter_map(|line| line.strip_prefix("### "));
    let sections: BTreeSet<_> =
        headings.filter(|it| it.starts_with("NVKE")).map(String::from).collect();
    assert_eq!(sections, each(&rules, "/alert").into_iter().collect());
    for rule in items(&rules) {
        let (name, annotations) = (rule["alert"].as_str().unwrap(), &rule["annotations"]);
        assert_eq!(annotations["runbook"], format!("docs/runbook.md#{}", name.to_lowercase()));
        assert!(
            annotations["summary"].is_string() && annotations["response"].is_string(),
            "{name}"
        );
        let facts = format!(
            "### {name}\n\n{}, {}.",
            rule["labels"]["severity"].as_str().unwrap(),
            rule["for"].as_str().map_or("at once".into(), |hold| format!("after {hold}"))
        );
        assert!(runbook.to_lowercase().contains(&facts.to_lowercase()), "{facts}");
    }
}
