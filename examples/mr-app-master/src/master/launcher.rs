//! Runs attempts on the scheduler, and turns what they do into events.

use std::sync::Arc;

use anyhow::Result;
use creel::{
    Completion, EventSender, GroupLimits, Job, JobControl, JobError, Scheduler, SchedulerHandle,
};

use super::attempt::{AttemptEvent, Crashed, Done, Heartbeat, Started, ToAttempt};
use super::model::{AttemptId, Input};
use crate::count::Counts;

const GROUP: &str = "attempts";

/// One slot for each worker. The queue holds all tasks, so a launch never blocks the dispatcher.
pub(super) fn scheduler(workers: usize) -> Scheduler {
    let limits = GroupLimits::default().max_running(workers).max_queued(usize::MAX);
    let builder = Scheduler::builder("launcher").workers(workers).capacity(usize::MAX);
    builder.group_limits(move |_| limits).build()
}

/// What an attempt's work is given.
pub(crate) struct Assignment {
    pub(crate) id: AttemptId,
    pub(crate) input: Input,
    events: EventSender<ToAttempt>,
}

impl Assignment {
    /// Says that the attempt is alive, and how far it is, from 0 to 1.
    pub(crate) fn heartbeat(&self, progress: f64) -> Result<()> {
        Ok(self.events.post(ToAttempt::new(self.id, Heartbeat(progress)))?)
    }
}

#[derive(Clone)]
pub(super) struct Launcher {
    scheduler: SchedulerHandle,
    events: EventSender<ToAttempt>,
    work: Arc<dyn Fn(Assignment, Completion<Counts>) + Send + Sync>,
}

impl Launcher {
    pub(super) fn new(
        scheduler: SchedulerHandle,
        events: EventSender<ToAttempt>,
        work: impl Fn(Assignment, Completion<Counts>) + Send + Sync + 'static,
    ) -> Self {
        Self { scheduler, events, work: Arc::new(work) }
    }

    pub(super) fn launch(&self, id: AttemptId, input: Input) -> Result<JobControl> {
        let (work, events) = (self.work.clone(), self.events.clone());
        // Detached, so that a simulation can complete it from a timer.
        let job = Job::detached(move |done| {
            events.post(ToAttempt::new(id, Started))?;
            work(Assignment { id, input, events }, done);
            Ok(())
        });
        // A retry goes ahead of first attempts, so a job that is bound to fail does so early.
        let job = self.scheduler.submit_job(job.group(GROUP).priority(id.number.try_into()?))?;
        let events = self.events.clone();
        Ok(job.on_complete(move |outcome| {
            let event: AttemptEvent = match outcome {
                Ok(output) => Done(Arc::new(output)).into(),
                // Its machine cancelled it, and has ended.
                Err(JobError::Cancelled) => return Ok(()),
                Err(error) => Crashed(format!("{:#}", error.into_cause())).into(),
            };
            Ok(events.post(ToAttempt::new(id, event))?)
        }))
    }

    pub(super) fn idle_slots(&self) -> usize {
        let group = self.scheduler.group(GROUP);
        group.map_or(0, |g| g.limits.max_running.saturating_sub(g.running + g.queued))
    }
}
