//! Cycles of waits between engines and hooks, and waits that only look like one.

use creel::{Phase, WaitError};

use crate::support::*;

type Waits = Log<Result<(), WaitError>>;

/// Both ends of a cycle may see it, so the other wait may end either way.
#[track_caller]
fn assert_broken(waits: &Waits, count: usize) {
    let waits = waits.wait_until(|waits| waits.len() == count);
    assert!(waits.contains(&Err(WaitError::Deadlock)), "{waits:?}");
    assert!(
        waits.iter().all(|wait| matches!(wait, Ok(()) | Err(WaitError::Deadlock))),
        "{waits:?}"
    );
}

/// Makes each call of `waiter` wait until `awaited` has run item 9 and all else.
fn wait_in(waiter: &Engine, awaited: &Engine, waits: &Waits) {
    let (awaited, waits) = (awaited.clone(), waits.clone());
    waiter.on(move |item| {
        if item == 9 {
            return Ok(());
        }
        awaited.submit(9)?;
        waits.save(awaited.wait_idle())
    });
}

#[test]
fn a_callback_that_waits_for_its_own_engine_gets_deadlock() {
    for kind in kinds() {
        let ((service, engine), waits) = (kind.named("e").build(), Log::new());
        wait_in(&engine, &engine, &waits);
        let _tree = started(service);
        engine.submit(0).unwrap();
        assert_broken(&waits, 1);
    }
}

#[test]
fn a_ring_of_engines_that_wait_for_each_other_gets_deadlock_across_trees_too() {
    for (first, second) in pairs() {
        let [(a_service, a), (b_service, b), (c_service, c)] =
            [(first, "a"), (second, "b"), (first, "c")]
                .map(|(kind, name)| kind.named(name).build());
        let (hold, waits) = (Hold::new(), Waits::new());
        wait_in(&a, &b, &waits);
        wait_in(&b, &c, &waits);
        let (inside, log, awaited) = (hold.clone(), waits.clone(), a.clone());
        c.on(move |_| {
            inside.here();
            log.save(awaited.wait_idle())
        });
        let _trees = [started(root().with(a_service).with(b_service)), started(c_service)];
        for engine in [&b, &a] {
            engine.submit(0).unwrap();
            engine.blocked();
        }
        hold.release();
        assert_broken(&waits, 3);
    }
}

#[test]
fn a_cycle_through_a_start_hook_and_an_engine_that_starts_later_gets_deadlock() {
    for ((first, second), hook_waits_last) in pairs().flat_map(|p| [(p, true), (p, false)]) {
        let ((early_service, early), waits) = (first.named("early").build(), Waits::new());
        let (late_service, late) = second.named("late").build();
        wait_in(&early, &late, &waits);
        let log = waits.clone();
        let hook = hooked("hook", Phase::Start, move |_| {
            early.submit(0)?;
            hook_waits_last.then(|| early.blocked());
            log.save(early.wait_idle())
        });
        let tree = started(root().with(early_service).with(hook).with(late_service));
        assert_broken(&waits, 2);
        tree.stop().unwrap();
    }
}

#[test]
fn a_callback_may_wait_for_an_engine_that_starts_later_while_no_hook_waits_for_it() {
    for (first, second) in pairs() {
        let ((early_service, early), waits) = (first.named("early").build(), Waits::new());
        let (late_service, late) = second.named("late").build();
        wait_in(&early, &late, &waits);
        let hook = hooked("hook", Phase::Start, move |_| {
            early.submit(0)?;
            early.blocked();
            Ok(())
        });
        let tree = started(root().with(early_service).with(hook).with(late_service));
        tree.stop().unwrap();
        assert_eq!(waits.entries(), [Ok(())]);
    }
}

#[test]
fn a_start_hook_that_waits_for_an_engine_that_starts_later_gets_an_error() {
    for kind in kinds() {
        let ((service, engine), waits) = (kind.named("e").build(), Waits::new());
        let log = waits.clone();
        engine.submit(0).unwrap();
        let hook = hooked("hook", Phase::Start, move |_| log.save(engine.wait_idle()));
        started(root().with(hook).with(service));
        assert_eq!(waits.entries(), [Err(WaitError::NotStarted)]);
    }
}

#[test]
fn a_chain_of_waits_that_ends_in_a_slow_call_is_no_deadlock() {
    for (first, second) in pairs() {
        let [(a_service, a), (b_service, b), (c_service, c)] =
            [(first, "a"), (second, "b"), (first, "c")]
                .map(|(kind, name)| kind.named(name).build());
        let (hold, waits) = (c.hold_at(9), Waits::new());
        wait_in(&a, &b, &waits);
        wait_in(&b, &c, &waits);
        let tree = started(root().with(a_service).with(b_service).with(c_service));
        for engine in [&b, &a] {
            engine.submit(0).unwrap();
            engine.blocked();
        }
        hold.release();
        tree.stop().unwrap();
        assert_eq!(waits.entries(), [Ok(()), Ok(())]);
    }
}

#[test]
fn a_cycle_with_a_wait_for_room_in_it_is_broken_by_admitting_the_item() {
    for (first, second) in pairs() {
        let (a_service, a) = first.named("a").build();
        let (b_service, b) = second.named("b").capacity(1).build();
        let (waits, full, blocks) = (Waits::new(), b.clone(), a.clone());
        let log = waits.clone();
        a.on(move |_| Ok((1..5).try_for_each(|item| full.submit(item))?));
        b.on(move |item| {
            if item > 0 {
                return Ok(());
            }
            blocks.submit(0)?;
            blocks.blocked();
            log.save(blocks.wait_idle())
        });
        let tree = started(root().with(a_service).with(b_service));
        b.submit(0).unwrap();
        assert_eq!(waits.wait_until(|waits| !waits.is_empty()), [Ok(())]);
        tree.stop().unwrap();
        assert_eq!(b.ran.entries(), [0, 1, 2, 3, 4]);
    }
}
