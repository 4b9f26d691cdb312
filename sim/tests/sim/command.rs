use std::process::{Command, Output};

fn sim(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_trilease-sim")).args(arguments).output().unwrap()
}

fn digest(arguments: &[&str]) -> String {
    let output = sim(arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().split_whitespace().last().unwrap().to_owned()
}

#[test]
fn a_seed_and_its_saved_scenario_give_one_trace_in_any_process() {
    let directory = tempfile::tempdir().unwrap();
    let out = directory.path().to_str().unwrap();
    let digests = ["8", "9"].map(|seed| {
        let first = digest(&["--seed", seed, "--save", "--out", out]);
        assert_eq!(first, digest(&["--scenario", &format!("{out}/seed-{seed}.json"), "--log"]));
        first
    });
    assert_ne!(digests[0], digests[1]);
    let page = std::fs::read_to_string(format!("{out}/seed-8.html")).unwrap();
    assert!(["Seed 8 passed", "promise from", "leader"].iter().all(|text| page.contains(text)));
}

#[test]
fn a_sweep_that_misses_a_goal_fails_and_names_it() {
    let output = sim(&["--seeds", "0..1", "--coverage"]);
    assert_eq!(output.status.code(), Some(1));
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("1 passed, 0 failed") && text.contains("never reached: "), "{text}");
}

#[test]
fn bad_arguments_are_refused_with_their_cause() {
    for (arguments, cause) in [
        (&["--seeds", "5..5"][..], "holds no seed"),
        (&["--seeds", "5"], "START..END"),
        (&["--scenario", "missing.json"], "missing.json"),
        (&[], "--seed"),
    ] {
        let output = sim(arguments);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8(output.stderr).unwrap().contains(cause), "{cause}");
    }
}
