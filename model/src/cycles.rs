//! Waits that form a cycle, and waits that only look as if they did.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use creel::{AsyncDispatcher, JobError, Phase, Request, Scheduler, WaitError};

use crate::harness::{Hook, Log, check, check_each, root, start};
use crate::subject::{KINDS, Kind, Setup, Subject};

const SET: &str = "set before the start";

#[test]
fn callbacks_that_wait_for_each_other_are_told_of_the_deadlock() {
    check_each(KINDS, |kind| {
        let (subjects, outcomes) = (Arc::new(OnceLock::<[Subject; 2]>::new()), Log::new());
        let wait_for = |other: usize| {
            let (subjects, outcomes) = (subjects.clone(), outcomes.clone());
            move |_| {
                let other = &subjects.get().expect(SET)[other];
                other.run.wait_for(0);
                outcomes.push((other.wait)());
                Ok(())
            }
        };
        let (root, left) = Setup::new(kind, "left").add(root(), wait_for(1));
        let (root, right) = Setup::new(Kind::Dispatcher, "right").add(root, wait_for(0));
        subjects.get_or_init(|| [left, right]).iter().try_for_each(|one| (one.submit)(0))?;
        start(root)?.stop()?;
        let (outcomes, deadlock) = (outcomes.all(), Err(WaitError::Deadlock));
        assert!(outcomes == [deadlock, Ok(())] || outcomes == [deadlock; 2], "{outcomes:?}");
        Ok(())
    });
}

#[test]
fn a_cycle_with_a_wait_for_room_goes_over_capacity_instead() {
    check_each(KINDS, |kind| {
        let later = Arc::new(OnceLock::<Subject>::new());
        let feeder = later.clone();
        let setup = Setup { capacity: 1, ..Setup::new(kind, "full") };
        let (root, full) =
            setup.add(
                root(),
                move |n| if n == 0 { Ok((feeder.get().expect(SET).wait)()?) } else { Ok(()) },
            );
        let submit = full.submit.clone();
        let (root, feeder) = Setup::new(Kind::Dispatcher, "feeder")
            .add(root, move |_| Ok((0..2).try_for_each(&*submit)?));
        (later.get_or_init(|| feeder).submit)(0)?;
        let tree = start(root)?;
        full.run.wait_for(1);
        tree.stop()?;
        full.assert_accounts_for(&[0, 1]);
        Ok(())
    });
}

#[test]
fn a_job_that_waits_for_another_deadlocks_only_without_a_free_worker() {
    check_each([1, 2], |workers| {
        let scheduler = Scheduler::builder("jobs").workers(workers).build();
        let jobs = scheduler.handle();
        let tree = start(scheduler)?;
        // This keeps the second worker busy for a while, but not blocked.
        jobs.submit("other", |_| Ok(()))?;
        let outer =
            jobs.submit("outer", |cx| Ok(cx.scheduler().submit("inner", |_| Ok(7))?.wait()));
        match (workers, outer?.wait()?) {
            (1, Err(JobError::Wait(WaitError::Deadlock))) | (2, Ok(7)) => Ok(tree.stop()?),
            other => panic!("{other:?}"),
        }
    });
}

#[test]
fn a_handler_and_a_job_that_wait_for_each_others_engine_are_no_cycle_while_a_worker_is_free() {
    check(|| {
        let dispatcher = AsyncDispatcher::new("events");
        let scheduler = Scheduler::builder("jobs").workers(2).build();
        let (events, jobs, inner) = (dispatcher.handle(), scheduler.handle(), scheduler.handle());
        events.on(move |request: &Request<u32, u32>, _| {
            let n = request.query;
            request.reply(inner.submit("inner", move |_| Ok(n + 1))?.wait()?);
            Ok(())
        });
        let tree = start(root().with(dispatcher).with(scheduler))?;
        let outer = jobs.submit("outer", move |_| {
            let ask = |n| events.request::<u32, u32>(n, Duration::MAX);
            Ok(ask(ask(0)?)?)
        });
        assert_eq!(outer?.wait()?, 2);
        Ok(tree.stop()?)
    });
}

#[test]
fn a_wait_that_has_been_answered_is_no_part_of_a_cycle() {
    check(|| {
        let [left, right] = ["left", "right"].map(AsyncDispatcher::new);
        let (to_left, to_right, log) = (left.handle(), right.handle(), Log::new());
        let (back, forth, seen) = (to_left.clone(), to_right.clone(), log.clone());
        to_left.on(move |(): &(), _| Ok(forth.request::<(), ()>((), Duration::MAX)?));
        to_right.on(move |request: &Request<(), ()>, _| {
            request.reply(());
            seen.push(back.flush());
            Ok(())
        });
        let tree = start(root().with(left).with(right))?;
        to_left.post(())?;
        tree.stop()?;
        assert_eq!(log.all(), [Ok(())]);
        Ok(())
    });
}

#[test]
fn a_start_hook_that_waits_for_a_callback_that_needs_a_later_engine_is_a_cycle() {
    check_each(KINDS, |kind| {
        let (later, outcomes) = (Arc::new(OnceLock::<Subject>::new()), Log::new());
        let (needed, seen) = (later.clone(), outcomes.clone());
        let (root, first) = Setup::new(Kind::Dispatcher, "first").add(root(), move |n| {
            (needed.get().expect(SET).submit)(n)?;
            seen.push((needed.get().expect(SET).wait)());
            Ok(())
        });
        let seen = outcomes.clone();
        let root = root.with(Hook(Phase::Start, move || {
            (first.submit)(0)?;
            seen.push((first.wait)());
            Ok(())
        }));
        let (root, last) = Setup::new(kind, "last").add(root, |_| Ok(()));
        let last = later.get_or_init(|| last);
        start(root)?.stop()?;
        assert!(outcomes.all().contains(&Err(WaitError::Deadlock)), "{:?}", outcomes.all());
        last.assert_accounts_for(&[0]);
        Ok(())
    });
}
