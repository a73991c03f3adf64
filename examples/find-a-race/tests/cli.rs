//! The program as its users run it.

use std::process::Command;

/// The exit code and standard output.
fn find_a_race(args: &[&str]) -> (Option<i32>, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_find-a-race")).args(args).output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

fn seed_of(report: &str) -> &str {
    report.lines().next().unwrap().strip_prefix("seed ").unwrap()
}

#[test]
fn a_bare_run_shows_the_first_failing_seed_with_its_events() {
    let (code, report) = find_a_race(&[]);
    assert_eq!(code, Some(1));
    assert!(report.contains("Submit for Job(1)"), "{report}");
    let failure = report.lines().find(|line| line.starts_with("failed: ")).unwrap();
    assert!(failure.ends_with("has no arc in state Committing"), "{report}");
    for earlier in 0..seed_of(&report).parse().unwrap() {
        assert_eq!(find_a_race(&["--seed", &u64::to_string(&earlier)]).0, Some(0));
    }
}

#[test]
fn the_failing_seed_replays_with_identical_output() {
    let found = find_a_race(&[]);
    assert_eq!(find_a_race(&["--seed", seed_of(&found.1)]), found);
}

#[test]
fn the_race_is_in_a_minority_of_orders() {
    let fails = |seed: &u32| find_a_race(&["--seed", &seed.to_string()]).0 != Some(0);
    let failures = (0..100).filter(fails).count();
    assert!((1..25).contains(&failures), "{failures} of 100 seeds fail");
}

#[test]
fn the_corrected_table_passes_a_thousand_seeds_and_the_one_that_failed() {
    assert_eq!(find_a_race(&["--fixed"]), (Some(0), "1000 seeds passed\n".to_owned()));
    let (_, report) = find_a_race(&[]);
    let (code, replay) = find_a_race(&["--fixed", "--seed", seed_of(&report)]);
    assert_eq!((code, replay.lines().last()), (Some(0), Some("passed")));
}

#[test]
fn a_seed_that_is_no_number_is_refused() {
    assert_eq!(find_a_race(&["--seed", "seven"]), (Some(2), String::new()));
}
