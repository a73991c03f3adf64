//! A scratch folder to run the program in.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rusqlite::Connection;
use tempfile::{TempDir, tempdir};

pub(crate) struct Folder(pub(crate) TempDir);

pub(crate) fn in_time<T: Send + 'static>(wait: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(wait()));
    receiver.recv_timeout(Duration::from_secs(60)).expect("the process answers in time")
}

impl Folder {
    /// A folder whose `in.jsonl` holds `lines`.
    pub(crate) fn with(lines: impl AsRef<[u8]>) -> Self {
        let folder = tempdir().unwrap();
        fs::write(folder.path().join("in.jsonl"), lines).unwrap();
        Self(folder)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_swap-master"));
        command.current_dir(&self.0).args(args.split(' ')).stderr(Stdio::piped());
        command
    }

    pub(crate) fn spawn(&self, args: &str) -> Child {
        self.command(args).spawn().unwrap()
    }

    pub(crate) fn run(&self, args: &str) -> Output {
        let child = self.spawn(args);
        in_time(|| child.wait_with_output().unwrap())
    }

    #[track_caller]
    pub(crate) fn copy(&self, args: &str) {
        let output = self.run(args);
        assert!(output.status.success(), "{output:?}");
    }

    /// The copy fails with this message, and no file appears, goes or changes.
    #[track_caller]
    pub(crate) fn refuses(&self, args: &str, message: &str) {
        let (before, output) = (self.files(), self.run(args));
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(message), "{said}");
        assert!(self.files() == before, "the files have changed");
    }

    pub(crate) fn files(&self) -> BTreeMap<OsString, Vec<u8>> {
        let entries = fs::read_dir(&self.0).unwrap().map(Result::unwrap);
        let files = entries.filter(|entry| entry.file_type().unwrap().is_file());
        files.map(|file| (file.file_name(), fs::read(file.path()).unwrap())).collect()
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn db(&self, name: &str) -> Connection {
        Connection::open(self.path(name)).unwrap()
    }

    pub(crate) fn query(&self, name: &str, sql: &str) -> String {
        self.db(name).query_row(sql, [], |row| row.get(0)).unwrap()
    }
}
