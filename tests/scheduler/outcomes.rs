//! Results, failures, ids and the history.

use std::sync::Arc;

use anyhow::bail;
use creel::{
    AsyncDispatcher, CompositeService, Job, JobError, JobId, JobState, Panic, RetryPolicy,
    WaitError,
};

use crate::common::{Hold, Log, OnDrop, PATIENCE, logged, logged_about, started};
use crate::support::*;

#[test]
fn a_job_gives_its_typed_result_from_a_named_worker() {
    let (tree, jobs) = real(scheduler());
    let job = jobs.submit("a", |_| Ok(std::thread::current().name().map(str::to_owned))).unwrap();
    assert!(outcome(job).unwrap().unwrap().contains("jobs-"));
    tree.stop().unwrap();
}

#[test]
fn an_error_or_a_panic_is_the_jobs_outcome_and_not_the_schedulers() {
    let (tree, jobs) = real(scheduler().workers(1));
    let failed = jobs.submit::<()>("a", |_| bail!("no disk")).unwrap();
    let panicked = jobs.submit::<()>("a", |_| panic!("boom")).unwrap();
    assert_eq!(outcome(jobs.submit("a", |_| Ok(7)).unwrap()).unwrap(), 7);
    assert_eq!([failed.state(), panicked.state()], [JobState::Failed; 2]);
    assert_eq!(failed.wait().unwrap_err().to_string(), "the job failed: no disk");
    let Err(JobError::Failed(error)) = panicked.wait() else { panic!("it did not fail") };
    assert_eq!(error.downcast::<Panic>().unwrap().message, "boom");
    tree.stop().unwrap();
    assert_eq!((totals(&jobs).finished, totals(&jobs).failed), (3, 2));
}

#[test]
fn a_jobs_error_or_panic_is_logged_with_its_id() {
    logged();
    let (sim, jobs) = simulated(scheduler());
    jobs.submit::<()>("unheard", |_| bail!("no disk")).unwrap();
    jobs.submit::<()>("unheard", |_| panic!("boom")).unwrap();
    sim.stop().unwrap();
    assert_eq!(logged_about("unheard_1"), ["WARN job `unheard_1` failed: no disk"]);
    assert_eq!(logged_about("unheard_2"), ["WARN job `unheard_2` failed: panicked: boom"]);
}

#[test]
fn a_panic_in_a_jobs_destructors_is_not_fatal() {
    let (sim, jobs) = simulated(scheduler());
    let bomb = || OnDrop(|| panic!("in a destructor"));
    drop(jobs.submit("a", move |_| Ok(bomb())).unwrap());
    let captured = bomb();
    jobs.submit("a", move |_| Ok(captured)).unwrap().cancel();
    assert_eq!(jobs.submit("a", |_| Ok(7)).unwrap().wait().unwrap(), 7);
    sim.stop().unwrap();
}

#[test]
fn destructors_factories_listeners_and_callbacks_may_use_the_scheduler() {
    let (builder, log) = (scheduler(), Log::<&str>::new());
    let looker = |what| {
        let (jobs, log) = (builder.handle(), log.clone());
        move || {
            jobs.groups();
            log.push(what);
        }
    };
    let [factory, group_by, on_job, on_group, callback, result, cancelled, retried] =
        ["factory", "group_by", "on_job", "on_group", "callback", "result", "cancelled", "retried"]
            .map(looker);
    let builder = builder
        .group_limits(move |_| {
            factory();
            Default::default()
        })
        .group_by(move |_| {
            group_by();
            "a".to_owned()
        })
        .on_job(move |_, _| on_job())
        .on_group(move |_, _| on_group());
    let jobs = builder.handle();
    let (result, cancelled, retried) = (OnDrop(result), OnDrop(cancelled), OnDrop(retried));
    drop(jobs.submit_job(Job::new(|_| Ok(result))).unwrap());
    jobs.submit("a", |_| Ok(cancelled)).unwrap().cancel();
    let retrying = Job::retrying(RetryPolicy::default(), move |_| Ok(size_of_val(&retried)));
    jobs.submit_job(retrying).unwrap().on_complete(move |_| {
        callback();
        Ok(())
    });
    let tree = started(builder.build());
    for what in ["factory", "group_by", "on_job", "on_group", "callback", "result", "cancelled"] {
        log.wait_for(what);
    }
    log.wait_for("retried");
    tree.stop().unwrap();
}

#[test]
fn a_callback_gets_the_outcome_once_whether_it_is_set_before_or_after_the_end() {
    let (sim, jobs) = simulated(scheduler());
    let log = Log::<u32>::new();
    let note = || {
        let log = log.clone();
        move |result: Result<u32, JobError>| result.map(|n| log.push(n)).map_err(Into::into)
    };
    let late = jobs.submit("a", |_| Ok(2)).unwrap();
    jobs.submit("a", |_| Ok(1)).unwrap().on_complete(note());
    sim.run_until_idle();
    late.on_complete(note());
    sim.run_until_idle();
    assert_eq!(log.entries(), [1, 2]);
    sim.stop().unwrap();
    assert_eq!(log.entries(), [1, 2]);
}

#[test]
fn a_slow_callback_does_not_hold_up_the_next_job() {
    let (tree, jobs) = real(serial().workers(1));
    let (first, first_hold) = running(&jobs, "a");
    let (next, in_callback) = (jobs.submit("a", nothing).unwrap(), Hold::new());
    let hold = in_callback.clone();
    first.on_complete(move |_| {
        hold.here();
        Ok(())
    });
    first_hold.release();
    in_callback.reached();
    outcome(next).unwrap();
    in_callback.release();
    tree.stop().unwrap();
}

#[test]
fn a_callbacks_error_fails_the_scheduler_and_names_the_job() {
    let (sim, jobs) = simulated(scheduler());
    jobs.submit("a", nothing).unwrap().on_complete(|_| bail!("lost"));
    let message = sim.wait().unwrap_err().to_string();
    assert!(message.contains("job `a_1`") && message.contains("lost"), "{message}");
}

#[test]
fn outcomes_become_events_during_a_stop_in_either_order_of_children() {
    for scheduler_first in [true, false] {
        let (builder, dispatcher) = (scheduler(), AsyncDispatcher::builder("events").build());
        let (jobs, events, log) = (builder.handle(), dispatcher.handle(), Log::<u32>::new());
        let (seen, poster) = (log.clone(), events.clone());
        events.on(move |&left: &u32, _| {
            seen.push(left);
            if left > 0 {
                let (job, poster) = (jobs.submit("a", move |_| Ok(left - 1))?, poster.clone());
                job.on_complete(move |left| Ok(poster.post(left?)?));
            }
            Ok(())
        });
        let root = CompositeService::new("root");
        let tree = started(match scheduler_first {
            true => root.with(builder.build()).with(dispatcher),
            false => root.with(dispatcher).with(builder.build()),
        });
        events.post(200u32).unwrap();
        tree.stop().unwrap();
        assert_eq!(log.entries(), (0..=200).rev().collect::<Vec<_>>());
    }
}

#[test]
fn a_job_that_waits_for_its_own_scheduler_gets_an_error() {
    let (tree, jobs) = real(serial());
    let job = jobs.submit("a", |cx| {
        let inner = cx.scheduler().submit("a", nothing)?;
        Ok((inner.wait_final(PATIENCE), cx.scheduler().wait_idle_timeout(PATIENCE)))
    });
    let deadlock = WaitError::Deadlock;
    assert_eq!(outcome(job.unwrap()).unwrap(), (Err(deadlock), Err(deadlock)));
    tree.stop().unwrap();
}

#[test]
fn of_a_handler_and_a_job_that_wait_for_each_other_one_gets_an_error() {
    let (builder, dispatcher) = (scheduler(), AsyncDispatcher::new("events"));
    let (jobs, events, waits) = (builder.handle(), dispatcher.handle(), Log::new());
    let log = waits.clone();
    events.on(move |(): &(), cx| {
        let (events, in_job) = (cx.handle().clone(), log.clone());
        let job = jobs.submit("a", move |_| {
            in_job.push(events.flush_timeout(PATIENCE).err());
            Ok(())
        })?;
        log.push(job.wait_final(PATIENCE).err());
        Ok(())
    });
    let tree = started(CompositeService::new("root").with(dispatcher).with(builder.build()));
    events.post(()).unwrap();
    let errors: Vec<Option<WaitError>> = waits.wait_until(|waits| waits.len() == 2);
    assert!(errors.contains(&Some(WaitError::Deadlock)), "{errors:?}");
    assert!(!errors.contains(&Some(WaitError::TimedOut)), "{errors:?}");
    tree.stop().unwrap();
}

#[test]
fn an_id_prints_and_parses_whatever_its_groups_name() {
    let (_sim, jobs) = simulated(scheduler());
    for group in ["a", "", "a_1", "_", "naïve \n"] {
        let id = jobs.submit(group, nothing).unwrap().id().clone();
        assert_eq!(id.to_string(), format!("{group}_{}", id.number()));
        assert_eq!(id.to_string().parse(), Ok(id));
    }
    for text in ["", "a", "a_", "a_-1", "a_x", "a_99999999999999999999"] {
        assert!(text.parse::<JobId>().unwrap_err().to_string().contains(&format!("{text:?}")));
    }
}

#[test]
fn an_id_is_not_used_again_when_its_group_returns() {
    let (sim, jobs) = simulated(scheduler().idle_groups(0));
    let first = jobs.submit("a", nothing).unwrap();
    sim.run_until_idle();
    assert_eq!(jobs.group("a"), None);
    assert_ne!(jobs.submit("a", nothing).unwrap().id(), first.id());
}

#[test]
fn looking_up_creates_nothing_and_needs_the_right_group() {
    let (_sim, jobs) = simulated(scheduler());
    let job = jobs.submit("a", nothing).unwrap();
    let other: JobId = "b_1".parse().unwrap();
    assert!(jobs.job(&other).is_none() && jobs.control(&other).is_none());
    jobs.resume_group("b");
    assert!(jobs.group("b").is_none() && !jobs.destroy_group("b"));
    assert_eq!(jobs.groups().len(), 1);
    jobs.control(job.id()).unwrap().cancel();
    assert_eq!(jobs.job(job.id()).unwrap().state, JobState::Cancelled);
}

#[test]
fn the_history_keeps_the_latest_jobs_without_their_closures() {
    let (sim, jobs) = simulated(serial().history(2));
    let captured = Arc::new(());
    let submit = |_| {
        let captured = captured.clone();
        let work = move |_: &_| Ok(Arc::strong_count(&captured));
        jobs.submit_job(Job::retrying(RetryPolicy::default(), work)).unwrap()
    };
    let all = [0; 3].map(submit);
    sim.run_until_idle();
    let states = all.each_ref().map(|job| jobs.job(job.id()).map(|info| info.state));
    assert_eq!(states, [None, Some(JobState::Succeeded), Some(JobState::Succeeded)]);
    assert_eq!(Arc::strong_count(&captured), 1);
}

#[test]
fn a_large_closure_fits_the_stack_of_an_ordinary_thread() {
    let (_tree, jobs) = real(scheduler());
    let submit = move || {
        let table = [7u8; 64 << 10];
        jobs.submit("a", move |cx| Ok(table[cx.attempt() as usize])).unwrap()
    };
    let submitter = std::thread::Builder::new().stack_size(2 << 20).spawn(submit).unwrap();
    assert_eq!(submitter.join().unwrap().wait_timeout(PATIENCE).unwrap(), 7);
}
