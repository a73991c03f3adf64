//! The job runs its maps, then its reduces, and ends only when all its tasks have.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use creel::{EventContext, Router, Table, To, events, states};

use super::model::{Input, InputFile, Kill, TaskId, TheJob};
use super::task::{Schedule, ToTask};
use crate::count::Counts;
use JobState::*;

states! {
    pub(crate) enum JobState { New, Mapping, Reducing, Failing, Killing, Succeeded, Failed, Killed }
}

#[derive(Clone)]
pub(crate) struct Init {
    pub(crate) files: Arc<[InputFile]>,
    pub(crate) reducers: u32,
}
pub(crate) struct TaskSucceeded {
    pub(crate) task: TaskId,
    pub(crate) output: Arc<Counts>,
}
pub(crate) struct TaskFailed {
    pub(crate) task: TaskId,
    pub(crate) why: String,
}
pub(crate) struct TaskKilled(pub(crate) TaskId);
events! { pub(crate) enum JobEvent { Init, TaskSucceeded, TaskFailed, TaskKilled, Kill } }

type TaskEnded = (TaskSucceeded, TaskFailed, TaskKilled);
pub(crate) type ToJob = To<TheJob, JobEvent>;

/// The job has reached its final state. A success has each reducer's output.
pub(crate) struct Finished {
    pub(crate) state: JobState,
    pub(crate) result: Result<Vec<Arc<Counts>>>,
}

#[derive(Default)]
pub(super) struct Job {
    reducers: u32,
    live: BTreeSet<TaskId>,
    /// What the tasks of this phase have committed.
    outputs: Vec<Arc<Counts>>,
    failure: Option<String>,
}

pub(super) fn table() -> Result<Table<JobState, JobEvent, Job, EventContext>> {
    Ok(Table::<_, JobEvent, Job, EventContext>::builder(New)
        .choose::<Init>(New, [Mapping, Reducing], |job, init, cx| {
            job.reducers = init.reducers;
            for (index, file) in init.files.iter().cloned().enumerate() {
                job.schedule(
                    TaskId::Map(index),
                    Input::Map { file, partitions: job.reducers },
                    cx,
                )?;
            }
            job.reduce_after_maps(cx)
        })
        .choose::<TaskSucceeded>(Mapping, [Mapping, Reducing], |job, done, cx| {
            job.collect(done);
            job.reduce_after_maps(cx)
        })
        .choose::<TaskSucceeded>(Reducing, [Reducing, Succeeded], |job, done, _| {
            job.collect(done);
            Ok(job.wait_for_tasks(Reducing, Succeeded))
        })
        .choose::<TaskFailed>([Mapping, Reducing], [Failing, Failed], |job, failed, cx| {
            job.live.remove(&failed.task);
            job.failure = Some(failed.why.clone());
            job.kill_tasks(cx)?;
            Ok(job.wait_for_tasks(Failing, Failed))
        })
        .on::<Kill>([Mapping, Reducing], Killing, |job, _, cx| job.kill_tasks(cx))
        // The kill may come too late for a task, so each way of ending counts.
        .choose::<TaskEnded>(Failing, [Failing, Failed], |job, ended, _| {
            job.strike_off(ended);
            Ok(job.wait_for_tasks(Failing, Failed))
        })
        .choose::<TaskEnded>(Killing, [Killing, Killed], |job, ended, _| {
            job.strike_off(ended);
            Ok(job.wait_for_tasks(Killing, Killed))
        })
        .ignore::<Kill>([Failing, Killing])
        .forbid_rest()
        .finals([Succeeded, Failed, Killed])
        .build()?)
}

pub(super) fn router() -> Result<Router<TheJob, JobState, JobEvent, Job>> {
    let router = Router::new(table()?).create_on::<Init>(|_, _, _| Ok(Job::default()));
    Ok(router.on_finish(|_, state, job, cx| {
        let result = match state {
            Succeeded => Ok(job.outputs),
            _ => Err(anyhow!(job.failure.unwrap_or_else(|| "the job was killed".into()))),
        };
        Ok(cx.post(Finished { state, result })?)
    }))
}

impl Job {
    fn schedule(&mut self, task: TaskId, input: Input, cx: &mut EventContext) -> Result<()> {
        self.live.insert(task);
        Ok(cx.post(ToTask::new(task, Schedule(input)))?)
    }

    fn collect(&mut self, done: &TaskSucceeded) {
        self.live.remove(&done.task);
        self.outputs.push(done.output.clone());
    }

    fn strike_off(&mut self, ended: &JobEvent) {
        if let JobEvent::TaskSucceeded(TaskSucceeded { task, .. })
        | JobEvent::TaskFailed(TaskFailed { task, .. })
        | JobEvent::TaskKilled(TaskKilled(task)) = ended
        {
            self.live.remove(task);
        }
    }

    fn reduce_after_maps(&mut self, cx: &mut EventContext) -> Result<JobState> {
        if !self.live.is_empty() {
            return Ok(Mapping);
        }
        let maps: Arc<[_]> = mem::take(&mut self.outputs).into();
        for partition in 0..self.reducers {
            let input = Input::Reduce { partition, maps: maps.clone() };
            self.schedule(TaskId::Reduce(partition), input, cx)?;
        }
        Ok(Reducing)
    }

    /// The last first, so that a slot which is freed finds nothing queued to start.
    fn kill_tasks(&self, cx: &mut EventContext) -> Result<()> {
        self.live.iter().rev().try_for_each(|&task| Ok(cx.post(ToTask::new(task, Kill))?))
    }

    fn wait_for_tasks(&self, waiting: JobState, ended: JobState) -> JobState {
        if self.live.is_empty() { ended } else { waiting }
    }
}
