//! How an outcome reaches a waiter, a callback and the log.

use std::error::Error;
use std::fmt;

use creel::{JobError, WaitError};

use crate::common::{BRIEF, Hold, Log, PATIENCE, logged, logged_about};
use crate::support::*;

#[test]
fn a_result_survives_a_wait_that_times_out_and_is_given_once() {
    let ((_tree, jobs), outside) = (real(scheduler()), Outside::new());
    let job = jobs.submit_job(outside.job("a")).unwrap();
    assert!(matches!(job.wait_timeout(BRIEF), Err(JobError::Wait(WaitError::TimedOut))));
    outside.next().complete(Ok(7));
    assert_eq!(job.wait_timeout(PATIENCE).unwrap(), 7);
    assert!(matches!(job.wait_timeout(PATIENCE), Err(JobError::Taken)));
}

#[test]
fn a_job_errors_source_is_the_jobs_own_error() {
    let (_sim, jobs) = simulated(scheduler());
    let error = outcome(jobs.submit::<()>("a", |_| Err(fmt::Error.into())).unwrap()).unwrap_err();
    assert!(error.source().unwrap().is::<fmt::Error>());
}

#[test]
fn a_dropped_completion_and_a_timeout_are_logged_once() {
    logged();
    let ((sim, jobs), outside) = (simulated(scheduler()), Outside::new());
    jobs.submit_job(outside.job("dropped")).unwrap();
    sim.run_until_idle();
    drop(outside.next());
    jobs.submit_job(outside.job("overdue").run_timeout(SECOND)).unwrap();
    sim.advance(SECOND);
    drop(outside.next());
    sim.stop().unwrap();
    let dropped = "WARN job `dropped_1` failed: its completion was dropped";
    assert_eq!(logged_about("dropped_1"), [dropped]);
    assert_eq!(logged_about("overdue_2"), ["WARN job `overdue_2` failed: it timed out"]);
}

#[test]
fn callbacks_run_one_at_a_time_also_for_a_job_that_has_ended() {
    let (tree, jobs) = real(scheduler().workers(4));
    let (log, hold) = (Log::<&str>::new(), Hold::new());
    let note = |entry: &'static str| {
        let log = log.clone();
        move |_| log.save(entry)
    };
    let ended = jobs.submit("a", nothing).unwrap();
    ended.wait_final(PATIENCE).unwrap();
    let ((first, first_hold), (second, second_hold)) = (running(&jobs, "b"), running(&jobs, "c"));
    let (held, first_note) = (hold.clone(), note("first"));
    first.on_complete(move |outcome| {
        held.here();
        first_note(outcome)
    });
    let second = second.on_complete(note("second"));
    first_hold.release();
    hold.reached();
    second_hold.release();
    second.wait_final(PATIENCE).unwrap();
    ended.on_complete(note("ended"));
    hold.release();
    tree.stop().unwrap();
    assert_eq!(log.entries(), ["first", "second", "ended"]);
}
