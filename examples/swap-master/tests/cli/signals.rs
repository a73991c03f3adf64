//! Copies from a FIFO, which the test can hold at any point.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Output};

use rustix::process::{Pid, Signal, kill_process};

use crate::folder::{Folder, in_time};

fn fifo(folder: &Folder) -> PathBuf {
    let pipe = folder.path("pipe.jsonl");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    pipe
}

/// Returns once the program has opened its source.
fn writer(pipe: PathBuf) -> fs::File {
    in_time(|| fs::File::options().write(true).open(pipe).unwrap())
}

/// The source is a pipe that never ends, so only the signal can end the copy.
fn kill_in_mid_copy(folder: &Folder, signal: Signal, target: &str) -> Output {
    let pipe = fifo(folder);
    let child = folder.spawn(&format!("--overwrite pipe.jsonl {target}"));
    in_time(move || {
        let mut pipe = fs::File::options().write(true).open(pipe).unwrap();
        let line = format!("{{\"w\":\"{}\"}}\n", "x".repeat(1000));
        // More than SQLite's cache holds, so pages have reached the file.
        (0..5000).for_each(|_| pipe.write_all(line.as_bytes()).unwrap());
        kill_process(Pid::from_child(&child), signal).unwrap();
        while pipe.write_all(line.as_bytes()).is_ok() {}
        child.wait_with_output().unwrap()
    })
}

#[test]
fn ctrl_c_interrupts_the_copy_and_leaves_every_file_as_it_was() {
    for target in ["old.jsonl", "old.sqlite", "new.jsonl", "new.sqlite"] {
        let folder = Folder::with("{\"v\":1}\n");
        folder.copy("in.jsonl old.jsonl");
        folder.copy("in.jsonl old.sqlite");
        let (before, output) = (folder.files(), kill_in_mid_copy(&folder, Signal::INT, target));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains("interrupted"), "{output:?}");
        assert!(folder.files() == before, "{target}: the files have changed");
    }
}

#[test]
fn the_target_has_its_old_rows_even_after_sigkill() {
    for target in ["old.jsonl", "old.sqlite"] {
        let folder = Folder::with("{\"v\":1}\n");
        folder.copy(&format!("in.jsonl {target}"));
        assert!(!kill_in_mid_copy(&folder, Signal::KILL, target).status.success());
        folder.copy(&format!("{target} back.jsonl"));
        assert_eq!(folder.read("back.jsonl"), "{\"v\":1}\n");
    }
}

#[track_caller]
fn ctrl_c_leaves_no_file(folder: &Folder, child: Child) {
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let output = in_time(|| child.wait_with_output().unwrap());
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.ends_with(": interrupted\n"), "{said}");
    assert_eq!(folder.files().into_keys().collect::<Vec<_>>(), ["in.jsonl"]);
}

#[cfg(target_os = "linux")]
#[test]
fn ctrl_c_interrupts_the_wait_for_a_fifo_that_nobody_opens() {
    use rustix::fs::inotify;
    let folder = Folder::with("");
    fifo(&folder);
    let watch = inotify::init(inotify::CreateFlags::CLOEXEC).unwrap();
    inotify::add_watch(&watch, folder.0.path(), inotify::WatchFlags::CREATE).unwrap();
    let child = folder.spawn("pipe.jsonl out.jsonl");
    // The staged file appears just before the program opens its source.
    in_time(|| rustix::io::read(watch, &mut [0; 1024]).unwrap());
    ctrl_c_leaves_no_file(&folder, child);
}

#[test]
fn ctrl_c_interrupts_the_wait_for_a_fifo_that_is_silent() {
    let folder = Folder::with("");
    let pipe = fifo(&folder);
    let child = folder.spawn("pipe.jsonl out.jsonl");
    let _silent = writer(pipe);
    ctrl_c_leaves_no_file(&folder, child);
}

#[test]
fn a_journal_that_appears_during_the_copy_fails_the_copy() {
    let folder = Folder::with("");
    let pipe = fifo(&folder);
    let child = folder.spawn("pipe.jsonl out.sqlite");
    let mut pipe = writer(pipe);
    fs::write(folder.path("out.sqlite-wal"), "rows").unwrap();
    pipe.write_all(b"{\"v\":1}\n").unwrap();
    drop(pipe);
    assert!(!in_time(|| child.wait_with_output().unwrap()).status.success());
    assert_eq!(folder.files().into_keys().collect::<Vec<_>>(), ["in.jsonl", "out.sqlite-wal"]);
}
