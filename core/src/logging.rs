//! creel's own log lines.

use std::fmt;

pub use log::Level;

use crate::log_queue::{ignore_panic, write};
use crate::role::{Duty, Role};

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
        let keeps_deadlines = matches!(role.duty, Duty::Hooks(_) | Duty::Drain(_) | Duty::Watchdog);
        let is_awaited = role.owner.as_ref().is_some_and(|owner| owner.is_stopping());
        let has_threads = role.runtime.simulator().is_none();
        ((keeps_deadlines || is_awaited) && has_threads).then(|| role.runtime.log_queue.clone())
    });
    match queue.flatten() {
        Some(queue) => ignore_panic(|| queue.push(level, text.to_string())),
        None => write(level, text),
    }
}
