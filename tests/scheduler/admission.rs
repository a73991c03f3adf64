//! Full queues, ceilings and settings that make no sense.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use creel::{
    AsyncDispatcher, CompositeService, GroupLimits, InvalidSetting, Job, JobState, Reason,
    RetryPolicy, SchedulerBuilder, ServiceHandle, WaitError,
};

use crate::common::{BRIEF, Hold, Log, PATIENCE, background, eventually, started};
use crate::support::*;

/// Each group runs one job and queues one.
fn tight() -> SchedulerBuilder {
    scheduler().group_limits(|_| GroupLimits::default().max_running(1).max_queued(1))
}

fn in_a() -> Job<()> {
    Job::new(nothing).group("a")
}

#[test]
fn a_full_group_hands_the_job_back_and_leaves_others_open() {
    let (sim, jobs) = simulated(tight());
    jobs.pause_group("a").unwrap();
    jobs.try_submit_job(Job::new(|_| Ok(1)).group("a")).unwrap();
    let refused = jobs.try_submit_job(Job::new(|_| Ok(2)).group("a")).unwrap_err();
    assert_eq!(refused.reason(), Reason::Full);
    let refused = jobs.submit_job_timeout(refused.into_inner(), SECOND).unwrap_err();
    assert_eq!((refused.reason(), sim.now()), (Reason::Full, SECOND));
    assert_eq!(jobs.submit_job(refused.into_inner().group("b")).unwrap().wait().unwrap(), 2);
    assert_eq!((totals(&jobs).refused, jobs.group("a").unwrap().stats.refused), (2, 2));
}

#[test]
fn a_group_is_bounded_by_default() {
    let builder = scheduler();
    let jobs = builder.handle();
    assert_eq!((0..70_000).take_while(|_| jobs.try_submit("a", nothing).is_ok()).count(), 65_536);
}

#[test]
fn a_refused_closure_comes_back_as_a_job_of_its_group() {
    let (sim, jobs) = simulated(tight());
    jobs.pause_group("a").unwrap();
    jobs.try_submit("a", nothing).unwrap();
    let at_once = jobs.try_submit("a", nothing).unwrap_err();
    assert_eq!((at_once.reason(), sim.now()), (Reason::Full, Duration::ZERO));
    let later = jobs.submit_timeout("a", nothing, SECOND).unwrap_err();
    assert_eq!((later.reason(), sim.now()), (Reason::Full, SECOND));
    jobs.resume_group("a");
    for refused in [at_once, later] {
        assert_eq!(jobs.submit_job(refused.into_inner()).unwrap().id().group(), "a");
    }
}

#[test]
fn a_blocked_submitter_gets_in_however_the_room_is_made() {
    for way in ["start", "cancel", "limit", "destroy"] {
        let ((tree, jobs), hold) = (real(tight()), Hold::new());
        jobs.pause_group("a").unwrap();
        let queued = jobs.submit_job(holding(&hold).group("a")).unwrap();
        let submitter = jobs.clone();
        let blocked = background(move || submitter.submit("a", nothing).is_ok());
        // Meanwhile the other submitter, as a rule, falls asleep.
        jobs.submit_job_timeout(in_a(), BRIEF).unwrap_err();
        match way {
            "start" => jobs.resume_group("a"),
            "cancel" => _ = queued.cancel(),
            "limit" => jobs.set_group_limits("a", GroupLimits::default()).unwrap(),
            _ => _ = jobs.destroy_group("a"),
        }
        assert!(blocked.join(), "{way}");
        hold.release();
        tree.stop().unwrap();
    }
}

#[test]
fn a_blocked_submitter_gets_in_when_a_long_retry_starts() {
    let ((tree, jobs), hold) = (real(tight()), Hold::new());
    let (inside, attempts) = (hold.clone(), Log::<u32>::new());
    let begun = attempts.clone();
    let retried = Job::retrying(RetryPolicy::backoff(SECOND / 10, SECOND), move |cx| {
        begun.push(cx.attempt());
        anyhow::ensure!(cx.attempt() == 2);
        inside.here();
        Ok(())
    });
    let retried = jobs.submit_job(retried.group("a")).unwrap();
    eventually(|| {
        (retried.state() == JobState::WaitForRetry || attempts.entries().len() > 1).then_some(())
    });
    jobs.submit_job_timeout(in_a(), 2 * PATIENCE).unwrap();
    hold.release();
    outcome(retried).unwrap();
    tree.stop().unwrap();
}

#[test]
fn a_stop_refuses_a_blocked_submitter() {
    let (tree, jobs) = real(scheduler().capacity(1));
    let (_, hold) = running(&jobs, "a");
    let submitter = jobs.clone();
    let blocked = background(move || submitter.submit("b", nothing).unwrap_err().reason());
    // Meanwhile the other submitter, as a rule, falls asleep.
    assert_eq!(jobs.submit_timeout("b", nothing, BRIEF).unwrap_err().reason(), Reason::Full);
    tree.request_stop();
    assert_eq!(blocked.join(), Reason::Stopped);
    hold.release();
    tree.wait_timeout(PATIENCE).unwrap();
}

#[test]
fn jobs_are_kept_before_start_up_to_the_capacity_with_listeners_too() {
    let builder = scheduler().capacity(3).on_job(|_, _| {}).on_group(|_, _| {});
    let jobs = builder.handle();
    let kept = ["a", "b", "c"].map(|group| jobs.submit(group, nothing).unwrap());
    assert_eq!(jobs.submit("d", nothing).unwrap_err().reason(), Reason::NotStarted);
    assert_eq!((jobs.wait_idle(), jobs.group("d")), (Err(WaitError::NotStarted), None));
    let _tree = started(builder.build());
    kept.into_iter().for_each(|job| outcome(job).unwrap());
}

#[test]
fn before_start_a_full_group_refuses_outsiders_at_once_and_admits_tree_threads() {
    let builder = tight();
    let (jobs, in_tree) = (builder.handle(), builder.handle());
    jobs.submit("a", nothing).unwrap();
    let refused = jobs.submit_timeout("a", nothing, PATIENCE).unwrap_err();
    assert_eq!(refused.reason(), Reason::NotStarted);
    let tree = ServiceHandle::new(builder.build());
    tree.listen(move |change| {
        change.subscription.remove();
        in_tree.submit("a", nothing).unwrap();
    });
    tree.init().and_then(|()| tree.start()).and_then(|()| tree.stop()).unwrap();
    assert_eq!(totals(&jobs).finished, 2);
}

#[test]
fn a_jobs_own_submissions_go_over_the_limits_up_to_the_ceiling() {
    let (tree, jobs) = real(tight().capacity(4).headroom(6));
    let job = jobs.submit("a", |cx| {
        let jobs = cx.scheduler();
        let accepted = (0..100).take_while(|_| jobs.submit("a", nothing).is_ok()).count();
        let refusals = [jobs.submit_job(in_a()), jobs.try_submit_job(in_a())];
        Ok((accepted, refusals.map(|refused| refused.unwrap_err().reason())))
    });
    assert_eq!(outcome(job.unwrap()).unwrap(), (9, [Reason::Ceiling, Reason::Full]));
    tree.stop().unwrap();
    assert_eq!(totals(&jobs).finished, 10);
}

#[test]
fn a_full_scheduler_and_a_full_dispatcher_that_feed_each_other_finish() {
    let dispatcher = AsyncDispatcher::builder("events").capacity(1).build();
    let (builder, events, log) = (tight(), dispatcher.handle(), Log::<u32>::new());
    let (jobs, poster, leaves) = (builder.handle(), events.clone(), log.clone());
    events.on(move |&depth: &u32, _| {
        leaves.push(depth);
        for _ in 0..if depth < 8 { 2 } else { 0 } {
            let poster = poster.clone();
            jobs.submit("a", move |_| Ok(poster.post(depth + 1)?))?;
        }
        Ok(())
    });
    let tree = started(CompositeService::new("root").with(dispatcher).with(builder.build()));
    events.post(0u32).unwrap();
    log.wait_until(|depths| depths.len() == 511);
    tree.stop().unwrap();
}

#[test]
fn a_setting_that_makes_no_sense_fails_init_by_name() {
    for (builder, setting) in [
        (scheduler().workers(0), "workers"),
        (scheduler().workers(4097), "workers"),
        (scheduler().workers(usize::MAX), "workers"),
        (scheduler().capacity(0), "capacity"),
    ] {
        let error = ServiceHandle::new(builder.build()).init().unwrap_err();
        assert_eq!(error.failure().unwrap().find::<InvalidSetting>().unwrap().setting, setting);
    }
}

#[test]
fn the_extreme_settings_work() {
    for n in [0, usize::MAX] {
        let limits = GroupLimits::default().max_queued(n.max(1));
        let builder = scheduler().capacity(n.max(1)).headroom(n).history(n).idle_groups(n);
        let (tree, jobs) = real(builder.group_limits(move |_| limits));
        (0..100).for_each(|_| drop(jobs.submit_job_timeout(in_a(), PATIENCE).unwrap()));
        tree.stop().unwrap();
        assert_eq!(totals(&jobs).finished, 100);
    }
}

#[test]
fn group_limits_that_make_no_sense_are_refused_and_make_no_group() {
    let sound = GroupLimits::default();
    for (limits, setting) in [
        (sound.max_running(0), "max_running"),
        (sound.max_queued(0), "max_queued"),
        (sound.weight(0), "weight"),
        (sound.weight(10_001), "weight"),
    ] {
        let (_sim, jobs) = simulated(scheduler().group_limits(move |_| limits));
        assert_eq!(jobs.submit("a", nothing).unwrap_err().reason(), Reason::InvalidLimits);
        assert_eq!(jobs.set_group_limits("a", limits).unwrap_err().setting, setting);
        assert_eq!(jobs.pause_group("a").unwrap_err().setting, setting);
        assert_eq!(jobs.groups(), []);
        jobs.set_group_limits("a", sound).unwrap();
        jobs.pause_group("a").unwrap();
        jobs.submit("a", nothing).unwrap();
    }
}

#[test]
fn a_panic_in_the_factory_is_the_submitters_and_leaves_the_scheduler_usable() {
    let builder = scheduler().group_limits(|n| GroupLimits::default().weight(n.parse().unwrap()));
    let (sim, jobs) = simulated(builder);
    assert!(catch_unwind(AssertUnwindSafe(|| jobs.submit("no number", nothing))).is_err());
    jobs.submit("1", nothing).unwrap().wait().unwrap();
    sim.stop().unwrap();
}
