//! Changes one annotation in a manifest, which makes the kubelet replace the pod.

use anyhow::{Context, ensure};
use notafter_formats::input;
use serde_json::Value;

const ANNOTATION: &str = "notafter.io/restarted-by";

/// Edits the text, so that an operator's comments and layout stay, and checks by parsing that
/// nothing else changed. A manifest in an unusual style is written anew instead.
pub fn annotate(manifest: &str, operation: &str) -> anyhow::Result<String> {
    let parse = |text: &str| input::parse::<Value>("the manifest", text);
    let mut wanted = parse(manifest)?;
    let metadata = wanted
        .get_mut("metadata")
        .filter(|metadata| metadata.is_object())
        .context("the manifest has no metadata")?;
    let annotations = &mut metadata["annotations"];
    ensure!(
        annotations.is_object() || annotations.is_null(),
        "the manifest's annotations are not a map"
    );
    annotations[ANNOTATION] = operation.into();
    match edit(manifest, operation) {
        Some(edited) if parse(&edited).as_ref() == Ok(&wanted) => Ok(edited),
        _ => Ok(serde_json::to_string_pretty(&wanted)?),
    }
}

fn edit(manifest: &str, operation: &str) -> Option<String> {
    let ours = |line: &&str| line.trim_start().starts_with(ANNOTATION);
    let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let mut lines: Vec<_> = manifest.split_inclusive('\n').filter(|line| !ours(line)).collect();
    let metadata = lines.iter().position(|line| line.trim_end() == "metadata:")?;
    let step = indent(lines.get(metadata + 1)?);
    let mut block =
        lines.iter().enumerate().skip(metadata + 1).take_while(|(_, line)| indent(line) > 0);
    let existing = block.find(|(_, line)| indent(line) == step && line.trim() == "annotations:");
    let newline = if manifest.contains("\r\n") { "\r\n" } else { "\n" };
    let entry = |depth: usize| format!("{:depth$}{ANNOTATION}: \"{operation}\"{newline}", "");
    let (after, added) = match existing {
        Some((at, _)) => {
            let next = indent(lines.get(at + 1)?);
            (at, entry(if next > step { next } else { 2 * step }))
        }
        None => (metadata, format!("{:step$}annotations:{newline}{}", "", entry(2 * step))),
    };
    lines.insert(after + 1, &added);
    Some(lines.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_annotation_changes() {
        let plain = "# ours\nmetadata:\n  name: etcd # keep\nspec:\n  mode: 0644\n";
        let once = annotate(plain, "1").unwrap();
        assert_eq!(
            once,
            plain.replace("a:\n", "a:\n  annotations:\n    notafter.io/restarted-by: \"1\"\n")
        );
        assert_eq!(annotate(&once, "2").unwrap(), once.replace("\"1\"", "\"2\""));

        let windows = "metadata:\r\n    annotations:\r\n      a: b\r\n";
        assert!(annotate(windows, "1").unwrap().ends_with("by: \"1\"\r\n      a: b\r\n"));
        let flow: Value = annotate("{metadata: {name: etcd}}", "1").unwrap().parse().unwrap();
        assert_eq!(
            flow,
            serde_json::json!({"metadata": {"name": "etcd", "annotations": {ANNOTATION: "1"}}})
        );
        assert!(annotate("metadata: 3", "1").is_err());
    }
}
