//! The real process, on real files.

#![cfg(unix)]

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
const PATIENCE: Duration = Duration::from_secs(20);

/// A folder in which each of these files holds `abc`.
fn folder(files: &[&str]) -> TempDir {
    let root = TempDir::new().unwrap();
    for path in files.iter().map(|file| root.path().join(file)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "abc").unwrap();
    }
    root
}

/// Makes a file that takes no space, and minutes to read.
fn make_huge(root: &TempDir, file: &str) {
    File::create(root.path().join(file)).unwrap().set_len(1 << 40).unwrap();
}

fn command(root: &TempDir, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_job-runner"));
    command.current_dir(root).args(args).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn signal(name: &str, id: u32) {
    Command::new("sh").args(["-c", &format!("kill -{name} {id}")]).status().unwrap();
}

/// Kills the process, and fails the test, if `wait` takes too long.
fn in_time<T: Send + 'static>(id: u32, wait: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(wait()).is_ok());
    receiver.recv_timeout(PATIENCE).inspect_err(|_| signal("KILL", id)).unwrap()
}

fn finish(child: Child) -> Output {
    in_time(child.id(), || child.wait_with_output().unwrap())
}

/// The exit code, standard output and standard error.
fn run(command: &mut Command) -> (Option<i32>, String, String) {
    let Output { status, stdout, stderr } = finish(command.spawn().unwrap());
    (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

fn lines(files: &[&str]) -> String {
    files.iter().map(|file| format!("{ABC}  {file}\n")).collect()
}

#[test]
fn sums_come_in_the_order_of_arguments_and_names_in_either_mode() {
    let files = ["z/1", "z/deep/2", "z/é 3", "a/1", "single"];
    let root = folder(&files);
    for mode in ["FIFO", "para"] {
        let ran = run(&mut command(&root, &["--mode", mode, "z", "a", "single"]));
        assert_eq!(ran, (Some(0), lines(&files), String::new()));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_output_is_that_of_sha256sum_for_any_size_and_name() {
    use std::os::unix::ffi::OsStrExt;

    let root = folder(&[]);
    let names: [&[u8]; 6] = [b"./ a", b"./-b", b"./c\\d", b"./e\nf", b"./g\t*", b"./h\xff"];
    let names = names.map(std::ffi::OsStr::from_bytes);
    for (name, size) in names.iter().zip([0, 1, 65_535, 65_536, 65_537, 300_000]) {
        let bytes: Vec<_> = (0..size).map(|n| (n % 251) as u8).collect();
        fs::write(root.path().join(name), bytes).unwrap();
    }
    let expected = Command::new("sha256sum").args(names).current_dir(&root).output().unwrap();
    assert_eq!(finish(command(&root, &["."]).spawn().unwrap()), expected);
}

#[test]
fn what_cannot_be_read_is_named_and_the_rest_is_summed() {
    let root = folder(&["a/file"]);
    symlink("nowhere", root.path().join("a/broken")).unwrap();
    symlink("file", root.path().join("a/link")).unwrap();
    symlink(".", root.path().join("a/loop")).unwrap();
    UnixListener::bind(root.path().join("a/socket")).unwrap();
    let (code, sums, errors) = run(&mut command(&root, &["missing", "a", "a/socket"]));
    assert_eq!((code, sums), (Some(1), lines(&["a/file", "a/link"])));
    for text in ["missing: No such", "a/broken: No such", "a/socket: not a folder", "3 of 5"] {
        assert!(errors.contains(text), "{errors}");
    }
}

#[test]
fn a_bad_flag_is_named() {
    let root = folder(&["a/1"]);
    for (flag, value, text) in [
        ("--mode", "lifo", "FIFO and PARA"),
        ("--workers", "0", "--workers"),
        ("--workers", "4097", "--workers"),
        ("--per-group", "0", "--per-group"),
    ] {
        let (code, sums, errors) = run(&mut command(&root, &[flag, value, "a"]));
        assert!(code == Some(2) && sums.is_empty() && errors.contains(text), "{errors}");
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly_without_reading_the_rest() {
    let root = folder(&["a/1"]);
    make_huge(&root, "a/2");
    let (_, closed) = std::io::pipe().unwrap();
    let ran = run(command(&root, &["a"]).stdout(closed));
    assert_eq!(ran, (Some(0), String::new(), String::new()));
}

#[test]
fn ctrl_c_cancels_and_lists_the_jobs_that_never_ran() {
    let root = folder(&["a/1", "a/2", "a/3", "a/4"]);
    make_huge(&root, "a/2");
    let mut child = command(&root, &["--per-group", "1", "a"]).spawn().unwrap();
    let mut sums = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let (first, sums) = in_time(child.id(), move || (sums.next(), sums));
    assert_eq!(first, Some(format!("{ABC}  a/1")));
    signal("INT", child.id());
    let output = finish(child);
    let errors = String::from_utf8(output.stderr).unwrap();
    // The signal may, rarely, come before the job of `a/2` has started.
    let rest = errors.strip_prefix("cut short: ").or(errors.strip_prefix("never ran: ")).unwrap();
    assert!(rest.starts_with("a/2\nnever ran: a/3\nnever ran: a/4\n"), "{errors}");
    assert!(errors.contains("interrupted: of 4 files"), "{errors}");
    assert_eq!((output.status.code(), sums.count()), (Some(1), 0));
}
