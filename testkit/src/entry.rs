use std::any::TypeId;
use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{Time, short_type_name};

/// One event that was handled, or one run of a task or a job.
///
/// It prints as its [`name`](Self::name), followed by `for` and its key if it has one:
/// `Kill for task-3`. That is the text which assertions compare.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(crate) id: NonZeroU64,
    pub(crate) cause: Option<NonZeroU64>,
    pub(crate) place: Arc<Place>,
    pub(crate) type_name: &'static str,
    pub(crate) type_id: TypeId,
    pub(crate) label: Option<Box<str>>,
    pub(crate) key: Option<Box<str>>,
    pub(crate) began: Time,
    /// `Time::NEVER` while it runs.
    pub(crate) ended: Time,
}

/// An engine on one thread. In a simulation each engine has one place.
#[derive(Debug)]
pub(crate) struct Place {
    /// From 1, in the order of first use.
    pub(crate) number: usize,
    pub(crate) engine: String,
    pub(crate) thread: String,
}

impl Entry {
    /// Its number, from 1, in the order in which entries began.
    pub fn id(&self) -> u64 {
        self.id.get()
    }

    /// The id of the entry whose callback submitted this one, or set its timer.
    pub fn cause(&self) -> Option<u64> {
        self.cause.map(NonZeroU64::get)
    }

    /// The path of the engine that ran it.
    pub fn engine(&self) -> &str {
        &self.place.engine
    }

    /// The name of the thread that ran it.
    pub fn thread(&self) -> &str {
        &self.place.thread
    }

    /// The full name of the type of the event, of the task's key or of the job's id.
    pub fn type_name(&self) -> &'static str {
        self.type_name
    }

    /// What the [label function](crate::RecorderBuilder::label) of its type returned.
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// What the [key function](crate::RecorderBuilder::key) of its type returned.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// Its label or, without one, its type's name without module paths.
    pub fn name(&self) -> String {
        self.label().map_or_else(|| short_type_name(self.type_name), str::to_owned)
    }

    /// The tree's time when its first callback began.
    pub fn began(&self) -> Duration {
        self.began.elapsed()
    }

    /// The tree's time when its last callback ended; `None` if one was still running.
    pub fn ended(&self) -> Option<Duration> {
        (self.ended != Time::NEVER).then(|| self.ended.elapsed())
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key() {
            Some(key) => f.pad(&format!("{} for {key}", self.name())),
            None => f.pad(&self.name()),
        }
    }
}
