//! A bug in a plan fails its service, and the stop still returns.

use creel::engine::Wait;
use creel::testkit::Simulation;
use creel::{ServiceError, ServiceHandle, ServiceState};

use crate::common::{BRIEF, ManualTree, PATIENCE, eventually, failures};
use crate::support::Method::*;
use crate::support::*;

fn arm(rig: &Rig, method: Method) {
    rig.handle.read(|plan| plan.panics_in.set(Some(method)));
}

#[track_caller]
fn assert_names_the_bug(method: Method, failures: &[String]) {
    let names_it =
        |text: &String| text.starts_with("`queue`") && text.contains("a bug in the plan");
    assert!(failures.iter().any(names_it), "{method:?}: {failures:?}");
}

/// Runs `check` with a simulated tree and with one on threads, neither of which has started.
fn in_both(discards: bool, check: impl Fn(&ServiceHandle, &Rig)) {
    let build = || Rig::with(|settings| settings.discard_on_stop = discards);
    let (engine, rig) = build();
    check(&Simulation::new(engine), &rig);
    let (engine, rig) = build();
    check(&ManualTree::new(engine), &rig);
}

fn start_and_stop(tree: &ServiceHandle) -> Result<(), ServiceError> {
    tree.init().unwrap();
    // A worker's panic may come before `start` returns. The wait gives that failure too.
    let _ = tree.start();
    tree.request_stop();
    tree.wait_timeout(PATIENCE)
}

#[test]
fn a_panic_in_a_turn_fails_the_service_and_the_work_behind_it_is_saved() {
    for (method, ran, saved) in
        [(Begin, &[][..], &[1, 2, 3][..]), (Run, &[], &[2, 3]), (End, &[1], &[2, 3])]
    {
        in_both(false, |tree, rig| {
            rig.add([1, 2, 3]);
            arm(rig, method);
            let failures = failures(start_and_stop(tree));
            assert_names_the_bug(method, &failures);
            assert_eq!((&*rig.ran.entries(), &*rig.saved.entries()), (ran, saved), "{method:?}");
            let lost = "`queue` failed in stop: accepted work was left undone (items: 1)";
            assert_eq!(failures[1..], [lost][..3 - saved.len()], "{method:?}");
        });
    }
}

#[test]
fn a_panic_in_a_stop_fails_the_service_and_the_work_is_saved() {
    for method in [Drain, TakeUnfinished, HasWork, CompleteStatus] {
        in_both(true, |tree, rig| {
            rig.submit(1, HOUR, Wait::None).unwrap();
            arm(rig, method);
            assert_names_the_bug(method, &failures(start_and_stop(tree)));
            assert_eq!(rig.saved.entries(), [1], "{method:?}");
        });
    }
}

#[test]
fn a_panic_in_next_time_fails_the_service_in_a_simulation() {
    for seed in 0..20 {
        let (engine, rig) = Rig::new();
        let sim = Simulation::with_seed(engine, seed).started().unwrap();
        sim.run_until_idle();
        arm(&rig, NextTime);
        sim.run_until_idle();
        assert_eq!(sim.state(), ServiceState::Stopped, "seed {seed}");
        assert_names_the_bug(NextTime, &failures(sim.stop()));
    }
}

#[test]
fn a_panic_in_shrink_fails_the_service() {
    let (engine, rig) = Rig::new();
    let tree = ManualTree::started(engine);
    arm(&rig, Shrink);
    rig.add([1]);
    assert_names_the_bug(Shrink, &failures(tree.wait_timeout(PATIENCE)));
}

#[test]
fn a_panic_while_timeouts_are_looked_at_fails_the_service() {
    let (engine, rig) = Rig::with(|settings| settings.run_timeout = HOUR);
    let tree = ManualTree::started(engine);
    arm(&rig, HasTimedOut);
    rig.add([HELD]);
    eventually(|| tree.failure());
    rig.hold.release();
    assert_names_the_bug(HasTimedOut, &failures(tree.wait_timeout(PATIENCE)));
}

#[test]
fn a_panic_while_a_stuck_call_is_named_does_not_keep_the_stop_from_returning() {
    for (method, warn_after) in [(Describe, BRIEF), (Describe, HOUR), (Holdups, HOUR)] {
        let (engine, rig) = Rig::with(|settings| settings.warn_after = warn_after);
        let tree = ManualTree::started(engine);
        if warn_after == BRIEF {
            arm(&rig, method);
        }
        rig.add([HELD]);
        rig.hold.reached();
        if warn_after == BRIEF {
            eventually(|| tree.failure());
        }
        tree.request_stop();
        tree.reach_wait_for_idle();
        if warn_after == HOUR {
            arm(&rig, method);
        }
        // The wait for idle has four fifths of the budget.
        tree.advance(20 * SECOND);
        let failures = failures(tree.wait_timeout(PATIENCE));
        rig.hold.release();
        assert_names_the_bug(method, &failures);
    }
}
