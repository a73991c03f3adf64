//! A table of the size and shape of Hadoop's `TaskAttemptImpl`, driven through its main paths.

use std::time::Duration;

use creel::testkit::Simulation;
use creel::{
    AsyncDispatcher, DispatcherHandle, Event, EventContext, Machines, Router, State, Table, To,
};

use crate::common::{Log, PATIENCE};
use crate::support::SECOND;
use Attempt::*;

creel::states! {
    enum Attempt {
        New, Unassigned, Assigned, Running, CommitPending, SuccessFinishing, FailFinishing,
        SuccessCleanup, FailCleanup, KillCleanup, FailTaskCleanup, KillTaskCleanup,
        Succeeded, Failed, Killed,
    }
}

macro_rules! plain_kinds {
    ($($kind:ident)*) => { $(struct $kind;)* };
}
plain_kinds!(Schedule Reschedule Kill Allocated Launched LaunchFailed Exited Cleaned AskToCommit);
plain_kinds!(Done Fail FailByClient Progress TimedOut Preempted TaskCleaned FetchFailures);
struct Recover(Attempt);
struct Diagnostic(String);
creel::events! {
    enum AttemptEvent {
        Schedule, Reschedule, Recover, Kill, Allocated, Launched, LaunchFailed, Exited, Cleaned,
        Diagnostic, AskToCommit, Done, Fail, FailByClient, Progress, TimedOut, Preempted,
        TaskCleaned, FetchFailures,
    }
}

/// What a container, its task or a client may still say about an attempt that is over.
type Stragglers = (
    Kill,
    Allocated,
    Launched,
    LaunchFailed,
    Exited,
    Cleaned,
    AskToCommit,
    Done,
    Fail,
    FailByClient,
    Progress,
    TimedOut,
    Preempted,
    TaskCleaned,
    FetchFailures,
);

struct Data {
    is_map: bool,
    /// How long the container may take to exit by itself.
    grace: Duration,
    diagnostics: Vec<String>,
}

type Attempts = Machines<u32, Attempt, AttemptEvent, Data>;

fn table(attempts: &Attempts, told: &Log) -> Table<Attempt, AttemptEvent, Data, EventContext> {
    let tell = |what: &'static str| {
        let (attempts, told) = (attempts.clone(), told.clone());
        move |_: &mut Data, _: &mut EventContext| {
            told.save(format!("{what} {}", attempts.current().0))
        }
    };
    let (working, finishing) = ([Running, CommitPending], [SuccessFinishing, FailFinishing]);
    let cleaning = [SuccessCleanup, FailCleanup, KillCleanup, FailTaskCleanup, KillTaskCleanup];
    Table::<Attempt, AttemptEvent, Data, EventContext>::builder(New)
        .stay_owned::<Diagnostic>(Attempt::ALL, |data, line, _| Ok(data.diagnostics.push(line.0)))
        .arc::<(Schedule, Reschedule)>(New, Unassigned)
        .choose::<Recover>(New, [Succeeded, Failed, Killed], |_, recover, _| Ok(recover.0))
        .arc::<Kill>([New, Unassigned], Killed)
        .arc::<(Fail, FailByClient)>([New, Unassigned], Failed)
        .arc::<Allocated>(Unassigned, Assigned)
        .arc::<Launched>(Assigned, Running)
        .postpone::<(Progress, AskToCommit, Done)>(Assigned)
        .arc::<LaunchFailed>(Assigned, Failed)
        .stay::<Progress>(working, |_, _, _| Ok(()))
        .arc::<AskToCommit>(Running, CommitPending)
        .arc::<Done>(working, SuccessFinishing)
        .arc::<Fail>([Assigned, Running, CommitPending], FailFinishing)
        .arc::<(FailByClient, Exited, TimedOut)>([Assigned, Running, CommitPending], FailCleanup)
        .arc::<Kill>([Assigned, Running, CommitPending], KillCleanup)
        .arc::<Preempted>(working, Killed)
        .timeout_from(finishing, |data| data.grace, || TimedOut)
        .arc::<Exited>(SuccessFinishing, Succeeded)
        .arc::<TimedOut>(SuccessFinishing, SuccessCleanup)
        .choose::<Kill>(SuccessFinishing, [KillCleanup, SuccessCleanup], |data, _, _| {
            Ok(if data.is_map { KillCleanup } else { SuccessCleanup })
        })
        .arc::<Exited>(FailFinishing, Failed)
        .arc::<(TimedOut, Kill)>(FailFinishing, FailCleanup)
        .arc::<Cleaned>(SuccessCleanup, Succeeded)
        .arc::<Cleaned>(FailCleanup, FailTaskCleanup)
        .arc::<Cleaned>(KillCleanup, KillTaskCleanup)
        .arc::<TaskCleaned>(FailTaskCleanup, Failed)
        .arc::<TaskCleaned>(KillTaskCleanup, Killed)
        // A map's output lives on its node, and can be lost after the success.
        .arc::<FetchFailures>(Succeeded, Failed)
        .choose::<Kill>(Succeeded, [Succeeded, Killed], |data, _, _| {
            Ok(if data.is_map { Killed } else { Succeeded })
        })
        .on_entry([SuccessCleanup, FailCleanup, KillCleanup], tell("stop the container of"))
        .on_entry([FailTaskCleanup, KillTaskCleanup], tell("abort the output of"))
        .ignore::<AskToCommit>(CommitPending)
        .ignore::<(Progress, AskToCommit, Done, Fail)>(finishing)
        .ignore::<(Progress, AskToCommit, Done, Fail, Kill, Exited, TimedOut)>(cleaning)
        .ignore::<(Fail, Exited, Cleaned, TimedOut)>(Succeeded)
        .ignore::<Stragglers>([Failed, Killed])
        .forbid_rest()
        .finals([Failed, Killed])
        .build()
        .unwrap()
}

struct Master {
    sim: Simulation,
    events: DispatcherHandle,
    attempts: Attempts,
    told: Log,
}

impl Master {
    /// Attempts with an even id are maps.
    fn new() -> Self {
        let (attempts, told) = (Attempts::new(), Log::new());
        let (ended, dispatcher) = (told.clone(), AsyncDispatcher::new("attempts"));
        let router = Router::new(table(&attempts, &told))
            .create_on::<(Schedule, Reschedule, Recover)>(|id: &u32, _, _| {
                Ok(Data { is_map: id.is_multiple_of(2), grace: SECOND * 60, diagnostics: vec![] })
            })
            .on_finish(move |id, state, data, _| {
                ended.save(format!("{id} {state:?} {:?}", data.diagnostics))
            })
            .linger(SECOND * 600)
            .share(&attempts);
        let events = dispatcher.handle();
        events.register(router);
        Self { sim: Simulation::new(dispatcher).started().unwrap(), events, attempts, told }
    }

    fn state(&self, id: u32) -> Attempt {
        let attempts = self.attempts.clone();
        self.events.ask(PATIENCE, move |cx| attempts.state(cx, &id)).unwrap().unwrap()
    }
}

/// Posts each group of events to an attempt, and checks the state that the group leads to.
macro_rules! walk {
    ($master:ident, $id:literal: $($($event:expr),+ => $state:ident;)+) => {$(
        $(assert!($master.events.post(To::<u32, AttemptEvent>::new($id, $event)).is_ok());)+
        assert_eq!($master.state($id), $state);
    )+};
}

fn says(text: &str) -> Diagnostic {
    Diagnostic(text.to_owned())
}

#[test]
fn the_table_is_as_large_as_hadoops_and_takes_diagnostics_in_every_state() {
    let table = table(&Attempts::new(), &Log::new());
    assert_eq!((Attempt::ALL.len(), AttemptEvent::KINDS.len()), (15, 19));
    let diagnostic = AttemptEvent::from(says("")).kind();
    assert!(Attempt::ALL.iter().all(|&state| table.stays(state, diagnostic)));
}

#[test]
fn an_attempt_succeeds_though_its_task_reports_before_its_launcher() {
    let master = Master::new();
    walk!(master, 1: Schedule => Unassigned; Allocated, Progress, AskToCommit => Assigned;
        Launched => CommitPending; Done => SuccessFinishing; Exited => Succeeded;);
    master.sim.advance(SECOND * 600);
    assert_eq!((master.state(1), master.told.take()), (Succeeded, vec![]));
    master.sim.stop().unwrap();
}

#[test]
fn diagnostics_do_not_keep_a_finishing_container_alive() {
    let master = Master::new();
    walk!(master, 1: Schedule, Allocated, Launched, Fail => FailFinishing;);
    for _ in 0..3 {
        walk!(master, 1: says("slow") => FailFinishing;);
        master.sim.advance(SECOND * 20);
    }
    walk!(master, 1: Exited => FailCleanup; Cleaned => FailTaskCleanup; TaskCleaned => Failed;);
    let end = r#"1 Failed ["slow", "slow", "slow"]"#;
    assert_eq!(master.told.take(), ["stop the container of 1", "abort the output of 1", end]);
    master.sim.stop().unwrap();
}

#[test]
fn a_maps_success_can_be_taken_back() {
    let master = Master::new();
    walk!(master, 2: Recover(Succeeded) => Succeeded; says("gone"), FetchFailures => Failed;);
    walk!(master, 4: Recover(Succeeded), Kill => Killed;);
    walk!(master, 5: Recover(Succeeded), Kill => Succeeded;);
    assert_eq!(master.told.take(), [r#"2 Failed ["gone"]"#, "4 Killed []"]);
    master.sim.stop().unwrap();
}

#[test]
fn late_events_leave_a_killed_attempt_dead() {
    let master = Master::new();
    walk!(master, 1: Reschedule, Allocated, Launched, Kill, Done => KillCleanup;
        Cleaned => KillTaskCleanup; TaskCleaned => Killed; Progress, Done, Exited, Kill => Killed;);
    assert_eq!(master.events.status().late, 0);
    walk!(master, 1: Schedule, says("too late") => Killed;);
    assert_eq!(master.events.status().late, 2);
    master.sim.stop().unwrap();
}
