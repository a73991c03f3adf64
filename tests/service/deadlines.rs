//! Hooks and handlers that do not return. These need real threads, and so real time.
//!
//! A short deadline covers a service's other steps too, and on a loaded machine any of them may
//! overrun. So these tests leave such steps out, or allow that service more failures.

use std::time::{Duration, Instant};

use creel::Phase::{self, Drain, Idle, Init, Start, Stop};
use creel::ServiceState::Stopped;
use creel::testkit::Simulation;
use creel::{
    AsyncDispatcher, Completion, CompositeService, Deadlines, Job, Overrun, Scheduler, Service,
    ServiceHandle, Unfinished,
};
use crossbeam_channel::{Sender, unbounded};

use crate::common::{AMPLE, BRIEF, Hold, Log, OnDrop, PATIENCE, background, started};
use crate::probe::{SHORT, failure, places};

fn short() -> Deadlines {
    Deadlines::default().stop(SHORT)
}

/// Short in this phase alone where that can be said, so that a slow machine fails no other hook.
fn short_in(phase: Phase) -> Deadlines {
    if matches!(phase, Init | Start) { Deadlines::default().start(SHORT) } else { short() }
}

/// A tree that is not started, so that no `drain` hook runs.
fn inited(root: impl Service) -> ServiceHandle {
    let tree = ServiceHandle::new(root);
    tree.init().unwrap();
    tree
}

/// The names of the services whose `stop` hooks have run, in order, but for `stuck`.
fn others_stopped(log: &Log) -> Vec<String> {
    log.of(Stop).into_iter().filter(|name| name != "stuck").collect()
}

#[test]
fn a_hook_that_overruns_is_named_with_its_blockers_and_the_others_still_stop() {
    for phase in [Init, Start, Drain, Stop] {
        let (log, contexts, hold) = (Log::new(), Log::new(), Hold::new());
        let dropped = log.clone();
        let stuck = log.probe("stuck").within(short_in(phase)).lending(&contexts);
        let stuck = stuck.held(phase, &hold).owning(OnDrop(move || dropped.push("dropped")));
        let tree = ServiceHandle::new(log.probe("r").with(log.probe("a")).with(stuck));
        // Init has the same deadline as start, and may be the one to overrun.
        let mut expected = (Init, "");
        let failure = failure(tree.init().and_then(|()| {
            let _blocker = contexts.entries()[0].blocker("the disk");
            expected = (phase, "; blocked by the disk");
            if phase != Stop {
                tree.start()?;
            }
            tree.stop()
        }));
        let (late, blockers) = expected;
        assert_eq!(
            failure.to_string().lines().next().unwrap(),
            format!("`r/stuck` failed in {late}: not done after 150ms{blockers}")
        );
        let stuck = tree.find("r/stuck").unwrap();
        assert_eq!((stuck.state(), stuck.failure().unwrap().phase()), (Stopped, late));
        assert_eq!(others_stopped(&log), ["a", "r"]);

        hold.release();
        log.wait_for("dropped");
        assert_eq!(log.of(Stop).iter().filter(|name| *name == "stuck").count(), 1, "{phase}");
    }
}

#[test]
fn a_hook_that_overruns_and_returns_before_its_turn_to_stop_keeps_that_turn() {
    let (log, late, draining) = (Log::new(), Hold::new(), Hold::new());
    let returned = log.clone();
    let slow = log.probe("slow").within(Deadlines::default().stop(AMPLE)).held(Drain, &late);
    let slow = slow.on(Drain, move |cx| {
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
    let tree = inited(log.probe("r").with(stuck));
    let clone = tree.clone();
    let starter = background(move || clone.start());
    hold.reached();
    assert_eq!(places(&failure(tree.stop()))[0], ("r/stuck", Start));
    assert_eq!(failure(starter.join()).find::<Overrun>().unwrap().deadline, SHORT);
    hold.release();
}

#[test]
fn children_inherit_deadlines() {
    let (log, hold) = (Log::new(), Hold::new());
    let [a, b] = ["a", "b"].map(|name| log.probe(name).held(Stop, &hold));
    let tree = inited(CompositeService::new("r").with_deadlines(short()).with(a).with(b));
    let failure = failure(tree.stop());
    assert_eq!(places(&failure)[..2], [("r/b", Stop), ("r/a", Stop)]);
    assert_eq!(failure.find::<Overrun>().unwrap().deadline, SHORT);
    hold.release();
}

#[test]
fn the_time_that_a_child_takes_does_not_count_against_its_parent() {
    let (log, hold) = (Log::new(), Hold::new());
    let (sender, released) = unbounded::<Instant>();
    let root = log.probe("r").on(Stop, move |cx| {
        let counted = cx.handle().status().hook.unwrap().elapsed;
        assert!(counted <= released.try_recv()?.elapsed());
        Ok(())
    });
    let tree = started(root.with(log.probe("a").held(Stop, &hold)));
    tree.request_stop();
    hold.reached();
    tree.wait_timeout(BRIEF).unwrap_err();
    sender.send(Instant::now()).unwrap();
    hold.release();
    tree.wait_timeout(PATIENCE).unwrap();
}

#[test]
fn a_thread_that_ignores_its_token_is_named_as_stuck() {
    let (log, hold) = (Log::new(), Hold::new());
    let held = hold.clone();
    let stuck = log.probe("stuck").within(short()).on(Init, |cx| {
        Ok(cx.spawn("deaf", move |_| {
            held.here();
            Ok(())
        })?)
    });
    let failure = failure(inited(log.probe("r").with(stuck)).stop());
    assert_eq!(places(&failure), [("r/stuck", Stop)]);
    assert_eq!(failure.find::<Overrun>().unwrap().blockers, ["thread `deaf`"]);
    assert_eq!(others_stopped(&log), ["r"]);
    hold.release();
}

#[test]
fn a_listener_that_never_returns_does_not_hold_the_stop_up() {
    let (log, hold) = (Log::new(), Hold::new());
    let tree = inited(log.probe("r").with(log.probe("stuck").within(short())));
    let held = hold.clone();
    tree.children()[0].listen(move |_| held.here());
    assert!(places(&failure(tree.stop())).contains(&("r/stuck", Phase::Listener)));
    assert_eq!(others_stopped(&log), ["r"]);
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
    let ample = Deadlines::default().stop(AMPLE);
    let engines = CompositeService::new("engines").with_deadlines(ample).with(stalled(&hold));
    let tree = started(log.probe("r").with(log.probe("a")).with(engines).with(log.probe("b")));
    hold.reached();
    let failure = failure(tree.stop());
    assert_eq!(places(&failure), [("r/engines/events", Idle), ("r/engines/events", Stop)]);
    let overrun = failure.find::<Overrun>().unwrap();
    assert_eq!(overrun.deadline, AMPLE);
    assert!(overrun.blockers[0].contains("Stall") && overrun.blockers[0].contains(file!()));
    assert!(failure.find::<Unfinished>().unwrap().count >= 2, "{failure}");
    assert_eq!(log.of(Stop), ["b", "a", "r"]);
    hold.release();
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
fn an_engine_with_a_longer_deadline_than_the_roots_gets_it() {
    let (kept, completions) = unbounded();
    let forever = Deadlines::default().start(Duration::MAX).stop(Duration::MAX);
    let engines = CompositeService::new("engines").with_deadlines(forever).with(never_idle(&kept));
    let root = CompositeService::new("r").with_deadlines(short()).with(engines);
    let sim = Simulation::new(root).started().unwrap();
    sim.request_stop();
    sim.advance(Duration::from_secs(3600));
    completions.try_recv().unwrap().complete(Ok(()));
    sim.wait().unwrap();
}

#[test]
fn a_service_that_sets_one_deadline_keeps_its_parents_other() {
    let (kept, _completions) = unbounded();
    let start_only = Deadlines::default().start(Duration::MAX);
    let engines =
        CompositeService::new("engines").with_deadlines(start_only).with(never_idle(&kept));
    let root = CompositeService::new("r").with_deadlines(short()).with(engines);
    let sim = Simulation::new(root).started().unwrap();
    assert_eq!(failure(sim.stop()).find::<Overrun>().unwrap().deadline, SHORT);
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
