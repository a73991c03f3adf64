//! The program as its users run it.

use std::process::Command;

/// The exit code, standard output and standard error.
fn push_daemon(args: &[&str]) -> (Option<i32>, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_push-daemon")).args(args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code(), text(output.stdout), text(output.stderr))
}

fn value<'a>(text: &'a str, label: &str) -> &'a str {
    text.lines().find_map(|line| line.strip_prefix(label)).expect(text)
}

#[test]
fn many_changes_become_few_pushes_and_every_live_client_ends_on_the_last() {
    let (code, report, log) = push_daemon(&[]);
    assert_eq!((code, value(&report, "changes made: ")), (Some(0), "3000"), "{log}");
    let pushes: u32 = value(&report, "pushes sent: ").parse().unwrap();
    assert!((7 * 3..3000).contains(&pushes), "{report}");
    assert!(report.ends_with("all 7 live clients hold the last version (1000) of every service\n"));
}

#[test]
fn a_flaky_client_is_retried_and_nobody_waits_for_a_dead_one() {
    let (code, _, log) = push_daemon(&["--clients", "20", "--changes", "1"]);
    assert_eq!(code, Some(0), "{log}");
    let failed = |label| format!("to {} failed", value(&log, label));
    let (before, after) = log.split_once("the live clients are up to date").unwrap();
    assert_eq!(log.matches(&failed("flaky client: ")).count(), 3, "{log}");
    assert!(!before.contains(&failed("dead client: ")), "{log}");
    assert_eq!(after.matches(&format!("dropped {} ", value(&log, "dead client: "))).count(), 3);
}

#[test]
fn a_bad_flag_is_named() {
    let (code, report, log) = push_daemon(&["--changes", "0"]);
    assert_eq!((code, report.as_str()), (Some(2), ""));
    assert!(log.contains("--changes"), "{log}");
}
