//! creel's warnings are in the span of their work, and have its facts as fields.

use anyhow::bail;
use creel::testkit::Simulation;
use creel::{AsyncDispatcher, CompositeService, DelayEngine, ExecuteEngine, Job};
use creel::{RetryPolicy, Scheduler, Supervisor};

use crate::common::{Hold, Log, started};
use crate::support::{door::*, *};

#[test]
fn a_task_s_retry() {
    let engine = DelayEngine::builder("tasks")
        .processor(|_: &u32, (): &mut ()| bail!("refused"))
        .key_name(|key| format!("user {key}"))
        .retry(RetryPolicy::backoff(HOUR, HOUR))
        .build();
    let (_, a) = within("a", || engine.handle().add(&7, (), NOW).unwrap());
    let _tree = started(engine);
    let fields = a.warning("refused");
    assert_eq!(
        ["path", "key", "attempt", "next_delay"].map(|name| &fields[name]),
        ["tasks", "user 7", "1", "3600s"]
    );
}

#[test]
fn a_job_s_retry_and_its_failure() {
    let scheduler = Scheduler::builder("jobs").build();
    let retry = RetryPolicy::backoff(SOON, SOON).max_retries(1);
    let job = Job::<()>::retrying(retry, |cx| bail!("refusal {}", cx.attempt()));
    let (job, a) = within("a", || scheduler.handle().submit_job(job).unwrap());
    let _tree = started(scheduler);
    let (retry, failure, id) =
        (a.warning("refusal 1"), a.warning("refusal 2"), job.id().to_string());
    assert_eq!(
        ["path", "key", "attempt", "next_delay"].map(|name| &retry[name]),
        ["jobs", &id, "1", "1ms"]
    );
    assert_eq!(["path", "key", "attempt"].map(|name| &failure[name]), ["jobs", &id, "2"]);
}

#[test]
fn a_job_s_timeout() {
    let scheduler = Scheduler::builder("jobs").build();
    let (hand, _handed) = std::sync::mpsc::channel();
    let job = Job::<()>::detached(move |completion| Ok(hand.send(completion)?)).run_timeout(HOUR);
    let (job, a) = within("a", || scheduler.handle().submit_job(job).unwrap());
    let simulation = Simulation::new(scheduler).started().unwrap();
    simulation.advance(HOUR);
    assert_eq!(a.warning("timed out")["key"], job.id().to_string());
}

#[test]
fn a_slow_task() {
    let hold = Hold::new();
    let held = hold.clone();
    let engine = ExecuteEngine::builder("tasks")
        .processor(move |_: &u32, ()| {
            held.here();
            Ok(())
        })
        .key_name(|key| format!("user {key}"))
        .warn_after(SOON)
        .build();
    let (_, a) = within("a", || engine.handle().submit(7, ()).unwrap());
    let _tree = started(engine);
    let fields = a.warning("");
    hold.release();
    assert_eq!([&fields["path"], &fields["key"]], ["tasks", "user 7"]);
}

#[test]
fn a_slow_handler() {
    let (dispatcher, hold) =
        (AsyncDispatcher::builder("events").warn_after(SOON).build(), Hold::new());
    let (events, held) = (dispatcher.handle(), hold.clone());
    events.on(move |_: &Charge, _| {
        held.here();
        Ok(())
    });
    let (_, a) = within("a", || events.post(Charge(1)).unwrap());
    let _tree = started(dispatcher);
    let fields = a.warning("");
    hold.release();
    assert_eq!(fields["path"], "events");
}

#[test]
fn a_late_event() {
    let dispatcher = AsyncDispatcher::new("doors");
    register(&dispatcher.handle(), &Log::new(), HOUR);
    let (_, a) = within("a", || dispatcher.handle().post(ToDoor::new(7, Push)).unwrap());
    let _tree = started(dispatcher);
    let fields = a.warning("Push");
    assert_eq!([&fields["path"], &fields["key"]], ["doors", "7"]);
}

#[test]
fn a_rebuild() {
    let dispatcher = AsyncDispatcher::new("events");
    let events = dispatcher.handle();
    let billing = Billing(events.clone(), Log::new());
    let supervisor = Supervisor::new("keep", move || billing.clone()).backoff(HOUR, HOUR);
    let app = CompositeService::new("app").with(dispatcher).with(supervisor);
    let simulation = Simulation::new(app).started().unwrap();
    let (_, a) = within("a", || events.post(Charge(13)).unwrap());
    simulation.advance(2 * HOUR);
    assert!(a.warning("unlucky")["path"].starts_with("app/keep"));
    a.life.wait_for("closed");
    let events = a.events.entries();
    assert!(
        events.iter().any(|fields| fields.get("next_delay").is_some_and(|delay| delay == "3600s")),
        "{events:?}"
    );
}
