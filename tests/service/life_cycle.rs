use std::sync::{Arc, Barrier};
use std::thread::{self, ThreadId};
use std::time::{Duration, SystemTime};

use creel::Phase::{Drain, Init, Start, Stop};
use creel::ServiceState::{Inited, NotInited, Started, Stopped};
use creel::{CompositeService, Service, ServiceError, ServiceHandle, WaitError};

use crate::common::{BRIEF, Hold, Log, PATIENCE, background, eventually, started};
use crate::probe::failure;

#[test]
fn a_service_goes_through_its_states_and_a_repeated_call_does_nothing() {
    let log = Log::new();
    let tree = ServiceHandle::new(log.probe("a"));
    assert_eq!(tree.state(), NotInited);
    let calls: [fn(&_) -> _; 3] = [ServiceHandle::init, ServiceHandle::start, ServiceHandle::stop];
    for (call, state) in calls.into_iter().zip([Inited, Started, Stopped]) {
        call(&tree).unwrap();
        call(&tree).unwrap();
        assert_eq!(tree.state(), state);
    }
    assert_eq!(log.entries(), ["init a", "start a", "drain a", "stop a"]);
}

#[test]
fn an_illegal_call_names_the_service_and_both_states_and_changes_nothing() {
    let log = Log::new();
    let tree = ServiceHandle::new(log.probe("a"));
    let refused = |result: Result<(), ServiceError>, from, to| {
        let error = result.unwrap_err();
        assert!(matches!(error, ServiceError::IllegalTransition { .. }), "{error}");
        assert_eq!(error.to_string(), format!("`a` cannot go from {from} to {to}"));
        assert_eq!(tree.state(), from);
    };
    refused(tree.start(), NotInited, Started);
    tree.init().unwrap();
    tree.start().unwrap();
    refused(tree.init(), Started, Inited);
    tree.stop().unwrap();
    refused(tree.init(), Stopped, Inited);
    refused(tree.start(), Stopped, Started);
    assert_eq!(log.entries(), ["init a", "start a", "drain a", "stop a"]);
}

#[test]
fn stop_runs_only_after_init_and_drain_only_after_start() {
    for expected in [&[][..], &["init a", "stop a"]] {
        let log = Log::new();
        let tree = ServiceHandle::new(log.probe("a"));
        if !expected.is_empty() {
            tree.init().unwrap();
        }
        tree.stop().unwrap();
        assert_eq!(tree.state(), Stopped);
        assert_eq!(log.entries(), expected);
    }
}

#[test]
fn the_state_changes_only_when_the_hook_has_finished() {
    let (log, seen) = (Log::new(), Log::<creel::ServiceState>::new());
    let probe = [Init, Start, Drain, Stop].into_iter().fold(log.probe("a"), |probe, phase| {
        let seen = seen.clone();
        probe.on(phase, move |cx| {
            seen.push(cx.handle().state());
            Ok(())
        })
    });
    started(probe).stop().unwrap();
    assert_eq!(seen.entries(), [NotInited, Inited, Started, Started]);
}

#[test]
fn concurrent_duplicate_calls_run_each_hook_once_and_get_the_same_outcome() {
    for _ in 0..50 {
        let log = Log::new();
        let tree = ServiceHandle::new(log.probe("a").failing(Stop));
        let barrier = Arc::new(Barrier::new(4));
        let callers = [(); 4].map(|()| {
            let (tree, barrier) = (tree.clone(), barrier.clone());
            background(move || {
                let inited = (tree.init().is_ok(), tree.state());
                barrier.wait();
                let started = (tree.start().is_ok(), tree.state());
                barrier.wait();
                (inited, started, (failure(tree.stop()).phase(), tree.state()))
            })
        });
        for caller in callers {
            assert_eq!(caller.join(), ((true, Inited), (true, Started), (Stop, Stopped)));
        }
        assert_eq!(log.entries(), ["init a", "start a", "drain a", "stop a"]);
    }
}

#[test]
fn a_duplicate_start_during_the_rollback_gets_the_failure_too() {
    // Nothing shows that a caller is waiting, so this takes the first round in which it came in time.
    let duplicate = eventually(|| {
        let (log, hold) = (Log::new(), Hold::new());
        let tree = ServiceHandle::new(log.probe("a").failing(Start).held(Stop, &hold));
        tree.init().unwrap();
        let start = |tree: ServiceHandle| background(move || tree.start());
        let first = start(tree.clone());
        hold.reached();
        let second = start(tree.clone());
        tree.wait_timeout(BRIEF).unwrap_err();
        hold.release();
        let [first, second] = [first, second].map(|call| call.join().unwrap_err().to_string());
        assert_eq!((&*first, log.of(Start).len()), ("`a` failed in start: boom", 1));
        Some(second).filter(|error| error != "`a` cannot go from Stopped to Started")
    });
    assert_eq!(duplicate, "`a` failed in start: boom");
}

#[test]
fn a_nested_tree_comes_up_in_order_and_goes_down_in_reverse() {
    let log = Log::new();
    let boxed: Box<dyn Service> = Box::new(log.probe("b").with(log.probe("c")));
    let inner = CompositeService::new("inner").with(boxed).with(log.probe("d"));
    let root = log.probe("root").with(log.probe("a")).with(inner).with(log.probe("e"));
    started(root).stop().unwrap();
    let up = ["root", "a", "b", "c", "d", "e"];
    let mut expected = Vec::new();
    for hook in ["init", "start"] {
        expected.extend(up.iter().map(|name| format!("{hook} {name}")));
    }
    for hook in ["drain", "stop"] {
        expected.extend(up.iter().rev().map(|name| format!("{hook} {name}")));
    }
    assert_eq!(log.entries(), expected);
}

#[test]
fn one_thread_runs_every_hook_of_a_tree() {
    let (log, threads) = (Log::new(), Log::<ThreadId>::new());
    let noting = |name| {
        [Init, Start, Drain, Stop].into_iter().fold(log.probe(name), |probe, phase| {
            let threads = threads.clone();
            probe.on(phase, move |_| {
                threads.push(thread::current().id());
                Ok(())
            })
        })
    };
    let tree = started(noting("r").with(noting("a")));
    tree.add_child(noting("late")).unwrap();
    tree.stop().unwrap();
    let threads = threads.entries();
    assert_eq!(threads, [threads[0]; 12]);
}

#[test]
fn a_child_cannot_be_brought_up_ahead_of_its_parent() {
    let log = Log::new();
    let tree = ServiceHandle::new(log.probe("root").with(log.probe("a")));
    let error = tree.find("root/a").unwrap().init().unwrap_err();
    assert_eq!(error.to_string(), "`root/a` cannot go from NotInited to Inited");
    assert!(log.entries().is_empty());
}

#[test]
fn a_handle_gives_the_name_the_start_time_and_the_whole_history() {
    let before = SystemTime::now() - Duration::from_secs(1);
    let tree = ServiceHandle::new(Log::new().probe("a"));
    tree.init().unwrap();
    assert_eq!((tree.name(), tree.start_time()), ("a", None));
    tree.start().unwrap();
    tree.stop().unwrap();
    assert!(tree.start_time().unwrap() > before);
    let (states, times): (Vec<_>, Vec<_>) = tree.history().into_iter().unzip();
    assert_eq!(states, [Inited, Started, Stopped]);
    assert!(times.is_sorted());
    assert!(tree.failure().is_none());
}

#[test]
fn a_wait_times_out_while_the_tree_runs_and_ends_when_it_stops() {
    let tree = started(Log::new().probe("a"));
    for timeout in [Duration::ZERO, Duration::from_millis(1)] {
        assert!(matches!(tree.wait_timeout(timeout), Err(ServiceError::Wait(WaitError::TimedOut))));
    }
    let clone = tree.clone();
    let waiter = background(move || clone.wait().map(|()| clone.state()));
    tree.request_stop();
    assert_eq!(waiter.join().unwrap(), Stopped);
    tree.wait_timeout(Duration::ZERO).unwrap();
}

#[test]
fn dropping_the_last_root_handle_stops_the_tree_whatever_contexts_and_children_remain() {
    let (log, contexts) = (Log::new(), Log::new());
    let tree = started(log.probe("root").with(log.probe("a").lending(&contexts)));
    let (clone, child) = (tree.clone(), tree.find("root/a").unwrap());
    let root = contexts.entries()[0].root();
    drop(tree);
    assert_eq!(root.state(), Started);
    drop(clone);
    assert_eq!((root.state(), child.state()), (Stopped, Stopped));
    assert_eq!(log.of(Stop), ["a", "root"]);
}

#[test]
fn the_last_handle_can_be_dropped_on_one_of_the_trees_own_threads() {
    let (log, contexts) = (Log::new(), Log::new());
    let tree = started(log.probe("a").lending(&contexts));
    let cx = contexts.take().remove(0);
    cx.spawn("owner", move |_| {
        drop(tree);
        Ok(())
    })
    .unwrap();
    cx.root().wait_timeout(PATIENCE).unwrap();
    assert_eq!(log.of(Stop), ["a"]);
}
