//! Engines that are full.

use std::cell::Cell;
use std::time::Duration;

use creel::{DelayEngine, ExecuteEngine, Reason, ServiceContext};

use crate::common::{BRIEF, Hold, Log, PATIENCE, background, started};
use crate::support::{HOUR, Hooks, NOW, Rig, SOON, appending, counts, held, ms, pair, simulated};

#[test]
fn the_task_engines_are_bounded_by_default() {
    let (execute, delay) = (ExecuteEngine::builder("execute"), DelayEngine::builder("delay"));
    let (now, later) = (execute.handle(), delay.handle());
    let _unstarted = (execute, delay.processor(|_: &u32, ()| Ok(())));
    let room = |give: &dyn Fn(u32) -> bool| (0..1 << 21).take_while(|&key| give(key)).count();
    assert_eq!(room(&|key| now.try_submit(key, ()).is_ok()), 65_536);
    assert_eq!(room(&|key| later.try_add(key, (), HOUR).is_ok()), 1_048_576);
}

#[test]
fn a_full_execute_engine_refuses_or_waits_as_asked() {
    let engine = ExecuteEngine::builder("execute").capacity(2).workers(2);
    let (tasks, first, second) = (engine.handle(), Hold::new(), Hold::new());
    let tree = started(engine.processor(|_: &char, hold: Hold| held(&hold)).build());
    tasks.submit('a', first.clone()).unwrap();
    tasks.submit('b', second.clone()).unwrap();
    assert_eq!(tasks.try_submit('c', first.clone()).unwrap_err().reason(), Reason::Full);
    let refused = tasks.submit_timeout('c', first.clone(), ms(5)).unwrap_err();
    assert_eq!((refused.reason(), refused.into_inner().0), (Reason::Full, 'c'));
    let (submitter, task) = (tasks.clone(), second.clone());
    let waiting = background(move || submitter.submit_timeout('c', task, Duration::MAX));
    first.release();
    waiting.join().unwrap();
    second.release();
    tree.stop().unwrap();
    assert_eq!((counts(tasks.status()), tasks.status().totals.refused), ([3, 0, 0, 0, 0], 2));
}

#[test]
fn a_full_delay_engine_merges_and_makes_only_new_keys_wait() {
    let rig = Rig::new(|builder| appending(builder).capacity(1));
    rig.put('a', 1, 100);
    rig.try_add('a', vec![2], HOUR).unwrap();
    assert_eq!(rig.try_add('b', vec![3], NOW).unwrap_err().reason(), Reason::Full);
    let refused = rig.add_timeout('b', vec![3], NOW, ms(99)).unwrap_err();
    assert_eq!((refused.reason(), refused.into_inner()), (Reason::Full, ('b', vec![3])));
    rig.put('b', 3, 10);
    assert_eq!(rig.after(1000), [(100, 'a', vec![1, 2]), (110, 'b', vec![3])]);
}

#[test]
fn a_cancel_makes_room_for_a_waiting_key() {
    let engine = DelayEngine::builder("delay").capacity(1).processor(|_: &u32, (): &mut ()| Ok(()));
    let (tasks, adder, added) = (engine.handle(), engine.handle(), Log::<u32>::new());
    let _tree = started(engine.build());
    let log = added.clone();
    let adding = background(move || {
        for key in 0..100 {
            adder.add(key, (), HOUR).unwrap();
            log.push(key);
        }
    });
    for key in 0..100 {
        added.wait_for(key);
        assert_eq!((tasks.keys(), tasks.cancel(&key)), (vec![key], Some(())));
    }
    adding.join();
}

#[test]
fn a_stop_wakes_a_blocked_submitter_with_a_refusal() {
    let engine = ExecuteEngine::builder("execute").capacity(1).workers(1);
    let (tasks, hold) = (engine.handle(), Hold::new());
    let tree = started(engine.processor(|_: &char, hold: Hold| held(&hold)).build());
    tasks.submit('a', hold.clone()).unwrap();
    let submitter = tasks.clone();
    let waiting = background(move || submitter.submit('b', Hold::new()));
    // Meanwhile the other submitter, as a rule, falls asleep.
    assert_eq!(tasks.submit_timeout('c', Hold::new(), BRIEF).unwrap_err().reason(), Reason::Full);
    tree.request_stop();
    assert_eq!(waiting.join().unwrap_err().reason(), Reason::Stopped);
    hold.release();
    tree.wait_timeout(PATIENCE).unwrap();
}

#[test]
fn before_start_a_full_engine_refuses_outsiders_at_once_and_admits_tree_threads() {
    let execute = ExecuteEngine::builder("execute").capacity(1).processor(|_: &u8, ()| Ok(()));
    let delay = DelayEngine::builder("delay").capacity(1).processor(|_: &u8, (): &mut ()| Ok(()));
    let (now, later) = (execute.handle(), delay.handle());
    now.submit(0, ()).unwrap();
    later.add(0, (), SOON).unwrap();
    assert_eq!(now.submit_timeout(1, (), PATIENCE).unwrap_err().reason(), Reason::NotStarted);
    assert_eq!(later.add_timeout(1, (), NOW, PATIENCE).unwrap_err().reason(), Reason::NotStarted);
    let handles = (now.clone(), later.clone());
    let fill = move |_: &ServiceContext| {
        handles.0.submit(1, ()).unwrap();
        handles.1.add(1, (), SOON).unwrap();
    };
    let tree = pair(Hooks(fill, || ()), execute.build(), false).with(delay.build());
    started(tree).stop().unwrap();
    assert_eq!([now.status(), later.status()].map(counts), [[2, 0, 0, 0, 0]; 2]);
}

#[test]
fn a_worker_goes_over_its_own_engines_capacity_up_to_the_ceiling() {
    let engine = ExecuteEngine::builder("execute").capacity(2).headroom(3);
    let (tasks, own) = (engine.handle(), engine.handle());
    let engine = engine.processor(move |(): &(), first: bool| {
        if first {
            (0..4).for_each(|_| own.submit((), false).unwrap());
            assert_eq!(own.try_submit((), false).unwrap_err().reason(), Reason::Full);
            assert_eq!(own.submit((), false).unwrap_err().reason(), Reason::Ceiling);
        }
        Ok(())
    });
    tasks.submit((), true).unwrap();
    started(engine.build()).stop().unwrap();
    assert_eq!(counts(tasks.status()), [5, 0, 0, 0, 0]);
}

#[test]
fn an_endless_cascade_of_tasks_ends_at_the_ceiling() {
    let engine = ExecuteEngine::builder("execute").capacity(10).headroom(100).discard_on_stop();
    let (tasks, own) = (engine.handle(), engine.handle());
    let engine = engine.processor(move |&key: &u8, ()| {
        own.submit(key, ())?;
        Ok(own.submit(key.wrapping_add(1), ())?)
    });
    tasks.submit(0, ()).unwrap();
    let error = started(engine.build()).wait_timeout(PATIENCE).unwrap_err();
    assert_eq!(error.failure().unwrap().find(), Some(&Reason::Ceiling));
    assert!(counts(tasks.status())[4] <= 110);
}

#[test]
fn a_processor_goes_over_its_own_engines_capacity_up_to_the_ceiling() {
    let rig = Rig::new(|builder| builder.capacity(1).headroom(2));
    rig.put('a', 0, 0);
    rig.during('a', |tasks, _| {
        assert_eq!(tasks.try_add('b', vec![], NOW).unwrap_err().reason(), Reason::Full);
        "bc".chars().for_each(|key| tasks.add(key, vec![], NOW).unwrap());
        assert_eq!(tasks.add('d', vec![], NOW).unwrap_err().reason(), Reason::Ceiling);
    });
    assert_eq!(rig.after(0).len(), 3);
    rig.sim.stop().unwrap();
}

#[test]
fn a_refusal_converts_to_anyhow_for_a_task_that_is_only_send() {
    let engine = ExecuteEngine::builder("execute").processor(|(): &(), _: Cell<u8>| Ok(()));
    let tasks = engine.handle();
    simulated(engine.build()).stop().unwrap();
    let error = anyhow::Error::from(tasks.submit((), Cell::new(0)).unwrap_err());
    assert_eq!(Reason::of(&error), Some(Reason::Stopped));
    assert!(error.to_string().starts_with("`execute` refused"), "{error}");
}
