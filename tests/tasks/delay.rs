//! When a delayed task runs, and what merges into it.

use std::time::{Duration, Instant};

use creel::DelayEngine;
use creel::testkit::Simulation;

use crate::common::{Hold, Log, PATIENCE, started};
use crate::support::{HOUR, NOW, Rig, appending, counts, held, ms};

#[test]
fn a_task_runs_at_its_own_deadline_and_not_before() {
    let rig = Rig::new(appending);
    rig.put('a', 1, 500);
    rig.put('b', 2, 20);
    rig.put('c', 3, 0);
    assert_eq!(rig.after(499), [(0, 'c', vec![3]), (20, 'b', vec![2])]);
    assert_eq!(rig.after(1), [(500, 'a', vec![1])]);
}

#[test]
fn equal_deadlines_run_in_the_order_they_were_set() {
    let rig = Rig::new(appending);
    rig.put('m', 0, 90);
    "zaq".chars().for_each(|key| rig.put(key, 0, 10));
    rig.put('m', 0, 10);
    assert_eq!(rig.after(10).iter().map(|run| run.1).collect::<String>(), "zaqm");
}

#[test]
fn later_tasks_merge_into_the_older_one() {
    let rig = Rig::new(appending);
    (1..=3).for_each(|item| rig.put('a', item, 100));
    assert_eq!((rig.len(), counts(rig.status())), (1, [0, 2, 0, 1, 0]));
    assert_eq!(rig.after(1000), [(100, 'a', vec![1, 2, 3])]);
    assert_eq!(counts(rig.status()), [1, 2, 0, 0, 0]);
}

#[test]
fn without_a_merge_function_the_newer_task_replaces_the_older() {
    let rig = Rig::new(|builder| builder);
    (1..=3).for_each(|item| rig.put('a', item, 100));
    assert_eq!(rig.after(1000), [(100, 'a', vec![3])]);
}

#[test]
fn a_stream_of_changes_cannot_put_a_task_off() {
    let rig = Rig::new(appending);
    for item in 0..4 {
        rig.put('a', item, 100);
        rig.sim.advance(ms(40));
    }
    assert_eq!(rig.after(1000), [(100, 'a', vec![0, 1, 2]), (220, 'a', vec![3])]);
}

#[test]
fn a_shorter_delay_brings_a_task_forward() {
    let rig = Rig::new(appending);
    rig.put('a', 1, 100);
    rig.sim.advance(ms(10));
    rig.put('a', 2, 5);
    assert_eq!(rig.after(1000), [(15, 'a', vec![1, 2])]);
}

#[test]
fn a_debounce_restarts_the_delay_until_the_maximum_wait() {
    let rig = Rig::new(|builder| appending(builder).debounce(ms(250)));
    for item in 0..4 {
        rig.put('a', item, 100);
        rig.sim.advance(ms(90));
        rig.put('b', item, 10);
    }
    let of_a: Vec<_> = rig.after(1000).into_iter().filter(|run| run.1 == 'a').collect();
    assert_eq!(of_a, [(250, 'a', vec![0, 1, 2]), (370, 'a', vec![3])]);
}

#[test]
fn a_maximum_wait_does_not_cut_a_tasks_own_delay() {
    let rig = Rig::new(|builder| builder.debounce(ms(10)));
    rig.put('a', 1, 100);
    rig.put('a', 2, 100);
    assert_eq!(rig.times_after(1000), [100]);
}

#[test]
fn the_longest_delay_is_never_due_and_can_still_be_brought_forward() {
    for debounce in [None, Some(Duration::MAX)] {
        let rig = Rig::new(|builder| debounce.into_iter().fold(builder, |b, max| b.debounce(max)));
        rig.sim.advance(HOUR);
        "abb".chars().for_each(|key| rig.add(key, vec![1], Duration::MAX).unwrap());
        rig.sim.advance(Duration::MAX);
        assert_eq!(rig.runs(), []);
        rig.put('a', 2, 1);
        assert_eq!(rig.after(1), [(3_600_001, 'a', vec![2])]);
        rig.sim.stop().unwrap();
        assert_eq!((rig.runs(), rig.left.entries()), (vec![], vec![('b', vec![1])]));
    }
}

#[test]
fn each_run_of_an_engine_that_is_not_busy_is_timed() {
    let rig = Rig::new(appending);
    rig.pause();
    rig.put('a', 1, 10);
    rig.put('b', 2, 50);
    rig.sim.advance(ms(30));
    rig.resume();
    rig.sim.advance(ms(30));
    let waiting = rig.status().totals.waiting;
    assert_eq!((waiting.samples, waiting.total), (2, ms(20)));
}

#[test]
fn a_delay_given_before_start_counts_from_start() {
    let runs = Log::<char>::new();
    let log = runs.clone();
    let engine = DelayEngine::builder("delay").processor(move |&key: &char, (): &mut ()| {
        log.push(key);
        Ok(())
    });
    engine.handle().add('a', (), ms(100)).unwrap();
    let sim = Simulation::new(engine.build());
    sim.advance(HOUR);
    let sim = sim.started().unwrap();
    sim.advance(ms(99));
    assert_eq!(runs.entries(), []);
    sim.advance(ms(1));
    assert_eq!(runs.entries(), ['a']);
}

#[test]
fn real_workers_wake_for_each_earlier_deadline_and_are_never_early() {
    let early = Log::<bool>::new();
    let log = early.clone();
    let engine = DelayEngine::builder("delay").processor(move |_: &u64, due: &mut Instant| {
        log.push(Instant::now() < *due);
        Ok(())
    });
    let tasks = engine.handle();
    let _tree = started(engine.build());
    tasks.add(100, Instant::now(), Duration::MAX).unwrap();
    tasks.add(101, Instant::now(), HOUR).unwrap();
    for key in (0..20).rev() {
        tasks.add(key, Instant::now() + ms(key), ms(key)).unwrap();
    }
    assert_eq!(early.wait_until(|runs| runs.len() >= 20), [false; 20]);
}

#[test]
fn a_key_has_one_run_at_a_time_and_tasks_merge_meanwhile() {
    let (hold, runs) = (Hold::new(), Log::<(char, Vec<u32>)>::new());
    let (in_run, log) = (hold.clone(), runs.clone());
    let engine = appending(DelayEngine::builder("delay")).processor(move |&key, task| {
        log.push((key, task.clone()));
        if key == 'a' { held(&in_run) } else { Ok(()) }
    });
    let tasks = engine.handle();
    let _tree = started(engine.build());
    tasks.add('a', vec![1], NOW).unwrap();
    hold.reached();
    tasks.add('a', vec![2], NOW).unwrap();
    tasks.add('a', vec![3], NOW).unwrap();
    tasks.add('b', vec![4], NOW).unwrap();
    runs.wait_for(('b', vec![4]));
    hold.release();
    tasks.wait_idle_timeout(PATIENCE).unwrap();
    assert_eq!(runs.entries(), [('a', vec![1]), ('b', vec![4]), ('a', vec![2, 3])]);
}

#[test]
fn a_due_task_that_waits_behind_its_own_key_shows_its_age() {
    let hold = Hold::new();
    let stuck = hold.clone();
    let engine = DelayEngine::builder("delay").processor(move |_: &u8, _| held(&stuck)).build();
    let tasks = engine.handle();
    let tree = started(engine);
    tasks.add(1, (), NOW).unwrap();
    hold.reached();
    tasks.add(1, (), HOUR).unwrap();
    let early = tasks.status().totals.oldest;
    tasks.flush(&1);
    let due = tasks.status().totals.oldest;
    tasks.cancel(&1);
    hold.release();

    assert!(early.is_none() && due.is_some(), "{early:?}, {due:?}");
    tree.stop().unwrap();
}

#[test]
fn a_task_that_a_debounce_has_put_off_has_no_age_until_it_is_due() {
    let rig = Rig::new(|builder| builder.debounce(HOUR));
    rig.pause();
    rig.put('a', 1, 10);
    rig.after(5);
    rig.put('a', 2, 100);
    rig.after(95);
    assert_eq!(rig.status().totals.oldest, None);
    rig.after(12);
    assert_eq!(rig.status().totals.oldest, Some(ms(7)));
}
