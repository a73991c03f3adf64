//! The order of starts, in a group and between groups.

use creel::testkit::Simulation;
use creel::{GroupLimits, Mode, SchedulerBuilder};

use crate::common::{Log, PATIENCE, started};
use crate::support::*;

#[test]
fn a_groups_jobs_start_by_priority_and_then_in_order_under_every_seed() {
    for seed in 0..20 {
        let (builder, log) = (scheduler(), Log::new());
        let jobs = builder.handle();
        for (name, priority) in [("d", 0), ("f", i32::MIN), ("b", 5), ("e", 0), ("c", 5)] {
            jobs.submit_job(noting(&log, name).priority(priority)).unwrap();
            jobs.submit(name, nothing).unwrap();
        }
        jobs.submit_job(noting(&log, "a").priority(i32::MAX)).unwrap();
        Simulation::with_seed(builder.build(), seed).started().unwrap().stop().unwrap();
        assert_eq!(log.entries().concat(), "abcdef");
    }
}

/// The groups of the jobs, in the order in which one worker ran them.
fn starts(builder: SchedulerBuilder, backlog: &[(&str, usize)]) -> Vec<String> {
    let (jobs, log) = (builder.handle(), Log::new());
    for &(group, count) in backlog {
        (0..count).for_each(|_| drop(jobs.submit_job(noting(&log, group).group(group)).unwrap()));
    }
    let tree = started(builder.workers(1).build());
    jobs.wait_idle_timeout(PATIENCE).unwrap();
    tree.stop().unwrap();
    log.entries()
}

fn count(starts: &[String], group: &str) -> usize {
    starts.iter().filter(|start| *start == group).count()
}

#[test]
fn fifo_keeps_the_order_across_names() {
    assert_eq!(starts(scheduler().mode(Mode::Fifo), &[("a", 3), ("b", 2)]).concat(), "aaabb");
}

#[test]
fn a_flooding_group_does_not_starve_another() {
    let starts = starts(scheduler(), &[("flood", 10_000), ("quiet", 10)]);
    assert_eq!(count(&starts[..20], "quiet"), 10);
}

#[test]
fn shares_follow_the_weights_in_every_stretch() {
    for max_running in [1, usize::MAX] {
        let limits = GroupLimits::default().max_running(max_running);
        let builder = scheduler().group_limits(move |name| limits.weight(name.parse().unwrap()));
        let starts = starts(builder, &[("1", 1000), ("2", 2000), ("7", 7000)]);
        for stretch in starts.chunks(100) {
            for (group, share) in [("1", 10), ("2", 20), ("7", 70)] {
                assert!(count(stretch, group).abs_diff(share) <= 1, "{stretch:?}");
            }
        }
    }
}

#[test]
fn the_lightest_group_gets_its_turn_beside_the_heaviest() {
    let builder = scheduler().group_limits(|n| GroupLimits::default().weight(n.parse().unwrap()));
    let starts = starts(builder, &[("10000", 12_000), ("1", 1)]);
    assert_eq!(count(&starts[..10_100], "1"), 1);
}

#[test]
fn a_group_saves_up_no_turns_while_it_is_paused() {
    let ((sim, jobs), log) = (simulated(scheduler().workers(1)), Log::new());
    jobs.pause_group("b").unwrap();
    for group in ["a", "b"].repeat(200) {
        jobs.submit_job(noting(&log, group).group(group)).unwrap();
    }
    while log.entries().len() < 100 {
        assert!(sim.step());
    }
    jobs.resume_group("b");
    sim.run_until_idle();
    assert_eq!(count(&log.entries()[100..200], "b"), 50);
}

#[test]
fn a_new_weight_changes_the_shares_of_jobs_that_are_queued() {
    let ((sim, jobs), log) = (simulated(scheduler().workers(1)), Log::new());
    for group in ["a", "b"].repeat(200) {
        jobs.submit_job(noting(&log, group).group(group)).unwrap();
    }
    jobs.set_group_limits("b", GroupLimits::default().weight(3)).unwrap();
    sim.run_until_idle();
    assert!(count(&log.entries()[..100], "b").abs_diff(75) <= 2);
}
