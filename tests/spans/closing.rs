//! A span closes when its work is over, and endless work lets go of it.

use anyhow::bail;
use creel::testkit::Simulation;
use creel::{AsyncDispatcher, CompositeService, DelayEngine, Job, RetryPolicy, Scheduler};

use crate::common::Log;
use crate::support::{door::*, *};

#[test]
fn a_periodic_timer_has_its_span_only_the_first_time() {
    let (dispatcher, seen) = (AsyncDispatcher::new("events"), Log::<String>::new());
    let (events, log) = (dispatcher.handle(), seen.clone());
    events.on(move |_: &Charge, _| log.save(here()));
    let simulation = Simulation::new(dispatcher).started().unwrap();
    let (_timer, a) = within("a", || events.post_every(HOUR, || Charge(1)).unwrap());
    simulation.advance(3 * HOUR);
    assert_eq!(seen.entries(), ["a", "none", "none"]);
    assert!(a.is_closed());
}

#[test]
fn an_endless_cascade_and_endless_retries_let_the_span_close() {
    let retry = || RetryPolicy::backoff(HOUR, HOUR);
    let dispatcher = AsyncDispatcher::new("events");
    let engine = DelayEngine::builder("tasks")
        .processor(|_: &u32, (): &mut ()| bail!("no"))
        .retry(retry())
        .build();
    let scheduler = Scheduler::builder("jobs").build();
    let (events, tasks, jobs) = (dispatcher.handle(), engine.handle(), scheduler.handle());
    events.on(|_: &Charge, cx| Ok(cx.post_after(Charge(1), HOUR).map(drop)?));
    let app = CompositeService::new("app").with(dispatcher).with(engine).with(scheduler);
    let simulation = Simulation::new(app).started().unwrap();
    let watches = [
        within("event", || events.post(Charge(1)).unwrap()).1,
        within("task", || tasks.add(&1, (), NOW).unwrap()).1,
        within("job", || jobs.submit_job(Job::<()>::retrying(retry(), |_| bail!("no"))).unwrap()).1,
    ];
    simulation.advance(60 * HOUR);
    assert_eq!(watches.each_ref().map(Watch::is_closed), [false; 3]);
    simulation.advance(10 * HOUR);
    assert_eq!(watches.each_ref().map(Watch::is_closed), [true; 3]);
}

#[test]
fn a_finished_job_lets_go_of_its_span_and_a_late_callback_runs_in_its_own() {
    let (scheduler, seen) = (Scheduler::builder("jobs").build(), Log::<String>::new());
    let (jobs, log) = (scheduler.handle(), seen.clone());
    let simulation = Simulation::new(scheduler).started().unwrap();
    let (job, a) = within("a", || jobs.submit("g", |_| Ok(())).unwrap());
    simulation.run_until_idle();
    assert!(a.is_closed());
    let (_control, b) = within("b", || job.on_complete(move |_| log.save(here())));
    simulation.run_until_idle();
    assert_eq!(seen.entries(), ["b"]);
    assert!(b.is_closed());
}

#[test]
fn work_that_is_cancelled_or_left_at_a_stop_closes_its_span() {
    for cancels in [true, false] {
        let dispatcher = AsyncDispatcher::new("events");
        let engine = DelayEngine::builder("tasks").processor(|_: &u32, (): &mut ()| Ok(())).build();
        let scheduler = Scheduler::builder("jobs").build();
        let (events, tasks, jobs) = (dispatcher.handle(), engine.handle(), scheduler.handle());
        events.on(|_: &Charge, _| Ok(()));
        register(&events, &Log::new(), HOUR);
        let app = CompositeService::new("app").with(dispatcher).with(engine).with(scheduler);
        let simulation = Simulation::new(app).started().unwrap();
        let failing = Job::<()>::retrying(RetryPolicy::backoff(HOUR, HOUR), |_| bail!("no"));
        let (timer, a) = within("timer", || events.post_after(Charge(1), HOUR).unwrap());
        let (_, b) = within("task", || tasks.add(&1, (), HOUR).unwrap());
        let (job, c) = within("job", || jobs.submit_job(failing).unwrap());
        let (_, d) = within("postponed", || events.post(ToDoor::new(1, Knock)).unwrap());
        events.post(ToDoor::new(2, Knock)).unwrap();
        let (_, e) = within("timeout", || events.post(ToDoor::new(2, Push)).unwrap());
        simulation.run_until_idle();
        let closed = || [&a, &b, &c, &d, &e].map(Watch::is_closed);
        assert_eq!(closed(), [false; 5]);
        if cancels {
            timer.cancel();
            tasks.cancel(&1);
            job.cancel();
            events.post_all([1, 2].map(|id| ToDoor::new(id, Lapse))).unwrap();
            simulation.run_until_idle();
        } else {
            simulation.stop().unwrap_err();
        }
        assert_eq!(closed(), [true; 5], "cancels: {cancels}");
    }
}
