//! What every engine promises of a stop.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use creel::{AsyncDispatcher, DelayEngine, Phase, Service, ServiceHandle};
use creel_engine::LifeCycle;

use crate::harness::{Hook, Log, Outcome, check, check_each, root, spawn, start};
use crate::subject::{KINDS, Kind, Setup};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stop {
    Orderly,
    Discarding,
    Now,
    OrderlyThenNow,
}

/// Also asserts that no item's callback overlaps the stop hook of a later sibling.
fn submit_while_stopping(kind: Kind, stop: Stop) -> Outcome {
    let hooks = Log::new();
    let seen = hooks.clone();
    let setup = Setup { capacity: 3, discards: stop == Stop::Discarding, ..Setup::new(kind, "it") };
    let (root, subject) = setup.add(root(), move |_| {
        assert_eq!(seen.all(), [], "a later sibling has stopped");
        Ok(())
    });
    let (saved, saved_in_time) = (subject.unfinished.clone(), hooks.clone());
    let tree = start(root.with(Hook(Phase::Stop, move || {
        hooks.push(saved.all().len());
        Ok(())
    })))?;
    (subject.submit)(9)?;
    let submitter = subject.clone();
    let submitter = spawn(move || submitter.until_stopped(4));
    match stop {
        Stop::Orderly | Stop::Discarding => tree.stop()?,
        Stop::Now => tree.stop_now()?,
        Stop::OrderlyThenNow => {
            tree.request_stop();
            subject.run.wait_for(9);
            tree.stop_now()?;
        }
    }
    let unfinished = subject.unfinished.all().len();
    assert_eq!(saved_in_time.all(), [unfinished]);
    assert!(stop != Stop::Orderly || unfinished == 0);
    subject.assert_accounts_for(&[vec![9], submitter()].concat());
    Ok(())
}

#[test]
fn an_orderly_stop_runs_or_refuses_each_item_before_a_later_stop_hook() {
    check_each(KINDS, |kind| submit_while_stopping(kind, Stop::Orderly));
}

#[test]
fn a_discarding_stop_runs_hands_over_or_refuses_each_item_before_a_later_stop_hook() {
    check_each(KINDS, |kind| submit_while_stopping(kind, Stop::Discarding));
}

#[test]
fn stop_now_runs_hands_over_or_refuses_each_item_before_a_later_stop_hook() {
    check_each(KINDS, |kind| submit_while_stopping(kind, Stop::Now));
}

#[test]
fn stop_now_during_an_orderly_stop_loses_no_item() {
    check_each(KINDS, |kind| submit_while_stopping(kind, Stop::OrderlyThenNow));
}

#[test]
fn no_item_starts_after_one_that_has_asked_to_stop_now() {
    check_each(KINDS, |kind| {
        let own_tree = Arc::new(OnceLock::<ServiceHandle>::new());
        let found = own_tree.clone();
        let (root, subject) = Setup::new(kind, "it").add(root(), move |n| {
            found.get().filter(|_| n == 1).inspect(|tree| tree.request_stop_now());
            Ok(())
        });
        let accepted = subject.until_stopped(4);
        let tree = own_tree.get_or_init(|| ServiceHandle::new(root));
        tree.init()?;
        // The stop may cut the start short.
        let _ = tree.start();
        tree.wait()?;
        assert_eq!(subject.run.all(), [0, 1]);
        subject.assert_accounts_for(&accepted);
        Ok(())
    });
}

#[test]
fn what_a_later_stop_hook_submits_is_run() {
    check_each(KINDS, |kind| {
        let setup = Setup { capacity: 1, ..Setup::new(kind, "it") };
        let (root, subject) = setup.add(root(), |_| Ok(()));
        let submit = subject.submit.clone();
        let last_words = Hook(Phase::Stop, move || Ok((0..2).try_for_each(&*submit)?));
        start(root.with(last_words))?.stop()?;
        assert_eq!(subject.run.all(), [0, 1]);
        subject.assert_accounts_for(&[0, 1]);
        Ok(())
    });
}

/// The stop relies on this to see work that slips between engines while it looks at them.
#[test]
fn an_engine_that_has_run_something_is_not_idle_with_the_same_number() {
    check(|| {
        let (dispatcher, log) = (AsyncDispatcher::new("events"), Log::new());
        let (events, engine, seen) = (dispatcher.handle(), dispatcher.engine(), log.clone());
        let engine = LifeCycle::new(engine.expect("a dispatcher is an engine"));
        events.on(move |&n: &u32, _| {
            seen.push(n);
            Ok(())
        });
        let tree = start(dispatcher)?;
        for n in 0..8_u32 {
            // A new first timer wakes the thread, and gives it nothing to run.
            let timer = events.post_after(n, Duration::from_secs(1))?;
            let before = engine.idle();
            events.post(n)?;
            log.wait_for(n);
            assert!(before.is_none() || engine.idle() != before);
            timer.cancel();
        }
        Ok(tree.stop()?)
    });
}

#[test]
fn a_stop_refuses_a_blocked_outsider_while_a_call_is_still_running() {
    check_each(KINDS, |kind| {
        let steps = Log::new();
        let seen = steps.clone();
        let (root, subject) =
            Setup { capacity: 1, ..Setup::new(kind, "it") }.add(root(), move |_| {
                seen.wait_for("refused");
                Ok(())
            });
        let tree = start(root)?;
        let stopper = spawn(move || tree.stop());
        let accepted = subject.until_stopped(2);
        steps.push("refused");
        stopper()?;
        subject.assert_accounts_for(&accepted);
        Ok(())
    });
}

#[test]
fn what_a_hand_over_gives_to_another_engine_is_run_before_a_later_stop_hook() {
    check_each(KINDS, |kind| {
        let setup = Setup { capacity: 1, ..Setup::new(kind, "heir") };
        let (root, heir) = setup.add(root(), |_| Ok(()));
        let (submit, run) = (heir.submit.clone(), heir.run.clone());
        let delays = DelayEngine::builder("delays").workers(1);
        let delays = delays.processor(|_: &u32, (): &mut ()| panic!("it is not due"));
        let delays = delays.on_unfinished(move |n, (), _| Ok(submit(n)?)).build();
        (0..2_u32).try_for_each(|n| delays.handle().add(n, (), Duration::from_secs(3600)))?;
        let last = Hook(Phase::Stop, move || {
            assert_eq!(run.all(), [0, 1]);
            Ok(())
        });
        start(root.with(delays).with(last))?.stop()?;
        heir.assert_accounts_for(&[0, 1]);
        Ok(())
    });
}
