//! One of creel's own log lines, and its way into `log` or `tracing`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use log::Level;

use crate::trace::Cause;

/// What a line is about. With the `tracing` feature, these are an event's fields and its span.
#[derive(Debug, Default)]
pub struct Facts {
    /// The path of the engine or the service.
    pub path: Option<String>,
    /// The name of a task's key, a machine's id or a job's id.
    pub key: Option<String>,
    /// The number of the attempt that has failed, from 1.
    pub attempt: Option<u32>,
    /// The wait before the next attempt.
    pub next_delay: Option<Duration>,
    /// The work that the line is about, if the logging thread is not doing it.
    pub cause: Cause,
}

impl Facts {
    /// The facts of a line about the engine or the service with this path.
    pub fn of(path: impl Into<String>) -> Self {
        Self { path: Some(path.into()), ..Self::default() }
    }
}

#[derive(Debug)]
pub(crate) struct Line {
    pub(crate) level: Level,
    pub(crate) text: String,
    pub(crate) facts: Facts,
}

impl Line {
    /// Whether anybody may be listening. This calls no user code.
    pub(crate) fn may_be_wanted(level: Level) -> bool {
        #[cfg(feature = "tracing")]
        if tracing::level_filters::LevelFilter::current() >= tracing::Level::ERROR {
            return true;
        }
        level <= log::max_level()
    }

    /// Gives the line to a `tracing` subscriber that wants it, or else to the logger.
    pub(crate) fn write(self) {
        let Self { level, text, facts } = self;
        ignore_panic(|| {
            let _span = facts.cause.enter_span();
            #[cfg(feature = "tracing")]
            {
                let Facts { path, key, attempt, next_delay, .. } = &facts;
                let next_delay = next_delay.map(tracing::field::debug);
                macro_rules! event {
                    ($level:expr) => {
                        if tracing::event_enabled!(target: "creel", $level) {
                            return tracing::event!(target: "creel", $level, path, key, attempt, next_delay, "{text}");
                        }
                    };
                }
                match level {
                    Level::Error => event!(tracing::Level::ERROR),
                    _ => event!(tracing::Level::WARN),
                }
            }
            log::log!(target: "creel", level, "{text}");
        });
    }
}

/// There is nowhere to report a panic in logging.
pub(crate) fn ignore_panic(log: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(log));
}
