//! What the submitter of a job holds.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use creel_core::WaitError;

use crate::record::Record;
use crate::state::Cancel;
use crate::{JobId, JobInfo, JobState};

/// A job has no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JobError {
    /// Its last attempt returned this error, or panicked.
    #[error("the job failed: {0:#}")]
    Failed(anyhow::Error),
    /// It was [detached](crate::Job::detached), and its completion was dropped.
    #[error("the job's completion was dropped")]
    CompletionDropped,
    /// It was cancelled.
    #[error("the job was cancelled")]
    Cancelled,
    /// It queued or ran for too long.
    #[error("the job timed out")]
    TimedOut,
    /// A stop left it undone. Its state is [`Cancelled`](JobState::Cancelled).
    #[error("the scheduler stopped with the job undone")]
    Stopped,
    /// The caller must not wait.
    #[error(transparent)]
    Wait(#[from] WaitError),
}

impl JobError {
    /// The job's own error, with its chain of causes, if it [failed](Self::Failed). Otherwise this error.
    ///
    /// ```
    /// # use creel_scheduler::JobError;
    /// let failed = JobError::Failed(anyhow::Error::new(std::fmt::Error).context("no report"));
    /// let cause = failed.into_cause();
    /// assert!(cause.to_string() == "no report" && cause.is::<std::fmt::Error>());
    /// assert!(matches!(JobError::TimedOut.into_cause().downcast(), Ok(JobError::TimedOut)));
    /// ```
    pub fn into_cause(self) -> anyhow::Error {
        match self {
            Self::Failed(cause) => cause,
            other => other.into(),
        }
    }
}

/// What a cancel has achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cancellation {
    /// The job is cancelled, and no attempt of it runs from now on.
    Prevented,
    /// The job is cancelled after its start. Its attempt, unless it has yet to call the closure,
    /// learns of that through its context, and holds its slot until it returns. What it returns is
    /// dropped.
    Interrupted,
    /// The job had ended already, and stays as it is.
    TooLate,
}

/// Watches, cancels, pauses and resumes a job. It is cheap to clone.
#[derive(Clone)]
pub struct JobControl(pub(crate) Arc<Record>);

impl JobControl {
    /// The job's id.
    pub fn id(&self) -> &JobId {
        &self.0.id
    }

    /// The job's state.
    pub fn state(&self) -> JobState {
        self.0.state()
    }

    /// The job's state, attempts and progress.
    pub fn info(&self) -> JobInfo {
        self.0.info()
    }

    /// Cancels the job. A cancel and a start are decided one after the other, never both.
    #[doc(alias = "kill")]
    pub fn cancel(&self) -> Cancellation {
        let pool = &self.0.pool;
        let mut state = pool.lock();
        let cancellation = state.plan.interrupt(self.id().number, Cancel.into());
        pool.announce(state);
        pool.gate.made_room();
        cancellation
    }

    /// Keeps a job from starting, and lets later ones pass it. One that is running waits at its
    /// next [`checkpoint`](crate::JobContext::checkpoint), and keeps its slot. Timeouts go on, and a
    /// stop resumes it.
    pub fn pause(&self) {
        self.set_paused(true);
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self) {
        self.set_paused(false);
    }

    fn set_paused(&self, paused: bool) {
        let mut state = self.0.pool.lock();
        state.plan.pause_job(self.id().number, paused);
        self.0.pool.announce(state);
    }

    /// Waits at most `timeout` for the job's final state. In one of the scheduler's own jobs or
    /// callbacks it is an error, unless the job has ended. In another engine's callback it waits,
    /// unless that would close a cycle.
    #[doc(alias = "wait_timeout")]
    pub fn wait_final(&self, timeout: Duration) -> Result<JobState, WaitError> {
        let (pool, number) = (&self.0.pool, self.id().number);
        let has_ended = || {
            // The scheduler's own stop would end the job too, but that may be waiting for the caller.
            if pool.gate.is_halted() {
                let plan = &mut pool.lock().plan;
                if plan.awaits_attempt(number) {
                    plan.abandon(number);
                }
            }
            self.state().is_final()
        };
        self.0.wait_until(timeout, has_ended, |signal, left, poll| {
            pool.gate.wait(signal, left, poll)
        })?;
        Ok(self.state())
    }
}

impl fmt::Debug for JobControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobControl").field(self.id()).field(&self.state()).finish()
    }
}

/// The right to a job's outcome. It derefs to the job's [`JobControl`]. Dropping it leaves the job
/// running.
pub struct JobHandle<T> {
    control: JobControl,
    result: PhantomData<fn() -> T>,
}

impl<T: 'static> JobHandle<T> {
    pub(crate) fn new(record: Arc<Record>) -> Self {
        Self { control: JobControl(record), result: PhantomData }
    }

    /// A control for another thread, or to keep after the handle is used up.
    pub fn control(&self) -> JobControl {
        self.control.clone()
    }

    /// Waits for the job's outcome. In one of the scheduler's own jobs or callbacks it is an error,
    /// unless the job has ended. To wait with a timeout, call
    /// [`wait_final`](JobControl::wait_final) first.
    ///
    /// In a handler it holds up every event, and in a simulation no callback can wait: use
    /// [`on_complete`](Self::on_complete) there.
    pub fn wait(self) -> Result<T, JobError> {
        self.wait_final(Duration::MAX)?;
        self.0.typed().take_outcome(&self.0)
    }

    /// Gives the outcome to `callback`, exactly once: in turn with the scheduler's listeners or, if
    /// the job has ended, now. Posting it from there is how an outcome becomes an event.
    ///
    /// An error or a panic in the callback fails the scheduler, because the outcome would be lost.
    pub fn on_complete(
        self,
        callback: impl FnOnce(Result<T, JobError>) -> anyhow::Result<()> + Send + 'static,
    ) -> JobControl {
        self.0.typed().set_callback(&self.0, Box::new(callback));
        self.control
    }
}

impl<T> Deref for JobHandle<T> {
    type Target = JobControl;

    fn deref(&self) -> &JobControl {
        &self.control
    }
}

impl<T> fmt::Debug for JobHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobHandle").field(self.id()).field(&self.state()).finish()
    }
}
