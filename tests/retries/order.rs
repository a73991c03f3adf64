//! A group that runs one job at a time keeps its order through retries.

use anyhow::ensure;
use creel::testkit::Simulation;
use creel::{GroupLimits, Job, JobHandle, RetryPolicy, Scheduler};

use crate::common::Log;
use crate::support::HOUR;

/// Creates, updates and deletes. The first two succeed at their second attempts.
fn submitted(max_running: usize, seed: u64) -> (Simulation, Vec<JobHandle<()>>, Log) {
    let limits = GroupLimits::default().max_running(max_running);
    let scheduler = Scheduler::builder("jobs").group_limits(move |_| limits).build();
    let (jobs, done) = (scheduler.handle(), Log::new());
    let sim = Simulation::with_seed(scheduler, seed).started().unwrap();
    let handles = [("create", 2), ("update", 2), ("delete", 1)].map(|(step, attempts)| {
        let done = done.clone();
        let job = Job::retrying(RetryPolicy::default(), move |cx| {
            ensure!(cx.attempt() == attempts, "not yet");
            done.save(step)
        });
        jobs.submit_job(job.group("object")).unwrap()
    });
    (sim, handles.into(), done)
}

#[test]
fn create_update_and_delete_stay_in_order_through_retries() {
    for seed in 0..20 {
        let (sim, _, done) = submitted(1, seed);
        sim.advance(HOUR);
        assert_eq!(done.entries(), ["create", "update", "delete"]);
    }
}

#[test]
fn later_jobs_pass_a_retry_in_a_group_with_more_slots() {
    let (sim, _, done) = submitted(2, 0);
    sim.run_until_idle();
    assert_eq!(done.entries(), ["delete"]);
}

#[test]
fn cancelling_a_job_in_its_backoff_lets_the_next_start() {
    let (sim, jobs, _) = submitted(1, 0);
    sim.run_until_idle();
    assert_eq!(jobs[1].info().attempts, 0);
    jobs[0].cancel();
    sim.run_until_idle();
    assert_eq!(jobs[1].info().attempts, 1);
}

#[test]
fn a_stop_makes_last_attempts_in_order_and_does_not_go_past_a_job_that_is_left_undone() {
    let (sim, _, done) = submitted(1, 0);
    sim.run_until_idle();
    sim.stop().unwrap_err();
    assert_eq!(done.entries(), ["create"]);
}
