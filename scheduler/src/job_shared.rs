//! What a job's handles, its attempt and the scheduler share.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use creel_core::Retry;
use creel_core::sync::Ordering::{Release, SeqCst};
use creel_core::sync::{AtomicBool, AtomicU8, AtomicU64};
use creel_state::State;

use crate::error::JobError;
use crate::id::{JobId, JobInfo};
use crate::state::JobState;

/// The job table writes the atomics under the pool's lock, but for those of progress. Anybody reads.
pub(crate) struct JobShared<B: ?Sized = dyn ErasedJob> {
    pub(crate) id: JobId,
    state: AtomicU8,
    pub(crate) paused: AtomicBool,
    /// The job is cancelled because a stop left it undone.
    pub(crate) is_unfinished: AtomicBool,
    /// A listener has yet to hear of the latest progress.
    pub(crate) progress_is_news: AtomicBool,
    pub(crate) attempts: AtomicU64,
    /// The bits of an `f64`.
    pub(crate) progress: AtomicU64,
    pub(crate) body: B,
}

impl fmt::Debug for JobShared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.id, self.state())
    }
}

impl JobShared {
    pub(crate) fn new(id: JobId, body: impl ErasedJob) -> Arc<Self> {
        Arc::new(JobShared {
            id,
            state: AtomicU8::new(JobState::Inited as u8),
            paused: AtomicBool::new(false),
            is_unfinished: AtomicBool::new(false),
            progress_is_news: AtomicBool::new(false),
            attempts: AtomicU64::new(0),
            progress: AtomicU64::new(0),
            body,
        })
    }

    pub(crate) fn state(&self) -> JobState {
        JobState::ALL[usize::from(self.state.load(SeqCst))]
    }

    /// Those who wait for a final state read it without the pool's lock.
    pub(crate) fn set_state(&self, state: JobState) {
        self.state.store(state as u8, if state.is_final() { SeqCst } else { Release });
    }

    #[inline]
    pub(crate) fn info(&self) -> JobInfo {
        JobInfo {
            id: self.id.clone(),
            state: self.state(),
            attempts: self.attempts.load(SeqCst).try_into().unwrap_or(u32::MAX),
            progress: f64::from_bits(self.progress.load(SeqCst)),
        }
    }

    /// Why a job that has ended has no result of its own, if it has none.
    pub(crate) fn interruption(&self) -> Option<JobError> {
        match self.state() {
            JobState::Cancelled if self.is_unfinished.load(SeqCst) => Some(JobError::Stopped),
            JobState::Cancelled => Some(JobError::Cancelled),
            JobState::TimedOut => Some(JobError::TimedOut),
            _ => None,
        }
    }
}

/// How an attempt has ended. Of a hand-off's result and its completion's, the greater counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AttemptResult {
    /// There is neither a value nor an error.
    None,
    /// With what the error says of a retry.
    Failed(Option<Retry>),
    Panicked,
    Succeeded,
}

/// The half of a job that knows the type of its result.
pub(crate) trait ErasedJob: Send + Sync + 'static {
    /// The job's `EngineHandle<JobTable>`.
    fn engine(&self) -> &dyn Any;
    /// The job's `Outcome<T>`.
    fn outcome(&self) -> &dyn Any;
    fn attempt(&self, job: Arc<JobShared>) -> AttemptResult;
    fn drop_work(&self);
    /// Gives the outcome to `on_complete`'s callback, if that is set and has not had it.
    fn call_back(&self, job: &JobShared);
}
