//! A user's plan gets what creel's own engines have.

use std::time::Duration;

use creel::engine::{Config, Engine, Settings, Wait};
use creel::testkit::{Recorder, Simulation};
use creel::{AsyncDispatcher, CompositeService, Reason, ServiceHandle};

use crate::common::{BRIEF, ManualTree, PATIENCE, background, failures, started};
use crate::support::*;

#[test]
fn a_stop_runs_accepted_work_and_refuses_outsiders() {
    let (engine, rig) = Rig::new();
    let tree = ManualTree::started(engine);
    rig.add([HELD, 1]);
    rig.submit(2, 10 * SECOND, Wait::None).unwrap();
    tree.request_stop();
    tree.reach_wait_for_idle();
    assert_eq!(rig.submit(3, Duration::ZERO, Wait::FOREVER).unwrap_err().into_inner(), 3);
    rig.hold.release();
    tree.wait_timeout(PATIENCE).unwrap();
    assert_eq!((rig.ran.entries(), rig.saved.entries()), (vec![HELD, 1, 2], vec![]));
}

#[test]
fn the_status_has_the_counts_and_the_running_call() {
    let (engine, rig) = Rig::new();
    let tree = started(CompositeService::new("r").with(engine));
    rig.add([1, HELD, 2]);
    rig.hold.reached();
    let status = tree.status().find("r/queue").unwrap().engine.clone().unwrap();
    assert_eq!(counts(&status), [3, 1, 2, 0]);
    assert_eq!(Vec::from_iter(status.running.iter().map(|call| &call.what)), ["item 100"]);
    rig.hold.release();
    tree.stop().unwrap();
    assert_eq!(counts(&rig.handle.status()), [3, 3, 0, 0]);
}

#[test]
fn discarded_work_is_saved_and_the_stop_is_clean() {
    let (engine, rig) = Rig::with(|settings| settings.discard_on_stop = true);
    let tree = ManualTree::started(engine);
    rig.add([HELD, 1, 2]);
    rig.hold.reached();
    tree.request_stop();
    tree.reach_wait_for_idle();
    rig.hold.release();
    tree.wait_timeout(PATIENCE).unwrap();
    assert_eq!((rig.ran.entries(), rig.saved.entries()), (vec![HELD], vec![1, 2]));
    assert_eq!(counts(&rig.handle.status()), [3, 1, 0, 2]);
}

#[test]
fn unfinished_work_fails_the_stop_without_a_callback() {
    let (engine, rig) = Rig::new();
    engine.configure(Config::<Queue>::new(Settings::new(3, 0), Box::new(|_| Ok(()))));
    rig.add([1, 2]);
    let error = ServiceHandle::new(engine).stop().unwrap_err();
    let cause = error.failure().unwrap().cause();
    assert_eq!(cause.downcast_ref::<creel::Unfinished>().unwrap().count, 2);
}

#[test]
fn an_overrun_names_the_call_and_saves_the_work_behind_it() {
    let (engine, rig) = Rig::new();
    let tree = ManualTree::started(engine);
    rig.add([HELD, 1, 2]);
    rig.hold.reached();
    let failures = tree.stop_with_overrun();
    rig.hold.release();
    let overrun = "`queue` failed in the wait for idle: not done after 20s; blocked by item 100; \
        blocked by a backlog or an endless cascade (items pending: 3)";
    assert_eq!(
        failures,
        [overrun, "`queue` failed in stop: accepted work was left undone (items: 1)"]
    );
    assert_eq!(rig.saved.entries(), [1, 2]);
}

#[test]
fn a_full_engine_refuses_or_holds_up_a_submitter_until_there_is_room() {
    let (engine, rig) = Rig::new();
    let tree = started(engine);
    rig.add([HELD, 1, 2]);
    rig.hold.reached();
    let reason = |wait| rig.submit(3, Duration::ZERO, wait).unwrap_err().reason();
    assert_eq!([Wait::None, Wait::For(BRIEF)].map(reason), [Reason::Full, Reason::Full]);
    let own = rig.clone();
    let waiting = background(move || own.submit(3, Duration::ZERO, Wait::FOREVER));
    rig.hold.release();
    waiting.join().unwrap();
    tree.stop().unwrap();
    assert_eq!(rig.ran.entries(), [HELD, 1, 2, 3]);
    assert_eq!(rig.handle.status().totals.refused, 2);
}

#[test]
fn a_guarded_error_fails_the_service() {
    let (engine, rig) = Rig::new();
    rig.add([FAILING]);
    assert_eq!(
        failures(started(engine).wait_timeout(PATIENCE)),
        ["`queue` failed in its work: an item: no disk"]
    );
    assert_eq!(rig.handle.status().totals.failed, 1);
}

#[test]
fn a_simulation_runs_work_when_it_is_due() {
    let (engine, rig) = Rig::new();
    let sim = Simulation::new(engine).started().unwrap();
    rig.submit(1, HOUR, Wait::None).unwrap();
    sim.advance(HOUR - Duration::from_nanos(1));
    assert_eq!(rig.ran.entries(), [0; 0]);
    sim.advance(Duration::from_nanos(1));
    assert_eq!(rig.ran.entries(), [1]);
    sim.stop().unwrap();
}

#[test]
fn a_worker_wakes_when_work_is_due() {
    let (engine, rig) = Rig::new();
    let tree = started(engine);
    rig.submit(1, BRIEF, Wait::None).unwrap();
    rig.ran.wait_for(1);
    tree.stop().unwrap();
}

#[test]
fn work_that_is_due_after_the_budget_is_saved() {
    let (engine, rig) = Rig::new();
    let sim = Simulation::new(engine).started().unwrap();
    rig.submit(1, HOUR, Wait::None).unwrap();
    sim.stop().unwrap();
    assert_eq!((rig.ran.entries(), rig.saved.entries()), (vec![], vec![1]));
}

/// A dispatcher, with an event waiting whose handler gives the engine an item.
fn fed_by_an_event(engine: Engine<Queue>, rig: Rig) -> CompositeService {
    let dispatcher = AsyncDispatcher::new("events");
    dispatcher.handle().on(move |_: &char, _| Ok(rig.submit(7, Duration::ZERO, Wait::FOREVER)?));
    dispatcher.handle().post('a').unwrap();
    CompositeService::new("r").with(dispatcher).with(engine)
}

#[test]
fn a_recorder_has_the_work_and_its_cause_in_a_simulation_and_on_threads() {
    let check = |tree: &ServiceHandle| {
        let recorder = Recorder::attach(tree).unwrap();
        tree.init().and_then(|()| tree.start()).and_then(|()| tree.stop()).unwrap();
        let table = recorder.recording().unwrap().to_string();
        let rows =
            table.lines().map(|row| Vec::from_iter(row.split_whitespace().skip(2)).join(" "));
        assert_eq!(Vec::from_iter(rows), ["r/events char", "r/queue u32 (from 1)"]);
    };
    let app = || {
        let (engine, rig) = Rig::new();
        fed_by_an_event(engine, rig)
    };
    check(&Simulation::new(app()));
    check(&ServiceHandle::new(app()));
}
