//! Jobs that are completed from outside.

use anyhow::{anyhow, bail};
use creel::{Job, JobError, JobState};

use crate::common::background;
use crate::support::*;

#[test]
fn a_detached_job_holds_its_groups_slot_but_no_worker() {
    let ((tree, jobs), outside) = (real(serial().workers(1)), Outside::new());
    let job = jobs.submit_job(outside.job("a")).unwrap();
    let next = jobs.submit("a", nothing).unwrap();
    outcome(jobs.submit("b", nothing).unwrap()).unwrap();
    assert_eq!([job.state(), next.state()], [JobState::Running, JobState::Scheduled]);
    let completion = outside.next();
    background(|| completion.complete(Ok(7))).join();
    assert_eq!(outcome(job).unwrap(), 7);
    outcome(next).unwrap();
    tree.stop().unwrap();
}

#[test]
fn a_completion_that_is_dropped_or_given_an_error_fails_the_job() {
    let ((sim, jobs), outside) = (simulated(serial()), Outside::new());
    let [dropped, failed] = [0; 2].map(|_| jobs.submit_job(outside.job("a")).unwrap());
    sim.run_until_idle();
    drop(outside.next());
    sim.run_until_idle();
    outside.next().complete(Err(anyhow!("node lost")));
    assert_eq!([dropped.state(), failed.state()], [JobState::Failed; 2]);
    assert!(matches!(dropped.wait(), Err(JobError::CompletionDropped)));
    assert_eq!(failed.wait().unwrap_err().to_string(), "the job failed: node lost");
    sim.stop().unwrap();
}

#[test]
fn a_hand_off_may_complete_at_once_fail_or_panic() {
    let (sim, jobs) = simulated(serial());
    let run = |job: Job<u32>| jobs.submit_job(job).unwrap().wait().map_err(|e| e.to_string());
    assert_eq!(
        run(Job::detached(|completion| {
            completion.complete(Ok(7));
            Ok(())
        })),
        Ok(7)
    );
    assert_eq!(run(Job::detached(|_| bail!("no node"))).unwrap_err(), "the job failed: no node");
    assert!(run(Job::detached(|_| panic!("boom"))).unwrap_err().contains("boom"));
    sim.stop().unwrap();
}

#[test]
fn a_completion_learns_of_a_cancel_and_cannot_undo_it() {
    let ((sim, jobs), outside) = (simulated(serial()), Outside::new());
    let job = jobs.submit_job(outside.job("a")).unwrap();
    let next = jobs.submit("a", nothing).unwrap();
    sim.run_until_idle();
    job.cancel();
    sim.run_until_idle();
    let completion = outside.next();
    assert!(completion.context().is_interrupted());
    assert_eq!(next.state(), JobState::Scheduled);
    completion.complete(Ok(7));
    next.wait().unwrap();
    assert!(matches!(job.wait(), Err(JobError::Cancelled)));
}

#[test]
fn a_stop_waits_for_a_completion() {
    let ((sim, jobs), outside) = (simulated(scheduler()), Outside::new());
    let job = jobs.submit_job(outside.job("a")).unwrap();
    sim.request_stop();
    sim.advance(SECOND);
    let completion = outside.next();
    assert!(completion.context().is_stopping() && !completion.context().is_interrupted());
    completion.complete(Ok(7));
    sim.wait().unwrap();
    assert_eq!((job.wait().unwrap(), sim.now()), (7, SECOND));
}
