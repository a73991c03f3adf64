//! A table of jobs that has each kind of line, and a simulated dispatcher to run it on.

use std::any::type_name;
use std::time::Duration;

use anyhow::ensure;
use creel::testkit::Simulation;
use creel::{
    AsyncDispatcher, DispatcherHandle, EventContext, Machines, Router, Table, TableBuilder, To,
};

use crate::common::{Log, PATIENCE};
pub(crate) use Job::*;

pub(crate) const SECOND: Duration = Duration::from_secs(1);
/// How long a job may run.
pub(crate) const LIMIT: Duration = Duration::from_secs(60);
/// A note whose hook returns an error.
pub(crate) const BAD: u32 = 13;
/// A note whose hook panics.
pub(crate) const FATAL: u32 = 666;

creel::states! { pub(crate) enum Job { New, Waiting, Running, Done, Lost } }

macro_rules! kinds {
    ($($kind:ident $(($payload:ty))?),*) => {
        $(#[derive(Clone, Debug, PartialEq)] pub(crate) struct $kind $((pub(crate) $payload))?;)*
        creel::events! { #[derive(Clone, Debug, PartialEq)] pub(crate) enum JobEvent { $($kind),* } }
    };
}
kinds!(Open, Start, Pause, Note(u32), Finish, Cancel, Overdue);

pub(crate) type Notes = Vec<u32>;
pub(crate) type ToJob = To<u32, JobEvent>;
pub(crate) type JobRouter = Router<u32, Job, JobEvent, Notes>;
pub(crate) type Jobs = Machines<u32, Job, JobEvent, Notes>;
pub(crate) type JobLines = TableBuilder<Job, JobEvent, Notes, EventContext>;

/// All lines but the timeout of `Running`.
pub(crate) fn lines() -> JobLines {
    Table::<Job, JobEvent, Notes, EventContext>::builder(New)
        .arc::<Open>(New, Waiting)
        .postpone::<(Note, Pause, Finish)>(Waiting)
        .arc::<Start>(Waiting, Running)
        .arc::<Pause>(Running, Waiting)
        .stay::<Note>(Running, |notes, &Note(note), _| {
            ensure!(note != BAD, "a bad note");
            assert_ne!(note, FATAL, "a fatal note");
            notes.push(note);
            Ok(())
        })
        .forbid::<Start>(Running)
        .arc::<Finish>(Running, Done)
        .arc::<Cancel>([Waiting, Running], Lost)
        .arc::<Overdue>(Running, Lost)
        .ignore::<Finish>(Done)
        .finals([Done, Lost])
}

pub(crate) fn router_of(lines: JobLines) -> JobRouter {
    Router::new(lines.build().unwrap()).create_on::<Open>(|_, _, _| Ok(Notes::new()))
}

pub(crate) fn router() -> JobRouter {
    router_of(lines().timeout(Running, LIMIT, || Overdue))
}

pub(crate) fn to(id: u32, event: impl Into<JobEvent>) -> ToJob {
    ToJob::new(id, event)
}

/// Posts events to one job of a [`Rig`].
macro_rules! send {
    ($rig:expr, $id:expr, $($event:expr),+) => {{
        $($rig.events.post(to($id, $event)).unwrap();)+
    }};
}
pub(crate) use send;

pub(crate) struct Rig {
    pub(crate) sim: Simulation,
    pub(crate) events: DispatcherHandle,
    pub(crate) jobs: Jobs,
    /// A line for each job that reaches a final state.
    pub(crate) ended: Log,
    pub(crate) unfinished: Log<ToJob>,
}

impl Rig {
    pub(crate) fn new(router: JobRouter) -> Self {
        Self::with(router, |events, router| _ = events.register(router))
    }

    pub(crate) fn with(
        router: JobRouter,
        register: impl FnOnce(&DispatcherHandle, JobRouter),
    ) -> Self {
        let (ended, unfinished, jobs) = (Log::new(), Log::new(), Jobs::new());
        let (end, saved) = (ended.clone(), unfinished.clone());
        let dispatcher =
            AsyncDispatcher::builder("jobs").on_unfinished(move |to: ToJob| saved.save(to)).build();
        let events = dispatcher.handle();
        let router = router.share(&jobs).on_finish(move |id, state, notes, cx| {
            end.save(format!("{id} {state:?} {notes:?} at {:?}", cx.now()))
        });
        register(&events, router);
        Self {
            sim: Simulation::new(dispatcher).started().unwrap(),
            events,
            jobs,
            ended,
            unfinished,
        }
    }

    pub(crate) fn ask<A: Send + 'static>(
        &self,
        question: impl FnOnce(&Jobs, &mut EventContext) -> A + Send + 'static,
    ) -> A {
        let jobs = self.jobs.clone();
        self.events.ask(PATIENCE, move |cx| question(&jobs, cx)).unwrap()
    }

    pub(crate) fn job(&self, id: u32) -> Option<(Job, Notes)> {
        self.ask(move |jobs, cx| jobs.with(cx, &id, |state, notes, _| (state, notes.clone())))
    }

    /// The jobs' events that are finished, pending and reported, which make up the accepted ones.
    #[track_caller]
    pub(crate) fn account(&self) -> [u64; 3] {
        self.sim.run_until_idle();
        let stats = &self.events.status().event_types[type_name::<ToJob>()];
        let parts = [stats.finished, stats.pending, stats.reported];
        assert_eq!(stats.accepted, parts.iter().sum::<u64>(), "{stats:?}");
        parts
    }

    /// The tree's failure, with its causes.
    #[track_caller]
    pub(crate) fn failure(&self) -> String {
        self.sim.run_until_idle();
        _ = self.sim.stop();
        format!("{:#}", anyhow::Error::from(self.sim.wait().unwrap_err()))
    }
}
