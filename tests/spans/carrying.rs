//! Which span a callback runs in, on threads and in a simulation.

use anyhow::ensure;
use creel::testkit::Simulation;
use creel::{AsyncDispatcher, CompositeService, DelayEngine, ExecuteEngine, Job, Request};
use creel::{RetryPolicy, Scheduler, Supervisor};
use tracing::Instrument;

use crate::common::{Log, PATIENCE, started};
use crate::support::{door::*, *};

#[test]
fn events_follow_ups_batches_and_timers_run_in_the_span_of_their_post() {
    for simulated in [false, true] {
        let (dispatcher, seen) = (AsyncDispatcher::new("events"), Log::new());
        let (events, log) = (dispatcher.handle(), seen.clone());
        events.on(move |Charge(n): &Charge, cx| {
            match n {
                1 | 2 => cx.post(Charge(n * 10))?,
                10 => drop(cx.post_after(Charge(100), SOON)?),
                100 => cx.post(Charge(101))?,
                _ => {}
            }
            log.save(format!("{n} {}", here()))
        });
        events.post(Charge(2)).unwrap();
        let (_, a) = within("a", || events.post(Charge(1)).unwrap());
        let (_, b) = within("b", || events.post_all([3, 4].map(Charge)).unwrap());
        events.post(Charge(5)).unwrap();
        let expected =
            ["2 none", "1 a", "3 b", "4 b", "5 none", "20 none", "10 a", "100 a", "101 a"];
        expect(simulated, dispatcher, &seen, &expected);
        assert!(a.is_closed() && b.is_closed());
    }
}

#[test]
fn requests_and_async_calls_run_in_the_span_of_their_caller() {
    let (dispatcher, seen) = (AsyncDispatcher::new("events"), Log::<String>::new());
    let (events, log) = (dispatcher.handle(), seen.clone());
    events.on(move |_: &Charge, _| log.save(here()));
    events.on(|request: &Request<(), &'static str>, _| {
        request.reply(here());
        Ok(())
    });
    let _tree = started(dispatcher);
    let (reply, a) = within("a", || events.request::<_, &str>((), PATIENCE).unwrap());
    assert_eq!(reply, "a");
    assert_eq!(within("b", || events.ask(PATIENCE, |_| here()).unwrap()).0, "b");
    let (span, c) = hooked("c", |_| ());
    let task = async {
        events.post_async(Charge(1)).await.unwrap();
        events.request_async::<_, &str>(()).await.unwrap()
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let reply =
        runtime.block_on(async { tokio::time::timeout(PATIENCE, task.instrument(span)).await });
    assert_eq!(reply.unwrap(), "c");
    assert_eq!(seen.entries(), ["c"]);
    a.life.wait_for("closed");
    c.life.wait_for("closed");
}

#[test]
fn a_postponed_event_keeps_its_span_and_a_timeout_has_the_one_that_set_it() {
    for simulated in [false, true] {
        let (dispatcher, seen) = (AsyncDispatcher::new("doors"), Log::new());
        let events = dispatcher.handle();
        register(&events, &seen, SOON);
        let (_, a) = within("a", || events.post(ToDoor::new(1, Knock)).unwrap());
        events.post(ToDoor::new(1, Knock)).unwrap();
        let (_, b) = within("b", || events.post(ToDoor::new(1, Push)).unwrap());
        expect(simulated, dispatcher, &seen, &["push b", "knock a", "knock none", "lapse b"]);
        assert!(a.is_closed() && b.is_closed());
    }
}

#[test]
fn an_event_that_waits_for_a_successor_keeps_its_span() {
    let (dispatcher, seen) = (AsyncDispatcher::new("events"), Log::new());
    let events = dispatcher.handle();
    let billing = Billing(events.clone(), seen.clone());
    let supervisor = Supervisor::new("keep", move || billing.clone());
    let app = CompositeService::new("app").with(dispatcher).with(supervisor);
    let simulation = Simulation::new(app).started().unwrap();
    within("a", || events.post(Charge(13)).unwrap());
    let (_, b) = within("b", || events.post(Charge(1)).unwrap());
    events.post(Charge(2)).unwrap();
    simulation.advance(HOUR);
    assert_eq!(seen.entries(), ["1 b", "2 none"]);
    assert!(b.is_closed());
}

#[test]
fn a_task_runs_in_the_span_of_its_submission() {
    for simulated in [false, true] {
        let seen = Log::new();
        let log = seen.clone();
        let engine =
            ExecuteEngine::builder("tasks").processor(move |_: &u32, ()| log.save(here())).build();
        let tasks = engine.handle();
        let (_, a) = within("a", || tasks.submit(1, ()).unwrap());
        tasks.submit(1, ()).unwrap();
        within("b", || tasks.submit(1, ()).unwrap());
        expect(simulated, engine, &seen, &["a", "none", "b"]);
        assert!(a.is_closed());
    }
}

#[test]
fn a_merged_task_is_tried_and_retried_in_the_newest_span_and_runs_again_in_none() {
    for simulated in [false, true] {
        let seen = Log::<String>::new();
        let log = seen.clone();
        let engine = DelayEngine::builder("tasks")
            .merge(|(): &mut (), ()| ())
            .processor_with_context(move |_: &u32, (), cx| {
                log.push(here());
                match log.entries().len() {
                    1 => anyhow::bail!("not yet"),
                    2 => cx.run_again_after(SOON),
                    _ => {}
                }
                Ok(())
            })
            .retry(RetryPolicy::backoff(SOON, SOON))
            .build();
        let tasks = engine.handle();
        let (_, a) = within("a", || tasks.add(&1, (), NOW).unwrap());
        let (_, b) = within("b", || tasks.add(&1, (), NOW).unwrap());
        tasks.add(&1, (), NOW).unwrap();
        assert!(a.is_closed());
        expect(simulated, engine, &seen, &["b", "b", "none"]);
        assert_eq!(b.life.entries(), ["follows a", "closed"]);
    }
}

#[test]
fn a_job_its_retry_and_its_callback_run_in_the_span_of_its_submission() {
    for simulated in [false, true] {
        let (scheduler, seen) =
            (Scheduler::builder("jobs").workers(1).build(), Log::<String>::new());
        let (jobs, log, done, after) =
            (scheduler.handle(), seen.clone(), seen.clone(), seen.clone());
        let job = Job::retrying(RetryPolicy::backoff(SOON, SOON), move |cx| {
            log.push(format!("attempt {}", here()));
            ensure!(cx.attempt() == 2, "not yet");
            Ok(())
        });
        let (job, a) = within("a", || jobs.submit_job(job).unwrap());
        let _control = job.on_complete(move |_| done.save(format!("done {}", here())));
        let plain = Job::new(move |_| after.save(format!("plain {}", here())));
        jobs.submit_job(plain).unwrap();
        if simulated {
            let simulation = Simulation::new(scheduler).started().unwrap();
            simulation.advance(HOUR);
            assert!(a.is_closed(), "neither the handle nor the history keeps it open");
            simulation.stop().unwrap();
        } else {
            let tree = started(scheduler);
            a.life.wait_for("closed");
            tree.stop().unwrap();
        }
        let mut seen = seen.entries();
        seen.sort();
        assert_eq!(seen, ["attempt a", "attempt a", "done a", "plain none"]);
    }
}

#[test]
fn work_without_a_span_does_not_get_that_of_whoever_drives_the_simulation() {
    let (dispatcher, seen) = (AsyncDispatcher::new("events"), Log::<String>::new());
    let (events, log) = (dispatcher.handle(), seen.clone());
    events.on(move |_: &Charge, _| log.save(here()));
    let simulation = Simulation::new(dispatcher).started().unwrap();
    events.post(Charge(1)).unwrap();
    within("a", || events.flush().unwrap());
    assert_eq!(seen.entries(), ["none"]);
    simulation.stop().unwrap();
}
