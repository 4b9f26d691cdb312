//! The simulator's own runs: kept scenarios, a few drawn ones, and the command.

mod command;

use std::path::Path;

use trilease_sim::{Scenario, run};

fn assert_passes(name: &str, scenario: &Scenario) {
    if let Some(failure) = run(scenario).failure {
        panic!("{name} failed {failure}");
    }
}

/// Each once found a fault in the product, or catches a weakening that drawn seeds seldom do.
#[test]
fn every_kept_scenario_passes() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scenarios");
    let paths: Vec<_> = directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let scenario: Scenario = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        assert_eq!(scenario.validate(), Ok(()));
        assert_passes(&format!("--scenario {}", path.display()), &scenario);
    }
}

#[test]
fn the_first_seeds_pass() {
    for seed in 0..8 {
        assert_passes(&format!("--seed {seed}"), &Scenario::draw(seed));
    }
}
