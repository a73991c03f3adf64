//! creel's own log lines.

use std::fmt;

pub use log::Level;

use crate::log_line::{Facts, Line, ignore_panic};
use crate::role::{Duty, Role};
use crate::trace::Cause;

/// Logs an error through [`log_line`]. The text may follow `facts = ...;`.
#[macro_export]
macro_rules! log_error {
    (facts = $facts:expr; $($text:tt)+) => {
        $crate::log_line($crate::Level::Error, || $facts, format_args!($($text)+))
    };
    ($($text:tt)+) => { $crate::log_error!(facts = $crate::Facts::default(); $($text)+) };
}

/// Logs a warning through [`log_line`]. The text may follow `facts = ...;`.
#[macro_export]
macro_rules! log_warn {
    (facts = $facts:expr; $($text:tt)+) => {
        $crate::log_line($crate::Level::Warn, || $facts, format_args!($($text)+))
    };
    ($($text:tt)+) => { $crate::log_warn!(facts = $crate::Facts::default(); $($text)+) };
}

/// Logs a line, and never panics. A thread that keeps a tree's deadlines, or that a stop waits for,
/// only queues the line.
pub fn log_line(level: Level, facts: impl FnOnce() -> Facts, text: fmt::Arguments<'_>) {
    if !Line::may_be_wanted(level) {
        return;
    }
    let queue = Role::with(|role| {
        let keeps_deadlines = matches!(role.duty, Duty::Hooks(_) | Duty::Drain(_) | Duty::Watchdog);
        let is_awaited = role.owner.as_ref().is_some_and(|owner| owner.is_stopping());
        let has_threads = role.runtime.simulator().is_none();
        let queue = role.runtime.log_queue.clone();
        ((keeps_deadlines || is_awaited) && has_threads).then_some((queue, keeps_deadlines))
    });
    ignore_panic(|| {
        let mut line = Line { level, text: text.to_string(), facts: facts() };
        let Some((queue, keeps_deadlines)) = queue.flatten() else { return line.write() };
        if !keeps_deadlines {
            line.facts.cause.merge(Cause::current());
        }
        queue.push(line);
    });
}
