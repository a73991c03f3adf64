//! What the submitter of a job holds.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::as_task;
use creel_core::{Awaited, Cause, WaitError, Waiter, block};
use creel_engine::{EngineHandle, Stage, pool_behind};
use derive_where::derive_where;

use crate::context::{engine_of, pool_of};
use crate::error::JobError;
use crate::id::{JobId, JobInfo};
use crate::job_shared::JobShared;
use crate::job_table::{Cancellation, JobTable};
use crate::notification::Notification;
use crate::outcome::Outcome;
use crate::state::{JobEvent, JobState};

/// Makes a change that running jobs and waiting threads have to notice.
pub(crate) fn interrupt<R>(
    engine: &EngineHandle<JobTable>,
    change: impl FnOnce(&mut JobTable) -> R,
) -> R {
    let answer = engine.update(|table, _| change(table));
    pool_behind(engine).parts.life.interrupts.notify();
    engine.notify_waiters();
    answer
}

/// Watches, cancels, pauses and resumes a job. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct JobControl(pub(crate) Arc<JobShared>);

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
        interrupt(engine_of(&self.0), |table| table.interrupt(self.id().number, JobEvent::Cancel))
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
        interrupt(engine_of(&self.0), |table| table.pause_job(self.id().number, paused));
    }

    /// Waits at most `timeout` for the job's final state. In a callback that is an error if the job
    /// could only end after that callback.
    pub fn wait_final(&self, timeout: Duration) -> Result<JobState, WaitError> {
        block(self.end(Waiter::Thread(timeout)))
    }

    /// As [`wait_final`](Self::wait_final), for a task.
    pub async fn wait_final_async(&self) -> Result<JobState, WaitError> {
        self.end(Waiter::Task).await
    }

    async fn end(&self, waiter: Waiter) -> Result<JobState, WaitError> {
        let (pool, number) = (pool_of(&self.0), self.id().number);
        let signal =
            || Some(pool.lock().plan.jobs.get_mut(number)?.ended.get_or_insert_default().clone());
        let Some(ended) = (!self.state().is_final()).then(|| as_task(signal)).flatten() else {
            return Ok(self.state());
        };
        let awaited = || {
            let pool = pool.clone();
            let needs = Box::new(move || pool.lock().plan.end_needs(number, &pool.parts.meter));
            Awaited { what: format!("job `{}`", self.id()), needs }
        };
        let final_state = || {
            // The hand-over would end the job too, but the caller may be what that waits for.
            if pool.parts.life.is_halted() {
                let mut state = pool.lock();
                if state.plan.jobs.get(number).is_some_and(|entry| !entry.has_worker) {
                    state.plan.leave_unfinished(number);
                    pool.unlock_and_wake(state);
                }
            }
            Some(self.state()).filter(|state| state.is_final())
        };
        pool.parts.gate.wait(&ended, waiter, awaited, final_state).await
    }
}

/// Waits for a job's outcome, or passes that to a callback. The handle derefs to the job's
/// [`JobControl`]. Dropping the handle leaves the job running.
#[derive_where(Debug)]
pub struct JobHandle<T> {
    control: JobControl,
    result: PhantomData<fn() -> T>,
}

impl<T: 'static> JobHandle<T> {
    pub(crate) fn new(shared: Arc<JobShared>) -> Self {
        Self { control: JobControl(shared), result: PhantomData }
    }

    /// A control for another thread, or to keep after the handle is used up.
    pub fn control(&self) -> JobControl {
        self.control.clone()
    }

    /// Waits for the job's outcome. In a callback that the job could only end after, this is an
    /// error. [`wait_timeout`](Self::wait_timeout) keeps the handle for another try.
    ///
    /// In a handler this holds up every event: use [`on_complete`](Self::on_complete) there.
    pub fn wait(self) -> Result<T, JobError> {
        self.wait_timeout(Duration::MAX)
    }

    /// As [`wait`](Self::wait), but waits at most `timeout`. After [`JobError::Wait`] the outcome is
    /// kept for a later call. Once it has been returned, the error is [`JobError::Taken`].
    pub fn wait_timeout(&self, timeout: Duration) -> Result<T, JobError> {
        self.wait_final(timeout)?;
        Outcome::of(&self.0).take(&self.0)
    }

    /// As [`wait`](Self::wait), for a task. If the future is dropped, the job goes on, and its result stays here.
    pub async fn wait_async(&self) -> Result<T, JobError> {
        self.wait_final_async().await?;
        Outcome::of(&self.0).take(&self.0)
    }

    /// Gives the outcome to `callback`, exactly once, in turn with the scheduler's listeners. Once
    /// the scheduler has stopped, that is now. Posting from there is how an outcome becomes an event.
    ///
    /// An error or a panic in the callback fails the scheduler, because the outcome would be lost.
    pub fn on_complete(
        self,
        callback: impl FnOnce(Result<T, JobError>) -> anyhow::Result<()> + Send + 'static,
    ) -> JobControl {
        let (job, pool) = (&self.0, pool_of(&self.0));
        Outcome::of(job).set_callback(Box::new(callback));
        let caller = Cause::current();
        let mut state = pool.lock();
        // A job that has ended has let go of its span.
        let has_ended = state.plan.stage == Stage::Closed || job.state().is_final();
        let cause = if has_ended { caller } else { state.plan.entry(job.id.number).cause.clone() };
        Outcome::<T>::of(job).call_back_in(cause);
        if state.plan.stage == Stage::Closed {
            drop(state);
            job.body.call_back(job);
        } else if job.state().is_final() {
            state.plan.notifications.push_back(Notification::Deliver(job.clone()));
            pool.unlock_and_wake(state);
        } else {
            state.plan.entry(job.id.number).has_callback = true;
            drop(state);
        }
        self.control
    }
}

impl<T> Deref for JobHandle<T> {
    type Target = JobControl;

    fn deref(&self) -> &JobControl {
        &self.control
    }
}
