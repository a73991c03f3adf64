//! What the scheduler keeps. The counts are the whole process's, so each test has a process of its
//! own.

mod common;
#[path = "common/heap.rs"]
mod heap;

use std::time::Duration;

use common::{PATIENCE, in_own_process, started};
use creel::{GroupLimits, Job, Scheduler};
use heap::live_bytes;

/// Less than three bytes for each group, or for each cancelled job.
const SLACK: isize = 256 << 10;

/// `None` where the system does not list them.
fn threads() -> Option<usize> {
    Some(std::fs::read_dir("/proc/self/task").ok()?.count())
}

#[test]
fn a_million_jobs_through_short_lived_groups_leave_memory_and_threads_flat() {
    in_own_process(&[], || {
        let limits = |_: &str| GroupLimits::default().max_running(2);
        let scheduler = Scheduler::builder("jobs").workers(2).capacity(256).group_limits(limits);
        let jobs = scheduler.handle();
        let tree = started(scheduler.build());
        let mut after_warming_up = None;
        for round in 0..20 {
            for group in (0..5000).map(|n| format!("{round}-{n}")) {
                (0..10).for_each(|_| drop(jobs.submit(&group, |_| Ok(())).unwrap()));
            }
            jobs.wait_idle_timeout(PATIENCE).unwrap();
            let (bytes, threads_then) = *after_warming_up.get_or_insert((live_bytes(), threads()));
            assert!(live_bytes() - bytes < SLACK, "{} more bytes", live_bytes() - bytes);
            assert_eq!(threads(), threads_then);
        }
        assert_eq!((jobs.status().totals.finished, jobs.groups().len()), (1_000_000, 1024));
        tree.stop().unwrap();
    });
}

#[test]
fn cancelling_a_job_frees_it_and_its_timeout() {
    in_own_process(&[], || {
        let scheduler = Scheduler::builder("jobs").history(0).build();
        let jobs = scheduler.handle();
        let tree = started(scheduler);
        jobs.pause_group("default").unwrap();
        let before = live_bytes();
        for _ in 0..100 {
            for _ in 0..1000 {
                let job = Job::new(|_| Ok(())).queue_timeout(Duration::from_secs(3600));
                jobs.submit_job(job).unwrap().cancel();
            }
            jobs.wait_idle_timeout(PATIENCE).unwrap();
        }
        assert!(live_bytes() - before < SLACK, "{} more bytes", live_bytes() - before);
        tree.stop().unwrap();
    });
}
