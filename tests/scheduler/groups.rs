//! Modes, and the life of a group.

use creel::{GroupLimits, Job, JobState, Mode, SchedulerBuilder, SchedulerHandle};

use crate::common::Log;
use crate::support::*;

fn names(jobs: &SchedulerHandle) -> Vec<String> {
    jobs.groups().into_iter().map(|group| group.name).collect()
}

fn heard(builder: SchedulerBuilder) -> (SchedulerBuilder, Log) {
    let log = Log::new();
    let heard = log.clone();
    (builder.on_group(move |name, change| heard.push(format!("{change:?} {name}"))), log)
}

#[test]
fn a_mode_parses_in_any_case_and_an_unknown_one_lists_both() {
    assert_eq!(["FIFO", "fifo", "FiFo\r\n"].map(str::parse), [const { Ok(Mode::Fifo) }; 3]);
    assert_eq!(["PARA", "para"].map(str::parse), [const { Ok(Mode::Para) }; 2]);
    let error = "lifo".parse::<Mode>().unwrap_err();
    assert_eq!(error.to_string(), "unknown mode \"lifo\": the modes are FIFO and PARA");
}

#[test]
fn in_fifo_mode_every_name_stands_for_the_one_group() {
    let (_sim, jobs) = simulated(scheduler().mode(Mode::Fifo));
    let ids = ["a", "b"].map(|name| jobs.submit(name, nothing).unwrap().id().to_string());
    assert_eq!(ids, ["FIFO_1", "FIFO_2"]);
    assert_eq!(names(&jobs), ["FIFO"]);
    assert_eq!(jobs.group("c").unwrap().queued, 2);
}

#[test]
fn a_group_is_named_or_computed_from_the_job() {
    let (_sim, jobs) = simulated(scheduler().group_by(|labels| labels["user"].to_uppercase()));
    let job = || Job::new(nothing).label("user", "ann");
    assert_eq!(jobs.submit_job(job()).unwrap().id().group(), "ANN");
    assert_eq!(jobs.submit_job(job().group("named")).unwrap().id().group(), "named");
}

#[test]
fn a_group_appears_with_the_factorys_limits_and_is_listed_with_its_counts() {
    let limits = |name: &str| GroupLimits::default().max_running(name.len());
    let ((sim, jobs), outside) = (simulated(scheduler().group_limits(limits)), Outside::new());
    for group in ["bb", "a"].repeat(3) {
        jobs.submit_job(outside.job(group)).unwrap();
    }
    sim.run_until_idle();
    let counts =
        jobs.groups().into_iter().map(|g| (g.limits, g.running, g.queued, g.stats.pending));
    assert_eq!(counts.collect::<Vec<_>>(), [(limits("a"), 1, 2, 3), (limits("bb"), 2, 1, 3)]);
}

#[test]
fn a_raised_limit_starts_jobs_at_once_and_a_lowered_one_lets_them_end() {
    let ((sim, jobs), outside) = (simulated(serial()), Outside::new());
    (0..5).for_each(|_| drop(jobs.submit_job(outside.job("a")).unwrap()));
    let counts = || {
        sim.run_until_idle();
        jobs.group("a").map(|group| (group.running, group.queued)).unwrap()
    };
    assert_eq!(counts(), (1, 4));
    jobs.set_group_limits("a", GroupLimits::default().max_running(3)).unwrap();
    assert_eq!(counts(), (3, 2));
    jobs.set_group_limits("a", GroupLimits::default().max_running(1)).unwrap();
    for expected in [(2, 2), (1, 2), (1, 1)] {
        outside.next().complete(Ok(0));
        assert_eq!(counts(), expected);
    }
}

#[test]
fn a_paused_group_starts_nothing_until_it_is_resumed() {
    let (sim, jobs) = simulated(scheduler());
    jobs.pause_group("a").unwrap();
    let [held, free] = ["a", "b"].map(|group| jobs.submit(group, nothing).unwrap());
    sim.advance(HOUR);
    assert_eq!([held.state(), free.state()], [JobState::Scheduled, JobState::Succeeded]);
    assert_eq!(jobs.group("a").map(|group| group.paused), Some(true));
    assert_eq!(totals(&jobs).oldest, Some(HOUR));
    jobs.resume_group("a");
    held.wait().unwrap();
}

#[test]
fn a_destroyed_group_cancels_its_jobs_and_goes_when_the_last_has_returned() {
    let (builder, log) = heard(serial());
    let ((sim, jobs), outside) = (simulated(builder), Outside::new());
    let all = [0; 3].map(|_| jobs.submit_job(outside.job("a")).unwrap());
    all[2].pause();
    sim.run_until_idle();
    assert!(jobs.destroy_group("a"));
    sim.run_until_idle();
    assert_eq!(all.map(|job| job.state()), [JobState::Cancelled; 3]);
    assert_eq!(log.take(), ["Created a"]);
    drop(outside.next());
    sim.run_until_idle();
    assert_eq!(log.take(), ["Removed a"]);
    assert_eq!(totals(&jobs).cancelled, 3);
}

#[test]
fn a_group_used_again_after_a_destroy_has_fresh_limits_and_counts_the_old_attempt() {
    let ((sim, jobs), outside) = (simulated(serial()), Outside::new());
    jobs.set_group_limits("a", GroupLimits::default().max_running(9)).unwrap();
    jobs.submit_job(outside.job("a")).unwrap();
    sim.run_until_idle();
    jobs.pause_group("a").unwrap();
    jobs.destroy_group("a");
    let job = jobs.submit("a", nothing).unwrap();
    sim.run_until_idle();
    assert_eq!(job.state(), JobState::Scheduled);
    drop(outside.next());
    job.wait().unwrap();
    assert_eq!(jobs.group("a").unwrap().limits.max_running, 1);
}

#[test]
fn the_longest_idle_group_is_forgotten_but_not_one_with_limits_or_a_pause() {
    let (builder, log) = heard(scheduler().idle_groups(2));
    let (sim, jobs) = simulated(builder);
    let limits = GroupLimits::default().weight(5);
    jobs.set_group_limits("limited", limits).unwrap();
    jobs.pause_group("paused").unwrap();
    for group in ["limited", "a", "b", "a", "c"] {
        jobs.submit(group, nothing).unwrap();
        sim.run_until_idle();
    }
    assert_eq!(names(&jobs), ["a", "c", "limited", "paused"]);
    assert_eq!(jobs.group("limited").unwrap().limits, limits);
    assert_eq!(log.entries()[4..], ["Created c", "Removed b"]);
}

#[test]
fn forgetting_a_group_does_not_race_with_a_submit() {
    let (builder, log) = heard(serial().idle_groups(0));
    let (tree, jobs) = real(builder);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                (0..1000).for_each(|_| outcome(jobs.submit("a", nothing).unwrap()).unwrap());
            });
        }
    });
    tree.stop().unwrap();
    let changes = log.entries();
    assert!(!changes.is_empty());
    assert!(changes.chunks(2).all(|pair| pair == ["Created a", "Removed a"]));
    assert_eq!(totals(&jobs).finished, 3000);
}
