//! Cancelling, pausing and resuming one job.

use std::sync::Arc;

use creel::{Cancellation, JobError, JobState};

use crate::common::{BRIEF, Hold, Log, PATIENCE, background};
use crate::support::*;

#[test]
fn a_job_cancelled_in_the_queue_never_runs() {
    let ((sim, jobs), log) = (simulated(scheduler()), Log::new());
    let job = jobs.submit_job(noting(&log, "ran")).unwrap();
    assert_eq!([job.cancel(), job.cancel()], [Cancellation::Prevented, Cancellation::TooLate]);
    assert!(matches!(job.wait(), Err(JobError::Cancelled)));
    sim.stop().unwrap();
    assert_eq!((log.entries().len(), totals(&jobs).cancelled), (0, 1));
}

#[test]
fn a_final_state_never_changes() {
    let (sim, jobs) = simulated(scheduler());
    let job = jobs.submit("a", |_| Ok(7)).unwrap();
    sim.run_until_idle();
    assert_eq!(job.cancel(), Cancellation::TooLate);
    job.pause();
    job.resume();
    jobs.destroy_group("a");
    assert_eq!(job.state(), JobState::Succeeded);
    assert_eq!(job.wait().unwrap(), 7);
}

#[test]
fn a_cancelled_job_holds_its_slot_until_it_returns() {
    let (tree, jobs) = real(serial());
    let (job, hold) = running(&jobs, "a");
    let next = jobs.submit("a", nothing).unwrap();
    let control = job.control();
    let waiter = background(|| job.wait());
    assert_eq!(control.cancel(), Cancellation::Interrupted);
    assert!(matches!(waiter.join(), Err(JobError::Cancelled)));
    outcome(jobs.submit("b", nothing).unwrap()).unwrap();
    assert_eq!((next.state(), jobs.group("a").unwrap().running), (JobState::Scheduled, 1));
    hold.release();
    outcome(next).unwrap();
    assert_eq!(control.state(), JobState::Cancelled);
    tree.stop().unwrap();
}

#[test]
fn what_a_cancelled_job_returns_is_dropped() {
    let (sim, jobs) = simulated(scheduler());
    let value = Arc::new(());
    let result = value.clone();
    let job = jobs.submit("a", move |cx| {
        cx.scheduler().control(cx.id()).unwrap().cancel();
        Ok(result)
    });
    sim.run_until_idle();
    assert_eq!(Arc::strong_count(&value), 1);
    assert!(matches!(job.unwrap().wait(), Err(JobError::Cancelled)));
}

#[test]
fn a_cancel_wakes_a_job_that_sleeps_or_is_paused() {
    let (tree, jobs) = real(scheduler());
    for paused in [false, true] {
        let (hold, log) = (Hold::new(), Log::<String>::new());
        let (inside, seen) = (hold.clone(), log.clone());
        let job = jobs.submit("a", move |cx| {
            inside.here();
            let woken = if paused { cx.checkpoint() } else { cx.sleep(HOUR) };
            seen.push(format!("{woken:?} {}", cx.is_interrupted()));
            Ok(())
        });
        let job = job.unwrap();
        hold.reached();
        if paused {
            job.pause();
        }
        hold.release();
        // Meanwhile the job, as a rule, falls asleep.
        job.wait_final(BRIEF).unwrap_err();
        job.cancel();
        log.wait_for("Err(Cancelled) true");
    }
    tree.stop().unwrap();
}

#[test]
fn a_paused_job_is_passed_and_keeps_its_place() {
    let ((sim, jobs), log) = (simulated(serial()), Log::new());
    let paused = jobs.submit_job(noting(&log, "paused")).unwrap();
    paused.pause();
    jobs.submit_job(noting(&log, "passes")).unwrap();
    sim.advance(HOUR);
    assert_eq!(jobs.group("default").unwrap().queued, 1);
    jobs.submit_job(noting(&log, "later")).unwrap();
    paused.resume();
    sim.run_until_idle();
    assert_eq!(log.entries(), ["passes", "paused", "later"]);
}

#[test]
fn a_running_job_waits_at_its_checkpoint_until_it_is_resumed() {
    let (tree, jobs) = real(scheduler());
    let log = Log::<bool>::new();
    let seen = log.clone();
    let job = jobs.submit("a", move |cx| {
        cx.scheduler().control(cx.id()).unwrap().pause();
        seen.push(cx.is_paused());
        cx.checkpoint()?;
        Ok(cx.is_paused())
    });
    let job = job.unwrap();
    log.wait_for(true);
    outcome(jobs.submit("a", nothing).unwrap()).unwrap();
    assert_eq!(job.state(), JobState::Running);
    job.resume();
    assert!(!outcome(job).unwrap());
    jobs.wait_idle_timeout(PATIENCE).unwrap();
    tree.stop().unwrap();
}
