//! What is decided under the lock and told outside it, in order.

use std::sync::Arc;

use creel_core::sync::Ordering::SeqCst;
use creel_core::{Gate, contain, drop_apart, erase};
use smol_str::SmolStr;

use crate::record::Record;
use crate::{JobId, JobState};

/// How far listeners may fall behind before jobs wait for them.
pub(crate) const MAX_NOTICES: usize = 1 << 16;

/// What a job's listener hears. Nothing follows the change to a final state.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum JobUpdate<'a> {
    /// The job has changed its state.
    State {
        /// The state it had.
        from: JobState,
        /// The state it has.
        to: JobState,
    },
    /// It has called [`set_progress`](crate::JobContext::set_progress).
    Progress(f64),
    /// It has called [`log`](crate::JobContext::log).
    Log(&'a str),
}

/// What a group's listener hears.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupChange {
    /// The group has appeared.
    Created,
    /// It has been destroyed, or forgotten for being idle.
    Removed,
}

pub(crate) enum Notice {
    State(JobId, JobState, JobState),
    Progress(Arc<Record>),
    Log(JobId, String),
    Group(SmolStr, GroupChange),
    /// The job's state is final.
    Deliver(Arc<Record>),
    /// A stop has left the job undone.
    Unfinished(JobId),
}

type OnJob = dyn Fn(&JobId, JobUpdate<'_>) + Send + Sync;
type OnGroup = dyn Fn(&str, GroupChange) + Send + Sync;

#[derive(Default)]
pub(crate) struct Callbacks {
    pub(crate) on_job: Option<Box<OnJob>>,
    pub(crate) on_group: Option<Box<OnGroup>>,
    pub(crate) on_unfinished: Option<Box<dyn Fn(JobId) + Send + Sync>>,
}

impl Drop for Callbacks {
    fn drop(&mut self) {
        let Self { on_job, on_group, on_unfinished } = self;
        drop_apart([erase(on_job.take()), erase(on_group.take()), erase(on_unfinished.take())]);
    }
}

impl Callbacks {
    /// A listener's panic is logged, and silences nobody.
    pub(crate) fn tell(&self, notice: Notice, gate: &Gate) {
        let job =
            |id: &JobId, update: JobUpdate<'_>| self.on_job.iter().for_each(|f| f(id, update));
        let told = contain(|| match notice {
            Notice::State(id, from, to) => job(&id, JobUpdate::State { from, to }),
            Notice::Progress(record) => {
                record.progress_is_news.store(false, SeqCst);
                job(&record.id, JobUpdate::Progress(record.info().progress));
            }
            Notice::Log(id, line) => job(&id, JobUpdate::Log(&line)),
            Notice::Group(name, change) => self.on_group.iter().for_each(|f| f(&name, change)),
            Notice::Deliver(record) => record.body.deliver(&record),
            Notice::Unfinished(id) => self.on_unfinished.iter().for_each(|f| f(id.clone())),
        });
        if let Err(panic) = told {
            log::error!("a listener of `{}` {panic}", gate.path());
        }
    }
}
