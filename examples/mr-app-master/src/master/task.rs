//! A task launches attempts until one is ready, and lets only that one commit.

use std::sync::Arc;

use anyhow::Result;
use creel::{EventContext, Router, Table, To, events, states};

use super::attempt::{Commit, Launch, ToAttempt};
use super::job::{JobEvent, TaskFailed, TaskKilled, TaskSucceeded, ToJob};
use super::model::{AttemptId, Input, Kill, TaskId, TheJob};
use crate::count::Counts;
use TaskState::*;

/// Twins included.
pub(super) const MAX_ATTEMPTS: u32 = 4;

states! {
    pub(super) enum TaskState { New, Running, Committing, Killing, Succeeded, Failed, Killed }
}

pub(crate) struct Schedule(pub(crate) Input);
/// This attempt is a straggler.
pub(crate) struct Speculate(pub(crate) AttemptId);
/// This attempt has its output, and asks to commit it.
pub(crate) struct AttemptReady(pub(crate) AttemptId);
pub(crate) struct AttemptCommitted(pub(crate) AttemptId, pub(crate) Arc<Counts>);
pub(crate) struct AttemptFailed(pub(crate) AttemptId, pub(crate) String);
pub(crate) struct AttemptKilled(pub(crate) AttemptId);
events! {
    pub(crate) enum TaskEvent {
        Schedule, Speculate, AttemptReady, AttemptCommitted, AttemptFailed, AttemptKilled, Kill,
    }
}

type AttemptLost = (AttemptFailed, AttemptKilled);
pub(crate) type ToTask = To<TaskId, TaskEvent>;

pub(super) struct Task {
    id: TaskId,
    input: Input,
    launched: u32,
    /// One attempt, or a straggler and its twin.
    live: Vec<AttemptId>,
    output: Option<Arc<Counts>>,
    last_failure: String,
}

pub(super) fn table() -> Result<Table<TaskState, TaskEvent, Task, EventContext>> {
    Ok(Table::<_, TaskEvent, Task, EventContext>::builder(New)
        .on::<Schedule>(New, Running, |task, _, cx| task.launch(cx))
        .stay::<Speculate>(Running, |task, &Speculate(straggler), cx| {
            let is_alone = task.live == [straggler];
            if is_alone && task.launched < MAX_ATTEMPTS { task.launch(cx) } else { Ok(()) }
        })
        .choose::<AttemptFailed>(Running, [Running, Failed], |task, AttemptFailed(id, why), cx| {
            task.live.retain(|live| live != id);
            task.last_failure.clone_from(why);
            if task.live.is_empty() && task.launched < MAX_ATTEMPTS {
                task.launch(cx)?;
            }
            Ok(task.wait_for_attempts(Running, Failed))
        })
        // The one place that grants a commit, and no arc leads back to it.
        .on::<AttemptReady>(Running, Committing, |task, &AttemptReady(winner), cx| {
            cx.post(ToAttempt::new(winner, Commit))?;
            task.kill_attempts(Some(winner), cx)
        })
        .choose::<(AttemptCommitted, AttemptLost)>(
            Committing,
            [Committing, Succeeded],
            |task, ended, _| {
                task.strike_off(ended);
                Ok(task.wait_for_attempts(Committing, Succeeded))
            },
        )
        .on::<Kill>(Running, Killing, |task, _, cx| task.kill_attempts(None, cx))
        .choose::<AttemptLost>(Killing, [Killing, Killed], |task, ended, _| {
            task.strike_off(ended);
            Ok(task.wait_for_attempts(Killing, Killed))
        })
        // A commit cannot be taken back, and any other attempt has been sent its kill.
        .ignore::<(Speculate, AttemptReady, Kill)>([Committing, Killing])
        .forbid_rest()
        .finals([Succeeded, Failed, Killed])
        .build()?)
}

pub(super) fn router() -> Result<Router<TaskId, TaskState, TaskEvent, Task>> {
    let router = Router::new(table()?).create_on::<Schedule>(|&id, Schedule(input), _| {
        let (input, last_failure) = (input.clone(), String::new());
        Ok(Task { id, input, launched: 0, live: Vec::new(), output: None, last_failure })
    });
    Ok(router.on_finish(|task, state, Task { input, output, last_failure, .. }, cx| {
        let event: JobEvent = match output {
            Some(output) => TaskSucceeded { task, output }.into(),
            None if state == Killed => TaskKilled(task).into(),
            None => {
                let why = format!("{input} failed {MAX_ATTEMPTS} times: {last_failure}");
                TaskFailed { task, why }.into()
            }
        };
        Ok(cx.post(ToJob::new(TheJob, event))?)
    }))
}

impl Task {
    fn launch(&mut self, cx: &mut EventContext) -> Result<()> {
        let id = AttemptId { task: self.id, number: self.launched };
        let launch = Launch { input: self.input.clone(), twin: !self.live.is_empty() };
        self.launched += 1;
        self.live.push(id);
        Ok(cx.post(ToAttempt::new(id, launch))?)
    }

    fn kill_attempts(&self, except: Option<AttemptId>, cx: &mut EventContext) -> Result<()> {
        let mut doomed = self.live.iter().filter(|&&id| Some(id) != except);
        doomed.try_for_each(|&id| Ok(cx.post(ToAttempt::new(id, Kill))?))
    }

    fn strike_off(&mut self, ended: &TaskEvent) {
        if let TaskEvent::AttemptCommitted(AttemptCommitted(_, output)) = ended {
            self.output = Some(output.clone());
        }
        if let TaskEvent::AttemptCommitted(AttemptCommitted(id, _))
        | TaskEvent::AttemptFailed(AttemptFailed(id, _))
        | TaskEvent::AttemptKilled(AttemptKilled(id)) = ended
        {
            self.live.retain(|live| live != id);
        }
    }

    fn wait_for_attempts(&self, waiting: TaskState, ended: TaskState) -> TaskState {
        if self.live.is_empty() { ended } else { waiting }
    }
}
