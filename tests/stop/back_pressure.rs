//! Who may submit during a stop, and how much.

use std::sync::Arc;

use creel::{CompositeService, Reason};

use crate::support::*;

const CAPACITY: usize = 8;

/// Submits 1 to 999 until it is refused. Returns how that ended, and the most that was pending.
fn flood(engine: &Engine) -> (Result<(), Reason>, usize) {
    let mut deepest = 0;
    let outcome = (1..1000).try_for_each(|item| {
        engine.submit(item)?;
        deepest = deepest.max(engine.status().totals.pending as usize);
        Ok(())
    });
    (outcome, deepest)
}

/// The running item may have left the queue.
#[track_caller]
fn assert_within_capacity(deepest: usize) {
    assert!(deepest <= CAPACITY + 1, "{deepest} items were pending");
}

#[test]
fn a_spawned_thread_is_held_to_the_capacity_while_the_engine_finishes_its_work() {
    for kind in kinds() {
        let (service, engine) = kind.named("e").capacity(CAPACITY).build();
        let (hold, flooded, go) = (engine.hold_at(0), Log::new(), Hold::new());
        let (target, log, waits) = (engine.clone(), flooded.clone(), go.clone());
        let producer = spawning("producer", move || {
            waits.here();
            log.save(flood(&target))
        });
        engine.submit(0).unwrap();
        let tree = ManualTree::started(root().with(service).with(producer));
        tree.request_stop();
        tree.reach_wait_for_idle();
        go.release();
        eventually(|| (engine.counts()[2] >= CAPACITY as u64).then_some(()));
        hold.release();
        tree.wait_timeout(PATIENCE).unwrap();
        let (outcome, deepest): (Result<(), Reason>, usize) = flooded.entries()[0];
        assert_eq!((outcome, engine.counts()), (Ok(()), [1000, 0, 0]));
        assert_within_capacity(deepest);
    }
}

#[test]
fn a_spawned_thread_is_refused_once_an_engine_that_will_run_no_more_is_full() {
    for (kind, discards) in kinds().flat_map(|kind| [(kind, false), (kind, true)]) {
        let settings = kind.named("e").capacity(CAPACITY);
        let (service, engine) = if discards { settings.discarding() } else { settings }.build();
        let (hold, flooded) = (engine.hold_at(0), Log::<(Result<(), Reason>, usize)>::new());
        let (target, log) = (engine.clone(), flooded.clone());
        let producer = spawning("producer", move || log.save(flood(&target)));
        engine.submit(0).unwrap();
        let tree = ManualTree::started(root().with(service).with(producer));
        hold.reached();
        eventually(|| (engine.counts()[2] >= CAPACITY as u64).then_some(()));
        tree.request_stop();
        tree.reach_wait_for_idle();
        if !discards {
            tree.advance(20 * SECOND - BRIEF);
        }
        let (outcome, deepest) = flooded.wait_until(|all| !all.is_empty())[0];
        assert_eq!(outcome, Err(Reason::Stopped));
        assert_within_capacity(deepest);
        hold.release();
        tree.wait_timeout(PATIENCE).unwrap();
    }
}

#[test]
fn a_callback_that_floods_a_discarding_engine_is_paced_by_the_hand_over_and_loses_nothing() {
    for (from, to) in pairs() {
        let (source_service, source) = from.named("source").build();
        let (sink_service, sink) = to.named("sink").capacity(CAPACITY).discarding().build();
        let (go, flooded) = (Hold::new(), Log::<(Result<(), Reason>, usize)>::new());
        let (target, log, waits) = (sink.clone(), flooded.clone(), go.clone());
        source.on(move |_| {
            waits.here();
            log.save(flood(&target))
        });
        source.submit(0).unwrap();
        let tree = ManualTree::started(root().with(source_service).with(sink_service));
        tree.request_stop();
        tree.reach_wait_for_idle();
        go.release();
        tree.wait_timeout(PATIENCE).unwrap();
        let (outcome, deepest) = flooded.entries()[0];
        assert_eq!((outcome, sink.counts()), (Ok(()), [0, 999, 0]));
        assert_eq!(sink.saved.entries(), Vec::from_iter(1..1000));
        assert_within_capacity(deepest);
    }
}

#[test]
fn a_stopping_subtree_takes_work_from_its_own_threads_and_from_no_others_of_the_tree() {
    for kind in kinds() {
        let (service, engine) = kind.named("e").build();
        let (sibling_service, sibling) = kind.named("sibling").build();
        let (hold, go, outcomes) = (engine.hold_at(0), Hold::new(), Log::new());
        let (target, waits, log) = (engine.clone(), go.clone(), outcomes.clone());
        let submit = Arc::new(move |item: u32| {
            waits.here();
            log.save((item, target.submit(item)))
        });
        let [inside, outside] = [("inside", 1), ("outside", 2)].map(|(name, item)| {
            let submit = submit.clone();
            spawning(name, move || submit(item))
        });
        sibling.on(move |item| submit(item));
        sibling.submit(3).unwrap();
        engine.submit(0).unwrap();
        let part = CompositeService::new("part").with(service).with(inside);
        let tree = ManualTree::started(root().with(part).with(outside).with(sibling_service));
        tree.find("r/part").unwrap().request_stop();
        tree.reach_wait_for_idle();
        go.release();
        let mut outcomes: Vec<(u32, Result<(), Reason>)> =
            outcomes.wait_until(|all| all.len() == 3);
        outcomes.sort_by_key(|outcome| outcome.0);
        assert_eq!(outcomes, [(1, Ok(())), (2, Err(Reason::Stopped)), (3, Err(Reason::Stopped))]);
        assert_eq!(engine.submit(4), Err(Reason::Stopped));
        hold.release();
        tree.stop().unwrap();
        assert_eq!(engine.ran.entries(), [0, 1]);
    }
}
