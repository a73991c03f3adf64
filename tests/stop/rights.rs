//! Threads that work for a callback, with its rights and without them.

use std::thread;

use creel::{Reason, Rights, WaitError};

use crate::support::*;

/// Runs `work` on a helper thread that has the caller's rights.
fn lending<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let rights = Rights::current();
    thread::scope(|scope| scope.spawn(|| rights.apply(work)).join().unwrap())
}

#[test]
fn a_helper_does_not_block_on_the_full_engine_of_its_callback() {
    for kind in kinds() {
        let (service, engine) = kind.named("e").capacity(2).build();
        let own = engine.clone();
        engine.on(move |item| {
            (item == 0).then(|| lending(|| own.submit_all(1..100)));
            Ok(())
        });
        let _tree = started(service);
        engine.submit(0).unwrap();
        assert_eq!(engine.ran.wait_until(|ran| ran.len() == 100), Vec::from_iter(0..100));
    }
}

#[test]
fn during_a_stop_a_helper_is_accepted_only_while_it_applies_the_rights() {
    for (from, to) in pairs() {
        let [(source_service, source), (sink_service, sink)] =
            [from.named("source"), to.named("sink")].map(Settings::build);
        let (hold, outcomes) = (Hold::new(), Log::<[Result<(), Reason>; 3]>::new());
        let (inside, log, target) = (hold.clone(), outcomes.clone(), sink.clone());
        source.on(move |_| {
            inside.here();
            let rights = Rights::current();
            let helper = || [target.submit(1), rights.apply(|| target.submit(2)), target.submit(3)];
            log.save(thread::scope(|scope| scope.spawn(helper).join().unwrap()))
        });
        source.submit(0).unwrap();
        let tree = ManualTree::started(root().with(source_service).with(sink_service));
        tree.request_stop();
        tree.reach_wait_for_idle();
        hold.release();
        tree.wait_timeout(PATIENCE).unwrap();
        assert_eq!(outcomes.entries(), [[Err(Reason::Stopped), Ok(()), Err(Reason::Stopped)]]);
        assert_eq!(sink.ran.entries(), [2]);
    }
}

#[test]
fn a_helpers_wait_for_the_engine_of_its_callback_gets_deadlock() {
    for kind in kinds() {
        let ((service, engine), waits) =
            (kind.named("e").build(), Log::<Result<(), WaitError>>::new());
        let (own, log) = (engine.clone(), waits.clone());
        engine.on(move |_| log.save(lending(|| lending(|| own.wait_idle()))));
        engine.submit(0).unwrap();
        started(service).stop().unwrap();
        assert_eq!(waits.entries(), [Err(WaitError::Deadlock)]);
    }
}

#[test]
fn a_helper_waits_for_room_in_another_engine_as_its_callback_would() {
    for kind in kinds() {
        let (source_service, source) = kind.named("source").build();
        let (sink_service, sink) = kind.named("sink").capacity(1).build();
        let (hold, target) = (sink.hold_at(0), sink.clone());
        source.on(move |_| Ok(lending(|| (0..5).try_for_each(|item| target.submit(item)))?));
        let tree = started(root().with(source_service).with(sink_service));
        source.submit(0).unwrap();
        assert_eq!(source.blocked(), "room in `r/sink`");
        hold.release();
        tree.stop().unwrap();
        assert_eq!(sink.ran.entries(), [0, 1, 2, 3, 4]);
    }
}

#[test]
fn the_rights_of_an_outsider_give_nothing() {
    for kind in kinds() {
        let (service, engine) = kind.named("e").build();
        let hold = engine.hold_at(0);
        engine.submit(0).unwrap();
        let tree = ManualTree::started(service);
        tree.request_stop();
        tree.reach_wait_for_idle();
        assert_eq!(lending(|| engine.submit(1)), Err(Reason::Stopped));
        hold.release();
    }
}
