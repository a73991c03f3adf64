//! Cancelling, flushing, pausing and waiting, and a key's own processor.

use creel::{DelayEngine, Reason, WaitError};

use crate::common::{BRIEF, Hold, Log, PATIENCE, background, started};
use crate::support::{HOUR, NOW, Rig, appending, counts, held, ms, simulated};

#[test]
fn cancel_returns_the_merged_task_which_never_runs() {
    let rig = Rig::new(appending);
    rig.put('a', 1, 10);
    rig.put('a', 2, 10);
    assert_eq!((rig.cancel(&'a'), rig.cancel(&'a')), (Some(vec![1, 2]), None));
    assert_eq!((rig.after(1000), counts(rig.status())), (vec![], [0, 1, 1, 0, 0]));
}

#[test]
fn cancel_ends_a_backoff() {
    let rig = Rig::new(appending);
    rig.fail('a', 2);
    rig.put('a', 1, 0);
    rig.sim.advance(ms(10));
    assert_eq!(rig.cancel(&'a'), Some(vec![1]));
    rig.put('a', 2, 0);
    assert_eq!(rig.times_after(1000), [0, 10, 110]);
}

#[test]
fn a_run_that_is_cancelled_midway_is_not_retried_but_a_later_task_runs() {
    let rig = Rig::new(appending);
    rig.put('a', 1, 0);
    rig.fail('a', 1);
    rig.during('a', |tasks, _| {
        assert_eq!(tasks.cancel(&'a'), None);
        tasks.add('a', vec![2], ms(5)).unwrap();
    });
    assert_eq!(rig.after(1000), [(0, 'a', vec![1]), (5, 'a', vec![2])]);
    assert_eq!(counts(rig.status()), [1, 0, 1, 0, 0]);
}

#[test]
fn flush_runs_one_key_now() {
    let rig = Rig::new(|builder| appending(builder).debounce(HOUR));
    rig.put('a', 1, 100);
    rig.put('b', 2, 100);
    assert!(rig.flush(&'b') && !rig.flush(&'z'));
    rig.put('b', 3, 100);
    assert_eq!(rig.after(1000), [(0, 'b', vec![2, 3]), (100, 'a', vec![1])]);
}

#[test]
fn flush_all_runs_every_key_now_in_the_order_of_deadlines() {
    let rig = Rig::new(appending);
    [('a', 30), ('b', 10), ('c', 20)].into_iter().for_each(|(key, delay)| rig.put(key, 0, delay));
    rig.flush_all();
    assert_eq!(rig.after(0).iter().map(|run| run.1).collect::<String>(), "bca");
}

#[test]
fn a_paused_engine_merges_and_runs_nothing_until_it_is_resumed() {
    let rig = Rig::new(appending);
    rig.pause();
    rig.put('a', 1, 10);
    rig.flush_all();
    assert_eq!(rig.after(1000), []);
    rig.put('a', 2, 10);
    rig.resume();
    assert_eq!(rig.after(0), [(1000, 'a', vec![1, 2])]);
}

#[test]
fn size_and_keys_cover_pending_and_running_tasks() {
    let rig = Rig::new(appending);
    rig.put('a', 1, 10);
    rig.put('b', 1, 20);
    rig.during('a', |tasks, _| assert_eq!(tasks.len(), 2));
    rig.sim.advance(ms(10));
    assert_eq!((rig.len(), rig.keys(), rig.is_empty()), (1, vec!['b'], false));
    rig.sim.advance(ms(10));
    assert!(rig.is_empty());
    rig.sim.stop().unwrap();
}

#[test]
fn the_wait_for_idle_covers_delays_and_retries() {
    let rig = Rig::new(appending);
    rig.fail('a', 1);
    rig.put('a', 1, 50);
    assert_eq!(rig.wait_idle_timeout(ms(149)), Err(WaitError::TimedOut));
    assert_eq!((rig.wait_idle(), rig.sim.now()), (Ok(()), ms(150)));
}

#[test]
fn the_wait_for_idle_covers_a_run_and_ends_when_the_last_task_is_cancelled() {
    let engine = DelayEngine::builder("delay").processor(|_: &char, hold: &mut Hold| held(hold));
    let (tasks, hold) = (engine.handle(), Hold::new());
    assert_eq!(tasks.wait_idle_timeout(PATIENCE), Err(WaitError::NotStarted));
    let _tree = started(engine.build());
    tasks.add('a', hold.clone(), NOW).unwrap();
    hold.reached();
    assert_eq!(tasks.wait_idle_timeout(NOW), Err(WaitError::TimedOut));
    tasks.add('b', hold.clone(), HOUR).unwrap();
    hold.release();
    let waiter = tasks.clone();
    let waiting = background(move || waiter.wait_idle());
    // Meanwhile the other waiter, as a rule, falls asleep.
    assert_eq!(tasks.wait_idle_timeout(BRIEF), Err(WaitError::TimedOut));
    assert!(tasks.cancel(&'b').is_some());
    assert_eq!(waiting.join(), Ok(()));
}

#[test]
fn a_processor_that_waits_for_its_own_engine_gets_an_error() {
    let rig = Rig::new(appending);
    rig.put('a', 1, 0);
    rig.during('a', |tasks, _| assert_eq!(tasks.wait_idle(), Err(WaitError::Deadlock)));
    assert_eq!(rig.times_after(0), [0]);
    rig.sim.stop().unwrap();
}

#[test]
fn a_keys_own_processor_stands_in_for_the_default_until_it_is_removed() {
    let (rig, own) = (Rig::new(appending), Log::<(&str, u32)>::new());
    for name in ["first", "second"] {
        let log = own.clone();
        rig.set_processor('a', move |_, task| {
            log.push((name, task[0]));
            Ok(())
        });
    }
    rig.put('a', 1, 0);
    rig.put('b', 2, 0);
    assert_eq!((rig.after(0), rig.processor_keys()), (vec![(0, 'b', vec![2])], vec!['a']));
    rig.put('a', 3, 0);
    assert_eq!(rig.remove_processor(&'a'), None);
    assert_eq!((rig.after(0), rig.processor_keys()), (vec![(0, 'a', vec![3])], vec![]));
    assert_eq!(own.entries(), [("second", 1)]);
}

#[test]
fn a_task_without_a_processor_is_refused_or_handed_back() {
    let engine = DelayEngine::<String, u32>::builder("delay").build();
    let tasks = engine.handle();
    let sim = simulated(engine);
    let refused = tasks.add("a", 1, NOW).unwrap_err();
    assert_eq!((refused.reason(), refused.into_inner()), (Reason::NoHandler, ("a".into(), 1)));
    tasks.set_processor("a".into(), |_, _| Ok(()));
    tasks.add("a", 2, HOUR).unwrap();
    assert_eq!(tasks.remove_processor("a"), Some(2));
    sim.stop().unwrap();
    assert_eq!((counts(tasks.status()), tasks.status().totals.refused), ([0, 0, 1, 0, 0], 1));
}
