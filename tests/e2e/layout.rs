//! The rules of docs/architecture.md about what may import what.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use notafter_testbed::{checkout, process::Run, read};

/// Each of a crate's top modules, with the others that it names.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path())
}

fn sources_under(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() && !path.ends_with("tests") {
        return entries(&path).flat_map(sources_under).collect();
    }
    let is_test = path.ends_with("tests.rs");
    let is_source = path.extension().is_some_and(|extension| extension == "rs");
    Vec::from_iter((is_source && !is_test).then_some(path))
}

/// The first word of a path, or of each path in a `{…}` group.
fn first_words(path: &str) -> Vec<String> {
    let word = |text: &str| {
        let letters = text.trim_start().chars();
        letters.take_while(|letter| letter.is_alphanumeric() || *letter == '_').collect::<String>()
    };
    if !path.starts_with('{') {
        return vec![word(path)];
    }
    let mut words = Vec::new();
    let mut depth = 0;
    for (at, letter) in path.char_indices() {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        match (depth, letter) {
            (0, _) => break,
            (1, '{' | ',') => words.push(word(&path[at + 1..])),
            _ => {}
        }
    }
    words
}

/// `depth` is how many modules down from the crate's root the file is.
fn named_in(source: &str, depth: usize) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = lines.collect::<Vec<_>>().join("\n");
    let roots = ["crate::".to_owned(), "super::".repeat(depth)];
    roots.iter().flat_map(|root| code.split(root).skip(1)).flat_map(first_words).collect()
}

fn imports_of(sources: &Path) -> Imports {
    let mut imports = Imports::new();
    for top in entries(sources) {
        let module = top.file_stem().unwrap().to_string_lossy().into_owned();
        let named = imports.entry(module.clone()).or_default();
        for file in sources_under(top) {
            let parts = file.strip_prefix(sources).unwrap().components().count();
            named.extend(named_in(&read(&file), parts - usize::from(file.ends_with("mod.rs"))));
        }
        named.remove(&module);
    }
    imports
}

/// The modules that are in a circle, or that import one.
fn circling(mut imports: Imports) -> Imports {
    loop {
        let left: BTreeSet<_> = imports.keys().cloned().collect();
        imports.values_mut().for_each(|named| named.retain(|module| left.contains(module)));
        imports.retain(|_, named| !named.is_empty());
        if imports.len() == left.len() {
            return imports;
        }
    }
}

#[test]
fn no_modules_import_each_other() {
    let others = entries(&checkout("crates")).map(|dir| dir.join("src"));
    for sources in others.chain([checkout("src"), checkout("actors/src")]) {
        assert_eq!(circling(imports_of(&sources)), Imports::new(), "in {}", sources.display());
    }
}

#[test]
fn a_circle_is_seen_however_it_is_written() {
    let named = |source, depth| BTreeSet::from_iter(named_in(source, depth));
    let mut imports = Imports::from([
        ("a".into(), named("use crate::{\n    z::{y, c},\n    b,\n};", 1)),
        ("b".into(), named("fn f() { super::super::c::g() }", 2)),
        ("c".into(), named("// crate::a\nuse super::a;", 2)),
    ]);
    assert_eq!(circling(imports.clone()), Imports::new());
    imports.insert("c".into(), named("use super::a::Thing;", 1));
    assert_eq!(circling(imports).len(), 3);
}

#[test]
fn only_the_wiring_imports_the_extras() {
    let mut importers = imports_of(&checkout("src"));
    importers.retain(|_, named| named.contains("extras"));
    assert_eq!(Vec::from_iter(importers.keys()), ["cli", "controller"]);
}

#[test]
fn the_model_has_no_runtime_and_the_agent_no_client_of_sql_or_kubernetes() {
    for (package, forbidden) in [
        ("notafter-model", &["tokio", "ractor", "sqlx", "kube", "tonic"][..]),
        ("notafter-agent", &["ractor", "sqlx", "kube", "k8s-openapi"]),
    ] {
        let mut tree = Command::new(env!("CARGO"));
        tree.current_dir(checkout(""))
            .words("tree --frozen --edges normal --prefix none --package");
        let tree = tree.arg(package).run().ok();
        let used: BTreeSet<_> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
        assert!(used.contains("serde"), "{tree}");
        for name in forbidden {
            assert!(!used.contains(name), "{package} depends on {name}");
        }
    }
}
