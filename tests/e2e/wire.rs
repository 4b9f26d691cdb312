//! `trilease wire inspect`.

use std::fs::{self, File};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{fails, succeeds, trilease};

fn vectors() -> Value {
    serde_json::from_str(include_str!("../../wire/tests/wire/wire-v1.json")).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn command(scratch: &TempDir, key: &[u8], scope: &str) -> Command {
    let file = scratch.path().join("key");
    fs::write(&file, key).unwrap();
    let mut command = trilease(["wire", "inspect", "--scope", scope, "--peer-key-file"]);
    command.arg(file);
    command
}

/// Inspects `input` under the vectors' key, with both files saved by `save`.
fn inspect(input: &str, save: fn(&str) -> Vec<u8>) -> Vec<Value> {
    let (scratch, vectors) = (tempfile::tempdir().unwrap(), vectors());
    let file = scratch.path().join("input");
    fs::write(&file, save(input)).unwrap();
    let key = save(&format!("{}\n", text(&vectors["peer_key"])));
    let mut command = command(&scratch, &key, text(&vectors["scope"]));
    let output = succeeds(command.stdin(File::open(file).unwrap()));
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn clean(text: &str) -> Vec<u8> {
    text.into()
}

#[test]
fn each_vector_gets_its_verdict() {
    let vectors = vectors();
    let messages = vectors["messages"].as_array().unwrap().iter().filter(|it| it["hex"] != "");
    let pairs = vectors["pairs"].as_array().unwrap();
    let cases = Vec::from_iter(messages.chain(pairs));
    let line = |case: &&Value| match case.get("hex") {
        Some(hex) => format!("{}\n", text(hex)),
        None => format!("{} {}\n", text(&case["request"]), text(&case["reply"])),
    };
    let verdicts = inspect(&String::from_iter(cases.iter().map(line)), clean);
    assert_eq!(verdicts.len(), cases.len());
    for (case, verdict) in cases.into_iter().zip(verdicts) {
        for member in ["valid", "authentic", "type", "signing_hex", "request_digest", "matches"] {
            let agrees = case.get(member).is_none_or(|expected| *expected == verdict[member]);
            assert!(agrees, "{member} of {}", case["name"]);
        }
        assert_eq!(verdict["error"].is_string(), case["valid"] == false);
    }
}

#[test]
fn files_as_windows_saves_them_read_like_clean_ones() {
    fn windows(text: &str) -> String {
        format!("\u{feff}{}", text.to_uppercase().replace('\n', " \r\n\r\n"))
    }
    let input = format!("{}\n", text(&vectors()["messages"][1]["hex"])).repeat(2);
    let expected = inspect(&input, clean);
    assert_eq!(expected[1]["authentic"], true);
    assert_eq!(expected[1]["fields"]["header"]["operation"], "Prepare");
    assert_eq!(inspect(&input, |text| windows(text).into()), expected);
    let utf16 = |text: &str| windows(text).encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(inspect(&input, utf16), expected);
}

#[test]
fn a_bad_line_gets_an_error_and_the_next_is_still_read() {
    let good = text(&vectors()["messages"][0]["hex"]).to_owned();
    let verdicts = inspect(&format!("xy\n00 00 00\n{}\n{good}", "0".repeat(2 << 20)), clean);
    for (verdict, cause) in verdicts.iter().zip(["not hex", "one message", "too long"]) {
        assert!(text(&verdict["error"]).contains(cause), "{verdict}");
    }
    assert_eq!(verdicts[3]["authentic"], true);
}

#[test]
fn a_bad_key_or_scope_is_named() {
    let (scratch, good) = (tempfile::tempdir().unwrap(), "ab".repeat(32));
    fails(&mut command(&scratch, b"abcd", &good), "64 hex digits");
    fails(&mut command(&scratch, good.as_bytes(), "abcd"), "--scope");
    fails(&mut command(&scratch, good.as_bytes(), &"0".repeat(64)), "all zero");
}
