//! Memory and threads. The counts are the whole process's, so each test has a process of its own.

use creel::{DelayEngine, DelayHandle, ExecuteEngine, LivelinessMonitor};

use crate::common::{PATIENCE, eventually, in_own_process, started};
use crate::heap::{allocations, live_bytes};
use crate::support::{HOUR, NOW, counts, simulated};

/// The engine is simulated, so that no other thread allocates.
fn with_sums(debounce: bool, test: impl FnOnce(&DelayHandle<String, u64>)) {
    in_own_process(&[], || {
        let engine = DelayEngine::builder("delay").merge(|sum, more| *sum += more);
        let engine = if debounce { engine.debounce(HOUR * 2) } else { engine };
        let tasks = engine.handle();
        let _sim = simulated(engine.processor(|_, _| Ok(())).build());
        test(&tasks);
    });
}

#[test]
fn a_million_adds_to_one_key_use_constant_memory() {
    with_sums(true, |tasks| {
        let before = live_bytes();
        // Each add moves the deadline, later and earlier by turns.
        for n in 0..1_000_000 {
            tasks.add("orders".to_owned(), 1, HOUR / (1 + n % 2 * n)).unwrap();
        }
        assert!(live_bytes() - before < 16 << 10);
        assert_eq!(tasks.cancel("orders"), Some(1_000_000));
    });
}

#[test]
fn a_merge_by_a_borrowed_key_allocates_nothing() {
    with_sums(false, |tasks| {
        tasks.add("orders", 1, HOUR).unwrap();
        let before = allocations();
        (0..10_000).for_each(|n| tasks.add("orders", 1, HOUR / (1 + n % 2 * n)).unwrap());
        // The harness's own thread may allocate while it begins to wait for this one.
        assert!(allocations() - before < 20);
        assert_eq!(counts(tasks.status()), [0, 10_000, 0, 1, 0]);
    });
}

#[test]
fn delayed_tasks_that_have_run_or_were_cancelled_leave_no_memory() {
    with_sums(false, |tasks| {
        let before = live_bytes();
        (0..40_000).for_each(|n| tasks.add(n.to_string(), 1, HOUR).unwrap());
        assert!(live_bytes() - before > 1 << 20);
        (0..20_000).for_each(|n| assert_eq!(tasks.cancel(&n.to_string()), Some(1)));
        tasks.wait_idle().unwrap();
        assert!(live_bytes() - before < 16 << 10);
    });
}

#[test]
fn idle_keys_cost_nothing_after_a_burst_on_many_keys_or_on_one() {
    in_own_process(&[], || {
        for keys in [100_000, 1] {
            let engine = ExecuteEngine::builder("execute").capacity(1 << 20);
            let (tasks, before) = (engine.handle(), live_bytes());
            (0..100_000).for_each(|n| tasks.submit(n % keys, [0; 8]).unwrap());
            assert!(live_bytes() - before > 6 << 20);
            let tree = started(engine.processor(|_: &u32, _: [u64; 8]| Ok(())).build());
            tasks.wait_idle_timeout(PATIENCE).unwrap();
            eventually(|| (live_bytes() - before < 2 << 20).then_some(()));
            tree.stop().unwrap();
        }
    });
}

/// The state and the counts of context switches of each of the tree's threads.
#[cfg(target_os = "linux")]
fn tree_threads() -> Vec<String> {
    use std::fs::{read_dir, read_link, read_to_string};
    let own = [std::process::id().to_string().into(), read_link("/proc/thread-self").unwrap()];
    let threads = read_dir("/proc/self/task").unwrap().map(|entry| entry.unwrap());
    let others = threads.filter(|entry| !own.iter().any(|own| own.ends_with(entry.file_name())));
    let statuses = others.filter_map(|entry| read_to_string(entry.path().join("status")).ok());
    let wanted = |line: &&str| line.starts_with("State:") || line.contains("ctxt_switches");
    statuses.map(|status| status.lines().filter(wanted).collect()).collect()
}

#[test]
#[cfg(target_os = "linux")]
fn idle_engines_do_not_wake_and_no_thread_outlives_stop() {
    in_own_process(&[], || {
        let execute = ExecuteEngine::builder("execute").processor(|_: &u8, ()| Ok(()));
        let delay = |name| DelayEngine::builder(name).processor(|_: &u8, (): &mut ()| Ok(()));
        let (delay, paused) = (delay("delay"), delay("paused"));
        let monitor = LivelinessMonitor::builder("monitor", HOUR).on_expire(|_: &u8| Ok(()));
        execute.handle().submit(0, ()).unwrap();
        delay.handle().add(0, (), NOW).unwrap();
        let later = delay.handle();
        later.add(1, (), HOUR).unwrap();
        paused.handle().pause();
        paused.handle().add(0, (), NOW).unwrap();
        monitor.handle().register(0).unwrap();
        let scheduler = creel::Scheduler::builder("jobs").build();
        let (jobs, job) = (scheduler.handle(), || creel::Job::new(|_| Ok(())).queue_timeout(HOUR));
        jobs.pause_group("paused").unwrap();
        jobs.submit_job(job().group("paused")).unwrap();
        jobs.submit_job(job()).unwrap();
        let tree = creel::CompositeService::new("tree").with(execute.build()).with(delay.build());
        let tree = started(tree.with(paused.build()).with(monitor.build()).with(scheduler));
        // The last sample of the busy engines is still to come, so the first look may see it.
        let quiet = eventually(|| {
            let before = tree_threads();
            tree.wait_timeout(crate::support::ms(350)).unwrap_err();
            let asleep = before.iter().all(|status| status.contains("sleeping"));
            (asleep && tree_threads() == before).then_some(before)
        });
        assert!(quiet.len() >= 18, "{quiet:?}");
        later.flush_all();
        tree.stop().unwrap();
        eventually(|| tree_threads().is_empty().then_some(()));
    });
}
