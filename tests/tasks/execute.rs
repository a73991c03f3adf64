//! Order within a key, and fairness between keys.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use creel::testkit::Simulation;
use creel::{ExecuteBuilder, ExecuteEngine, WaitError};

use crate::common::{Hold, Log, PATIENCE, background, started};
use crate::support::{assert_fails_with, counts, held, simulated};

fn recording(runs: &Log<(char, u32)>) -> ExecuteBuilder<char, u32> {
    let runs = runs.clone();
    ExecuteEngine::builder("execute").processor(move |&key, task| {
        runs.push((key, task));
        Ok(())
    })
}

#[test]
fn a_keys_tasks_run_in_order_and_never_overlap() {
    const EACH: u32 = 5000;
    // For each key: whether it is running, and the next number from each of three submitters.
    let keys = Arc::<[(AtomicBool, [AtomicU32; 3]); 5]>::default();
    let seen = keys.clone();
    let engine = ExecuteEngine::builder("execute").capacity(300);
    let engine = engine.processor(move |&key: &usize, (from, n): (usize, u32)| {
        let (running, next) = &seen[key];
        assert!(!running.swap(true, SeqCst), "two runs at once");
        assert_eq!(next[from].fetch_add(1, SeqCst), n);
        running.store(false, SeqCst);
        Ok(())
    });
    let tasks = engine.handle();
    let tree = started(engine.build());
    let submitters = [0, 1, 2].map(|from| {
        let tasks = tasks.clone();
        let all = (0..EACH).flat_map(|n| (0..5).map(move |key| (key, n)));
        background(move || all.for_each(|(key, n)| tasks.submit(key, (from, n)).unwrap()))
    });
    submitters.into_iter().for_each(|submitter| submitter.join());
    tree.stop().unwrap();
    assert!(keys.iter().flat_map(|key| &key.1).all(|next| next.load(SeqCst) == EACH));
}

#[test]
fn a_slow_key_delays_no_other_while_a_worker_is_free() {
    let (hold, done) = (Hold::new(), Log::<u32>::new());
    let (in_run, log) = (hold.clone(), done.clone());
    let engine = ExecuteEngine::builder("execute").workers(2).processor(move |&key: &u32, ()| {
        log.push(key);
        if key == 0 { held(&in_run) } else { Ok(()) }
    });
    let tasks = engine.handle();
    // Given before start, they reach the workers as one batch.
    (0..100).chain(0..100).for_each(|key| tasks.submit(key, ()).unwrap());
    let tree = started(engine.build());
    hold.reached();
    (100..200).for_each(|key| tasks.submit(key, ()).unwrap());
    let runs = done.wait_until(|runs| runs.len() >= 299);
    assert_eq!(runs.iter().filter(|&&key| key == 0).count(), 1);
    hold.release();
    tree.stop().unwrap();
}

#[test]
fn every_worker_takes_a_key_and_the_status_names_their_threads() {
    let (hold, begun) = (Hold::new(), Log::<String>::new());
    let (in_run, log) = (hold.clone(), begun.clone());
    let engine = ExecuteEngine::builder("execute").processor(move |_: &u32, ()| {
        log.push(std::thread::current().name().unwrap());
        held(&in_run)
    });
    let tasks = engine.handle();
    let tree = started(engine.build());
    (0..9).for_each(|key| tasks.submit(key, ()).unwrap());
    let mut names = begun.wait_until(|names| names.len() >= 4);
    names.sort();
    assert_eq!(names, ["execute-0", "execute-1", "execute-2", "execute-3"]);
    assert!(tasks.status().running.iter().map(|run| &run.thread).eq(&names));
    assert_eq!(counts(tasks.status()), [0, 0, 0, 9, 0]);
    hold.release();
    tree.stop().unwrap();
}

#[test]
fn a_busy_key_gets_a_bounded_turn() {
    let runs = Log::new();
    let engine = recording(&runs).workers(1);
    let tasks = engine.handle();
    (0..1000).for_each(|n| tasks.submit('a', n).unwrap());
    tasks.submit('b', 0).unwrap();
    started(engine.build()).stop().unwrap();
    assert!(runs.entries().iter().position(|run| run.0 == 'b').unwrap() <= 64);
}

#[test]
fn a_key_that_feeds_itself_does_not_keep_a_new_key_out() {
    let engine = ExecuteEngine::builder("execute").workers(1);
    let (tasks, own, over) = (engine.handle(), engine.handle(), AtomicBool::new(false));
    let engine = engine.processor(move |&key: &char, ()| {
        let over = over.fetch_or(key == 'b', SeqCst) || key == 'b';
        if over { Ok(()) } else { Ok(own.submit(key, ())?) }
    });
    let _tree = started(engine.build());
    tasks.submit('a', ()).unwrap();
    tasks.submit('b', ()).unwrap();
    tasks.wait_idle_timeout(PATIENCE).unwrap();
}

#[test]
fn seeds_vary_the_order_between_keys_and_never_within_one() {
    let order = |seed| {
        let runs = Log::new();
        let engine = recording(&runs);
        let tasks = engine.handle();
        let sim = Simulation::with_seed(engine.build(), seed).started().unwrap();
        [('a', 0), ('a', 1), ('b', 0), ('b', 1)]
            .into_iter()
            .for_each(|(key, n)| tasks.submit(key, n).unwrap());
        sim.run_until_idle();
        runs.entries()
    };
    let orders: BTreeSet<_> = (0..100).map(order).collect();
    assert_eq!(orders.len(), 6);
    for mut runs in orders {
        runs.sort_by_key(|run| run.0);
        assert_eq!(runs, [('a', 0), ('a', 1), ('b', 0), ('b', 1)]);
    }
}

fn failing() -> ExecuteBuilder<char, u32> {
    ExecuteEngine::builder("execute").processor(|_, task| match task {
        1 => anyhow::bail!("disk full"),
        2 => panic!("out of range"),
        _ => Ok(()),
    })
}

#[test]
fn errors_and_panics_go_to_the_callback_and_the_key_goes_on() {
    let errors = Log::<String>::new();
    let log = errors.clone();
    let engine = failing().on_error(move |key, error| {
        log.push(format!("{key}: {error}"));
        Ok(())
    });
    let tasks = engine.handle();
    let tree = started(engine.build());
    (0..4).for_each(|task| tasks.submit('a', task).unwrap());
    tree.stop().unwrap();
    assert_eq!(errors.entries(), ["a: disk full", "a: panicked: out of range"]);
    assert_eq!((counts(tasks.status()), tasks.status().totals.failed), ([4, 0, 0, 0, 0], 2));
}

#[test]
fn a_failure_that_no_callback_takes_fails_the_service() {
    let clumsy = failing().on_error(|_, _| panic!("no log"));
    let picky = failing().on_error(|_, error| Err(error.context("not mine")));
    for (engine, task, text) in [
        (picky, 1, "not mine: disk full"),
        (failing(), 1, "disk full"),
        (failing(), 2, "out of range"),
        (clumsy, 1, "no log"),
    ] {
        engine.handle().submit('a', task).unwrap();
        assert_fails_with(simulated(engine.build()).wait(), text);
    }
}

#[test]
fn a_task_that_waits_for_its_own_engine_gets_an_error() {
    let engine = ExecuteEngine::builder("execute");
    let (tasks, own) = (engine.handle(), engine.handle());
    let engine = engine.processor(move |(): &(), ()| Ok(own.wait_idle_timeout(PATIENCE)?));
    tasks.submit((), ()).unwrap();
    let error = started(engine.build()).stop().unwrap_err();
    assert_eq!(error.failure().unwrap().find(), Some(&WaitError::Deadlock));
}
