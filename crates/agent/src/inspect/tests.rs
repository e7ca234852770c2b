//! Each kind of fault on a node beside its healthy twin. A test says what is wrong, and where.

mod distributions;
mod finding_files;
mod reading;
mod working_together;

use notafter_model::{
    credentials::{DEFAULT_CRITICAL_DAYS, Layout},
    fleet::Policy,
    health::{Facts, Fault, assess},
};
use notafter_testbed::nodes::*;
use serde_json::json;

use super::*;

fn look(node: &Node) -> Inspection {
    look_as(node, None)
}

fn look_as(node: &Node, role: Option<Role>) -> Inspection {
    inspect(&Root::new(node.root()).unwrap(), role, None)
}

/// Each problem as `cause path`.
fn problems(inspection: &Inspection) -> Vec<String> {
    let policy = Policy::for_check(DEFAULT_WARNING_DAYS, DEFAULT_CRITICAL_DAYS);
    let verdict = assess(Facts::Report(&inspection.report), &policy, clock::now());
    let describe = |problem: &notafter_model::health::Problem| {
        let cause = match problem.fault {
            Fault::Unusable { conflict, .. } => conflict.to_string(),
            Fault::MissingOrInvalid { defect, .. } => defect.to_string(),
            _ => problem.kind().to_string(),
        };
        format!("{cause} {}", problem.path().unwrap_or_default()).trim().to_owned()
    };
    verdict.problems.iter().map(describe).collect()
}

#[track_caller]
fn is_healthy(node: &Node) {
    assert_eq!(problems(&look(node)), [""; 0]);
}

#[track_caller]
fn has_only(node: &Node, cause: &str, path: &str) {
    assert_eq!(problems(&look(node)), [format!("{cause} {path}")]);
}

fn has_note(node: &Node, note: Note) -> bool {
    look(node).report.notes.contains(&note)
}

fn as_json(node: &Node, path: &str) -> serde_json::Value {
    notafter_formats::input::parse(path, &node.read(path)).unwrap()
}

fn built(build: impl FnOnce(&Node) -> &Node) -> Node {
    let node = Node::empty();
    build(&node);
    node
}

fn worker() -> Node {
    built(Node::worker)
}

fn control_plane() -> Node {
    built(Node::control_plane)
}
