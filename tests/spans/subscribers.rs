//! A subscriber is user code: it may call creel, block or panic.

use anyhow::{bail, ensure};
use creel::{AsyncDispatcher, CompositeService, DelayEngine, ExecuteEngine, Job};
use creel::{RetryPolicy, Scheduler};

use crate::common::{Hold, Log, ManualTree, background, started};
use crate::support::*;

#[test]
fn a_subscriber_may_call_the_engines_when_a_span_closes() {
    let scenario = || {
        let dispatcher = AsyncDispatcher::new("events");
        let delay = DelayEngine::builder("delay").processor(|_: &u32, (): &mut ()| Ok(())).build();
        let execute = ExecuteEngine::builder("execute").processor(|_: &u32, ()| Ok(())).build();
        let scheduler = Scheduler::builder("jobs").build();
        let handles = (dispatcher.handle(), delay.handle(), execute.handle(), scheduler.handle());
        let (events, delayed, tasks, jobs) = handles.clone();
        events.on(|_: &Charge, _| Ok(()));
        let mut watches = Vec::new();
        let mut span = || {
            let (events, delayed, tasks, jobs) = handles.clone();
            let (span, watch) = hooked("a", move |call| {
                if call == "close" {
                    let _ = events.post_after(Charge(0), HOUR);
                    let _ =
                        (delayed.len(), tasks.try_submit(0, ()), jobs.try_submit("g", |_| Ok(())));
                }
            });
            watches.push(watch);
            span.entered()
        };
        let failing = || Job::<()>::retrying(RetryPolicy::backoff(HOUR, HOUR), |_| bail!("no"));
        let mut traced = |submit: &mut dyn FnMut()| {
            let _entered = span();
            submit();
        };
        let (mut timers, mut submitted) = (Vec::new(), Vec::new());
        for key in 0..3 {
            traced(&mut || events.post(Charge(1)).unwrap());
            traced(&mut || timers.push(events.post_after(Charge(1), HOUR).unwrap()));
            traced(&mut || tasks.submit(key, ()).unwrap());
            traced(&mut || drop(delayed.add(&key, (), HOUR)));
            traced(&mut || drop(delayed.add(&key, (), HOUR)));
            traced(&mut || submitted.push(jobs.submit_job(failing()).unwrap()));
            traced(&mut || drop(jobs.submit("g", |_| Ok(()))));
        }
        timers[0].cancel();
        submitted[0].cancel();
        delayed.cancel(&0);
        delayed.flush(&1);
        let app = CompositeService::new("app").with(dispatcher).with(delay).with(execute);
        let tree = started(app.with(scheduler));
        timers[1].cancel();
        submitted[1].cancel();
        tree.stop().unwrap_err();
        watches
    };
    for watch in background(scenario).join() {
        watch.life.wait_for("closed");
    }
}

/// Has a task retried in a span whose events call `on_event`, and stops its engine.
fn retry_and_stop(on_event: impl Fn() + Send + Sync + 'static) {
    let seen = Log::<String>::new();
    let log = seen.clone();
    let engine = DelayEngine::builder("tasks")
        .processor_with_context(move |_: &u32, (): &mut (), cx| {
            ensure!(cx.attempt() == 2, "not yet");
            log.save(here())
        })
        .retry(RetryPolicy::backoff(SOON, SOON))
        .build();
    let (span, watch) = hooked("a", move |call| {
        if call == "event" {
            on_event();
        }
    });
    span.in_scope(|| engine.handle().add(&1, (), NOW).unwrap());
    let tree = started(engine);
    watch.warning("not yet");
    seen.wait_for("a");
    background(move || tree.stop()).join().unwrap();
}

#[test]
fn a_subscriber_that_blocks_a_worker_does_not_keep_the_stop_from_ending() {
    let engine =
        DelayEngine::builder("tasks").processor(|_: &u32, (): &mut ()| bail!("no")).build();
    let hold = Hold::new();
    let held = hold.clone();
    let (span, _) = hooked("a", move |call| {
        if call == "event" {
            held.here();
        }
    });
    span.in_scope(|| engine.handle().add(&1, (), NOW).unwrap());
    let tree = ManualTree::started(engine);
    hold.reached();
    let failures = tree.stop_with_overrun();
    hold.release();
    assert!(failures[0].contains("tasks"), "{failures:?}");
}

#[test]
fn a_subscriber_that_panics_fails_nothing_and_gets_later_warnings() {
    retry_and_stop(|| panic!("the subscriber is broken"));
    retry_and_stop(|| ());
}
