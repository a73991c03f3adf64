use creel::{Cancellation, GroupLimits, JobError, JobState, Scheduler};

use crate::harness::{Log, check, spawn, start};

fn one_at_a_time() -> Scheduler {
    let limits = |_: &str| GroupLimits::default().max_running(1);
    Scheduler::builder("jobs").workers(2).group_limits(limits).build()
}

#[test]
fn a_cancel_and_a_start_are_decided_one_after_the_other() {
    check(|| {
        let (scheduler, log) = (one_at_a_time(), Log::new());
        let jobs = scheduler.handle();
        let tree = start(scheduler)?;
        let submit = |n: u32| {
            let log = log.clone();
            jobs.submit("group", move |_| {
                log.push(n);
                log.push(n);
                Ok(n)
            })
        };
        let first = submit(1)?;
        let control = first.control();
        let cancellers = [(); 2].map(|()| {
            let control = control.clone();
            spawn(move || control.cancel())
        });
        let second = submit(2)?;
        let outcome = first.wait();
        assert_eq!(second.wait()?, 2);
        let mut won = cancellers.map(|join| join()).to_vec();
        won.retain(|&cancellation| cancellation != Cancellation::TooLate);
        tree.stop()?;
        match (&won[..], outcome, control.state()) {
            ([Cancellation::Prevented], Err(JobError::Cancelled), JobState::Cancelled) => {
                assert_eq!(log.all(), [2, 2]);
            }
            ([Cancellation::Interrupted], Err(JobError::Cancelled), JobState::Cancelled) => {
                // A cancel just after the start may take the closure away before it is called.
                assert!(matches!(log.all()[..], [2, 2] | [1, 1, 2, 2]), "{:?}", log.all());
            }
            ([], Ok(1), JobState::Succeeded) => assert_eq!(log.all(), [1, 1, 2, 2]),
            other => panic!("{other:?} do not agree"),
        }
        let totals = jobs.status().totals;
        assert_eq!((totals.accepted, totals.finished + totals.cancelled), (2, 2));
        Ok(())
    });
}

#[test]
fn an_outcome_reaches_its_callback_once_when_a_cancel_races_with_stop() {
    check(|| {
        let (scheduler, log) = (one_at_a_time(), Log::new());
        let jobs = scheduler.handle();
        let tree = start(scheduler)?;
        let job = jobs.submit("group", |_| Ok(7))?;
        let control = job.control();
        let canceller = spawn(move || control.cancel());
        let stopper = spawn(move || tree.stop());
        let outcomes = log.clone();
        job.on_complete(move |outcome| {
            outcomes.push(outcome.ok());
            Ok(())
        });
        stopper()?;
        let outcomes = log.all();
        assert_eq!(outcomes, [(canceller() == Cancellation::TooLate).then_some(7)]);
        Ok(())
    });
}

#[test]
fn cancelling_a_queued_job_wakes_a_worker_for_its_callback() {
    check(|| {
        let (scheduler, log) = (one_at_a_time(), Log::new());
        let jobs = scheduler.handle();
        let tree = start(scheduler)?;
        jobs.pause_group("group")?;
        let outcomes = log.clone();
        let control = jobs.submit("group", |_| Ok(7))?.on_complete(move |outcome| {
            outcomes.push(outcome.ok());
            Ok(())
        });
        assert_eq!(control.cancel(), Cancellation::Prevented);
        log.wait_for(None);
        tree.stop()?;
        assert_eq!(log.all(), [None]);
        Ok(())
    });
}
