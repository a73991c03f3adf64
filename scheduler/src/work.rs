//! A job's closure, and one attempt of it.

use std::any::Any;
use std::sync::Arc;

use creel_core::sync::BriefMutex;
use creel_core::{Cause, Panic, catch, dispose_or_log, messages_of};
use creel_engine::{EngineHandle, pool_behind};

use crate::context::{Completion, JobContext};
use crate::job_shared::{AttemptResult, ErasedJob, JobShared};
use crate::job_table::JobTable;
use crate::outcome::Outcome;

/// The closure of a job that runs once.
pub(crate) trait Once<T>: FnOnce(&JobContext) -> anyhow::Result<T> + Send + 'static {}

impl<T, F: FnOnce(&JobContext) -> anyhow::Result<T> + Send + 'static> Once<T> for F {}

pub(crate) type BoxedOnce<T> = Box<dyn FnOnce(&JobContext) -> anyhow::Result<T> + Send>;
type Many<T> = dyn FnMut(&JobContext) -> anyhow::Result<T> + Send;
type Detached<T> = dyn FnOnce(Completion<T>) -> anyhow::Result<()> + Send;

/// A small closure lies here without a box, which spares its job an allocation.
pub(crate) enum Work<T, F = BoxedOnce<T>> {
    Once(F),
    Many(Box<Many<T>>),
    Detached(Box<Detached<T>>),
}

impl<T, F: Once<T>> Work<T, F> {
    pub(crate) fn boxed(self) -> Work<T> {
        match self {
            Self::Once(work) => Work::Once(Box::new(work)),
            Self::Many(work) => Work::Many(work),
            Self::Detached(work) => Work::Detached(work),
        }
    }
}

pub(crate) struct TypedJob<T, F> {
    engine: EngineHandle<JobTable>,
    /// Taken out for each attempt.
    work: BriefMutex<Option<Work<T, F>>>,
    outcome: Outcome<T>,
}

impl<T: 'static, F> TypedJob<T, F> {
    pub(crate) fn new(engine: EngineHandle<JobTable>, work: Work<T, F>, cause: Cause) -> Self {
        Self { engine, work: BriefMutex::new(Some(work)), outcome: Outcome::new(cause) }
    }

    /// A hand-off's error may hold the completion, as that of a failed send does. The job that
    /// keeps the error would then never end.
    #[cold]
    fn without_completion(&self, job: &JobShared, error: anyhow::Error) -> anyhow::Error {
        let is_alive = self.engine.read(|table| table.jobs[job.id.number].has_completion);
        if is_alive && !error.is::<Panic>() { messages_of(error) } else { error }
    }
}

impl<T: Send + 'static, F: Once<T>> ErasedJob for TypedJob<T, F> {
    fn engine(&self) -> &dyn Any {
        &self.engine
    }

    fn outcome(&self) -> &dyn Any {
        &self.outcome
    }

    fn attempt(&self, job: Arc<JobShared>) -> AttemptResult {
        let cx = &JobContext(job);
        self.outcome.note_cause();
        let (job, work) = (&*cx.0, self.work.lock().take());
        let result = match work {
            // The job was cancelled as it began.
            None => return AttemptResult::None,
            Some(Work::Once(work)) => catch(|| work(cx)),
            Some(Work::Many(mut work)) => {
                let result = catch(|| work(cx));
                *self.work.lock() = Some(Work::Many(work));
                result
            }
            Some(Work::Detached(hand_off)) => match catch(|| hand_off(Completion::new(cx.clone())))
            {
                Ok(()) => return AttemptResult::None,
                Err(error) => Err(self.without_completion(job, error)),
            },
        };
        let backoff =
            |advice| self.engine.update(|table, cx| table.jobs[job.id.number].backoff(advice, cx));
        self.outcome.keep(job, &pool_behind(&self.engine).parts, result, backoff)
    }

    fn drop_work(&self) {
        let work = self.work.lock().take();
        dispose_or_log(work);
    }

    fn call_back(&self, job: &JobShared) {
        self.outcome.call_back(job, &pool_behind(&self.engine).parts);
    }
}
