//! Jitter, and what it is for.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{bail, ensure};
use creel::testkit::Simulation;
use creel::{DelayEngine, Job, Retry, RetryPolicy, Scheduler, Supervisor};

use crate::common::Log;
use crate::support::{NOW, SECOND, ms, simulated};

/// The waits between the first five attempts, which take at most 1.5 s.
fn waits(sim: &Simulation, mut attempts: impl FnMut() -> usize) -> Vec<Duration> {
    let mut times = Vec::new();
    sim.run_until_idle();
    while times.len() < 5 && sim.now() < 2 * SECOND {
        times.resize(attempts(), sim.now());
        sim.advance(ms(1));
    }
    times.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

fn waits_of_a_task(policy: Option<RetryPolicy>, seed: u64) -> Vec<Duration> {
    let mut builder = DelayEngine::builder("tasks").processor(|_: &u8, (): &mut ()| bail!("down"));
    if let Some(policy) = policy {
        builder = builder.retry(policy);
    }
    let tasks = builder.handle();
    let sim = Simulation::with_seed(builder.build(), seed).started().unwrap();
    tasks.add(0, (), NOW).unwrap();
    waits(&sim, || tasks.status().totals.failed as usize)
}

fn waits_of_a_job(policy: RetryPolicy, seed: u64) -> Vec<Duration> {
    let scheduler = Scheduler::builder("jobs").build();
    let jobs = scheduler.handle();
    let sim = Simulation::with_seed(scheduler, seed).started().unwrap();
    let job = jobs.submit_job(Job::<()>::retrying(policy, |_| bail!("down"))).unwrap();
    waits(&sim, || job.info().attempts as usize)
}

fn waits_of_a_child(adjust: fn(Supervisor) -> Supervisor, seed: u64) -> Vec<Duration> {
    let built = Log::<()>::new();
    let log = built.clone();
    let supervisor = Supervisor::new("supervisor", move || {
        log.push(());
        let child = DelayEngine::builder("child")
            .processor(|_: &u8, (): &mut ()| Err(Retry::Never.into()))
            .build();
        child.handle().add(0, (), Duration::from_nanos(1)).unwrap();
        child
    });
    let sim = Simulation::with_seed(adjust(supervisor), seed).started().unwrap();
    waits(&sim, || built.entries().len())
}

#[track_caller]
fn assert_jitter(waits: impl Fn(u64) -> Vec<Duration>) {
    assert_eq!(waits(1), waits(1));
    assert_ne!(waits(1), waits(2));
    assert_eq!(waits(3).len(), 4);
    for (wait, longest) in waits(3).into_iter().zip([100, 200, 400, 800]) {
        assert!((ms(longest / 2 - 1)..=ms(longest + 1)).contains(&wait), "{wait:?} of {longest}");
    }
}

#[test]
fn default_backoffs_have_jitter_that_the_seed_fixes() {
    assert_jitter(|seed| waits_of_a_task(None, seed));
    assert_jitter(|seed| waits_of_a_job(RetryPolicy::default(), seed));
    assert_jitter(|seed| waits_of_a_child(|supervisor| supervisor, seed));
}

#[test]
fn an_explicit_backoff_is_exact_unless_jitter_is_asked_for() {
    let (policy, exact) = (RetryPolicy::backoff(ms(100), SECOND), [100, 200, 400, 800].map(ms));
    assert_eq!(waits_of_a_task(Some(policy), 1), exact);
    assert_eq!(waits_of_a_job(policy, 1), exact);
    let child = waits_of_a_child(|supervisor| supervisor.backoff(ms(100), SECOND), 1);
    // The first child's nanosecond of life counts as a whole step of the clock.
    assert_eq!(child, [101, 200, 400, 800].map(ms));
    assert_jitter(|seed| waits_of_a_task(Some(policy.jitter()), seed));
    assert_jitter(|seed| waits_of_a_job(policy.jitter(), seed));
}

/// Holds how many more calls it serves in this 100 ms.
#[derive(Clone, Default)]
struct BackEnd(Arc<Mutex<u32>>);

impl BackEnd {
    fn call(&self) -> anyhow::Result<()> {
        let mut left = self.0.lock().unwrap();
        ensure!(*left > 0, "503");
        *left -= 1;
        Ok(())
    }

    /// Is down for 5 s, and then serves 100 calls in each 100 ms, until 30 s have passed.
    fn recover(&self, sim: &Simulation) {
        sim.advance(5 * SECOND);
        while sim.now() < 30 * SECOND {
            *self.0.lock().unwrap() = 100;
            sim.advance(ms(100));
        }
    }
}

#[test]
fn delayed_tasks_clear_soon_after_an_outage() {
    let back_end = BackEnd::default();
    let called = back_end.clone();
    let engine =
        DelayEngine::builder("tasks").processor(move |_: &u32, (): &mut ()| called.call()).build();
    let tasks = engine.handle();
    let sim = simulated(engine);
    (0..1000).for_each(|key| tasks.add(key, (), NOW).unwrap());
    back_end.recover(&sim);
    assert_eq!(tasks.status().totals.finished, 1000);
}

#[test]
fn retrying_jobs_clear_soon_after_an_outage() {
    let (back_end, scheduler) = (BackEnd::default(), Scheduler::builder("jobs").build());
    let jobs = scheduler.handle();
    let sim = simulated(scheduler);
    for called in vec![back_end.clone(); 1000] {
        jobs.submit_job(Job::retrying(RetryPolicy::default(), move |_| called.call())).unwrap();
    }
    back_end.recover(&sim);
    assert_eq!(jobs.status().totals.finished, 1000);
}
