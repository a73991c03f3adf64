//! Faults at the very end of a stop, when an engine lets go of its threads, callbacks and machines.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use creel::{
    AsyncDispatcher, DelayEngine, EventContext, ExecuteEngine, LivelinessMonitor, Router,
    Scheduler, Service, ServiceHandle, Table, To, Unfinished, events, states,
};
use creel_service::TreeRuntime;

use crate::common::{Hold, OnDrop, PATIENCE, eventually, started};

states! { enum Door { Shut, Open, Gone } }

struct Push;
events! { enum DoorEvent { Push } }

fn doors() -> Router<u8, Door, DoorEvent, ()> {
    let table = Table::<Door, DoorEvent, (), EventContext>::builder(Door::Shut)
        .arc::<Push>(Door::Shut, Door::Open)
        .arc::<Push>(Door::Open, Door::Gone)
        .finals([Door::Gone]);
    Router::new(table.build().unwrap()).create_on::<Push>(|_, _, _| Ok(()))
}

/// A callback's body that panics when it is dropped.
fn brittle() -> impl Fn() -> Result<()> + Send + Sync {
    let captured = Arc::new(OnDrop(|| std::panic::resume_unwind(Box::new("brittle"))));
    move || {
        let _ = &captured;
        Ok(())
    }
}

#[test]
fn a_callback_that_panics_when_dropped_fails_its_engine() {
    fn check(engine: impl Service) {
        let error = started(engine).stop().unwrap_err().to_string();
        assert!(error.contains("brittle"), "{error}");
    }
    let body = brittle();
    check(ExecuteEngine::<u8, ()>::builder("execute").processor(move |_, _| body()).build());
    let body = brittle();
    check(DelayEngine::<u8, ()>::builder("delay").on_unfinished(move |_, _, _| body()).build());
    let body = brittle();
    check(LivelinessMonitor::<u8>::builder("monitor", PATIENCE).on_expire(move |_| body()).build());
    let body = brittle();
    check(Scheduler::builder("jobs").on_job(move |_, _| body().unwrap()).build());

    let (body, dispatcher) = (brittle(), AsyncDispatcher::new("doors"));
    dispatcher.handle().register(doors().on_late(move |_, _| body()));
    check(dispatcher);
}

#[test]
fn each_machine_that_its_callback_fails_to_save_is_counted() {
    let dispatcher = AsyncDispatcher::new("doors");
    let events = dispatcher.handle();
    events.register(
        doors().on_unfinished(|id, _, _, _| if id == 0 { Ok(()) } else { bail!("full") }),
    );
    events.post_all([0, 1, 2, 3].map(|id| To::<u8, DoorEvent>::new(id, Push))).unwrap();

    let error = started(dispatcher).stop().unwrap_err();
    assert_eq!(error.failure().unwrap().find::<Unfinished>().unwrap().count, 3, "{error}");
}

#[test]
fn a_thread_that_gets_stuck_after_its_engine_has_overrun_is_named_too() {
    let (job, callback) = (Hold::new(), Hold::new());
    let (in_job, in_callback, stuck) = (job.clone(), callback.clone(), callback.clone());
    // The hand-over ends once the spare thread is stuck in the queued job's callback.
    let scheduler = Scheduler::builder("jobs").workers(1).on_unfinished(move |_, _| {
        stuck.reached();
        Ok(())
    });
    let scheduler = scheduler.build();
    let jobs = scheduler.handle();
    let tree = ServiceHandle::new(scheduler);
    let (runtime, clock) = (tree.runtime(), tree.runtime().manual_deadlines());
    tree.init().and_then(|()| tree.start()).unwrap();
    let running = jobs.submit("group", move |_| {
        in_job.here();
        Ok(())
    });
    jobs.submit("group", |_| Ok(())).unwrap().on_complete(move |_| {
        in_callback.here();
        Ok(())
    });
    job.reached();

    // Only the wait for idle looks again within a second. Its share is 20 s.
    tree.request_stop();
    eventually(|| {
        runtime.advance_deadlines(clock.now());
        let alarm = eventually(|| clock.alarm());
        (alarm - clock.now() < Duration::from_secs(1)).then_some(())
    });
    runtime.advance_deadlines(clock.now() + Duration::from_secs(20));
    callback.reached();
    let error = eventually(|| {
        let is_joining = tree.status().to_string().contains("running the stop hook");
        clock.alarm().filter(|_| is_joining).inspect(|&at| runtime.advance_deadlines(at));
        tree.wait_timeout(Duration::ZERO).err().filter(|error| error.failure().is_some())
    });
    let error = error.to_string();
    assert!(error.contains("`jobs-0`") && error.contains("`jobs-1`"), "{error}");
    drop(running);
    [job, callback].iter().for_each(Hold::release);
}
