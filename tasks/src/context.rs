//! What a running task can see and say, and what can be asked about a key.

use std::cell::Cell;
use std::ops::Deref;
use std::time::Duration;

use creel_engine::CallContext;

/// A running task's view of its engine: the time, the stop, its timeout, and `fail`.
pub type TaskContext<'a> = CallContext<'a>;

/// A delayed task's view of its engine. It derefs to the [`TaskContext`].
#[derive(Debug)]
pub struct DelayContext<'a> {
    pub(crate) call: CallContext<'a>,
    pub(crate) attempt: u32,
    pub(crate) again_after: Cell<Option<Duration>>,
}

impl DelayContext<'_> {
    /// The number of this attempt, from 1. It is 1 again after a run that has succeeded.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// If this run succeeds, runs the task again after `delay`, as the processor leaves it.
    ///
    /// That is no failure, and a stop neither runs it early nor counts it as unfinished. A task that is
    /// added meanwhile merges into it, and makes it an ordinary task again.
    pub fn run_again_after(&self, delay: Duration) {
        self.again_after.set(Some(delay));
    }
}

impl<'a> Deref for DelayContext<'a> {
    type Target = TaskContext<'a>;

    fn deref(&self) -> &TaskContext<'a> {
        &self.call
    }
}

/// What an engine holds for one key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyState {
    /// How many of its tasks wait.
    pub pending: usize,
    /// Whether a worker has the key.
    pub is_running: bool,
    /// How long until its delayed task is due; zero if that is due already.
    pub due_in: Option<Duration>,
    /// How many attempts have failed in a row.
    pub failed_attempts: u32,
}
