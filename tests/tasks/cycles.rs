//! Engines that give each other work.

use creel::testkit::Simulation;
use creel::{
    AsyncDispatcher, CompositeService, DelayEngine, DispatcherHandle, ExecuteEngine, Service,
    WaitError,
};

use crate::common::{Hold, Log, PATIENCE, started};
use crate::support::{NOW, SOON, counts, pair};

/// A number goes from the dispatcher to the delay engine, to the execute engine, and back as the
/// next lower one. The children are in the given order.
fn bouncing(order: [usize; 3], seen: &Log<u32>) -> (CompositeService, DispatcherHandle) {
    let dispatcher = AsyncDispatcher::new("events");
    let (events, back, seen) = (dispatcher.handle(), dispatcher.handle(), seen.clone());
    let execute = ExecuteEngine::builder("execute").processor(move |(): &(), left: u32| {
        seen.push(left);
        if left == 0 { Ok(()) } else { Ok(back.post(left - 1)?) }
    });
    let now = execute.handle();
    let delay = DelayEngine::builder("delay")
        .processor(move |(): &(), &mut left: &mut u32| Ok(now.submit((), left)?));
    let later = delay.handle();
    events.on(move |&left: &u32, _| Ok(later.add((), left, SOON)?));
    let children: [Box<dyn Service>; 3] =
        [Box::new(dispatcher), Box::new(delay.build()), Box::new(execute.build())];
    let mut children = children.map(Some);
    let children = order.into_iter().map(|index| children[index].take().unwrap());
    (children.fold(CompositeService::new("tree"), CompositeService::with), events)
}

const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

#[test]
fn work_that_bounces_between_engines_finishes_at_stop_in_any_order_of_children() {
    for order in ORDERS {
        let seen = Log::new();
        let (tree, events) = bouncing(order, &seen);
        let tree = started(tree);
        events.post(200u32).unwrap();
        tree.stop().unwrap();
        assert!(seen.entries().into_iter().eq((0..=200).rev()), "{order:?}");
    }
}

#[test]
fn work_that_bounces_finishes_at_a_simulated_stop_with_any_seed() {
    for (seed, order) in (0..60).zip(ORDERS.into_iter().cycle()) {
        let seen = Log::new();
        let (tree, events) = bouncing(order, &seen);
        let sim = Simulation::with_seed(tree, seed).started().unwrap();
        events.post(3u32).unwrap();
        sim.stop().unwrap();
        assert_eq!((seen.entries(), sim.now()), (vec![3, 2, 1, 0], NOW), "seed {seed}");
    }
}

#[test]
fn full_engines_that_submit_to_each_other_finish() {
    for (workers, swapped) in [(1, false), (1, true), (3, false), (3, true)] {
        // A key is a node of a binary tree, whose children go to the other engine.
        let children = |node: u32| [2 * node, 2 * node + 1].into_iter().filter(|&n| n < 256);
        let execute = ExecuteEngine::builder("execute").capacity(1).workers(workers);
        let delay = DelayEngine::builder("delay").capacity(1).workers(workers);
        let (now, later) = (execute.handle(), delay.handle());
        let (to_execute, to_delay) = (now.clone(), later.clone());
        let execute = execute.processor(move |&node: &u32, ()| {
            Ok(children(node).try_for_each(|child| to_delay.add(child, (), NOW))?)
        });
        let delay = delay.processor(move |&node: &u32, (): &mut ()| {
            Ok(children(node).try_for_each(|child| to_execute.submit(child, ()))?)
        });
        let tree = started(pair(execute.build(), delay.build(), swapped));
        now.submit(1, ()).unwrap();
        tree.request_stop();
        tree.wait_timeout(PATIENCE).unwrap();
        assert_eq!([now.status(), later.status()].map(|status| counts(status)[0]), [85, 170]);
    }
}

#[test]
fn a_full_dispatcher_and_a_full_engine_that_feed_each_other_finish() {
    let dispatcher = AsyncDispatcher::builder("events").capacity(1).build();
    let (events, back, leaves) = (dispatcher.handle(), dispatcher.handle(), Log::<()>::new());
    let log = leaves.clone();
    let engine =
        ExecuteEngine::builder("execute").capacity(1).processor(move |_: &u8, depth: u8| {
            match depth {
                0 => log.push(()),
                _ => (0..2).try_for_each(|_| back.post(depth - 1))?,
            }
            Ok(())
        });
    let tasks = engine.handle();
    events.on(move |&depth: &u8, _| Ok((0..2).try_for_each(|key| tasks.submit(key, depth))?));
    let tree = started(pair(dispatcher, engine.build(), false));
    events.post(4u8).unwrap();
    leaves.wait_until(|leaves| leaves.len() == 512);
    tree.stop().unwrap();
}

#[test]
fn of_two_engines_that_wait_for_each_other_one_gets_an_error() {
    let (outcomes, hold) = (Log::<Result<(), WaitError>>::new(), Hold::new());
    let [a, b] = ["a", "b"].map(ExecuteEngine::<(), ()>::builder);
    let (to_a, to_b) = (a.handle(), b.handle());
    let [a, b] = [(a, to_b.clone()), (b, to_a.clone())].map(|(engine, other)| {
        let (outcomes, hold) = (outcomes.clone(), hold.clone());
        engine.processor(move |(), ()| {
            hold.here();
            outcomes.push(other.wait_idle());
            Ok(())
        })
    });
    let tree = started(pair(a.build(), b.build(), false));
    to_a.submit((), ()).unwrap();
    to_b.submit((), ()).unwrap();
    hold.release();
    assert!(outcomes.wait_until(|all| all.len() == 2).contains(&Err(WaitError::Deadlock)));
    tree.stop().unwrap();
}
