//! creel's own log lines. The logger is user code: it may block or panic.

use std::collections::VecDeque;
use std::fmt;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

pub use log::Level;

use crate::sync::Mutex;
use crate::sync::thread::{Builder, JoinHandle};
use crate::{Duty, Role, Signal};

/// How many lines wait for a blocked logger, before later ones are only counted.
const MAX_LINES: usize = 1 << 16;

/// Logs an error through [`log_line`].
#[macro_export]
macro_rules! log_error {
    ($($text:tt)+) => { $crate::log_line($crate::Level::Error, format_args!($($text)+)) };
}

/// Logs a warning through [`log_line`].
#[macro_export]
macro_rules! log_warn {
    ($($text:tt)+) => { $crate::log_line($crate::Level::Warn, format_args!($($text)+)) };
}

/// Logs a line, and never panics. A thread that keeps a tree's deadlines, or that a stop waits for,
/// only queues the line.
pub fn log_line(level: Level, text: fmt::Arguments<'_>) {
    if level > log::max_level() {
        return;
    }
    let queue = Role::with(|role| {
        let keeps_deadlines = matches!(role.duty, Duty::Hooks | Duty::Drain | Duty::Watchdog);
        let is_awaited = role.owner.as_ref().is_some_and(|owner| owner.is_stopping());
        let has_threads = role.runtime.simulator().is_none();
        ((keeps_deadlines || is_awaited) && has_threads).then(|| role.runtime.log_queue.clone())
    });
    match queue.flatten() {
        Some(queue) => ignore_panic(|| queue.push(level, text.to_string())),
        None => write(level, text),
    }
}

fn write(level: Level, text: fmt::Arguments<'_>) {
    ignore_panic(|| log::log!(target: "creel", level, "{text}"));
}

/// There is nowhere to report a panic in logging.
fn ignore_panic(log: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(log));
}

/// Lines on their way to the logger. A thread writes them, and ends when none is left.
#[derive(Debug, Default)]
pub struct LogQueue {
    /// The logger is not called under this lock.
    state: Mutex<State>,
    /// Notified when the last line has been written.
    pub written: Signal,
}

#[derive(Debug, Default)]
struct State {
    lines: VecDeque<(Level, String)>,
    dropped: u64,
    is_writing: bool,
    writer: Option<JoinHandle<()>>,
}

impl LogQueue {
    fn push(self: &Arc<Self>, level: Level, line: String) {
        let mut state = self.state.lock();
        if state.lines.len() == MAX_LINES {
            state.dropped += 1;
            return;
        }
        state.lines.push_back((level, line));
        if !state.is_writing {
            let queue = self.clone();
            let writer = Builder::new().name("creel-log".to_owned());
            // If the spawn fails, the next line tries again.
            state.writer = writer.spawn(move || queue.write_all()).ok();
            state.is_writing = state.writer.is_some();
        }
    }

    fn write_all(&self) {
        while let Some((level, line)) = self.pop() {
            write(level, format_args!("{line}"));
        }
        self.written.notify();
    }

    fn pop(&self) -> Option<(Level, String)> {
        let mut state = self.state.lock();
        let line = state.lines.pop_front().or_else(|| match mem::take(&mut state.dropped) {
            0 => None,
            dropped => {
                Some((Level::Error, format!("the logger was blocked: {dropped} lines are lost")))
            }
        });
        state.is_writing = line.is_some();
        line
    }

    /// If every line has been written, joins the thread that wrote them and returns true.
    pub fn try_join(&self) -> bool {
        let mut state = self.state.lock();
        if state.is_writing {
            return false;
        }
        let writer = state.writer.take();
        drop(state);
        writer.map(JoinHandle::join);
        true
    }
}
