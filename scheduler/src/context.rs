//! What a running job can see and say.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Ordering::SeqCst;
use creel_core::{Awaited, Needs, WaitError, Waiter, block, note_held_value, wait_until};
use creel_engine::{EngineHandle, Parts, Pool, Stage, pool_behind};

use crate::error::JobError;
use crate::id::JobId;
use crate::job_shared::{AttemptResult, JobShared};
use crate::job_table::JobTable;
use crate::notification::{MAX_NOTIFICATIONS, Notification};
use crate::outcome::Outcome;
use crate::plan::NOTIFYING;

/// The scheduler that a job is in.
pub(crate) fn engine_of(job: &JobShared) -> &EngineHandle<JobTable> {
    job.body.engine().downcast_ref().expect("a job holds its engine")
}

pub(crate) fn pool_of(job: &JobShared) -> &Arc<Pool<JobTable>> {
    pool_behind(engine_of(job))
}

/// A running job's view of itself. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct JobContext(pub(crate) Arc<JobShared>);

impl JobContext {
    /// The job's id.
    pub fn id(&self) -> &JobId {
        &self.0.id
    }

    /// The number of this attempt, from 1.
    pub fn attempt(&self) -> u32 {
        self.0.info().attempts
    }

    /// Whether the job should give up: it is cancelled or timed out, or a stop has run out of
    /// time or is a [`stop_now`](creel_service::ServiceHandle::stop_now).
    pub fn is_interrupted(&self) -> bool {
        self.interruption().is_some()
    }

    fn interruption(&self) -> Option<JobError> {
        let is_stopped = || pool_of(&self.0).parts.life.stage() >= Stage::Interrupted;
        self.0.interruption().or_else(|| is_stopped().then_some(JobError::Stopped))
    }

    /// Whether the job has been asked to pause.
    pub fn is_paused(&self) -> bool {
        self.0.paused.load(SeqCst)
    }

    /// Whether the scheduler has been asked to stop. It still waits for the job, within its budget.
    pub fn is_stopping(&self) -> bool {
        pool_of(&self.0).parts.life.is_stopping()
    }

    /// Asks the whole tree to stop, and returns at once. Accepted jobs are still run.
    pub fn request_stop(&self) {
        pool_of(&self.0).parts.identity.owner().into_iter().for_each(|owner| owner.request_stop());
    }

    /// Waits while the job is paused, and is an error if it is [interrupted](Self::is_interrupted).
    /// A long job calls `cx.checkpoint()?` now and then.
    pub fn checkpoint(&self) -> Result<(), JobError> {
        if self.is_paused() {
            self.wait(Duration::MAX, || !self.is_paused())?;
        }
        self.interruption().map_or(Ok(()), Err)
    }

    /// Sleeps for `duration`, or until the job is [interrupted](Self::is_interrupted), which is an error.
    pub fn sleep(&self, duration: Duration) -> Result<(), JobError> {
        match self.wait(duration, || false) {
            Err(WaitError::TimedOut) | Ok(()) => self.checkpoint(),
            Err(error) => Err(error.into()),
        }
    }

    fn wait(&self, timeout: Duration, is_over: impl Fn() -> bool) -> Result<(), WaitError> {
        let Parts { identity, life, .. } = &pool_of(&self.0).parts;
        let is_over = || (is_over() || self.is_interrupted()).then_some(());
        let what = "the end of a sleep or a pause";
        wait_until(what, identity.runtime(), &life.interrupts, timeout, is_over)
    }

    /// Says how far the job is, from 0 to 1; other values are clamped, and NaN is ignored. A listener
    /// that falls behind hears only the latest.
    pub fn set_progress(&self, progress: f64) {
        if progress.is_nan() {
            return;
        }
        self.0.progress.store(progress.clamp(0.0, 1.0).to_bits(), SeqCst);
        if !self.0.progress_is_news.swap(true, SeqCst) {
            self.notify(Notification::Progress(self.0.clone()));
        }
    }

    /// Gives a line to the scheduler's listener. It waits while that is 65,536 updates behind.
    pub fn log(&self, line: impl Into<String>) {
        let pool = pool_of(&self.0);
        let Parts { identity, life, meter, gate, .. } = &pool.parts;
        let has_room = || {
            let is_full = pool.lock().plan.notifications.len() >= MAX_NOTIFICATIONS;
            (!is_full || life.stage() >= Stage::Interrupted).then_some(())
        };
        let awaited = || {
            let meter = meter.clone();
            let needs = Box::new(move || Needs::All(meter.workers_in(|call| call == NOTIFYING)));
            Awaited { what: format!("the listener of `{}`", identity.path()), needs }
        };
        // A wait that would close a cycle lets the line in.
        let _ = block(gate.wait(&life.changed, Waiter::THREAD, awaited, has_room));
        self.notify(Notification::Log(self.0.id.clone(), line.into()));
    }

    /// Nothing follows a job's final state.
    fn notify(&self, notification: Notification) {
        engine_of(&self.0).update(|table, _| {
            let is_heard = table.setup.listeners.on_job.is_some() && !self.0.state().is_final();
            if is_heard {
                table.notifications.push_back(notification);
            }
        });
    }
}

/// Ends a [detached](crate::Job::detached) job, from any thread. Dropping it fails the job.
#[must_use = "dropping a completion fails its job"]
pub struct Completion<T> {
    cx: JobContext,
    result: AttemptResult,
    value: PhantomData<fn(T)>,
}

impl<T: 'static> Completion<T> {
    pub(crate) fn new(cx: JobContext) -> Self {
        pool_of(&cx.0).lock().plan.entry(cx.id().number).has_completion = true;
        Self { cx, result: AttemptResult::None, value: PhantomData }
    }

    /// The job's context, to report progress and to learn of a cancel.
    pub fn context(&self) -> &JobContext {
        &self.cx
    }

    /// Gives the job its result, unless it has been cancelled or timed out, and frees its slot.
    pub fn complete(mut self, result: anyhow::Result<T>) {
        let job = &self.cx.0;
        self.result = Outcome::of(job).keep(job, &pool_of(job).parts, result, |_| None);
    }
}

impl<T> Drop for Completion<T> {
    fn drop(&mut self) {
        let (engine, number) = (engine_of(&self.cx.0), self.cx.id().number);
        engine.update(|table, cx| {
            table.entry(number).has_completion = false;
            let ended =
                table.release(number, self.result, cx).filter(|_| table.stage < Stage::Closed);
            table.notifications.extend(ended.map(Notification::Deliver));
        });
        engine.notify_waiters();
    }
}

impl<T> fmt::Debug for Completion<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        note_held_value();
        f.debug_tuple("Completion").field(self.cx.id()).finish()
    }
}
