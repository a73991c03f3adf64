//! What a running job can see and say.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use creel_core::Runtime;
use creel_core::sync::Ordering::SeqCst;
use creel_core::sync::thread;
use creel_tasks::pool::State;

use crate::notice::{MAX_NOTICES, Notice};
use crate::record::{Record, Verdict};
use crate::{JobError, JobId, SchedulerHandle};

/// A running job's view of itself. It is cheap to clone.
#[derive(Clone)]
pub struct JobContext(pub(crate) Arc<Record>);

impl JobContext {
    /// The job's id.
    pub fn id(&self) -> &JobId {
        &self.0.id
    }

    /// The number of this attempt, from 1.
    pub fn attempt(&self) -> u32 {
        self.0.info().attempts
    }

    /// The scheduler's handle, to submit more jobs with.
    pub fn scheduler(&self) -> SchedulerHandle {
        SchedulerHandle::new(&self.0.pool)
    }

    /// Whether the job should give up: it is cancelled or timed out, or a stop is leaving work undone.
    pub fn is_interrupted(&self) -> bool {
        self.interruption().is_some()
    }

    fn interruption(&self) -> Option<JobError> {
        self.0.interruption().or_else(|| self.0.pool.gate.is_halted().then_some(JobError::Stopped))
    }

    /// Whether the job has been asked to pause.
    pub fn is_paused(&self) -> bool {
        self.0.paused.load(SeqCst)
    }

    /// Whether the scheduler has been asked to stop. It still waits for the job, up to its deadline.
    pub fn is_stopping(&self) -> bool {
        self.0.pool.is_stopping()
    }

    /// Asks the whole tree to stop, and returns at once. Accepted jobs are still run.
    pub fn request_stop(&self) {
        self.0.pool.service().inspect(|service| service.request_stop());
    }

    /// Waits while the job is paused, and is an error if it is [interrupted](Self::is_interrupted).
    /// A long job calls `cx.checkpoint()?` now and then.
    pub fn checkpoint(&self) -> Result<(), JobError> {
        if self.is_paused() {
            self.wait(Duration::MAX, || !self.is_paused())?;
        }
        self.interruption().map_or(Ok(()), Err)
    }

    /// Sleeps for `duration`, or until the job is [interrupted](Self::is_interrupted), which is an
    /// error. In a simulation it is an error too: use [`Job::detached`](crate::Job::detached) there.
    pub fn sleep(&self, duration: Duration) -> Result<(), JobError> {
        match self.wait(duration, || false) {
            Err(JobError::Wait(creel_core::WaitError::TimedOut)) | Ok(()) => self.checkpoint(),
            error => error,
        }
    }

    fn wait(&self, timeout: Duration, is_over: impl Fn() -> bool) -> Result<(), JobError> {
        let runtime = self.0.pool.gate.runtime().map(|runtime| &**runtime);
        let is_over = || is_over() || self.is_interrupted();
        Ok(self.0.wait_until(timeout, is_over, |signal, left, poll| {
            Runtime::wait(runtime, signal, left, poll)
        })?)
    }

    /// Says how far the job is, from 0 to 1; other values are clamped, and NaN is ignored. A listener
    /// that falls behind hears only the latest.
    pub fn set_progress(&self, progress: f64) {
        if progress.is_nan() {
            return;
        }
        self.0.progress.store(progress.clamp(0.0, 1.0).to_bits(), SeqCst);
        if !self.0.progress_is_news.swap(true, SeqCst) {
            self.tell(Notice::Progress(self.0.clone()));
        }
    }

    /// Gives a line to the scheduler's listener. It waits while that is 65,536 updates behind.
    pub fn log(&self, line: impl Into<String>) {
        let pool = &self.0.pool;
        let runtime = pool.gate.runtime().map(|runtime| &**runtime);
        let has_room = || {
            let plan = &pool.lock().plan;
            let is_teller = || plan.teller == Some(thread::current().id());
            (plan.notices.len() < MAX_NOTICES || pool.gate.is_halted() || is_teller()).then_some(())
        };
        // A job may wait for its own scheduler here, since the spare thread tells. A wait that
        // cannot be, in a simulation or in a cycle of engines, lets the line in.
        let _ = match pool.gate.is_own_thread() {
            true => Runtime::wait(runtime, &pool.gate.changed, Duration::MAX, has_room),
            false => pool.gate.wait(&pool.gate.changed, Duration::MAX, has_room),
        };
        self.tell(Notice::Log(self.0.id.clone(), line.into()));
    }

    /// Nothing follows a job's final state.
    fn tell(&self, notice: Notice) {
        let mut state = self.0.pool.lock();
        if state.plan.hears_jobs && !self.0.state().is_final() {
            state.plan.notices.push_back(notice);
            self.0.pool.announce(state);
        }
    }
}

impl fmt::Debug for JobContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobContext").field(self.id()).finish()
    }
}

/// Ends a [detached](crate::Job::detached) job, from any thread. Dropping it fails the job.
#[must_use = "dropping a completion fails its job"]
pub struct Completion<T> {
    cx: JobContext,
    verdict: Verdict,
    result: PhantomData<fn(T)>,
}

impl<T: 'static> Completion<T> {
    pub(crate) fn new(cx: &JobContext) -> Self {
        cx.0.pool.lock().plan.hold(cx.id().number);
        Self { cx: cx.clone(), verdict: Verdict::Failed, result: PhantomData }
    }

    /// The job's context, to report progress and to learn of a cancel.
    pub fn context(&self) -> &JobContext {
        &self.cx
    }

    /// Gives the job its result, unless it has been cancelled or timed out, and frees its slot.
    pub fn complete(mut self, result: anyhow::Result<T>) {
        self.verdict = self.cx.0.typed().keep(&self.cx.0, result);
    }
}

impl<T> Drop for Completion<T> {
    fn drop(&mut self) {
        let pool = &self.cx.0.pool;
        let mut state = pool.lock();
        let State { plan, clock, .. } = &mut *state;
        let halted = pool.gate.is_halted();
        let ended = plan.release(self.cx.id().number, self.verdict, halted, clock);
        plan.notices.extend(ended.filter(|_| !plan.reported).map(Notice::Deliver));
        pool.announce(state);
        pool.gate.went_idle();
    }
}

impl<T> fmt::Debug for Completion<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Completion").field(self.cx.id()).finish()
    }
}
