//! Threads, wake-ups and memory. Each test has a process of its own, which it reads in `/proc`.

#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use creel::Phase::{Init, Start, Stop};
use creel::ServiceState::Stopped;
use creel::{AsyncDispatcher, ServiceError, ServiceHandle, Supervisor, Unfinished};
use rustix::process::{Resource, Rlimit, Signal, setrlimit};

use crate::common::{
    Hold, Log, ManualTree, OnDrop, PATIENCE, eventually, in_own_process, logged, started,
};
use crate::probe::{Boom, Probe, failure, places};

fn field<'a>(status: &'a str, name: &str) -> &'a str {
    status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim()
}

/// The status file of each thread but the caller and the test harness's main thread, by name.
fn other_threads() -> BTreeMap<String, String> {
    let own = fs::read_to_string("/proc/thread-self/status").unwrap();
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    tasks
        .filter_map(|task| fs::read_to_string(task.path().join("status")).ok())
        .filter(|status| {
            ![field(&own, "Pid:"), field(&own, "Tgid:")].contains(&field(status, "Pid:"))
        })
        .map(|status| (field(&status, "Name:").to_owned(), status))
        .collect()
}

fn with_thread(probe: Probe) -> Probe {
    probe.on(Start, |cx| {
        Ok(cx.spawn("waiter", |stop| {
            stop.wait();
            Ok(())
        })?)
    })
}

/// A tree with every kind of thread, which has done some work.
fn used_tree() -> ServiceHandle {
    let log = Log::new();
    let dispatcher = AsyncDispatcher::new("events");
    let events = dispatcher.handle();
    events.on(|(): &(), _| Ok(()));
    let root = log.probe("r").with(dispatcher);
    let tree = started(root.with(Supervisor::new("s", move || with_thread(log.probe("a")))));
    tree.add_child(Log::new().probe("gone")).unwrap().remove().unwrap();
    events.post(()).unwrap();
    events.post_after((), Duration::from_secs(3600)).unwrap();
    events.flush_timeout(PATIENCE).unwrap();
    tree
}

#[test]
fn an_idle_tree_does_not_wake() {
    in_own_process(&[], || {
        let tree = used_tree();
        let switches = || -> Vec<_> {
            let kinds = ["State:", "voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"];
            other_threads().values().map(|s| kinds.map(|kind| field(s, kind).to_owned())).collect()
        };
        // The last sample of the busy dispatcher is still to come, so the first look may see it.
        let quiet = eventually(|| {
            let before = switches();
            tree.wait_timeout(Duration::from_millis(1100)).unwrap_err();
            let asleep = before.iter().all(|[state, ..]| state.starts_with('S'));
            (asleep && switches() == before).then_some(before)
        });
        assert_eq!(quiet.len(), 4);
    });
}

#[test]
fn threads_have_names_and_none_outlives_stop() {
    in_own_process(&[], || {
        let tree = used_tree();
        // A thread names itself, once it runs.
        let names = ["events", "r:runner", "r:watchdog", "waiter"];
        eventually(|| other_threads().keys().eq(names).then_some(()));
        let ended = Log::<&str>::new();
        let note = ended.clone();
        let probe = Log::new().probe("late").on(Init, move |_| {
            thread_local!(static END: std::cell::RefCell<Option<Box<dyn Send>>> = None.into());
            END.set(Some(Box::new(OnDrop(move || note.push("runner")))));
            Ok(())
        });
        tree.add_child(probe).unwrap();
        tree.stop().unwrap();
        assert_eq!(ended.entries(), ["runner"]);
        // The kernel lists a thread for a moment after it has been joined.
        eventually(|| other_threads().is_empty().then_some(()));
    });
}

#[test]
fn a_tree_whose_threads_cannot_be_spawned_says_so_and_still_stops() {
    in_own_process(&[("RUST_MIN_STACK", "1000000000000000")], || {
        let log = Log::new();
        let dropped = log.clone();
        let probe = log.probe("r").owning(OnDrop(move || dropped.push("dropped")));
        let tree = ServiceHandle::new(probe);
        let failure = failure(tree.init());
        assert!(matches!(failure.find(), Some(ServiceError::Spawn { .. })));
        assert!(failure.to_string().contains("cannot spawn thread `r:runner`: "), "{failure}");
        assert_eq!((tree.state(), log.entries()), (Stopped, vec!["dropped".to_owned()]));
    });
}

fn memory(kind: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    field(&status, kind).trim_end_matches(" kB").parse::<u64>().unwrap() * 1024
}

/// Runs `test` on an inited tree, in a process that has no room for one more thread's stack.
fn out_of_threads(root: Probe, test: impl FnOnce(ManualTree)) {
    const STACK: u64 = 512 << 20;
    in_own_process(&[("RUST_MIN_STACK", &STACK.to_string())], || {
        let tree = ManualTree::new(root);
        tree.init().unwrap();
        // Half a stack: the size is 64 MiB too high while a new thread is setting up its malloc arena.
        let limit = Some(memory("VmSize:") + STACK / 2);
        setrlimit(Resource::As, Rlimit { current: limit, maximum: limit }).unwrap();
        test(tree);
    });
}

#[test]
fn a_service_whose_thread_cannot_be_spawned_says_so_and_the_tree_still_stops() {
    let log = Log::new();
    out_of_threads(log.probe("r").with(with_thread(log.probe("a"))), |tree| {
        let error = tree.start().unwrap_err().to_string();
        assert!(
            error.starts_with("`r/a` failed in start: cannot spawn thread `waiter`: "),
            "{error}"
        );
        assert_eq!(log.of(Stop), ["a", "r"]);
    });
}

#[test]
fn an_engine_whose_thread_cannot_be_spawned_says_so_and_reports_its_work() {
    let dispatcher = AsyncDispatcher::new("events");
    let events = dispatcher.handle();
    out_of_threads(Log::new().probe("r").with(dispatcher), |tree| {
        events.on(|(): &(), _| Ok(()));
        events.post(()).unwrap();
        let failure = failure(tree.start());
        assert_eq!(places(&failure), [("r/events", Start), ("r/events", Stop)]);
        assert!(matches!(failure.find(), Some(ServiceError::Spawn { .. })));
        assert_eq!(failure.find::<Unfinished>().unwrap().count, 1);
    });
}

#[test]
fn a_tree_whose_stuck_runner_cannot_be_replaced_still_stops() {
    let (log, hold) = (Log::new(), Hold::new());
    let stuck = log.probe("stuck").held(Stop, &hold);
    out_of_threads(log.probe("r").with(stuck), |tree| {
        tree.request_stop();
        hold.reached();
        tree.advance_to_overrun();
        assert_eq!(places(&failure(tree.wait_timeout(PATIENCE))), [("r/stuck", Stop)]);
        assert!(log.of(Stop).contains(&"r".to_owned()));
    });
}

/// Runs `round` to warm the allocator up, and then many times more.
fn memory_stays_flat(mut round: impl FnMut()) {
    const ROUNDS: u64 = 800;
    (0..ROUNDS / 4).for_each(|_| round());
    let before = memory("RssAnon:");
    (0..ROUNDS).for_each(|_| round());
    // Less than the record of one service with a thread or a failure, for each round.
    let grown = memory("RssAnon:").saturating_sub(before);
    assert!(grown < ROUNDS * 400, "{grown} bytes in {ROUNDS} rounds");
}

#[test]
fn adding_and_removing_children_leaves_memory_flat() {
    in_own_process(&[], || {
        let tree = started(Log::new().probe("r"));
        memory_stays_flat(|| {
            let child = with_thread(Log::new().probe("a")).with(AsyncDispatcher::new("events"));
            let child = tree.add_child(child).unwrap();
            tree.listen_subtree(|_| ()).remove();
            child.listen(|_| ());
            child.remove().unwrap();
        });
    });
}

#[test]
fn restarts_leave_memory_flat() {
    in_own_process(&[], || {
        let contexts = Log::new();
        let lent = contexts.clone();
        let supervisor = Supervisor::new("s", move || Log::new().probe("a").lending(&lent));
        let supervisor = supervisor.backoff(Duration::ZERO, Duration::ZERO);
        let _tree = started(supervisor.budget(1000, Duration::from_micros(1)));
        memory_stays_flat(|| {
            contexts.wait_until(|contexts| !contexts.is_empty());
            contexts.take()[0].fail(Boom);
        });
    });
}

#[test]
fn a_stopped_tree_is_freed() {
    in_own_process(&[], || memory_stays_flat(|| used_tree().stop().unwrap()));
}

#[test]
fn a_tree_installs_no_logger_and_takes_no_signal() {
    in_own_process(&[], || {
        let tree = used_tree();
        tree.add_child(Log::new().probe("broken").failing(Start)).unwrap_err();
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let caught = u64::from_str_radix(field(&status, "SigCgt:"), 16).unwrap();
        for signal in [Signal::INT, Signal::TERM, Signal::USR1] {
            assert_eq!(caught >> (signal.as_raw() - 1) & 1, 0, "{signal:?}");
        }
        tree.stop().unwrap();
        // This installs one, which can be done only once in a process.
        assert!(logged().entries().is_empty());
    });
}

#[test]
fn threads_with_long_names_differ_in_the_15_bytes_that_linux_keeps() {
    in_own_process(&[], || {
        let jobs = creel::Scheduler::builder("checksum-scheduler").workers(11).build();
        let root = Log::new().probe("failover-controller").with(jobs);
        let tree = started(root.with(AsyncDispatcher::new("checksum-scheduler-events")));
        // The tree has two threads, the scheduler twelve and the dispatcher one. A thread that has
        // yet to name itself has its parent's name.
        eventually(|| (other_threads().len() == 15).then_some(()));
        tree.stop().unwrap();
    });
}
