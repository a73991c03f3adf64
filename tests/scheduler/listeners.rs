//! What a job's listener hears.

use anyhow::ensure;
use creel::{Job, JobContext, JobUpdate, RetryPolicy, SchedulerBuilder};

use crate::common::{Hold, Log, PATIENCE};
use crate::support::*;

fn heard() -> (SchedulerBuilder, Log) {
    let log = Log::new();
    let heard = log.clone();
    let builder = scheduler().on_job(move |_, update| match update {
        JobUpdate::State { from, to } => heard.push(format!("{from:?}>{to:?}")),
        other => heard.push(format!("{other:?}")),
    });
    (builder, log)
}

#[test]
fn a_listener_hears_states_progress_and_lines_in_order() {
    let (builder, log) = heard();
    let (tree, jobs) = real(builder);
    let job = Job::retrying(RetryPolicy::backoff(SECOND / 1000, SECOND), |cx| {
        ensure!(cx.attempt() == 2);
        cx.log("half");
        cx.set_progress(0.5);
        Ok(())
    });
    outcome(jobs.submit_job(job).unwrap()).unwrap();
    tree.stop().unwrap();
    let expected = "Inited>Scheduled Scheduled>Running Running>WaitForRetry WaitForRetry>Scheduled \
                    Scheduled>Running Log(\"half\") Progress(0.5) Running>Succeeded";
    assert_eq!(log.entries().join(" "), expected);
}

#[test]
fn progress_is_clamped_and_merged_and_nothing_follows_the_final_state() {
    let (builder, log) = heard();
    let ((sim, jobs), outside) = (simulated(builder), Outside::new());
    let job = jobs.submit_job(outside.job("a")).unwrap();
    sim.run_until_idle();
    let completion = outside.next();
    let cx = completion.context();
    [0.1, 7.0, f64::NAN].into_iter().for_each(|progress| cx.set_progress(progress));
    sim.run_until_idle();
    assert_eq!(job.info().progress, 1.0);
    job.cancel();
    cx.log("late");
    cx.set_progress(1.0);
    sim.run_until_idle();
    assert_eq!(log.entries()[2..], ["Progress(1.0)", "Running>Cancelled"]);
}

#[test]
fn a_listener_that_panics_goes_on_hearing() {
    let log = Log::<()>::new();
    let heard = log.clone();
    let (sim, jobs) = simulated(scheduler().on_job(move |_, _| {
        heard.push(());
        panic!("in a listener");
    }));
    jobs.submit("a", nothing).unwrap();
    sim.stop().unwrap();
    assert_eq!(log.entries().len(), 3);
}

#[test]
fn a_listener_that_is_far_behind_may_log_and_loses_no_line() {
    const BEHIND: usize = 65_536;
    let (hold, contexts, lines) = (Hold::new(), Log::<JobContext>::new(), Log::<()>::new());
    let (inside, context, heard) = (hold.clone(), contexts.clone(), lines.clone());
    let (tree, jobs) = real(scheduler().on_job(move |_, update| match update {
        JobUpdate::Log("first") => {
            inside.here();
            context.entries()[0].log("from the listener");
        }
        JobUpdate::Log(_) => heard.push(()),
        _ => {}
    }));
    let heard = lines.clone();
    let job = jobs.submit("a", move |cx| {
        contexts.push(cx.clone());
        cx.log("first");
        hold.reached();
        (0..BEHIND).for_each(|_| cx.log(""));
        hold.release();
        cx.log("waits for room");
        heard.wait_until(|lines| !lines.is_empty());
        Ok(())
    });
    outcome(job.unwrap()).unwrap();
    jobs.wait_idle_timeout(PATIENCE).unwrap();
    assert_eq!(lines.entries().len(), BEHIND + 2);
    tree.stop().unwrap();
}
