//! An attempt is one run of a task on the scheduler, watched by the liveliness monitor.

use std::sync::Arc;

use anyhow::Result;
use creel::{EventContext, JobControl, LivelinessHandle, Local, Router, Table, To, events, states};

use super::launcher::Launcher;
use super::model::{AttemptId, Input, Kill};
use super::speculator::{Class, Speculator};
use super::task::{
    AttemptCommitted, AttemptFailed, AttemptKilled, AttemptReady, TaskEvent, ToTask,
};
use crate::count::Counts;
use AttemptState::*;

states! {
    pub(super) enum AttemptState { New, Queued, Running, CommitPending, Succeeded, Failed, Killed }
}

pub(crate) struct Launch {
    pub(crate) input: Input,
    pub(crate) twin: bool,
}
pub(crate) struct Started;
/// How far the work is, from 0 to 1.
pub(crate) struct Heartbeat(pub(crate) f64);
pub(crate) struct Done(pub(crate) Arc<Counts>);
pub(crate) struct Crashed(pub(crate) String);
pub(crate) struct Expired;
pub(crate) struct Commit;
events! {
    pub(crate) enum AttemptEvent {
        Launch, Started, Heartbeat, Done, Crashed, Expired, Commit, Kill,
    }
}

pub(crate) type ToAttempt = To<AttemptId, AttemptEvent>;

/// What all attempts use.
pub(super) struct Shared {
    pub(super) launcher: Launcher,
    pub(super) monitor: LivelinessHandle<AttemptId>,
    pub(super) speculator: Local<Speculator>,
}

pub(super) struct Attempt {
    id: AttemptId,
    class: Class,
    shared: Arc<Shared>,
    control: Option<JobControl>,
    output: Arc<Counts>,
}

pub(super) fn table() -> Result<Table<AttemptState, AttemptEvent, Attempt, EventContext>> {
    Ok(Table::<_, AttemptEvent, Attempt, EventContext>::builder(New)
        .on::<Launch>(New, Queued, |attempt, Launch { input, .. }, _| {
            attempt.control = Some(attempt.shared.launcher.launch(attempt.id, input.clone())?);
            Ok(())
        })
        // Silence counts from here: an attempt that waits for a slot has nothing to say.
        .on::<Started>(Queued, Running, |Attempt { id, class, shared, .. }, _, cx| {
            cx.with(shared.speculator, |speculator, cx| speculator.started(*id, *class, cx.now()));
            Ok(shared.monitor.register(*id)?)
        })
        .stay::<Heartbeat>(Running, |Attempt { id, shared, .. }, beat, cx| {
            cx[shared.speculator].progressed(*id, beat.0);
            // An attempt that has expired already gets its event from the monitor.
            let _ = shared.monitor.ping(id);
            Ok(())
        })
        .on::<Done>(Running, CommitPending, |attempt, Done(output), cx| {
            let id = attempt.id;
            attempt.output = output.clone();
            cx.with(attempt.shared.speculator, |speculator, cx| speculator.finished(id, cx.now()));
            attempt.tell_task(AttemptReady(id), cx)
        })
        .on::<Commit>(CommitPending, Succeeded, |attempt, _, cx| {
            attempt.tell_task(AttemptCommitted(attempt.id, attempt.output.clone()), cx)
        })
        .on::<Crashed>([Queued, Running], Failed, |attempt, Crashed(why), cx| {
            attempt.tell_task(AttemptFailed(attempt.id, why.clone()), cx)
        })
        .on::<Expired>(Running, Failed, |attempt, _, cx| {
            attempt.tell_task(AttemptFailed(attempt.id, "it fell silent".into()), cx)
        })
        .on::<Kill>([Queued, Running, CommitPending], Killed, |attempt, _, cx| {
            attempt.tell_task(AttemptKilled(attempt.id), cx)
        })
        // The scheduler frees the slot once the work has noticed, and returned.
        .on_entry([Failed, Killed], |attempt, _| {
            attempt.control.as_ref().map(JobControl::cancel);
            Ok(())
        })
        .on_entry([CommitPending, Failed, Killed], |Attempt { id, shared, .. }, cx| {
            cx[shared.speculator].forget(*id);
            shared.monitor.unregister(id);
            Ok(())
        })
        // The monitor gave up on it just as it finished.
        .ignore::<Expired>(CommitPending)
        .forbid_rest()
        .finals([Succeeded, Failed, Killed])
        .build()?)
}

pub(super) fn router(
    shared: Shared,
) -> Result<Router<AttemptId, AttemptState, AttemptEvent, Attempt>> {
    let (shared, nothing) = (Arc::new(shared), Arc::<Counts>::default());
    Ok(Router::new(table()?).create_on::<Launch>(move |&id, launch, _| {
        let (class, shared) = (Class::of(&launch.input), shared.clone());
        Ok(Attempt { id, class, shared, control: None, output: nothing.clone() })
    }))
}

impl Attempt {
    fn tell_task(&self, event: impl Into<TaskEvent>, cx: &mut EventContext) -> Result<()> {
        Ok(cx.post(ToTask::new(self.id.task, event))?)
    }
}
