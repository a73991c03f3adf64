//! Helpers for the integration tests. Every wait in them fails the test after [`PATIENCE`].

#![allow(dead_code, unreachable_pub, reason = "each test binary uses its own part")]

mod manual_tree;

use std::fmt::Debug;
use std::process::Command;
use std::sync::{Arc, Condvar, LazyLock, Mutex, Once};
use std::time::{Duration, Instant};
use std::{env, io, panic, thread};

use creel::{Service, ServiceHandle};
use crossbeam_channel::RecvTimeoutError;
#[allow(unused_imports, reason = "each test binary uses its own part")]
pub use manual_tree::{ManualTree, failures, steady};

/// How long a test waits for something that must happen.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// A timeout that is meant to pass.
pub const BRIEF: Duration = Duration::from_millis(10);

/// A tree that has been inited and started.
#[track_caller]
pub fn started(service: impl Service) -> ServiceHandle {
    let tree = ServiceHandle::new(service);
    tree.init().unwrap();
    tree.start().unwrap();
    tree
}

/// A record of what happened, shared between threads.
#[derive(Debug)]
pub struct Log<T = String>(Arc<(Mutex<Vec<T>>, Condvar)>);

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Clone + Debug> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, entry: impl Into<T>) {
        self.0.0.lock().unwrap().push(entry.into());
        self.0.1.notify_all();
    }

    /// As [`push`](Self::push), for an `on_unfinished` callback.
    pub fn save(&self, entry: impl Into<T>) -> anyhow::Result<()> {
        self.push(entry);
        Ok(())
    }

    pub fn entries(&self) -> Vec<T> {
        self.0.0.lock().unwrap().clone()
    }

    /// The entries so far, which leave the log.
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.0.lock().unwrap())
    }

    /// Waits until the entries are as wanted, and returns them.
    #[track_caller]
    pub fn wait_until(&self, wanted: impl Fn(&[T]) -> bool) -> Vec<T> {
        let entries = self.0.0.lock().unwrap();
        let waited = self.0.1.wait_timeout_while(entries, PATIENCE, |entries| !wanted(entries));
        let entries = waited.unwrap().0.clone();
        assert!(wanted(&entries), "gave up waiting; the log holds {entries:?}");
        entries
    }

    #[track_caller]
    pub fn wait_for<E>(&self, entry: E)
    where
        T: PartialEq<E>,
    {
        self.wait_until(|entries| entries.iter().any(|logged| *logged == entry));
    }
}

/// Holds a callback in the middle of its run, until the test lets it go.
#[derive(Clone, Debug)]
pub struct Hold(Log<&'static str>);

impl Hold {
    pub fn new() -> Self {
        Self(Log::new())
    }

    /// Called by the callback: blocks until [`release`](Self::release).
    pub fn here(&self) {
        self.0.push("reached");
        self.0.wait_for("released");
    }

    /// Called by the test: waits until a callback is held.
    #[track_caller]
    pub fn reached(&self) {
        self.0.wait_for("reached");
    }

    /// Lets all callbacks go, later ones too.
    pub fn release(&self) {
        self.0.push("released");
    }
}

/// Runs a closure when it is dropped.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// A call that blocks, on a thread of its own.
pub struct Background<T>(crossbeam_channel::Receiver<T>, thread::JoinHandle<()>);

pub fn background<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> Background<T> {
    let (sender, receiver) = crossbeam_channel::bounded(1);
    Background(receiver, thread::spawn(move || drop(sender.send(call()))))
}

impl<T> Background<T> {
    #[track_caller]
    pub fn join(self) -> T {
        let answer = self.0.recv_timeout(PATIENCE);
        assert!(!matches!(answer, Err(RecvTimeoutError::Timeout)), "the call did not return");
        self.1.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
        answer.unwrap()
    }
}

/// Polls for something that has no notification, such as a line of a status.
#[track_caller]
pub fn eventually<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(answer) = poll() {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting");
        thread::yield_now();
    }
}

/// Runs the calling test again in a process of its own, with these variables, and `body` there.
/// This is for a test that counts the process's threads or memory.
#[track_caller]
pub fn in_own_process(variables: &[(&str, &str)], body: impl FnOnce()) {
    const MARK: &str = "CREEL_TEST_OWN_PROCESS";
    if env::var_os(MARK).is_some() {
        return body();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--test-threads=1", "--nocapture"]);
    command.env(MARK, "1").envs(variables.iter().copied());
    let (reader, writer) = io::pipe().unwrap();
    let mut child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    // The output ends only once the command's copies of the pipe are closed too.
    drop(command);
    let output = background(|| io::read_to_string(reader).unwrap()).0;
    let text = output.recv_timeout(30 * PATIENCE).unwrap_or_else(|_| {
        child.kill().unwrap();
        format!("gave up waiting, after:\n{}", output.recv_timeout(PATIENCE).unwrap_or_default())
    });
    assert!(child.wait().unwrap().success() && text.contains(" 1 passed"), "{text}");
}

/// The warnings and errors that any test logs from now on.
pub fn logged() -> &'static Log {
    static LINES: LazyLock<Log> = LazyLock::new(Log::new);
    static INSTALL: Once = Once::new();
    struct Logger;

    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            LINES.push(format!("{} {}", record.level(), record.args()));
        }

        fn flush(&self) {}
    }

    INSTALL.call_once(|| {
        log::set_logger(&Logger).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
    });
    &LINES
}

/// The lines logged so far about the service or the job with this name.
pub fn logged_about(name: &str) -> Vec<String> {
    logged().entries().into_iter().filter(|line| line.contains(&format!("`{name}`"))).collect()
}
