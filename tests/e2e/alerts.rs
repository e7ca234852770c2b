//! The alert rules, their fixtures and their runbook.

use std::collections::BTreeSet;

use notafter_model::credentials::Credential;
use notafter_testbed::{
    checkout, each, items,
    process::{Run, command},
    read, temp_dir, write,
};
use serde_json::Value;

const RULES: &str = "chart/controller/files/credential-alerts.yaml";
const FIXTURES: [&str; 4] = [
    "fixtures/alerts/lifecycle.yaml",
    "fixtures/alerts/cases.yaml",
    "fixtures/alerts/sources.yaml",
    "fixtures/alerts/routing.yaml",
];

fn yaml(path: &str) -> Value {
    serde_saphyr::from_str(&read(checkout(path))).unwrap()
}

/// The alerting rules.
fn rules() -> Value {
    let file = yaml(RULES);
    let all = items(&file["groups"][0]["rules"]).iter();
    all.filter(|rule| rule["alert"].is_string()).cloned().collect()
}

#[test]
fn the_fixtures_pass_and_cover_every_rule() {
    command("promtool").words("test rules").args(FIXTURES.map(checkout)).run().ok();
    let lifecycle = read(checkout(FIXTURES[0]));
    for name in each(&rules(), "/alert") {
        assert!(lifecycle.contains(&format!("- name: {name}\n")), "{name}");
    }
}

/// Prometheus 3 leaves out a sample on a range's left edge, as a range that is a moment shorter does.
#[test]
fn the_fixtures_pass_with_ranges_that_are_open_on_the_left() {
    let shipped = read(checkout(RULES));
    assert_eq!(shipped.matches("10s]").count(), shipped.matches(']').count());
    let copy = temp_dir();
    write(copy.path().join(RULES), shipped.replace("10s]", "9s999ms]"));
    let fixtures = FIXTURES.map(|path| write(copy.path().join(path), read(checkout(path))));
    command("promtool").words("test rules").args(fixtures).run().ok();
}

#[test]
fn the_rules_for_a_ca_name_every_ca_in_the_catalog() {
    let labels = Credential::ALL.iter().filter(|credential| credential.is_ca());
    let labels: BTreeSet<_> = labels.map(|credential| credential.as_str()).collect();
    let file = yaml(RULES);
    let is_of_a_ca = |rule: &&Value| rule["labels"]["problem"].to_string().contains("Authority");
    let of_a_ca: Vec<_> = items(&file["groups"][0]["rules"]).iter().filter(is_of_a_ca).collect();
    assert_eq!(of_a_ca.len(), 2);
    for rule in of_a_ca {
        for selector in rule["expr"].as_str().unwrap().split("credential=~\"").skip(1) {
            let (named, _) = selector.split_once('"').unwrap();
            assert_eq!(named.split('|').collect::<BTreeSet<_>>(), labels);
        }
    }
}

#[test]
fn the_runbook_has_a_section_for_every_alert_and_no_other() {
    let (rules, runbook) = (rules(), read(checkout("docs/runbook.md")));
    let headings = runbook.lines().filter_map(|line| line.strip_prefix("### "));
    let sections: BTreeSet<_> =
        headings.filter(|heading| heading.starts_with("NVKE")).map(String::from).collect();
    assert_eq!(sections, each(&rules, "/alert").into_iter().collect());
    for rule in items(&rules) {
        let (name, annotations) = (rule["alert"].as_str().unwrap(), &rule["annotations"]);
        assert_eq!(annotations["runbook"], format!("docs/runbook.md#{}", name.to_lowercase()));
        for text in ["summary", "description", "response"] {
            assert!(annotations[text].is_string(), "{name} {text}");
        }
        let url = reqwest::Url::parse(annotations["runbook_url"].as_str().unwrap()).unwrap();
        assert_eq!(url.fragment(), Some(&*name.to_lowercase()));
        let facts = format!(
            "### {name}\n\n{}, {}.",
            rule["labels"]["severity"].as_str().unwrap(),
            rule["for"].as_str().map_or("at once".into(), |hold| format!("after {hold}"))
        );
        assert!(runbook.to_lowercase().contains(&facts.to_lowercase()), "{facts}");
    }
}
