//! A job's result, until its handle or its callback takes it.

use std::mem;
use std::time::Duration;

use creel_core::sync::BriefMutex;
use creel_core::{
    Cause, Facts, Panic, Retry, catch, chain_text, dispose_or_log, log_warn, storable,
};
use creel_engine::{Parts, Stage};

use crate::error::JobError;
use crate::job_shared::{AttemptResult, JobShared};

type Callback<T> = Box<dyn FnOnce(Result<T, JobError>) -> anyhow::Result<()> + Send>;

/// No other lock is taken under this one, and values are dropped outside it.
pub(crate) struct Outcome<T>(BriefMutex<Slots<T>>);

struct Slots<T> {
    result: Option<anyhow::Result<T>>,
    is_taken: bool,
    callback: Option<Callback<T>>,
    /// What the callback is traced to: the last attempt or, before one, the submitter.
    /// It has a span only while there is a callback, or a handle or the history would keep that open.
    cause: Cause,
}

impl<T: 'static> Outcome<T> {
    pub(crate) fn new(cause: Cause) -> Self {
        let cause = cause.without_span();
        Self(BriefMutex::new(Slots { result: None, is_taken: false, callback: None, cause }))
    }

    pub(crate) fn of(job: &JobShared) -> &Self {
        job.body.outcome().downcast_ref().expect("a job's handles have its type")
    }

    /// An attempt begins on this thread.
    pub(crate) fn note_cause(&self) {
        let mut cause = Cause::current_without_span();
        if cause.is_known() {
            let mut slots = self.0.lock();
            cause.merge(mem::take(&mut slots.cause));
            slots.cause = cause;
        }
    }

    /// The callback that has been set is to run in the span of `cause`.
    pub(crate) fn call_back_in(&self, cause: Cause) {
        let mut slots = self.0.lock();
        if slots.callback.is_some() {
            slots.cause.merge(cause);
        }
    }

    /// Keeps an attempt's result, in place of an earlier error, unless the job has ended without it.
    /// `backoff` gets what an error says of a retry, and decides on the wait.
    pub(crate) fn keep(
        &self,
        job: &JobShared,
        parts: &Parts,
        result: anyhow::Result<T>,
        backoff: impl FnOnce(Option<Retry>) -> Option<Duration>,
    ) -> AttemptResult {
        let mut next_delay = None;
        let kind = match &result {
            Ok(_) => AttemptResult::Succeeded,
            Err(error) if error.is::<Panic>() => AttemptResult::Panicked,
            Err(error) => {
                next_delay = backoff(Retry::of(error));
                AttemptResult::Failed(Some(next_delay.map_or(Retry::Never, Retry::After)))
            }
        };
        if let Err(error) = &result
            && !job.state().is_final()
            && parts.life.stage() < Stage::Interrupted
        {
            let (key, attempt) = (Some(job.id.to_string()), Some(job.info().attempts));
            log_warn!(facts = Facts { key, attempt, next_delay, ..Facts::of(parts.identity.path()) }; "job `{}` failed: {}", job.id, chain_text(error));
        }
        let mut result = Some(result.map_err(storable));
        let mut slots = self.0.lock();
        if !job.state().is_final() && !matches!(slots.result, Some(Ok(_))) {
            mem::swap(&mut slots.result, &mut result);
        }
        if next_delay.is_some() {
            slots.cause = slots.cause.passed_on();
        }
        drop(slots);
        dispose_or_log(result);
        kind
    }

    /// The outcome of a job whose state is final.
    pub(crate) fn take(&self, job: &JobShared) -> Result<T, JobError> {
        let mut slots = self.0.lock();
        let (result, was_taken) = (slots.result.take(), mem::replace(&mut slots.is_taken, true));
        drop(slots);
        match (job.interruption(), result) {
            (Some(interruption), result) => {
                dispose_or_log(result);
                Err(interruption)
            }
            (None, Some(result)) => result.map_err(JobError::Failed),
            (None, None) if was_taken => Err(JobError::Taken),
            (None, None) => Err(JobError::CompletionDropped),
        }
    }

    pub(crate) fn set_callback(&self, callback: Callback<T>) {
        self.0.lock().callback = Some(callback);
    }

    pub(crate) fn call_back(&self, job: &JobShared, parts: &Parts) {
        let mut slots = self.0.lock();
        let Some(callback) = slots.callback.take() else { return };
        let cause = mem::take(&mut slots.cause);
        drop(slots);
        if let Err(error) = cause.during(|| catch(|| callback(self.take(job)))) {
            parts.identity.fail(error.context(format!("the callback of job `{}`", job.id)));
        }
    }
}
