//! Hooks, threads and listeners that do not return.

use std::cell::RefCell;
use std::time::Duration;

use creel::Phase::{Drain, Init, Start, Stop};
use creel::ServiceState::Stopped;
use creel::{AsyncDispatcher, Deadlines, Overrun, ServiceHandle};

use crate::common::{Hold, Log, ManualTree, OnDrop, PATIENCE, background, failures, started};
use crate::probe::{failure, places};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_hook_that_overruns_is_named_with_its_blockers_and_the_others_still_stop() {
    for (phase, allowed) in [(Init, 3), (Start, 3), (Drain, 20), (Stop, 20)] {
        let (log, hold) = (Log::new(), Hold::new());
        let (dropped, held) = (log.clone(), hold.clone());
        let stuck = log.probe("stuck").within(Deadlines::default().start(3 * SECOND));
        let stuck = stuck.owning(OnDrop(move || dropped.push("dropped"))).on(phase, move |cx| {
            let _blocker = cx.blocker("the disk");
            held.here();
            Ok(())
        });
        let tree = ManualTree::new(log.probe("r").with(log.probe("a")).with(stuck));
        let handle = tree.clone();
        let life = background(move || {
            handle.init().and_then(|()| handle.start()).and_then(|()| handle.stop())
        });
        hold.reached();
        tree.advance(allowed * SECOND);
        assert_eq!(
            failures(life.join()),
            [format!(
                "`r/stuck` failed in {phase}: not done after {allowed}s; blocked by the disk"
            )]
        );
        let stuck = tree.find("r/stuck").unwrap();
        assert_eq!((stuck.state(), stuck.failure().unwrap().phase()), (Stopped, phase));
        assert!(log.of(Stop).ends_with(&["a".into(), "r".into()]), "{phase}");

        hold.release();
        log.wait_for("dropped");
        assert_eq!(log.of(Stop).iter().filter(|name| *name == "stuck").count(), 1, "{phase}");
    }
}

#[test]
fn a_distant_deadline_is_kept_on_the_real_clock_too() {
    let (log, hold) = (Log::new(), Hold::new());
    let held = hold.clone();
    let stuck =
        log.probe("stuck").within(Deadlines::default().start(SECOND)).on(Start, move |_| {
            held.here();
            Ok(())
        });
    let tree = ServiceHandle::new(stuck);
    let life = background(move || tree.init().and_then(|()| tree.start()));
    assert_eq!(failures(life.join()), ["`stuck` failed in start: not done after 1s"]);
    hold.release();
}

#[test]
fn a_hook_that_overruns_and_returns_before_its_turn_to_stop_keeps_that_turn() {
    let (log, late, draining) = (Log::new(), Hold::new(), Hold::new());
    let returned = log.clone();
    let slow = log.probe("slow").held(Drain, &late).on(Drain, move |cx| {
        // The runner that overran ends only after it has dealt with the service.
        thread_local!(static END: RefCell<Option<Box<dyn Send>>> = None.into());
        END.set(Some(Box::new(OnDrop(move || returned.push("returned")))));
        assert_eq!(cx.handle().state(), Stopped);
        Ok(())
    });
    let first = log.probe("first").held(Drain, &draining);
    let tree = ManualTree::started(log.probe("r").with(first).with(slow).with(log.probe("last")));
    tree.request_stop();
    late.reached();
    tree.advance_to_overrun();
    draining.reached();
    late.release();
    log.wait_for("returned");
    draining.release();
    assert_eq!(places(&failure(tree.wait_timeout(PATIENCE))), [("r/slow", Drain)]);
    assert_eq!(log.of(Stop), ["last", "slow", "first", "r"]);
}

#[test]
fn a_start_has_no_deadline_until_a_stop_gives_it_a_share_of_the_budget() {
    let (log, hold) = (Log::new(), Hold::new());
    let tree = ManualTree::new(log.probe("r").with(log.probe("stuck").held(Start, &hold)));
    tree.init().unwrap();
    let handle = tree.clone();
    let starter = background(move || handle.start());
    hold.reached();
    tree.advance(3600 * SECOND);
    tree.request_stop();
    tree.advance_to_overrun();
    let expected = ["`r/stuck` failed in start: not done after 20s"];
    assert_eq!(failures(tree.wait_timeout(PATIENCE)), expected);
    assert_eq!(failures(starter.join()), expected);
    assert_eq!(tree.now(), 3620 * SECOND);
    hold.release();
}

#[test]
fn the_time_that_a_start_took_before_the_stop_is_not_charged_to_the_stop() {
    let (log, starting, stopping) = (Log::new(), Hold::new(), Hold::new());
    let slow = log.probe("slow").held(Start, &starting).held(Stop, &stopping);
    let tree = ManualTree::new(log.probe("r").with(slow));
    tree.init().unwrap();
    let handle = tree.clone();
    let starter = background(move || handle.start());
    starting.reached();
    tree.advance(3600 * SECOND);
    tree.request_stop();
    starting.release();
    stopping.reached();
    tree.advance_to_overrun();
    let expected = ["`r/slow` failed in stop: not done after 20s"];
    assert_eq!(failures(tree.wait_timeout(PATIENCE)), expected);
    let _ = starter.join();
    stopping.release();
}

#[test]
fn a_thread_that_ignores_its_token_is_named_as_stuck() {
    let (log, hold) = (Log::new(), Hold::new());
    let held = hold.clone();
    let stuck = log.probe("stuck").on(Start, |cx| {
        Ok(cx.spawn("deaf", move |_| {
            held.here();
            Ok(())
        })?)
    });
    let tree = ManualTree::started(log.probe("r").with(stuck));
    tree.request_stop();
    log.wait_for("stop stuck");
    tree.advance_to_overrun();
    assert_eq!(
        failures(tree.wait_timeout(PATIENCE)),
        ["`r/stuck` failed in stop: not done after 20s; blocked by thread `deaf`"]
    );
    assert_eq!(log.of(Stop), ["stuck", "r"]);
    hold.release();
}

#[test]
fn a_listener_that_never_returns_does_not_hold_the_stop_up() {
    let (log, hold) = (Log::new(), Hold::new());
    let tree = ManualTree::started(log.probe("r").with(log.probe("stuck")));
    let held = hold.clone();
    tree.children()[0].listen(move |_| held.here());
    tree.request_stop();
    hold.reached();
    tree.advance_to_overrun();
    assert_eq!(
        failures(tree.wait_timeout(PATIENCE)),
        ["`r/stuck` failed in a listener: not done after 20s"]
    );
    assert_eq!(log.of(Stop), ["stuck", "r"]);
    hold.release();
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
            let first = error.failure().unwrap();
            let mut all = first.later().iter().chain([first]);
            assert!(all.all(|failure| failure.cause().is::<Overrun>()), "{error}");
        }
        log.wait_for("stop a");
        log.wait_for("stop r");
        assert_eq!((tree.state(), log.of(Stop).len()), (Stopped, 2));
    }
}
