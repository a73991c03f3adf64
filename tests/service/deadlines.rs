//! Hooks and handlers that do not return. These need real threads, and so real time.

use std::time::Duration;

use creel::Phase::{self, Drain, Idle, Init, Start, Stop};
use creel::ServiceState::Stopped;
use creel::testkit::Simulation;
use creel::{
    AsyncDispatcher, Completion, CompositeService, Deadlines, Job, Overrun, Scheduler,
    ServiceHandle, Unfinished,
};
use crossbeam_channel::{Sender, unbounded};

use crate::common::{Hold, Log, OnDrop, PATIENCE, background, started};
use crate::probe::{SHORT, failure, places};

fn short() -> Deadlines {
    Deadlines::default().stop(SHORT)
}

/// Short in this phase alone where that can be said, so that a slow machine fails no other hook.
fn short_in(phase: Phase) -> Deadlines {
    if matches!(phase, Init | Start) { Deadlines::default().start(SHORT) } else { short() }
}

#[test]
fn a_hook_that_overruns_is_named_with_its_blockers_and_the_others_still_stop() {
    for phase in [Init, Start, Drain, Stop] {
        let (log, hold) = (Log::new(), Hold::new());
        let (held, dropped) = (hold.clone(), log.clone());
        let stuck = log.probe("stuck").within(short_in(phase)).on(phase, move |cx| {
            let _blocker = cx.blocker("the disk");
            held.here();
            Ok(())
        });
        let stuck = stuck.owning(OnDrop(move || dropped.push("dropped")));
        let tree = ServiceHandle::new(log.probe("r").with(log.probe("a")).with(stuck));
        let failure = failure(tree.init().and_then(|()| tree.start()).and_then(|()| tree.stop()));
        assert_eq!(
            failure.to_string(),
            format!("`r/stuck` failed in {phase}: not done after 150ms; blocked by the disk")
        );
        let stuck = tree.find("r/stuck").unwrap();
        assert_eq!((stuck.state(), stuck.failure().unwrap().phase()), (Stopped, phase));
        assert_eq!(log.of(Stop)[usize::from(phase == Stop)..], ["a", "r"]);

        hold.release();
        log.wait_for("dropped");
        assert_eq!(log.of(Stop).iter().filter(|name| *name == "stuck").count(), 1, "{phase}");
    }
}

#[test]
fn a_hook_that_overruns_and_returns_before_its_turn_to_stop_keeps_that_turn() {
    let (log, late, draining) = (Log::new(), Hold::new(), Hold::new());
    let returned = log.clone();
    let slow = log.probe("slow").within(short()).held(Drain, &late).on(Drain, move |cx| {
        // The runner that overran ends only after it has dealt with the service.
        thread_local!(static END: std::cell::RefCell<Option<Box<dyn Send>>> = None.into());
        END.set(Some(Box::new(OnDrop(move || returned.push("returned")))));
        assert_eq!(cx.handle().state(), Stopped);
        Ok(())
    });
    let first = log.probe("first").held(Drain, &draining);
    let tree = started(log.probe("r").with(first).with(slow).with(log.probe("last")));
    tree.request_stop();
    draining.reached();
    late.release();
    log.wait_for("returned");
    draining.release();
    assert_eq!(places(&failure(tree.wait_timeout(PATIENCE))), [("r/slow", Drain)]);
    assert_eq!(log.of(Stop), ["last", "slow", "first", "r"]);
}

#[test]
fn a_stop_puts_a_deadline_on_a_start_that_had_none() {
    let (log, hold) = (Log::new(), Hold::new());
    let stuck = log.probe("stuck").within(short()).held(Start, &hold);
    let tree = ServiceHandle::new(log.probe("r").with(stuck));
    tree.init().unwrap();
    let clone = tree.clone();
    let starter = background(move || clone.start());
    hold.reached();
    assert_eq!(places(&failure(tree.stop())), [("r/stuck", Start)]);
    assert_eq!(failure(starter.join()).find::<Overrun>().unwrap().deadline, SHORT);
    hold.release();
}

#[test]
fn children_inherit_deadlines_and_their_time_does_not_count_against_their_parent() {
    let (log, hold) = (Log::new(), Hold::new());
    let [a, b] = ["a", "b"].map(|name| log.probe(name).held(Stop, &hold));
    let tree = started(CompositeService::new("r").with_deadlines(short()).with(a).with(b));
    assert_eq!(places(&failure(tree.stop())), [("r/b", Stop), ("r/a", Stop)]);
    hold.release();
}

#[test]
fn a_thread_that_ignores_its_token_is_named_as_stuck() {
    let (log, hold) = (Log::new(), Hold::new());
    let held = hold.clone();
    let a = log.probe("a").within(short()).on(Start, |cx| {
        Ok(cx.spawn("deaf", move |_| {
            held.here();
            Ok(())
        })?)
    });
    let failure = failure(started(log.probe("r").with(a)).stop());
    assert_eq!(places(&failure), [("r/a", Stop)]);
    assert_eq!(failure.find::<Overrun>().unwrap().blockers, ["thread `deaf`"]);
    assert_eq!(log.of(Stop), ["a", "r"]);
    hold.release();
}

#[test]
fn a_listener_that_never_returns_does_not_hold_the_stop_up() {
    let (log, hold) = (Log::new(), Hold::new());
    let tree = started(log.probe("r").with(log.probe("a").within(short())));
    let held = hold.clone();
    tree.children()[0].listen(move |_| held.here());
    assert_eq!(places(&failure(tree.stop())), [("r/a", Phase::Listener)]);
    assert_eq!(log.of(Stop), ["a", "r"]);
    hold.release();
}

struct Stall;

/// A dispatcher that is stuck in the first of three events, as soon as it starts.
fn stalled(hold: &Hold) -> AsyncDispatcher {
    let (dispatcher, hold) = (AsyncDispatcher::new("events"), hold.clone());
    dispatcher.handle().on(move |_: &Stall, _| {
        hold.here();
        Ok(())
    });
    dispatcher.handle().post_all([Stall, Stall, Stall]).unwrap();
    dispatcher
}

#[test]
fn a_handler_that_never_returns_is_named_at_its_engines_deadline_and_the_others_still_stop() {
    let (log, hold) = (Log::new(), Hold::new());
    let engines = CompositeService::new("engines").with_deadlines(short()).with(stalled(&hold));
    let tree = started(log.probe("r").with(log.probe("a")).with(engines).with(log.probe("b")));
    hold.reached();
    let failure = failure(tree.stop());
    assert_eq!(places(&failure), [("r/engines/events", Idle), ("r/engines/events", Stop)]);
    let overrun = failure.find::<Overrun>().unwrap();
    assert_eq!(overrun.deadline, SHORT);
    assert!(overrun.blockers[0].contains("Stall") && overrun.blockers[0].contains(file!()));
    assert!(failure.find::<Unfinished>().unwrap().count >= 2, "{failure}");
    assert_eq!(log.of(Stop), ["b", "a", "r"]);
    hold.release();
}

#[test]
fn an_engine_with_a_longer_deadline_than_the_roots_gets_it() {
    let hold = Hold::new();
    let forever = Deadlines::default().start(Duration::MAX).stop(Duration::MAX);
    let engines = CompositeService::new("engines").with_deadlines(forever).with(stalled(&hold));
    let tree = started(CompositeService::new("r").with_deadlines(short()).with(engines));
    tree.request_stop();
    assert!(tree.wait_timeout(2 * SHORT).is_err() && tree.failure().is_none());
    hold.release();
    tree.wait_timeout(PATIENCE).unwrap();
}

/// A scheduler that never becomes idle, because the completion of its job is kept in `kept`.
fn never_idle(kept: &Sender<Completion<()>>) -> Scheduler {
    let (scheduler, kept) = (Scheduler::builder("jobs").build(), kept.clone());
    scheduler.handle().submit_job(Job::detached(move |done| Ok(kept.send(done)?))).unwrap();
    scheduler
}

#[test]
fn by_default_a_stop_gives_up_after_thirty_seconds() {
    let (kept, _completions) = unbounded();
    let sim = Simulation::new(never_idle(&kept)).started().unwrap();
    let overrun = failure(sim.stop()).find::<Overrun>().unwrap().deadline;
    assert_eq!([overrun, sim.now()], [Duration::from_secs(30); 2]);
}

#[test]
fn with_deadlines_of_zero_the_tree_still_stops_and_each_stop_hook_runs_once() {
    for _ in 0..100 {
        let log = Log::new();
        let root = log.probe("r").within(Deadlines::default().stop(Duration::ZERO));
        let tree = started(root.with(log.probe("a")).with(AsyncDispatcher::new("events")));
        tree.listen_subtree(|_| ());
        tree.request_stop();
        if let Err(error) = tree.wait_timeout(PATIENCE) {
            assert!(error.failure().unwrap().cause().is::<Overrun>(), "{error}");
        }
        log.wait_for("stop a");
        log.wait_for("stop r");
        assert_eq!((tree.state(), log.of(Stop).len()), (Stopped, 2));
    }
}
