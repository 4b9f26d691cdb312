//! `docs/rules.md` leads only to code and tests that exist.

use std::fs;
use std::path::Path;

const PAGE: &str = include_str!("../../docs/rules.md");

/// Each row's rule, code and tests.
fn rows() -> impl Iterator<Item = [&'static str; 3]> {
    PAGE.lines().filter(|line| line.starts_with('|')).skip(2).map(|line| {
        let cells: Vec<_> = line.trim_matches('|').split('|').map(str::trim).collect();
        cells.try_into().unwrap_or_else(|_| panic!("not three cells: {line}"))
    })
}

fn names(cell: &str) -> impl Iterator<Item = &str> {
    cell.split(", ").map(|name| name.trim_matches('`'))
}

fn read(path: &str) -> Option<String> {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).ok()
}

/// Whether `cargo test` runs this: a kept scenario, a test function, or a script of rounds.
fn is_test(reference: &str) -> bool {
    let Some((path, name)) = reference.split_once("::") else {
        return reference.starts_with("sim/tests/scenarios/") && read(reference).is_some();
    };
    let source = read(path).unwrap_or_default();
    let function = source.split_once(&format!("fn {name}(")).is_some_and(|(before, _)| {
        let above = before.lines().rev().map(str::trim).skip_while(|it| ["", "async"].contains(it));
        let attributes: Vec<_> = above.take_while(|line| line.starts_with("#[")).collect();
        attributes.iter().any(|it| it.starts_with("#[test") || it.starts_with("#[tokio::test"))
            && !attributes.iter().any(|it| it.starts_with("#[ignore"))
    });
    function || source.contains("scenarios! {") && source.contains(&format!(" {name}: \""))
}

#[test]
fn every_path_and_test_in_the_table_of_rules_exists() {
    let mut missing = Vec::new();
    for [_, code, tests] in rows() {
        missing.extend(names(code).filter(|path| read(path).is_none()));
        missing.extend(names(tests).filter(|test| !is_test(test)));
    }
    assert!(missing.is_empty(), "docs/rules.md names what does not exist: {missing:#?}");
    for no_test in ["tests/e2e/rules.rs::rows", "tests/e2e/rules.rs::absent", "README.md", ""] {
        assert!(!is_test(no_test), "{no_test}");
    }
}

#[test]
fn every_section_of_the_protocols_has_a_row() {
    let ledger = (1..=10).map(|number| format!("O{number}"));
    let promises = (1..=9).map(|number| format!("Promise {number}"));
    for section in ledger.chain(promises).chain(["Wire", "Permit"].map(String::from)) {
        let heading = format!("**{section}** ");
        assert!(rows().any(|[rule, ..]| rule.starts_with(&heading)), "{section} has no row");
    }
}
