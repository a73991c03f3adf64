//! What a stop does with accepted work.

use std::sync::Arc;

use creel::{
    AsyncDispatcher, CompositeService, DelayEngine, ExecuteBuilder, ExecuteEngine,
    LivelinessMonitor, Overrun, Reason, RetryPolicy, ServiceHandle, WaitError,
};

use crate::common::{Hold, Log, ManualTree, PATIENCE, eventually, started};
use crate::support::{
    HOUR, Hooks, NOW, Rig, SOON, appending, counts, held, pair, simulated, unfinished,
};

#[test]
fn a_stop_runs_each_pending_task_once_now_even_if_paused_or_backing_off() {
    let rig = Rig::new(appending);
    rig.fail('a', 1);
    rig.put('a', 1, 0);
    rig.put('b', 2, 5000);
    rig.put('c', 3, 50);
    assert_eq!(rig.times_after(10), [0]);
    rig.pause();
    rig.during('c', |tasks, _| tasks.pause());
    rig.sim.stop().unwrap();
    assert_eq!(rig.runs(), [(10, 'c', vec![3]), (10, 'a', vec![1]), (10, 'b', vec![2])]);
    assert_eq!(rig.add('a', vec![], NOW).unwrap_err().reason(), Reason::Stopped);
}

#[test]
fn a_task_that_fails_its_last_attempt_is_reported() {
    let rig = Rig::new(appending);
    rig.fail('a', u32::MAX);
    rig.put('a', 1, 100);
    rig.sim.stop().unwrap();
    assert_eq!((rig.runs().len(), rig.left.entries()), (1, vec![('a', vec![1])]));
    assert_eq!((counts(rig.status()), rig.wait_idle()), ([0, 0, 0, 0, 1], Err(WaitError::Stopped)));
}

#[test]
fn a_task_that_its_own_last_run_adds_again_is_reported_and_another_key_runs() {
    let rig = Rig::new(appending);
    rig.put('a', 1, 100);
    rig.during('a', |tasks, _| "ab".chars().for_each(|key| tasks.add(key, vec![2], SOON).unwrap()));
    rig.sim.stop().unwrap();
    assert_eq!(rig.runs(), [(0, 'a', vec![1]), (0, 'b', vec![2])]);
    assert_eq!((rig.left.entries(), counts(rig.status())), (vec![('a', vec![2])], [2, 0, 0, 0, 1]));
}

#[test]
fn a_task_that_the_give_up_callback_of_its_last_run_adds_again_is_reported() {
    let rig = Rig::new(|builder| {
        let own = builder.handle();
        let once = builder.retry(RetryPolicy::default().max_retries(0));
        once.on_give_up(move |key, task, _| Ok(own.add(key, task, SOON)?))
    });
    rig.fail('a', 10);
    rig.put('a', 1, 100);
    rig.sim.stop().unwrap();
    assert_eq!((rig.left.entries().len(), rig.runs().len()), (1, 1));
}

#[test]
fn a_run_that_began_before_the_stop_and_fails_gets_one_more_attempt() {
    let engine = DelayEngine::builder("delay").processor(|_: &char, hold: &mut Option<Hold>| {
        hold.take().map_or(Ok(()), |hold| held(&hold).and(Err(anyhow::anyhow!("not yet"))))
    });
    let (tasks, hold) = (engine.handle(), Hold::new());
    let tree = started(engine.retry(RetryPolicy::backoff(HOUR, HOUR)).capacity(1).build());
    tasks.add('a', Some(hold.clone()), NOW).unwrap();
    hold.reached();
    tree.request_stop();
    assert_eq!(tasks.add_timeout('b', None, NOW, PATIENCE).unwrap_err().reason(), Reason::Stopped);
    hold.release();
    tree.wait_timeout(PATIENCE).unwrap();
    assert_eq!((counts(tasks.status()), tasks.status().totals.failed), ([1, 0, 0, 0, 0], 1));
}

#[test]
fn failed_last_attempts_leave_room_for_follow_ups() {
    let dispatcher = AsyncDispatcher::new("events");
    let engine = DelayEngine::builder("delay").capacity(1).headroom(4);
    let (events, tasks) = (dispatcher.handle(), engine.handle());
    let engine = engine.processor(|_: &u32, (): &mut ()| anyhow::bail!("down"));
    // Before the stop no worker would be making room, and the handler would run into the ceiling.
    let hold = Hold::new();
    let inside = hold.clone();
    events.on(move |&key: &u32, _| held(&inside).and_then(|()| Ok(tasks.add(key, (), SOON)?)));
    let tree = ManualTree::started(pair(dispatcher, engine.build(), false));
    events.post_all(0..6u32).unwrap();
    tree.request_stop();
    tree.reach_wait_for_idle();
    hold.release();
    assert_eq!(unfinished(tree.wait_timeout(PATIENCE)), 6);
}

#[test]
fn a_delay_engine_that_discards_hands_its_tasks_over_unrun() {
    let rig = Rig::new(|builder| appending(builder).discard_on_stop());
    [('a', 1), ('b', 2), ('a', 3)].into_iter().for_each(|(key, item)| rig.put(key, item, 100));
    rig.sim.stop().unwrap();
    assert_eq!(rig.runs(), []);
    assert_eq!(rig.left.entries(), [('a', vec![1, 3]), ('b', vec![2])]);
    assert_eq!(counts(rig.status()), [0, 1, 0, 0, 2]);
}

/// One worker, which task 0 holds, and three tasks of which that is the first.
fn held_at_first(hold: &Hold, left: &Log<(char, u32)>) -> ExecuteBuilder<char, u32> {
    let (hold, left) = (hold.clone(), left.clone());
    let engine = ExecuteEngine::builder("execute")
        .workers(1)
        .capacity(3)
        .processor(move |_, task| if task == 0 { held(&hold) } else { Ok(()) })
        .on_unfinished(move |key, task| left.save((key, task)));
    [('a', 0), ('a', 1), ('b', 2)]
        .into_iter()
        .for_each(|(key, task)| engine.handle().submit(key, task).unwrap());
    engine
}

#[test]
fn an_execute_engine_that_discards_ends_the_running_task_and_hands_over_the_rest() {
    let (hold, left) = (Hold::new(), Log::new());
    let engine = held_at_first(&hold, &left).discard_on_stop();
    let tasks = engine.handle();
    let tree = started(engine.build());
    hold.reached();
    tree.request_stop();
    assert_eq!(tasks.submit_timeout('c', 3, PATIENCE).unwrap_err().reason(), Reason::Stopped);
    hold.release();
    tree.wait_timeout(PATIENCE).unwrap();
    assert_eq!(left.entries(), [('b', 2), ('a', 1)]);
    assert_eq!(counts(tasks.status()), [1, 0, 0, 0, 2]);
}

#[test]
fn a_stuck_worker_is_named_at_the_deadline_and_hands_its_tasks_over_if_it_returns() {
    let (hold, left) = (Hold::new(), Log::new());
    let engine = held_at_first(&hold, &left);
    let tasks = engine.handle();
    let tree = ManualTree::started(engine.build());
    hold.reached();
    assert_eq!(tree.stop_with_overrun().len(), 2);
    let failure = tree.failure().unwrap();
    assert!(failure.find::<Overrun>().unwrap().blockers[0].contains("execute-0"), "{failure}");
    assert_eq!((unfinished(tree.wait()), left.entries()), (2, vec![('b', 2)]));
    hold.release();
    assert_eq!(left.wait_until(|left| left.len() == 2), [('b', 2), ('a', 1)]);
    eventually(|| (counts(tasks.status()) == [1, 0, 0, 0, 2]).then_some(()));
}

#[test]
fn the_tasks_that_a_stuck_worker_finished_before_are_not_reported() {
    let hold = Hold::new();
    let in_task = hold.clone();
    let engine = ExecuteEngine::builder("execute")
        .processor(move |_: &char, task: u32| if task == 3 { held(&in_task) } else { Ok(()) });
    let tasks = engine.handle();
    (0..5).for_each(|task| tasks.submit('a', task).unwrap());
    let tree = ManualTree::started(engine.build());
    hold.reached();
    assert_eq!(counts(tasks.status()), [3, 0, 0, 2, 0]);
    assert_eq!((tree.stop_with_overrun().len(), unfinished(tree.wait())), (2, 2));
    hold.release();
}

#[test]
fn the_work_of_an_engine_that_never_starts_is_reported_and_not_run() {
    let (hold, left) = (Hold::new(), Log::new());
    let tree = ServiceHandle::new(held_at_first(&hold, &left).build());
    tree.init().unwrap();
    tree.stop().unwrap();
    assert_eq!(left.take(), [('a', 0), ('a', 1), ('b', 2)]);

    let engine = held_at_first(&hold, &left);
    let tasks = engine.handle();
    drop(engine);
    assert_eq!((left.take().len(), counts(tasks.status())), (3, [0, 0, 0, 0, 3]));
    assert_eq!(tasks.submit('a', 0).unwrap_err().reason(), Reason::Stopped);
}

#[test]
fn a_stop_drops_callbacks_that_hold_their_own_engines_handle() {
    let token = Arc::new(());
    fn keeping<H>(kept: H) -> impl Fn() -> anyhow::Result<()> {
        move || {
            let _ = &kept;
            Ok(())
        }
    }
    let execute = ExecuteEngine::<u8, ()>::builder("execute");
    let delay = DelayEngine::<u8, ()>::builder("delay");
    let monitor = LivelinessMonitor::<u8>::builder("monitor", HOUR);
    let (later, handles) = (delay.handle(), (execute.handle(), delay.handle(), monitor.handle()));
    let [a, b, c, d, e, f] = [(); 6].map(|()| keeping((token.clone(), handles.clone())));
    later.set_processor(0, move |_, ()| a());
    let tree = CompositeService::new("tree")
        .with(execute.processor(move |_, ()| b()).build())
        .with(delay.processor(move |_, ()| c()).merge(move |(), ()| d().unwrap()).build())
        .with(monitor.on_expire(move |_| e()).build());
    simulated(tree).stop().unwrap();
    later.set_processor(1, move |_, ()| f());
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn a_processor_that_checks_is_stopping_ends_its_own_loop() {
    let builder = DelayEngine::builder("poll");
    let (polls, own) = (builder.handle(), builder.handle());
    let builder = builder.processor(move |&key: &u32, (): &mut ()| {
        if !own.is_stopping() {
            own.add(key + 1, (), SOON)?;
        }
        Ok(())
    });
    let sim = simulated(builder.build());
    polls.add(0, (), SOON).unwrap();
    sim.advance(2 * SOON);
    sim.request_stop();
    assert!(polls.is_stopping());
    sim.wait().unwrap();
    assert_eq!(counts(polls.status()), [3, 0, 0, 0, 0]);
}

#[test]
fn an_engine_that_is_dropped_unstarted_says_that_it_is_stopping() {
    let engine = ExecuteEngine::<u32, ()>::builder("never").build();
    let tasks = engine.handle();
    assert!(!tasks.is_stopping());
    drop(engine);
    assert!(tasks.is_stopping());
}

#[test]
fn a_drain_hook_does_not_wait_for_room_that_only_the_stop_would_make() {
    let ran = Log::<char>::new();
    let in_processor = ran.clone();
    let engine = DelayEngine::builder("delay").capacity(1).workers(1);
    let engine = engine.processor(move |&key: &char, ()| {
        in_processor.push(key);
        Ok(())
    });
    let (tasks, in_drain) = (engine.handle(), engine.handle());
    let last_words =
        Hooks(|_: &creel::ServiceContext| (), move || in_drain.add('b', (), SOON).unwrap());
    let tree = started(pair(engine.build(), last_words, false));
    tasks.add('a', (), SOON).unwrap();
    tree.request_stop();
    tree.wait_timeout(PATIENCE).unwrap();
    assert_eq!(ran.entries(), ['a', 'b']);
}
