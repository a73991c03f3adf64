//! What an error or a processor says about the next run.

use std::time::Duration;

use anyhow::anyhow;
use creel::{DelayBuilder, DelayEngine, Job, JobState, Retry, RetryPolicy, Scheduler};

use crate::common::Log;
use crate::support::{HOUR, NOW, SECOND, simulated};

/// The times of a task's attempts, which all fail with `advice`, and whether it was given up.
fn attempts_of_a_task(advice: Retry) -> (Vec<Duration>, bool) {
    let (times, given_up) = (Log::<Duration>::new(), Log::<u8>::new());
    let (log, give_up) = (times.clone(), given_up.clone());
    let engine = DelayEngine::builder("tasks")
        .processor_with_context(move |_: &u8, (): &mut (), cx| {
            log.push(cx.now());
            Err(anyhow!("no").context(advice).context("cannot push"))
        })
        .retry(RetryPolicy::default().max_retries(2))
        .on_give_up(move |key, (), _| give_up.save(key))
        .build();
    engine.handle().add(0, (), NOW).unwrap();
    simulated(engine).advance(Duration::MAX);
    (times.entries(), given_up.entries() == [0])
}

/// When a job whose attempts all fail with `advice` has failed, and after how many.
fn end_of_a_job(advice: Retry) -> (Duration, u32) {
    let scheduler = Scheduler::builder("jobs").build();
    let jobs = scheduler.handle();
    let sim = simulated(scheduler);
    let policy = RetryPolicy::default().max_retries(2);
    let job = jobs.submit_job(Job::<()>::retrying(policy, move |_| Err(advice.into()))).unwrap();
    assert_eq!(job.wait_final(9 * HOUR), Ok(JobState::Failed));
    (sim.now(), job.info().attempts)
}

#[test]
fn a_permanent_error_is_not_retried() {
    assert_eq!(attempts_of_a_task(Retry::Never), (vec![NOW], true));
    assert_eq!(end_of_a_job(Retry::Never), (NOW, 1));
}

#[test]
fn an_error_can_set_the_wait_and_still_counts_toward_the_limit() {
    assert_eq!(attempts_of_a_task(Retry::After(HOUR)), (vec![NOW, HOUR, 2 * HOUR], true));
    assert_eq!(end_of_a_job(Retry::After(HOUR)), (2 * HOUR, 3));
}

/// An engine whose tasks always ask to run again, and the times of their runs.
fn reconciler(period: Duration) -> (DelayBuilder<u8, ()>, Log<Duration>) {
    let runs = Log::new();
    let log = runs.clone();
    let builder = DelayEngine::builder("reconcile").processor_with_context(move |_, _, cx| {
        cx.run_again_after(period);
        log.save(cx.now())
    });
    (builder, runs)
}

#[test]
fn a_task_runs_again_without_failing_until_it_is_cancelled() {
    let (builder, runs) = reconciler(HOUR);
    let tasks = builder.handle();
    let sim = simulated(builder.build());
    tasks.add(0, (), NOW).unwrap();
    sim.advance(2 * HOUR);
    assert_eq!(tasks.cancel(&0), Some(()));
    sim.advance(2 * HOUR);
    assert_eq!(runs.entries(), [NOW, HOUR, 2 * HOUR]);
    assert_eq!((tasks.status().totals.failed, tasks.status().totals.pending), (0, 0));
}

#[test]
fn a_stop_neither_runs_nor_misses_a_task_that_only_waits_to_run_again() {
    for (period, discards) in [(SECOND, false), (HOUR, false), (SECOND, true)] {
        let (builder, runs) = reconciler(period);
        let tasks = builder.handle();
        let sim = simulated(if discards { builder.discard_on_stop() } else { builder }.build());
        tasks.add(0, (), NOW).unwrap();
        sim.run_until_idle();
        sim.stop().unwrap();
        assert_eq!((runs.entries().len(), tasks.status().totals.reported), (1, 0));
    }
}

#[test]
fn a_task_that_asks_to_run_again_during_a_stop_does_not() {
    let (builder, runs) = reconciler(NOW);
    let tasks = builder.handle();
    let sim = simulated(builder.build());
    tasks.add(0, (), SECOND).unwrap();
    sim.stop().unwrap();
    assert_eq!(runs.entries().len(), 1);
}

#[test]
fn an_add_makes_a_task_that_waits_to_run_again_one_that_a_stop_hands_over() {
    let ((builder, _), unfinished) = (reconciler(HOUR), Log::<Duration>::new());
    let (tasks, log) = (builder.handle(), unfinished.clone());
    let sim = simulated(builder.on_unfinished(move |_, (), left| log.save(left)).build());
    tasks.add(0, (), NOW).unwrap();
    sim.run_until_idle();
    tasks.add(0, (), HOUR / 2).unwrap();
    sim.stop().unwrap();
    assert_eq!(unfinished.entries(), [HOUR / 2]);
}

#[test]
fn the_maximum_wait_of_a_debounce_holds_for_a_key_that_waits_to_run_again() {
    let (builder, runs) = reconciler(HOUR);
    let tasks = builder.handle();
    let sim = simulated(builder.debounce(5 * SECOND).build());
    tasks.add(0, (), NOW).unwrap();
    sim.advance(10 * SECOND);
    for _ in 0..6 {
        tasks.add(0, (), 2 * SECOND).unwrap();
        sim.advance(SECOND);
    }
    assert_eq!(runs.entries(), [NOW, 15 * SECOND]);
}
