use notafter_model::credentials::Role;
use serde::{Deserialize, de::IgnoredAny};

use super::*;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Fleet {
    nodes: Vec<Node>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Node {
    name: String,
    role: Role,
    port: Option<u16>,
    joined: Option<bool>,
}

const CLEAN: &str = "nodes:\n  - name: '7'\n    role: worker\n    port: 80\n    joined: false\n";

fn saved(bytes: &[u8]) -> Result<Fleet, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    load(file.path(), MIB)
}

fn refusal<T: DeserializeOwned + fmt::Debug>(text: &str) -> String {
    parse::<T>("f.yaml", text).unwrap_err().to_string()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let clean = saved(CLEAN.as_bytes()).unwrap();
    assert_eq!(clean.nodes[0].port, Some(80));
    for bytes in [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        CLEAN.trim_end().into(),
        format!("---\n{}{CLEAN}...\n", "# café\n".repeat(100)).into(),
        format!("{CLEAN}---\n").into(),
        "nodes: [{name: 7, role: Worker, port: '80', joined: \"false\"}]".into(),
        "nodes: [{<<: &d {role: worker, port: 1, joined: no}, name: 7, port: 80}]".into(),
        "{\n\t\"nodes\":[{\"name\":\"7\",\"role\":\"worker\",\"port\":80,\"joined\":false}]\n}"
            .into(),
    ] {
        assert_eq!(saved(&bytes).as_ref(), Ok(&clean), "{}", String::from_utf8_lossy(&bytes));
    }
    assert_eq!(saved(b"# nothing yet\n"), Ok(Fleet::default()));
}

#[test]
fn an_error_gives_the_file_the_line_and_the_cause() {
    for (from, to, message) in [
        ("port", "prot", "f.yaml, line 4: unknown key \"prot\"; the keys here are: name, role"),
        ("worker", "boss", "f.yaml, line 3: \"boss\" is not one of: control-plane, worker"),
        ("80", "-1", "f.yaml, line 4: expected a whole number"),
        ("false", "maybe", "f.yaml, line 5: expected true or false"),
        ("joined: false", "port: 81", "f.yaml, line 5: the key \"port\" is given twice"),
        ("'7'", "", "f.yaml, line 2: a value is missing"),
        ("    role", "\trole", "f.yaml, line 3: tab"),
        ("false\n", "false\n---\nnodes: []", "f.yaml, line 7: a second YAML document"),
    ] {
        let error = refusal::<Fleet>(&CLEAN.replace(from, to));
        assert!(error.starts_with(message), "{error}");
    }
    let pasted = refusal::<Fleet>(&CLEAN.replace("role: ", "role:\u{a0}"));
    assert!(pasted.contains("line 3 has a non-breaking space"), "{pasted}");
    let latin1 = saved(b"nodes: []\n# caf\xe9\n").unwrap_err();
    assert_eq!((latin1.line, latin1.cause.contains("UTF-8")), (Some(2), true));
}

#[test]
fn an_error_never_quotes_a_secret() {
    let secret = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj";
    for shape in ["@", "@: 1", "nodes: @", "nodes: [{port: @}]", "nodes: \"@", "nodes: *@"] {
        let error = refusal::<Fleet>(&shape.replace('@', secret));
        assert!(!error.contains(&secret[..8]), "{error}");
    }
}

#[test]
fn an_oversized_or_endless_file_is_refused() {
    assert!(saved(&vec![b'\n'; MIB]).is_ok());
    assert_eq!(
        saved(&vec![b'\n'; MIB + 1]).unwrap_err().cause,
        "it is larger than the limit of 1 MiB"
    );
    let endless = read_bounded(io::repeat(b' '), 0, MIB).unwrap_err();
    assert_eq!(endless.kind(), io::ErrorKind::FileTooLarge);
}

#[test]
fn deep_nesting_and_alias_bombs_are_refused() {
    for opener in ["[", "{a: ", "- ", "? "] {
        let error = refusal::<IgnoredAny>(&opener.repeat(100_000));
        assert!(error.contains("nested more than 32"), "{opener}: {error}");
    }
    let mut laughs = "a0: &a0 [x]\n".to_owned();
    for level in 1..20 {
        laughs += &format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9));
    }
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(10_000));
    for bomb in [laughs, wide] {
        assert!(refusal::<serde_json::Value>(&bomb).contains("aliases are expanded"));
    }
}

#[test]
fn every_node_of_a_large_fleet_may_merge_an_anchor() {
    let mut text = "nodes:\n- &d {name: n, role: worker, port: 80, joined: true}\n".to_owned();
    text.extend((0..12_000).map(|n| format!("- {{<<: *d, name: n{n}}}\n")));
    let fleet: Fleet = parse("f.yaml", &text).unwrap();
    assert_eq!((fleet.nodes.len(), fleet.nodes[12_000].port), (12_001, Some(80)));
}
