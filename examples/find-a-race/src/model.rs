//! A job and its tasks, as state machines on the master's dispatcher.

use anyhow::{Result, ensure};
use creel::{DispatcherHandle, EventContext, Late, Router, State, Table, To, events, states};

use crate::node::{Commit, Launch};

pub(crate) const TASKS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Job(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Task(pub(crate) Job, pub(crate) u32);

states! { pub(crate) enum JobState { New, Running, Killing, Succeeded, Killed } }
states! { enum TaskState { New, Running, Committing, Succeeded, Killed } }

pub(crate) struct Submit;
pub(crate) struct Kill;
pub(crate) struct TaskEnded;
events! { pub(crate) enum JobEvent { Submit, Kill, TaskEnded } }

pub(crate) struct Schedule;
pub(crate) struct OutputReady;
pub(crate) struct Committed;
events! { pub(crate) enum TaskEvent { Schedule, OutputReady, Committed, Kill } }

pub(crate) type ToJob = To<Job, JobEvent>;
pub(crate) type ToTask = To<Task, TaskEvent>;

pub(crate) struct JobData {
    id: Job,
    tasks_left: u32,
}

impl JobData {
    fn tell_tasks(&self, cx: &mut EventContext, event: fn() -> TaskEvent) -> Result<()> {
        (0..TASKS).try_for_each(|task| Ok(cx.post(ToTask::new(Task(self.id, task), event()))?))
    }

    fn task_ended(&mut self, if_more: JobState, if_last: JobState) -> Result<JobState> {
        self.tasks_left -= 1;
        Ok(if self.tasks_left > 0 { if_more } else { if_last })
    }
}

pub(crate) fn jobs() -> Result<Router<Job, JobState, JobEvent, JobData>> {
    use JobState::*;
    let table = Table::<_, JobEvent, JobData, EventContext>::builder(New)
        .on::<Submit>(New, Running, |job, _, cx| job.tell_tasks(cx, || Schedule.into()))
        .on::<Kill>(Running, Killing, |job, _, cx| job.tell_tasks(cx, || Kill.into()))
        .choose::<TaskEnded>(Running, [Running, Succeeded], |job, _, _| {
            job.task_ended(Running, Succeeded)
        })
        .choose::<TaskEnded>(Killing, [Killing, Killed], |job, _, _| {
            job.task_ended(Killing, Killed)
        })
        .finals([Succeeded, Killed])
        .build()?;
    Ok(Router::new(table)
        .create_on::<Submit>(|&id, _, _| Ok(JobData { id, tasks_left: TASKS }))
        .on_late(no_missing_arc))
}

pub(crate) fn register_tasks(
    master: &DispatcherHandle,
    node: &DispatcherHandle,
    fixed: bool,
) -> Result<()> {
    use TaskState::*;
    let (launches, commits) = (node.sender(), node.sender());
    let mut table = Table::<_, TaskEvent, Task, EventContext>::builder(New)
        .on::<Schedule>(New, Running, move |task, _, _| Ok(launches.post(Launch(*task))?))
        .on::<OutputReady>(Running, Committing, move |task, _, _| Ok(commits.post(Commit(*task))?))
        .arc::<Committed>(Committing, Succeeded)
        .arc::<Kill>(Running, Killed)
        .finals([Succeeded, Killed]);
    if fixed {
        // The arc that was forgotten. A commit cannot be taken back, so the task lets it end.
        table = table.ignore::<Kill>(Committing);
    }
    master.register(
        Router::new(table.build()?)
            .create_on::<Schedule>(|&task, _, _| Ok(task))
            .on_late(no_missing_arc)
            .on_finish(|Task(job, _), _, _, cx| Ok(cx.post(ToJob::new(job, TaskEnded))?)),
    );
    Ok(())
}

/// An event for a machine that has finished is harmless. One that a living machine has no arc for
/// is a bug.
fn no_missing_arc<I, S, E>(late: Late<'_, I, S, E>, _: &mut EventContext) -> Result<()>
where
    I: std::fmt::Debug,
    S: State,
    E: creel::Event,
{
    ensure!(late.state.is_none(), "{late}");
    Ok(())
}
