use std::sync::Arc;

use creel::Phase::{Drain, Init, Start, Stop};
use creel::ServiceState::{Started, Stopped};
use creel::{
    AsyncDispatcher, CompositeService, DelayEngine, DispatcherHandle, ExecuteEngine, Reason,
    Scheduler, ServiceError, ServiceHandle, WaitError,
};

use crate::common::{Hold, Log, PATIENCE, background, started};

/// A dispatcher that logs `handled N` for each `u32`.
fn logging(log: &Log) -> (AsyncDispatcher, DispatcherHandle) {
    let (dispatcher, log) = (AsyncDispatcher::new("events"), log.clone());
    let events = dispatcher.handle();
    events.on(move |n: &u32, _| {
        log.push(format!("handled {n}"));
        Ok(())
    });
    (dispatcher, events)
}

#[test]
fn every_token_has_fired_before_the_first_drain_hook() {
    let (log, contexts) = (Log::new(), Log::new());
    let first = log.probe("a").lending(&contexts);
    let tree = started(log.probe("r").with(first));
    let token = contexts.entries()[0].stop_token();
    assert!(!token.is_fired());
    tree.add_child(log.probe("b").on(Drain, move |cx| {
        assert!(token.is_fired() && cx.is_stopping() && cx.stop_token().is_fired());
        Ok(())
    }))
    .unwrap();
    tree.stop().unwrap();
}

#[test]
fn outsiders_are_admitted_during_drain_and_refused_after_it() {
    let (log, draining, stopping) = (Log::new(), Hold::new(), Hold::new());
    let (dispatcher, events) = logging(&log);
    let last = log.probe("last").held(Drain, &draining).held(Stop, &stopping);
    let tree = started(CompositeService::new("r").with(dispatcher).with(last));
    tree.request_stop();
    draining.reached();
    events.post(1u32).unwrap();
    draining.release();
    stopping.reached();
    assert_eq!(events.post(2u32).unwrap_err().reason(), Reason::Stopped);
    stopping.release();
    tree.wait_timeout(PATIENCE).unwrap();
    assert_eq!(log.entries()[2..], ["drain last", "handled 1", "stop last"]);
}

#[test]
fn work_that_bounces_between_engines_ends_before_any_stop_hook() {
    for _ in 0..20 {
        let log = Log::new();
        let engines = ["ping", "pong"].map(AsyncDispatcher::new);
        let handles = [engines[0].handle(), engines[1].handle()];
        for (own, other) in [(0, 1), (1, 0)] {
            let (other, log) = (handles[other].clone(), log.clone());
            handles[own].on(move |left: &u32, _| {
                match left {
                    0 => log.push("done"),
                    _ => other.post(left - 1)?,
                }
                Ok(())
            });
        }
        let [ping, pong] = engines;
        let last = log.probe("last").on(Drain, move |_| Ok(handles[0].post(201u32)?));
        started(CompositeService::new("r").with(ping).with(pong).with(last)).stop().unwrap();
        assert_eq!(log.entries()[2..], ["drain last", "done", "stop last"]);
    }
}

#[test]
fn an_engine_handles_what_stop_hooks_post_until_its_own_turn() {
    let log = Log::new();
    let (dispatcher, events) = logging(&log);
    let late = events.clone();
    let before = log.probe("before").on(Stop, move |_| {
        assert_eq!(late.post(2u32).unwrap_err().reason(), Reason::Stopped);
        Ok(())
    });
    let after = log.probe("after").on(Stop, move |_| Ok(events.post(1u32)?));
    started(CompositeService::new("r").with(before).with(dispatcher).with(after)).stop().unwrap();
    assert_eq!(log.entries()[6..], ["stop after", "handled 1", "stop before"]);
}

#[test]
fn engines_with_workers_run_what_stop_hooks_give_them_until_their_own_turn() {
    let log = Log::new();
    let note = |text: &'static str| {
        let log = log.clone();
        move || {
            log.push(text);
            anyhow::Ok(())
        }
    };
    let [task, delayed, job] = ["task", "delayed", "job"].map(note);
    let execute = ExecuteEngine::builder("execute").processor(move |(), ()| task());
    let delay = DelayEngine::builder("delay").processor(move |(), ()| delayed());
    let scheduler = Scheduler::builder("jobs");
    let (now, later, jobs) = (execute.handle(), delay.handle(), scheduler.handle());
    let give = move || {
        let job = job.clone();
        [
            now.submit((), ()).err().map(|refused| refused.reason()),
            later.add((), (), PATIENCE).err().map(|refused| refused.reason()),
            jobs.submit("a", move |_| job()).err().map(|refused| refused.reason()),
        ]
    };
    let giver = |name, refusal| {
        let give = give.clone();
        log.probe(name).on(Stop, move |_| {
            assert_eq!(give(), [refusal; 3]);
            Ok(())
        })
    };
    let root = CompositeService::new("r").with(giver("before", Some(Reason::Stopped)));
    let root = root.with(execute.build()).with(delay.build()).with(scheduler.build());
    started(root.with(giver("after", None))).stop().unwrap();
    let mut entries = log.entries().split_off(6);
    entries[1..4].sort();
    assert_eq!(entries, ["stop after", "delayed", "job", "task", "stop before"]);
}

#[test]
fn a_stop_request_during_init_or_start_skips_the_hooks_that_have_not_begun() {
    for phase in [Init, Start] {
        let (log, hold) = (Log::new(), Hold::new());
        let a = log.probe("a").held(phase, &hold).on(phase, |cx| {
            assert!(cx.is_stopping());
            Ok(())
        });
        let tree = ServiceHandle::new(log.probe("r").with(a).with(log.probe("b")));
        let clone = tree.clone();
        let starter = background(move || clone.init().and_then(|()| clone.start()));
        hold.reached();
        tree.request_stop();
        hold.release();
        assert!(matches!(starter.join(), Err(ServiceError::Stopping { .. })));
        assert_eq!(tree.state(), Stopped);
        assert_eq!(log.of(phase), ["r", "a"]);
        assert!(log.of(Stop).iter().eq(log.of(Init).iter().rev()));
        tree.wait().unwrap();
    }
}

#[test]
fn a_stop_request_is_never_lost_wherever_it_lands_in_the_start() {
    for round in 0..300 {
        let log = Log::new();
        let tree = ServiceHandle::new(log.probe("r").with(log.probe("a")).with(log.probe("b")));
        let (clone, seen) = (tree.clone(), log.clone());
        let stopper = background(move || {
            seen.wait_until(|entries| entries.len() >= round % 7);
            clone.request_stop();
        });
        let _ = tree.init().and_then(|()| tree.start());
        tree.wait_timeout(PATIENCE).unwrap();
        stopper.join();
        assert!(log.of(Stop).iter().eq(log.of(Init).iter().rev()));
    }
}

#[test]
fn a_handlers_stop_request_during_start_lets_the_start_finish() {
    let log = Log::new();
    let dispatcher = AsyncDispatcher::new("events");
    dispatcher.handle().on(|(): &(), cx| {
        cx.request_stop();
        Ok(())
    });
    dispatcher.handle().post(()).unwrap();
    let added = log.probe("added");
    let a = log.probe("a").on(Start, |cx| {
        assert!(cx.stop_token().wait_timeout(PATIENCE));
        Ok(cx.add_child(added).map(drop)?)
    });
    let tree = started(CompositeService::new("r").with(dispatcher).with(a).with(log.probe("b")));
    tree.wait_timeout(PATIENCE).unwrap();
    assert_eq!(log.of(Drain), ["b", "added", "a"]);
}

#[test]
fn on_every_kind_of_tree_thread_stop_returns_at_once_and_wait_is_an_error() {
    fn stop_from_inside(root: ServiceHandle) -> anyhow::Result<()> {
        assert!(matches!(root.wait(), Err(ServiceError::Wait(WaitError::Deadlock))));
        root.stop()?;
        assert_eq!(root.state(), Started);
        Ok(())
    }
    for kind in ["hook", "listener", "thread", "handler", "task", "job"] {
        let (log, contexts) = (Log::new(), Log::new());
        let dispatcher = AsyncDispatcher::new("events");
        let events = dispatcher.handle();
        events.on(|(): &(), cx| stop_from_inside(cx.service().root()));
        let execute = ExecuteEngine::builder("tasks").processor(|(), root| stop_from_inside(root));
        let scheduler = Scheduler::builder("jobs");
        let (tasks, jobs) = (execute.handle(), scheduler.handle());
        let root = log.probe("r").lending(&contexts).with(dispatcher);
        let tree = started(root.with(execute.build()).with(scheduler.build()));
        let cx = contexts.take().remove(0);
        let root = cx.root();
        match kind {
            "hook" => drop(tree.add_child(log.probe("a").on(Init, |_| stop_from_inside(root)))),
            "thread" => cx.spawn("stopper", |_| stop_from_inside(root)).unwrap(),
            "listener" => {
                let child = tree.add_child(log.probe("a")).unwrap();
                child.listen(move |_| stop_from_inside(root.clone()).unwrap());
                child.request_stop();
            }
            "handler" => events.post(()).unwrap(),
            "task" => tasks.submit((), root).unwrap(),
            _ => jobs
                .submit("a", |_| stop_from_inside(root))
                .map(|job| drop(job.on_complete(|ended| Ok(ended?))))
                .unwrap(),
        }
        tree.wait_timeout(PATIENCE).unwrap();
        assert!(tree.children().iter().all(|child| child.failure().is_none()), "{kind}");
    }
}

#[test]
fn stop_drops_services_handlers_and_listeners_even_if_they_hold_handles() {
    let (log, witness) = (Log::new(), Arc::new(()));
    let dispatcher = AsyncDispatcher::new("events");
    let events = dispatcher.handle();
    let tree = started(log.probe("r").owning(witness.clone()).with(dispatcher));
    let held = Arc::new((witness.clone(), tree.clone(), events.clone()));
    let (for_handler, for_listener) = (held.clone(), held);
    events.on(move |(): &(), _| Ok(for_handler.1.stop()?));
    tree.listen(move |_| assert_eq!(for_listener.1.name(), "r"));
    tree.stop().unwrap();
    assert_eq!(Arc::strong_count(&witness), 1);
}
