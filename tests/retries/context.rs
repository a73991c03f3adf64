//! What a processor can see and do, and what can be asked about a key.

use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use creel::testkit::Simulation;
use creel::{DelayEngine, ExecuteEngine, RetryPolicy};

use crate::common::{Hold, Log, started};
use crate::support::{NOW, SECOND, simulated};

#[test]
fn a_delayed_task_sees_its_attempt_the_time_and_the_stop() {
    let seen = Log::<(u32, Duration, bool)>::new();
    let log = seen.clone();
    let engine = DelayEngine::builder("tasks")
        .processor_with_context(move |_: &u8, (): &mut (), cx| {
            log.push((cx.attempt(), cx.now(), cx.is_stopping()));
            ensure!(cx.attempt() == 2 || cx.is_stopping(), "not yet");
            Ok(())
        })
        .retry(RetryPolicy::backoff(SECOND, SECOND))
        .build();
    let tasks = engine.handle();
    let sim = simulated(engine);
    tasks.add(0, (), NOW).unwrap();
    sim.advance(SECOND);
    tasks.add(0, (), SECOND).unwrap();
    sim.stop().unwrap();
    assert_eq!(seen.entries(), [(1, NOW, false), (2, SECOND, false), (1, SECOND, true)]);
}

#[test]
fn a_task_sees_the_time_and_a_stop_that_it_has_requested() {
    let seen = Log::<(Duration, bool)>::new();
    let log = seen.clone();
    let engine = ExecuteEngine::builder("tasks")
        .processor_with_context(move |_: &u8, (): (), cx| {
            log.push((cx.now(), cx.is_stopping()));
            cx.request_stop();
            Ok(())
        })
        .build();
    let tasks = engine.handle();
    let sim = simulated(engine);
    sim.advance(SECOND);
    (0..2).for_each(|_| tasks.submit(0, ()).unwrap());
    sim.wait().unwrap();
    assert_eq!(seen.entries(), [(SECOND, false), (SECOND, true)]);
}

#[test]
fn a_processor_can_fail_its_service() {
    let execute = ExecuteEngine::builder("tasks")
        .processor_with_context(|_: &u8, (): (), cx| {
            cx.fail(anyhow!("corrupt"));
            Ok(())
        })
        .build();
    execute.handle().submit(0, ()).unwrap();
    let delay = DelayEngine::builder("tasks")
        .processor_with_context(|_: &u8, (): &mut (), cx| {
            cx.fail(anyhow!("corrupt"));
            Ok(())
        })
        .build();
    delay.handle().add(0, (), NOW).unwrap();
    let errors = [
        Simulation::new(execute).started().and_then(|sim| sim.wait()),
        Simulation::new(delay).started().and_then(|sim| sim.wait()),
    ];
    for error in errors.map(Result::unwrap_err) {
        assert!(format!("{:#}", anyhow!(error)).contains("corrupt"));
    }
}

#[test]
fn a_delayed_keys_state_has_its_deadline_and_its_failures() {
    let engine = DelayEngine::builder("tasks")
        .processor(|_: &u8, (): &mut ()| bail!("down"))
        .retry(RetryPolicy::backoff(4 * SECOND, 60 * SECOND))
        .build();
    let tasks = engine.handle();
    let sim = simulated(engine);
    let state = || tasks.key_state(&0).map(|key| (key.pending, key.due_in, key.failed_attempts));
    assert_eq!(state(), None);
    tasks.add(0, (), SECOND).unwrap();
    assert_eq!(state(), Some((1, Some(SECOND), 0)));
    sim.advance(6 * SECOND);
    assert_eq!(state(), Some((1, Some(7 * SECOND), 2)));
    tasks.cancel(&0);
    assert_eq!(state(), None);
}

#[test]
fn a_keys_state_counts_the_tasks_behind_its_run() {
    let hold = Hold::new();
    let held = hold.clone();
    let engine = ExecuteEngine::builder("tasks")
        .processor(move |_: &u8, (): ()| {
            held.here();
            Ok(())
        })
        .build();
    let (tasks, tree) = (engine.handle(), started(engine));
    tasks.submit(0, ()).unwrap();
    hold.reached();
    (0..2).for_each(|_| tasks.submit(0, ()).unwrap());
    assert_eq!(tasks.key_state(&0).map(|key| (key.pending, key.is_running)), Some((2, true)));
    assert_eq!(tasks.key_state(&1), None);
    hold.release();
    tree.stop().unwrap();
    assert_eq!(tasks.key_state(&0), None);
}
