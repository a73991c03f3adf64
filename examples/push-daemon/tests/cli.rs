//! The program as its users run it.

#[cfg(unix)]
#[path = "../../../tests/common/process.rs"]
mod process;

use std::io;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_push-daemon"));
    command.args(args);
    command
}

/// The exit code, standard output and standard error.
fn finish(mut command: Command) -> (Option<i32>, String, String) {
    let (sender, output) = mpsc::channel();
    thread::spawn(move || sender.send(command.output().unwrap()));
    let output = output.recv_timeout(Duration::from_secs(60)).expect("the process ends in time");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code(), text(output.stdout), text(output.stderr))
}

fn push_daemon(args: &[&str]) -> (Option<i32>, String, String) {
    finish(command(args))
}

/// A closed pipe and, on Linux, a full device.
fn broken_outputs() -> Vec<Stdio> {
    let (_, closed) = io::pipe().unwrap();
    vec![
        closed.into(),
        #[cfg(target_os = "linux")]
        std::fs::File::options().write(true).open("/dev/full").unwrap().into(),
    ]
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

#[test]
fn a_report_that_cannot_be_written_is_an_error_and_no_panic() {
    for output in broken_outputs() {
        let mut command = command(&[]);
        command.stdout(output);
        let (code, _, log) = finish(command);
        assert!(code == Some(1) && log.contains("error: cannot write the report: "), "{log}");
    }
}

#[test]
fn a_log_that_cannot_be_written_stops_no_push() {
    for output in broken_outputs() {
        let mut command = command(&[]);
        command.stderr(output);
        let (code, report, _) = finish(command);
        assert!(code == Some(0) && report.contains("all 7 live clients hold"), "{code:?} {report}");
    }
}

#[cfg(unix)]
#[test]
fn ctrl_c_or_sigterm_stops_the_daemon_in_order() {
    use process::{Process, Signal};
    for signal in [Signal::INT, Signal::TERM] {
        let mut daemon = Process::spawn(command(&["--changes", &u32::MAX.to_string()]));
        daemon.expect("dead client: ");
        daemon.signal(signal);
        assert_eq!(daemon.finish().code(), Some(1), "{:#?}", daemon.output);
        // Only a stop that finishes the accepted pushes gets as far as dropping the dead client.
        let dropped = daemon.output.iter().filter(|line| line.starts_with("dropped "));
        assert_eq!(dropped.count(), 3, "{:#?}", daemon.output);
        assert!(daemon.output.last().unwrap().starts_with("error: interrupted"));
    }
}
