//! Callbacks and hooks that wait for an engine which will run no more work.

use std::time::Duration;

use creel::{
    AsyncDispatcher, CompositeService, JobError, Phase, Request, RequestError, Scheduler,
    ServiceHandle, WaitError,
};

use crate::harness::{Hook, Log, Outcome, check, check_each, root, spawn, start};
use crate::subject::{KINDS, Kind, Setup};

#[test]
fn a_callback_gets_room_in_a_halted_engine() {
    check_each(KINDS, |kind| {
        let setup = Setup { capacity: 1, discards: true, ..Setup::new(kind, "full") };
        let (root, full) = setup.add(root(), |_| Ok(()));
        let submit = full.submit.clone();
        let (root, caller) = Setup::new(Kind::Dispatcher, "caller")
            .add(root, move |_| Ok((0..3).try_for_each(&*submit)?));
        let tree = start(root)?;
        (caller.submit)(0)?;
        tree.stop()?;
        full.assert_accounts_for(&[0, 1, 2]);
        Ok(())
    });
}

#[derive(Clone, Copy, Debug)]
enum Answer {
    Reply,
    Job,
}

type Ask = Box<dyn Fn() -> Outcome + Send + Sync>;

/// Adds an engine that discards. Returns a call that waits for its answer, and that fails if the
/// engine gives an outcome which a stop does not explain. `blocks_hand_over` says that the hand-over
/// cannot begin before that call has returned.
fn answering(answer: Answer, blocks_hand_over: bool) -> (CompositeService, Ask) {
    match answer {
        Answer::Reply => {
            let builder = AsyncDispatcher::builder("asked").discard_on_stop();
            let dispatcher = builder.on_unfinished(|_: Request<(), u32>| Ok(())).build();
            let events = dispatcher.handle();
            events.on(|request: &Request<(), u32>, _| {
                request.reply(7);
                Ok(())
            });
            let ask = move || match events.request::<(), u32>((), Duration::MAX) {
                Ok(7) | Err(RequestError::Unanswered) => Ok(()),
                Err(RequestError::Wait(WaitError::Deadlock)) if blocks_hand_over => Ok(()),
                Err(RequestError::Refused(refused)) => Err(refused.into()),
                other => panic!("{other:?}"),
            };
            (root().with(dispatcher), Box::new(ask))
        }
        Answer::Job => {
            let builder = Scheduler::builder("asked").workers(1).discard_on_stop();
            let scheduler = builder.on_unfinished(|_, _| Ok(())).build();
            let jobs = scheduler.handle();
            let ask = move || match jobs.submit("group", |_| Ok(7))?.wait() {
                Ok(7) | Err(JobError::Stopped) => Ok(()),
                other => panic!("{other:?}"),
            };
            (root().with(scheduler), Box::new(ask))
        }
    }
}

#[test]
fn a_callback_does_not_wait_in_vain_for_a_halted_engine() {
    check_each([Answer::Reply, Answer::Job], |answer| {
        let (root, ask) = answering(answer, false);
        let (root, caller) = Setup::new(Kind::Execute, "caller").add(root, move |_| ask());
        let tree = start(root)?;
        let accepted = caller.until_stopped(2);
        tree.stop()?;
        assert_eq!(caller.run.all(), accepted);
        Ok(())
    });
}

#[test]
fn stop_now_frees_a_hook_that_waits_for_an_engine() {
    check_each([Answer::Reply, Answer::Job], |answer| {
        let ((root, ask), steps) = (answering(answer, true), Log::new());
        let seen = steps.clone();
        let tree = start(root.with(Hook(Phase::Drain, move || {
            seen.push("draining");
            ask()
        })))?;
        tree.request_stop();
        steps.wait_for("draining");
        Ok(tree.stop_now()?)
    });
}

#[test]
fn stop_now_frees_a_hook_that_waits_for_a_job_that_waits_for_an_engine() {
    check_each([Answer::Reply, Answer::Job], |answer| {
        let ((root, ask), steps) = (answering(answer, true), Log::new());
        let scheduler = Scheduler::builder("between").workers(1).build();
        let (jobs, seen, mut ask) = (scheduler.handle(), steps.clone(), Some(ask));
        let hook = Hook(Phase::Drain, move || {
            let (seen, ask) = (seen.clone(), ask.take().expect("a hook runs once"));
            let job = jobs.submit("group", move |_| {
                seen.push("asking");
                ask()
            });
            match job?.wait() {
                Ok(()) | Err(JobError::Wait(WaitError::Deadlock)) => Ok(()),
                Err(error) => Err(error.into()),
            }
        });
        let tree = start(root.with(scheduler).with(hook))?;
        tree.request_stop();
        steps.wait_for("asking");
        Ok(tree.stop_now()?)
    });
}

#[test]
fn a_halt_that_closes_a_cycle_wakes_the_wait_for_room_in_it() {
    check(|| {
        let (root, ask) = answering(Answer::Reply, true);
        let setup = Setup { capacity: 1, ..Setup::new(Kind::Dispatcher, "between") };
        let (root, between) = setup.add(root, move |n| {
            // This is an outsider to the engine that stops, so its request may be refused.
            let _ = (n == 0).then(&ask);
            Ok(())
        });
        let submit = between.submit.clone();
        let hook = Hook(Phase::Start, move || Ok((0..2).try_for_each(&*submit)?));
        let tree = ServiceHandle::new(root.with(hook));
        tree.init()?;
        let (asked, run) = (tree.children().remove(0), between.run.clone());
        let stopper = spawn(move || {
            run.wait_for(0);
            asked.stop_now()
        });
        tree.start()?;
        stopper()?;
        tree.stop()?;
        between.assert_accounts_for(&[0, 1]);
        Ok(())
    });
}

#[test]
fn a_hand_over_that_makes_room_does_not_overtake_what_a_worker_holds() {
    check_each(KINDS, |kind| {
        let steps = Log::new();
        let (seen, setup) = (steps.clone(), Setup::new(kind, "full"));
        let (root, full) = Setup { capacity: 3, discards: true, ..setup }.add(root(), move |_| {
            seen.wait_for("submitted");
            Ok(())
        });
        let submit = full.submit.clone();
        let (root, caller) = Setup::new(Kind::Dispatcher, "caller").add(root, move |_| {
            submit(2)?;
            steps.push("submitted");
            Ok(submit(3)?)
        });
        let first = full.until_stopped(2);
        let feed = Hook(Phase::Drain, move || Ok((caller.submit)(0)?));
        start(root.with(feed))?.stop()?;
        full.assert_accounts_for(&[first, vec![2, 3]].concat());
        Ok(())
    });
}
