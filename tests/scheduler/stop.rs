//! What a stop finishes, and what it reports.

use std::sync::Arc;

use anyhow::bail;
use creel::{
    CompositeService, Job, JobError, JobId, JobState, Overrun, Reason, RetryPolicy,
    SchedulerBuilder, SchedulerHandle, Service, ServiceContext, ServiceHandle, Unfinished,
    WaitError,
};

use crate::common::{BRIEF, Hold, Log, ManualTree, OnDrop, background, eventually};
use crate::support::*;

fn reporting(builder: SchedulerBuilder) -> (SchedulerBuilder, Log<JobId>) {
    let log = Log::new();
    let unfinished = log.clone();
    (builder.on_unfinished(move |id, _| unfinished.save(id)), log)
}

fn on_manual_clock(builder: SchedulerBuilder) -> (ManualTree, SchedulerHandle) {
    let jobs = builder.handle();
    (ManualTree::started(builder.build()), jobs)
}

#[test]
fn a_stop_runs_queued_and_paused_jobs_and_their_follow_ups() {
    let ((sim, jobs), log) = (simulated(serial()), Log::new());
    jobs.pause_group("a").unwrap();
    jobs.submit_job(noting(&log, "in a paused group").group("a")).unwrap();
    jobs.submit_job(noting(&log, "paused").group("a")).unwrap().pause();
    let follow_up = noting(&log, "follow-up").group("a");
    let job = jobs.submit("a", |cx| {
        cx.scheduler().pause_group("a")?;
        cx.scheduler().submit_job(follow_up)?.pause();
        Ok(cx.is_stopping())
    });
    sim.stop().unwrap();
    assert_eq!(log.entries(), ["in a paused group", "paused", "follow-up"]);
    assert!(job.unwrap().wait().unwrap());
    assert_eq!(jobs.submit("a", nothing).unwrap_err().reason(), Reason::Stopped);
}

#[test]
fn a_stop_gives_a_job_in_a_backoff_one_last_attempt_now() {
    let (sim, jobs) = simulated(scheduler());
    let one_retry = RetryPolicy::backoff(HOUR, HOUR).max_retries(1);
    let job = jobs.submit_job(Job::<()>::retrying(one_retry, |_| bail!("down"))).unwrap();
    sim.advance(SECOND);
    sim.stop().unwrap();
    assert_eq!((job.state(), job.info().attempts, sim.now()), (JobState::Failed, 2, SECOND));
}

#[test]
fn a_job_that_fails_during_a_stop_with_retries_left_is_reported_as_unfinished() {
    let (builder, unfinished) = reporting(scheduler());
    let (sim, jobs) = simulated(builder);
    let job = Job::<()>::retrying(RetryPolicy::backoff(HOUR, HOUR), |_| bail!("down"));
    let job = jobs.submit_job(job).unwrap();
    sim.advance(SECOND);
    sim.stop().unwrap();
    assert_eq!((unfinished.entries(), job.info().attempts), (vec![job.id().clone()], 2));
    let totals = jobs.status().totals;
    assert_eq!([totals.finished, totals.reported, totals.failed], [0, 1, 2]);
    assert!(matches!(job.wait(), Err(JobError::Stopped)));
}

#[test]
fn a_job_can_ask_the_tree_to_stop_and_the_jobs_behind_it_still_run() {
    let (sim, jobs) = simulated(serial());
    let first = jobs.submit("a", |cx| {
        cx.request_stop();
        Ok(cx.is_stopping())
    });
    let second = jobs.submit("a", |_| Ok(2)).unwrap();
    sim.wait().unwrap();
    assert_eq!((first.unwrap().wait().unwrap(), second.wait().unwrap()), (true, 2));
}

#[test]
fn a_stop_resumes_a_job_at_its_checkpoint() {
    let ((tree, jobs), hold) = (real(scheduler()), Hold::new());
    let inside = hold.clone();
    let job = jobs
        .submit("a", move |cx| {
            inside.here();
            Ok(cx.checkpoint()?)
        })
        .unwrap();
    hold.reached();
    job.pause();
    hold.release();
    assert_eq!(job.wait_final(BRIEF), Err(WaitError::TimedOut));
    tree.stop().unwrap();
    job.wait().unwrap();
}

#[test]
fn a_stop_now_interrupts_what_runs_and_reports_all_that_is_left() {
    let (builder, unfinished) = reporting(serial());
    let ((tree, jobs), outcomes) = (real(builder), Log::<String>::new());
    let ids = [0; 3].map(|_| {
        let (job, outcomes) = (jobs.submit("a", |cx| Ok(cx.sleep(HOUR)?)), outcomes.clone());
        job.unwrap().on_complete(move |result| {
            outcomes.push(format!("{result:?}"));
            Ok(())
        })
    });
    eventually(|| (ids[0].state() == JobState::Running).then_some(()));
    tree.stop_now().unwrap();
    assert_eq!(unfinished.entries(), ids.map(|job| job.id().clone()));
    assert_eq!(outcomes.entries(), ["Err(Stopped)"; 3]);
    assert_eq!((totals(&jobs).reported, jobs.wait_idle()), (3, Err(WaitError::Stopped)));
}

#[test]
fn a_stop_that_overruns_names_the_stuck_job_and_settles_it_once() {
    let (builder, unfinished) = reporting(serial());
    let (tree, jobs) = on_manual_clock(builder);
    let (stuck, hold) = running(&jobs, "a");
    let queued = jobs.submit("a", nothing).unwrap();
    assert!(jobs.status().running[0].what.contains("job `a_1`"));
    assert_eq!(tree.stop_with_overrun().len(), 1);
    assert!(tree.failure().unwrap().find::<Overrun>().unwrap().blockers[0].contains("job `a_1`"));
    hold.release();
    eventually(|| jobs.status().running.is_empty().then_some(()));
    assert_eq!(unfinished.entries(), [stuck.id().clone(), queued.id().clone()]);
    assert!(matches!(
        [stuck.wait(), queued.wait()],
        [Err(JobError::Stopped), Err(JobError::Stopped)]
    ));
    assert_eq!(totals(&jobs).reported, 2);
}

#[test]
fn a_stop_that_overruns_wakes_a_sleeping_job() {
    let (tree, jobs) = on_manual_clock(scheduler());
    let log = Log::<String>::new();
    let woken = log.clone();
    let job = jobs.submit("a", move |cx| {
        woken.push("begun");
        let slept = cx.sleep(HOUR);
        woken.push(format!("{slept:?}"));
        Ok(slept?)
    });
    log.wait_for("begun");
    assert_eq!(tree.stop_with_overrun().len(), 2);
    log.wait_for("Err(Stopped)");
    assert!(matches!(outcome(job.unwrap()), Err(JobError::Stopped)));
}

#[test]
fn a_completion_that_comes_after_the_stop_changes_nothing() {
    let (builder, unfinished) = reporting(scheduler());
    let ((sim, jobs), outside) = (simulated(builder), Outside::new());
    let job = jobs.submit_job(outside.job("a")).unwrap();
    sim.stop().unwrap();
    outside.next().complete(Ok(7));
    assert!(matches!(job.wait(), Err(JobError::Stopped)));
    assert_eq!((unfinished.entries().len(), totals(&jobs).reported), (1, 1));
}

#[test]
fn a_scheduler_that_never_starts_reports_its_jobs_and_drops_everything() {
    for in_tree in [false, true] {
        let (builder, unfinished) = reporting(scheduler());
        let (jobs, alive, log) = (builder.handle(), Arc::new(()), Log::<String>::new());
        // Each closure holds the handle, which closes a cycle.
        let [a, b, c, d, e] = [0; 5].map(|_| (jobs.clone(), alive.clone()));
        let builder = builder
            .group_limits(move |_| {
                drop(a.clone());
                Default::default()
            })
            .group_by(move |_| {
                drop(b.clone());
                String::new()
            })
            .on_job(move |_, _| drop(c.clone()));
        let (ran, outcomes) = (log.clone(), log.clone());
        let job = jobs
            .submit("a", move |_| {
                ran.push("ran");
                Ok(d)
            })
            .unwrap();
        let job = job.on_complete(move |result| {
            outcomes.push(result.unwrap_err().to_string());
            drop(e);
            Ok(())
        });
        match in_tree {
            true => ServiceHandle::new(builder.build()).stop().unwrap(),
            false => drop(builder),
        }
        assert_eq!(log.entries(), [JobError::Stopped.to_string()]);
        assert_eq!(unfinished.entries(), [job.id().clone()]);
        assert_eq!((Arc::strong_count(&alive), totals(&jobs).reported), (1, 1));
    }
}

#[test]
fn a_destructor_that_submits_as_a_stop_reports_is_refused() {
    let (builder, log) = (scheduler(), Log::<Reason>::new());
    let (jobs, refusals) = (builder.handle(), log.clone());
    let last = OnDrop(move || refusals.push(jobs.submit("a", nothing).unwrap_err().reason()));
    builder.handle().submit("a", |_| Ok(last)).unwrap();
    drop(builder);
    assert_eq!(log.entries(), [Reason::Stopped]);
}

/// A service whose `stop` hook lasts until the sender is dropped.
struct Lingering(std::sync::mpsc::Receiver<()>);

impl Service for Lingering {
    fn name(&self) -> &str {
        "lingering"
    }

    fn stop(&mut self, _: &ServiceContext) -> anyhow::Result<()> {
        let _ = self.0.recv_timeout(HOUR);
        Ok(())
    }
}

#[test]
fn an_overrun_ends_waits_and_sleeps_before_the_schedulers_own_turn_to_stop() {
    let (builder, (release, lingers)) = (serial(), std::sync::mpsc::channel());
    let jobs = builder.handle();
    let root = CompositeService::new("root").with(builder.build()).with(Lingering(lingers));
    let tree = ManualTree::started(root);
    // Declared after the tree, so that a failed assertion ends the hook before it waits for the stop.
    let release: std::sync::mpsc::Sender<()> = release;
    let sleeping = jobs.submit("a", |cx| Ok(cx.sleep(HOUR)?)).unwrap();
    let queued = jobs.submit("a", nothing).unwrap();
    let waits = [queued, sleeping].map(|job| background(move || job.wait()));

    tree.request_stop();
    tree.reach_wait_for_idle();
    tree.advance_to_overrun();
    for wait in waits {
        assert!(matches!(wait.join(), Err(JobError::Stopped)));
    }
    drop(release);
    let error = background(move || tree.wait()).join().unwrap_err();
    assert_eq!(error.failure().unwrap().find::<Unfinished>().unwrap().count, 2);
}

#[test]
fn a_wait_that_spans_the_beginning_of_a_stop_ends_with_its_job() {
    let ((tree, jobs), outside) = (real(scheduler()), Outside::new());
    let [first, second] = ["a", "b"].map(|group| jobs.submit_job(outside.job(group)).unwrap());
    let mut completions = [outside.next(), outside.next()];
    completions.sort_by_key(|completion| completion.context().id() != first.id());
    let [early, late] = completions;
    let wait = background(move || first.wait());

    tree.request_stop();
    eventually(|| jobs.submit("probe", nothing).err());
    assert_eq!(second.wait_final(BRIEF), Err(WaitError::TimedOut));
    early.complete(Ok(1));
    assert_eq!(wait.join().unwrap(), 1);
    late.complete(Ok(2));
    background(move || tree.wait()).join().unwrap();
}
