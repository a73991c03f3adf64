//! The real process, on real files.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tempfile::{TempDir, tempdir};

fn spawn(folder: &Path, args: &str) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mr-app-master"));
    command.current_dir(folder).args(args.split(' ')).env_remove("RUST_LOG");
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn in_time<T: Send + 'static>(wait: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(wait()));
    receiver.recv_timeout(Duration::from_secs(60)).expect("the process answers in time")
}

fn run(folder: &TempDir, args: &str) -> Output {
    let child = spawn(folder.path(), args);
    in_time(|| child.wait_with_output().unwrap())
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[track_caller]
fn assert_counts(output: &Output, expected: &[u8]) {
    assert!(output.status.success(), "{}", text(&output.stderr));
    assert_eq!(output.stdout.escape_ascii().to_string(), expected.escape_ascii().to_string());
}

#[track_caller]
fn assert_refused(output: &Output, naming: &str) {
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    assert!(text(&output.stderr).contains(naming), "{}", text(&output.stderr));
}

fn folder_with(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

/// This crate's own sources, and a plain count of their words.
fn real_text() -> (TempDir, Vec<u8>) {
    let (folder, mut counts) = (tempdir().unwrap(), BTreeMap::<String, u64>::new());
    let entries = walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).into_iter();
    for (at, entry) in entries.map(Result::unwrap).filter(|e| e.file_type().is_file()).enumerate() {
        let text = fs::read_to_string(entry.path()).unwrap();
        text.split_ascii_whitespace().for_each(|word| *counts.entry(word.into()).or_default() += 1);
        fs::write(folder.path().join(at.to_string()), text).unwrap();
    }
    let lines: String = counts.iter().map(|(word, count)| format!("{word}\t{count}\n")).collect();
    (folder, lines.into_bytes())
}

#[test]
fn real_text_is_counted_as_a_plain_count_does_it_with_any_workers_and_reducers() {
    let (folder, expected) = real_text();
    for args in [".", "--workers 1 --reducers 1 .", "--workers 7 --reducers 31 ."] {
        assert_counts(&run(&folder, args), &expected);
    }
}

#[test]
fn injected_failures_do_not_change_the_counts() {
    let (folder, expected) = real_text();
    let output = run(&folder, "--fail-rate 0.1 --reducers 30 --seed 1 .");
    assert_counts(&output, &expected);
    assert!(text(&output.stderr).contains("failed: "));
    assert!(!text(&output.stderr).contains("failed: 0,"), "{}", text(&output.stderr));
}

#[test]
fn a_twin_finishes_the_task_of_a_stalled_attempt() {
    let (folder, expected) = real_text();
    let output = run(&folder, "--stall-rate 0.05 --workers 16 --reducers 40 --seed 1 .");
    assert_counts(&output, &expected);
    assert!(!text(&output.stderr).contains("speculative: 0"), "{}", text(&output.stderr));
}

#[test]
fn a_task_that_always_fails_or_falls_silent_fails_the_job_and_is_named() {
    let folder = folder_with(&[("a.txt", b"word")]);
    assert_refused(&run(&folder, "--fail-rate 1 a.txt"), "a.txt failed 4 times: injected failure");
    let silent = run(&folder, "--stall-rate 1 --timeout 0.02 a.txt");
    assert_refused(&silent, "a.txt failed 4 times: it fell silent");
}

#[test]
fn boms_line_ends_raw_bytes_and_empty_files_are_taken_as_they_come() {
    let folder = folder_with(&[
        ("bom", b"\xef\xbb\xbfa b\r\n\r\n\xff\0\r\n"),
        ("deep/er/utf16", b"\xff\xfea\0 \0\xe9\0"),
        ("deep/empty", b""),
        (".hidden", b"\xff\0\x0ba"),
    ]);
    assert_counts(&run(&folder, "."), b"a\t3\nb\t1\n\xc3\xa9\t1\n\xff\0\t2\n");
    assert_counts(&run(&tempdir().unwrap(), "."), b"");
}

#[test]
fn a_missing_file_or_a_bad_flag_is_named() {
    let folder = folder_with(&[("a.txt", b"word")]);
    assert_refused(&run(&folder, "a.txt absent.txt"), "absent.txt");
    assert_refused(&run(&folder, "--trace absent/trace.json a.txt"), "absent/trace.json");
    assert_refused(&run(&folder, "--trace a.txt ."), "will not overwrite input a.txt");
    for flag in ["--workers 0", "--reducers 0", "--fail-rate NaN", "--timeout 0", "--unknown 1"] {
        assert_refused(&run(&folder, &format!("{flag} a.txt")), flag.split(' ').next().unwrap());
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let words: String = (0..50_000).map(|number| format!("{number} ")).collect();
    let folder = folder_with(&[("words", words.as_bytes())]);
    let mut child = spawn(folder.path(), "words");
    drop(child.stdout.take());
    let output = in_time(|| child.wait_with_output().unwrap());
    assert!(output.status.success() && !text(&output.stderr).contains("error"), "{output:?}");
}

#[test]
fn the_trace_is_json_with_the_events_of_all_three_machines() {
    let folder = folder_with(&[("a.txt", b"word")]);
    assert_counts(&run(&folder, "--trace trace.json a.txt"), b"word\t1\n");
    let trace = fs::read(folder.path().join("trace.json")).unwrap();
    let trace = serde_json::from_slice::<serde_json::Value>(&trace).unwrap().to_string();
    for name in ["TaskSucceeded", "AttemptReady", "map_0_0"] {
        assert!(trace.contains(name), "{name} is not in {trace}");
    }
}

#[test]
fn the_readme_shows_the_current_diagrams() {
    let diagrams = text(&run(&tempdir().unwrap(), "--diagram").stdout);
    assert_eq!(diagrams.matches("```mermaid").count(), 3);
    let readme = include_str!("../README.md").replace("\r\n", "\n");
    assert!(readme.contains(&diagrams), "put this in README.md:\n{diagrams}");
}

#[cfg(unix)]
#[test]
fn links_are_followed_on_the_command_line_only_so_a_loop_is_harmless() {
    use std::os::unix::fs::symlink;
    let folder = folder_with(&[("in/a.txt", b"word")]);
    symlink(".", folder.path().join("in/loop")).unwrap();
    symlink("self", folder.path().join("in/self")).unwrap();
    let output = run(&folder, "in/loop");
    assert_counts(&output, b"word\t1\n");
    assert!(text(&output.stderr).contains("skipped links and special files: 2"));
    assert_refused(&run(&folder, "in/self"), "in/self");
}

#[cfg(unix)]
#[test]
fn ctrl_c_kills_the_job_and_gives_no_result() {
    let folder = folder_with(&[("a", b"a"), ("b", b"b"), ("c", b"c")]);
    let mut child = spawn(folder.path(), "--stall-rate 1 --workers 2 .");
    let (output, rest) = in_time(move || {
        let mut progress = BufReader::new(child.stderr.take().unwrap());
        assert!((&mut progress).lines().any(|line| line.unwrap().starts_with("map ")));
        let interrupt = format!("kill -INT {}", child.id());
        assert!(Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
        let mut rest = String::new();
        progress.read_to_string(&mut rest).unwrap();
        (child.wait_with_output().unwrap(), rest)
    });
    assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{output:?}");
    assert!(rest.contains("job Killed") && rest.contains("error: the job was killed"), "{rest}");
}

#[test]
fn malformed_utf16_fails_the_job_and_names_the_file() {
    let (surrogate, odd_length) = (b"\xff\xfea\0\0\xd8 \0", b"\xfe\xff\0a\0");
    let folder = folder_with(&[("le", surrogate), ("be", odd_length)]);
    for (name, encoding) in [("le", "UTF-16LE"), ("be", "UTF-16BE")] {
        let cause = format!("cannot read it: the text is malformed {encoding}");
        assert_refused(&run(&folder, name), &format!("{name} failed 4 times: {cause}"));
    }
}

#[test]
fn utf16_characters_survive_the_ends_of_buffers() {
    let text = format!("\u{feff}{}", "日本😀 ".repeat(20_000));
    let bytes = Vec::from_iter(text.encode_utf16().flat_map(u16::to_be_bytes));
    assert_counts(&run(&folder_with(&[("a", &bytes)]), "a"), "日本😀\t20000\n".as_bytes());
}
